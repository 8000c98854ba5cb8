"""Numbers so far beyond the rest of their column that they are taken for slips."""

import numpy as np

from sominfer.variables.anonymity import round_above, round_step
from sominfer.variables.cells import Floats, Mask

FEWEST_NUMBERS = 8
FEWEST_FOR_QUANTILES = 200
TAIL_ROWS = 20
MOST_EXTREME = 0.05  # of the rows. More than that are a second population, and no slip


def extreme(numbers: Floats) -> Mask:
    """The few numbers that lie several times as far out as any other, as they are or as logs.

    A long tail raises the bar, so that a skewed column's largest values are left alone.
    """
    known = np.flatnonzero(~np.isnan(numbers))
    found = np.zeros(len(numbers), np.bool_)
    if len(known) >= FEWEST_NUMBERS:
        found[known] = _far_out(numbers[known])
        rest = known[~found[known]]
        if numbers[rest].min() > 0:
            found[rest] = _far_out(np.log(numbers[rest]), by_quantiles=False)
    return found


def usual_range(numbers: Floats) -> tuple[float, float] | None:
    """The range outside which one of these numbers, or a new one, is extreme. None if too few.

    A number that is extreme only as a logarithm stays inside if others lie as far from the median.
    The ends are rounded outward, since they follow from single people's values.
    """
    median = float(np.median(numbers))
    distances = np.abs(numbers - median)
    ordered = _falling(distances[~extreme(numbers)])
    if len(numbers) < FEWEST_NUMBERS or len(ordered) < 4:
        return None
    reach = max(ordered[0], min(_bar(ordered, 0), _quantile_bar(ordered)))
    limits = []
    for side in (numbers < median, numbers > median):
        slips = distances[side & (distances > ordered[0])]
        limits.append(float(min([reach, *(slips + ordered[0]) / 2])))
    low = 0 - round_above(limits[0] - median, round_step(limits[0] / 8))
    high = round_above(median + limits[1], round_step(limits[1] / 8))
    return low, high


def _far_out(numbers: Floats, by_quantiles: bool = True) -> Mask:
    distances = np.abs(numbers - np.median(numbers))
    ordered = _falling(distances)
    most = min(max(2, int(MOST_EXTREME * len(numbers))), len(ordered) - 4)
    bar = _distance_before_gap(ordered, most)
    if by_quantiles:
        bar = min(bar, _quantile_bar(ordered))
    return distances > bar


def _falling(distances: Floats) -> Floats:
    return np.sort(distances[distances > 0])[::-1]


def _distance_before_gap(ordered: Floats, most: int) -> float:
    """The least distance that the next one out, among the `most` largest, is too far beyond."""
    for count in range(most, 0, -1):
        outer, inner = ordered[count - 1 : count + 1]
        if outer > 2.5 * inner and outer > _bar(ordered, count):
            return inner
    return np.inf


def _bar(ordered: Floats, start: int) -> float:
    """How far out a number must be to stand apart from those from `start` on."""
    tail = np.log(ordered[start : start + min(TAIL_ROWS, max(4, len(ordered) // 4))])
    # Hill's estimate of the tail's index: the mean gap between its two largest logs.
    usual_gap = (tail[:-1] - tail[-1]).mean()
    gap = max(np.log(2.5), (3 if len(tail) == TAIL_ROWS else 4) * usual_gap)
    return float(max(np.exp(min(tail[0] + gap, 700)), 10 * np.median(ordered)))


def _quantile_bar(ordered: Floats) -> float:
    """Slips of many sizes fill each other's gaps, so the tail is also extrapolated from within.

    A tail that falls as a power has one number in 6,000 beyond this. One that runs on past it
    keeps close, where slips lie far out.
    """
    if len(ordered) < FEWEST_FOR_QUANTILES:
        return np.inf
    middle, inner, outer = np.quantile(ordered, [0.5, 0.9, 0.98])
    bar = float(max(outer * max(4, min(outer / inner, 1e6) ** 3), 10 * middle))
    beyond = ordered[ordered > bar]
    if len(beyond) and np.median(beyond) < 2.5 * bar:
        return np.inf
    return bar
