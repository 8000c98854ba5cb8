"""How often spindles and slow waves occur."""

import math

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.measures.periods import Mask, periods, ratio
from sominfer.featurize.scoring import Scoring

WAVES = ("spindles", "slow_waves")
PERIODS = ("n2", "n3", "n2n3")


def wave_measures(
    counts: NDArray[np.number] | None, usable: Mask | None, scoring: Scoring, prefix: str
) -> dict[str, float]:
    """Waves in a usable minute. counts: (2, seconds), of WAVES. usable: (seconds,)."""
    names = [f"{prefix}_{wave}_{period}_per_min" for wave in WAVES for period in PERIODS]
    if counts is None or usable is None:
        return dict.fromkeys(names, math.nan)
    flags = periods(scoring, usable.size)
    flags["n2n3"] = flags["n2"] | flags["n3"]
    chosen = [row[flags[period] & usable] for row in counts for period in PERIODS]
    rates = [ratio(60 * seconds.sum(dtype=np.float64), seconds.size) for seconds in chosen]
    return dict(zip(names, rates, strict=True))
