"""A beat's shape, as its responses to a fixed bank of small filters (after Dempster et al., 2020).

A regression on the samples alone cannot see a width, a notch or a slope whose place varies.
"""

from functools import cache
from itertools import combinations, product

import numpy as np

from sominfer.models.encoders.summaries.series import Floats

BEAT_SAMPLES = 80
# arcsinh is linear under this and logarithmic over it, so a P wave counts beside a QRS complex.
BEAT_SCALE_MV = 0.1
TAPS, DILATIONS = 7, (1, 2, 4, 8)
PAIRS = tuple(combinations(range(TAPS), 2))
PARTS = {"before the QRS": 0, "in the QRS": 24, "after the QRS": 38}
FILTERS = tuple(f"taps {a} and {b}, {d} apart" for d, (a, b) in product(DILATIONS, PAIRS))
POOLS = ("mean", "peak", "trough", "fraction above zero")
RESPONSES = tuple(f"{what} {part}" for what in POOLS for part in PARTS)
_MEANS_AND_PEAKS = 2 * len(PARTS)
PAIR_RESPONSES = tuple(
    f"{how}: {one}" for how in ("sum", "difference") for one in RESPONSES[:_MEANS_AND_PEAKS]
)


@cache
def _bank() -> Floats:
    """(BEAT_SAMPLES, FILTERS * BEAT_SAMPLES). Each sets two of its taps against the mean of all."""
    bank = np.zeros((BEAT_SAMPLES, len(FILTERS), BEAT_SAMPLES), np.float32)
    times = np.arange(BEAT_SAMPLES)
    for row, (dilation, pair) in enumerate(product(DILATIONS, PAIRS)):
        for tap in range(TAPS):
            read = (times + dilation * (tap - TAPS // 2)).clip(0, BEAT_SAMPLES - 1)
            bank[read, row, times] += pair.count(tap) - len(pair) / TAPS
    return bank.reshape(BEAT_SAMPLES, -1)


def shape_responses(beat_mv: Floats) -> Floats:
    """(FILTERS, RESPONSES). The mean is of the response above zero."""
    responses = (np.arcsinh(beat_mv / BEAT_SCALE_MV) @ _bank()).reshape(len(FILTERS), -1)
    starts = list(PARTS.values())
    lengths = np.diff([*starts, BEAT_SAMPLES])
    above = responses.clip(0)
    means = np.add.reduceat(above, starts, 1) / lengths
    peaks = np.maximum.reduceat(responses, starts, 1)
    troughs = np.minimum.reduceat(responses, starts, 1)
    fractions = np.add.reduceat(np.sign(above), starts, 1) / lengths
    return np.hstack([means, peaks, troughs, fractions], dtype=np.float32)


def pair_responses(first_mv: Floats, second_mv: Floats) -> Floats:
    """(FILTERS, PAIR_RESPONSES): two leads' sum and difference are two more views of the heart."""
    leads = first_mv + second_mv, first_mv - second_mv
    return np.hstack([shape_responses(lead)[:, :_MEANS_AND_PEAKS] for lead in leads])
