"""The seconds that a measure is taken over, and arithmetic that leaves the unknown unknown."""

import math

import numpy as np

from sominfer.featurize.masks import Mask
from sominfer.featurize.scoring import STAGES, Scoring, Stage
from sominfer.featurize.window import lights, sleep_window


def periods(scoring: Scoring, seconds: int) -> dict[str, Mask]:
    """(seconds,) flags for each stage, "nrem", "sleep" and "all", within the sleep window.

    Without a hypnogram only "all" holds any second, and not even that if a hypnogram that could
    not be read would have set the window.
    """
    start_s, stop_s, _ = sleep_window(scoring, seconds)
    inside = np.zeros(seconds, bool)
    inside[start_s:stop_s] = not (scoring.hypnogram_is_lost and None in lights(scoring, seconds))
    stages = np.full(seconds, Stage.UNSCORED) if scoring.stages is None else scoring.stages
    flags = {stage.label: inside & (stages == stage) for stage in STAGES}
    nrem = flags["n1"] | flags["n2"] | flags["n3"]
    return flags | {"nrem": nrem, "sleep": nrem | flags["rem"], "all": inside}


def ratio(amount: float | np.number, total: float | np.number) -> float:
    """NaN where there is nothing to divide by."""
    return float(amount) / float(total) if total > 0 else math.nan


def per_hour(amount: float, seconds: Mask) -> float:
    return ratio(3600 * amount, seconds.sum())
