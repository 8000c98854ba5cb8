"""What each recording's annotations come to, and which of them deserve a look."""

from typing import NamedTuple

import numpy as np

from sominfer.featurize.scoring import Stage
from sominfer.featurize.window import sleep_window
from sominfer.pipeline.store.read import FeatureStore

LEAST_NIGHT_S = 3600  # a shorter recording may well be all wake


class Sleep(NamedTuple):
    """A recording's columns in the quality table. Sleep and unscored time are within the window."""

    stages: str  # "scorer", "automatic" or ""
    sleep_s: int | None
    unscored_s: int | None
    events: int | None
    window: str
    window_start_s: int
    window_stop_s: int


def sleep_of(store: FeatureStore) -> dict[str, Sleep]:
    """For every recording, or for none if the store has no annotations."""
    found = {name: _of_recording(store, name) for name in store.ids}
    annotated = any(s.stages or s.events or s.window != "recording" for s in found.values())
    return found if annotated else {}


def _of_recording(store: FeatureStore, name: str) -> Sleep:
    entry, scoring = store.entries[name], store.scoring(name)
    start_s, stop_s, source = sleep_window(scoring, entry.seconds)
    sleep_s = unscored_s = None
    if scoring.stages is not None:
        stages = scoring.stages[start_s:stop_s]
        sleep_s = int(np.count_nonzero(stages > Stage.WAKE))
        unscored_s = int(np.count_nonzero(stages == Stage.UNSCORED))
    events = len(scoring.events) if scoring.events or scoring.sought else None
    return Sleep(entry.stages, sleep_s, unscored_s, events, source, start_s, stop_s)


def sleep_flags(sleep: dict[str, Sleep]) -> list[tuple[str, str]]:
    stagers = [one.stages for one in sleep.values()]
    mostly_staged = 2 * stagers.count("") < len(sleep)
    mostly_scored = 2 * stagers.count("scorer") > len(sleep)
    found = []
    for name, one in sleep.items():
        window_s = one.window_stop_s - one.window_start_s
        if not one.stages and mostly_staged:
            found.append((name, "no hypnogram"))
        if one.stages == "automatic" and mostly_scored:
            found.append((name, "its stages are automatic, and most others' are a scorer's"))
        if one.sleep_s == 0 and window_s >= LEAST_NIGHT_S:
            found.append((name, "its hypnogram has no sleep"))
    return found
