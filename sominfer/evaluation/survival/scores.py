"""What censoring does to a score. Codes are as in `variables.survival`: minus means censored."""

import numpy as np
from numpy.typing import NDArray

from sominfer.evaluation.scoring.resampling import Floats, Resampler

Positions = NDArray[np.intp]


def status_weights(codes: Floats, horizon: float) -> tuple[Floats, Floats]:
    """The weights of those who had the event by the horizon, and of those who are known not to.

    Each is one over the chance of not being censored before that was seen (Graf et al., 1999).
    Someone who is followed until the very horizon counts as free of the event.
    """
    known = codes[~np.isnan(codes)]
    times, censored = np.unique(-known[known < 0], return_counts=True)
    later = len(known) - np.searchsorted(np.sort(abs(known)), times, "right")
    still_followed = np.r_[1, np.cumprod(later / (later + censored))]

    time = abs(codes)
    chance = still_followed[np.searchsorted(times, np.fmin(time, horizon))]
    weights = 1 / np.where(chance > 0, chance, np.inf)
    is_case = (codes > 0) & (time <= horizon)
    is_control = ~is_case & (time >= horizon)
    return weights * is_case, weights * is_control


def observed_risk(codes: Floats, horizon: float) -> tuple[float, float]:
    """Kaplan and Meier's estimate, and Greenwood's standard error."""
    times, events = np.unique(codes[(codes > 0) & (codes <= horizon)], return_counts=True)
    at_risk = len(codes) - np.searchsorted(np.sort(abs(codes)), times)
    hazards = events / at_risk
    survival = float(np.prod(1 - hazards))
    variance = (hazards / (at_risk * (1 - hazards)).clip(1e-12)).sum()
    return 1 - survival, float(survival * np.sqrt(variance))


def concordant_pairs(codes: Floats, risk: Floats, draws: Resampler, rows: Positions) -> Floats:
    """Harrell's pairs of an event and someone who outlived it, (2, draws): concordant, and all.

    A lower rank of risk first differs in some bit, so each bit's pairs are counted in turn.
    """
    rank = np.unique(risk[rows], return_inverse=True)[1]
    # A censoring outlives an event of the same time.
    when = 2 * np.unique(abs(codes[rows]), return_inverse=True)[1] + (codes[rows] < 0)
    events = np.flatnonzero(codes[rows] > 0)
    span = when.max() + 1

    def pairs(weights: Floats, group: Positions, firsts: Positions, wanted: Positions) -> Floats:
        """Over `firsts`, their weight times that of the later rows in the group `wanted`."""
        keys = group * span + when
        order = np.argsort(keys)
        running = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
        start = np.searchsorted(keys[order], wanted * span + when[firsts], "right")
        end = np.searchsorted(keys[order], (wanted + 1) * span)
        return (weights[:, firsts] * (running[:, end] - running[:, start])).sum(1)

    blocks = []
    for weights in draws.weights(rows):
        ordered = pairs(weights, rank, events, rank[events]) / 2
        for bit in range(int(rank.max()).bit_length()):
            group = rank >> bit
            higher = events[group[events] % 2 == 1]
            ordered += pairs(weights, group, higher, group[higher] - 1)
        blocks.append([ordered, pairs(weights, 0 * rank, events, 0 * events)])
    return np.concatenate(blocks, axis=1)
