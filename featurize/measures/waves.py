"""How often spindles and slow waves occur."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.detectors.waves import ROWS
from sominfer.featurize.measures.periods import Mask, periods, ratio
from sominfer.featurize.scoring import Scoring

PERIODS = ("n2", "n3", "n2n3")


def wave_measures(
    counts: NDArray[np.number] | None,
    usable: Mask | None,
    scoring: Scoring,
    prefix: str,
    spoilt: Collection[str] = (),
) -> dict[str, float]:
    """Waves in a usable minute, but for the `spoilt` ROWS. counts: (2, seconds)."""
    measures = {
        f"{prefix}_{wave}_{period}_per_min": math.nan for wave in ROWS for period in PERIODS
    }
    if counts is None or usable is None:
        return measures
    flags = periods(scoring, usable.size)
    flags["n2n3"] = flags["n2"] | flags["n3"]
    for wave, row in zip(ROWS, counts, strict=True):
        if wave in spoilt:
            continue
        for period in PERIODS:
            seconds = row[flags[period] & usable]
            rate = ratio(60 * seconds.sum(dtype=np.float64), seconds.size)
            measures[f"{prefix}_{wave}_{period}_per_min"] = rate
    return measures
