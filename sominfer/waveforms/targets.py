"""What a scorer said of each second of a night. A classifier's scoring teaches nothing."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import APNOEAS, AUTOMATIC_EVENTS, RESPIRATORY, EventKind, Scoring
from sominfer.pipeline.store.layout import Entry

UNKNOWN = -1
RESPIRATORY_EVENT = "respiratory_event"
EVENT_GROUPS: dict[str, tuple[EventKind, ...]] = {
    RESPIRATORY_EVENT: (*RESPIRATORY, "apnoea_minute"),
    "apnoea": APNOEAS,
    "hypopnoea": ("hypopnoea",),
    "arousal": ("arousal",),
    "desaturation": ("desaturation",),
    "limb_movement": ("limb_movement",),
}


class Targets(NamedTuple):
    """Each is (seconds,), and UNKNOWN where it was not scored."""

    stages: NDArray[np.int8]
    events: dict[str, NDArray[np.int8]]


def targets_of(scoring: Scoring, seconds: int) -> Targets:
    unknown = np.full(seconds, UNKNOWN, np.int8)
    stages = unknown if scoring.stages is None or scoring.automatic else scoring.stages
    events = dict.fromkeys(EVENT_GROUPS, unknown)
    if AUTOMATIC_EVENTS in scoring.flags:
        return Targets(stages, events)
    for group in _groups(scoring.sought):
        inside = np.zeros(seconds, np.int8)
        for event in scoring.events:
            if event.kind in EVENT_GROUPS[group]:
                start_s = max(round(event.onset_s), 0)
                inside[start_s : max(round(event.end_s), start_s + 1)] = 1
        events[group] = inside
    return Targets(stages, events)


def scored_groups(entry: Entry) -> list[str]:
    """The groups of events that a scorer looked for in a stored night."""
    if entry.scoring is None or str(AUTOMATIC_EVENTS) in entry.flags:
        return []
    return _groups(entry.scoring["sought"])


def _groups(sought: Collection[str]) -> list[str]:
    return [group for group, kinds in EVENT_GROUPS.items() if set(kinds).intersection(sought)]
