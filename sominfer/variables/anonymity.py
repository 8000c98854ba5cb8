"""What a column's coding may keep of its training rows: nothing that is one person's own."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.variables.cells import Floats, Level, level_key, match_levels

People = NDArray[np.object_]

FEWEST_PEOPLE = 3
OTHER = "(other)"
# These say nothing of who had them, and an answer needs their names.
_COMMON_LEVELS = {0.0, 1.0, "true", "false", "yes", "no", "y", "n", "m", "f", "male", "female"}
# Whole ends that are closer than this are read as those of a scale, whose values are all whole.
_WIDEST_SCALE = 12


def round_step(width: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is no more than `width`."""
    power = 10.0 ** math.floor(math.log10(width))
    return max((power * digit for digit in (2, 5) if power * digit <= width), default=power)


def round_above(number: float, step: float) -> float:
    """The next multiple of `step` that is more than the number."""
    multiple = (math.floor(number / step + 1e-9) + 1) * step
    return float(f"{multiple:.15g}")


def one_digit(numbers: Floats) -> Floats:
    return np.array([float(f"{number:.1g}") for number in numbers])


def shared_range(numbers: Floats, people: People) -> tuple[float, float]:
    """About the least and the greatest number, whatever the two most extreme people have."""
    low = 0 - _upper_end(-numbers, people)
    high = _upper_end(numbers, people)
    if numbers.min() >= 0:
        low = max(low, 0.0)
    has_whole_ends = low % 1 == 0 and high % 1 == 0
    if has_whole_ends and high - low < _WIDEST_SCALE and (numbers % 1).any():
        high += 0.05
    return low, high


def _upper_end(numbers: Floats, people: People) -> float:
    highest = np.sort(pd.Series(numbers).groupby(people).max().to_numpy())[::-1]
    if (highest == highest[0]).sum() >= FEWEST_PEOPLE:
        return float(highest[0])
    reached_by_several = highest[min(FEWEST_PEOPLE - 1, (len(highest) - 1) // 2)]
    margin = float(numbers.std() or abs(highest[0]) or 1) / 2
    return round_above(min(highest[0], reached_by_several + margin), round_step(margin))


def shared_median(numbers: Floats, people: People) -> float:
    """The median or, if that is one person's value, a cut that divides the rows in the same way."""
    median = float(np.median(numbers))
    above = numbers[numbers > median]
    if len(set(people[numbers == median])) == 1 and len(above):
        return float(median + above.min()) / 2
    return median


def shared_levels(levels: tuple[Level, ...], cells: pd.Series, people: People) -> tuple[Level, ...]:
    """Unordered levels, with OTHER in place of those that very few people have."""
    codes, _ = match_levels(cells, levels)
    counts = pd.Series(people).groupby(codes).nunique()
    kept = tuple(
        level
        for code, level in enumerate(levels)
        if counts.get(code, 0) >= FEWEST_PEOPLE or level_key(level, fold=True) in _COMMON_LEVELS
    )
    if len(kept) == len(levels) or OTHER in kept:
        return kept
    return (*kept, OTHER)
