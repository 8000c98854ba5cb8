"""The part of a recording that is the night itself."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from sominfer.featurize.forms import Waveform
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.resampling import robust_scale
from sominfer.featurize.scoring import Scoring, Stage


class Window(NamedTuple):
    """Whole seconds, from `start_s` up to but not including `stop_s`.

    source: "lights" if either end is a light's, else "sleep" or "recording".
    """

    start_s: int
    stop_s: int
    source: Literal["lights", "sleep", "recording"]


def sleep_window(scoring: Scoring, seconds: int) -> Window:
    """Lights-off to lights-on. An unknown end is the first or last sleep, else the recording's."""
    off_s, on_s = lights(scoring, seconds)
    start_s, stop_s = off_s or 0, on_s or seconds
    asleep = np.empty(0, np.intp)
    if scoring.stages is not None:
        asleep = start_s + np.flatnonzero(scoring.stages[start_s:stop_s] > Stage.WAKE)
    if asleep.size and off_s is None:
        start_s = int(asleep[0])
    if asleep.size and on_s is None:
        stop_s = int(asleep[-1]) + 1
    if off_s is not None or on_s is not None:
        return Window(start_s, stop_s, "lights")
    return Window(start_s, stop_s, "sleep" if asleep.size else "recording")


def in_sleep_window(night: Night, recipe: Recipe) -> Night:
    """The night cut to its window. Waveforms are scaled again, by what lies inside it alone."""
    start_s, stop_s, _ = sleep_window(night.scoring, night.seconds)
    if stop_s - start_s == night.seconds:
        return night
    night = night.cut(start_s, stop_s)
    signals = dict(night.signals)
    for name, values in night.signals.items():
        if isinstance(form := recipe.signals[name].form, Waveform):
            rows = zip(values.astype(np.float32), night.masks[name], strict=True)
            signals[name] = np.array([robust_scale(*row, form.limit) for row in rows], np.float16)
    return replace(night, signals=signals)


def lights(scoring: Scoring, seconds: int) -> tuple[int | None, int | None]:
    """Lights-off and lights-on within the recording. Neither is known if they enclose none."""
    off_s, on_s = (
        None if time_s is None else min(max(round(time_s), 0), seconds)
        for time_s in (scoring.lights_off_s, scoring.lights_on_s)
    )
    if (off_s or 0) >= (seconds if on_s is None else on_s):
        return None, None
    return off_s, on_s
