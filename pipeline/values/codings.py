"""Whether two cohorts write one column in different codes or units."""

import re

import numpy as np
import pandas as pd

from sominfer.pipeline.values.cells import Cells, Floats
from sominfer.variables.columns import Column
from sominfer.variables.quantities import name_words, quantity_of

MOST_LEVELS = 12
FEWEST_ROWS = 5
CHANCE = 1e-4
UNIT_RATIO = 1.7  # a little under that of pounds to kilograms
# These tell cohorts apart, and so have other levels in each.
_PLACE = re.compile(r"\b(cohort|site|cent(er|re)|clinic|hospital|study|device|year|visit|wave)\b")


def differ(one: Cells, other: Cells) -> bool:
    """Codes with their meanings swapped, as 0 and 1 for opposite sexes, look the same."""
    if not one.counts or not other.counts or _PLACE.search(name_words(one.name)):
        return False
    if one.numeric != other.numeric:
        return True
    rows = min(one.filled.sum(), other.filled.sum())
    levels = max(len(one.counts), len(other.counts))
    # A lack on one side only is a cohort of men, or a rare answer.
    chances = _chance_of_lacking(one, other), _chance_of_lacking(other, one)
    if levels <= 2:
        return levels == 2 and max(chances) < 1 and (rows >= 4 or not one.numeric)
    have_other_levels = max(chances) < 0.2 and chances[0] * chances[1] < CHANCE
    if not one.numeric:
        return have_other_levels
    if rows < FEWEST_ROWS:
        return False
    return _in_other_units(one, other) or (
        have_other_levels and _is_scale(one) and _is_scale(other)
    )


def _is_scale(cells: Cells) -> bool:
    """Few levels, each of them in several rows."""
    return len(cells.counts) <= min(MOST_LEVELS, cells.filled.sum() / 3)


def _chance_of_lacking(cells: Cells, other: Cells) -> float:
    """That `cells` would have none of the levels that only `other` has, if coded alike."""
    lacked = sum(count for level, count in other.counts.items() if level not in cells.counts)
    share = other.filled.sum() / (other.filled.sum() + cells.filled.sum())
    return float(share**lacked)


def _in_other_units(one: Cells, other: Cells) -> bool:
    """One cohort's numbers are about twice the other's or more, and they hardly overlap."""
    quantity = quantity_of(one.name)
    if quantity and quantity.has_one_unit:
        deciles = np.array([np.nanquantile(cells.numbers, [0.1, 0.9]) for cells in (one, other)])
        if quantity.low <= deciles.min() and deciles.max() <= quantity.high:
            return False
    sizes = _sizes(one), _sizes(other)
    rows = min(map(len, sizes))
    if rows < FEWEST_ROWS:
        return False
    small, large = sorted(sizes, key=np.median)
    ratio = np.median(large) / np.median(small)
    overlap = 0.25 if ratio > 8 and rows >= 15 else 0.1
    return bool(
        ratio > UNIT_RATIO and np.quantile(small, 1 - overlap) < np.quantile(large, overlap)
    )


def _sizes(cells: Cells) -> Floats:
    sizes = abs(cells.numbers)
    return sizes[sizes > 0]


def stand_in(column: Column, rows: int = 100) -> pd.Series:
    """Cells like those that a model was trained on, from what it keeps: levels, or a range."""
    if column.seen is None:
        counts = np.ceil(rows * np.array(column.shares)).astype(int)
        return pd.Series(np.repeat(np.array(column.levels, object), counts))
    low, high = column.seen
    numbers = pd.Series(np.linspace(low, high, rows))
    if low % 1 == high % 1 == 0 and high - low < MOST_LEVELS:
        return numbers.round()
    return numbers
