"""Whether two cohorts write one column in different codes or units."""

import re

import numpy as np
import pandas as pd

from sominfer.errors import listing
from sominfer.pipeline.values.cells import Cells, span
from sominfer.pipeline.values.headers import name_words, quantity_of
from sominfer.variables.columns import Column

MOST_LEVELS = 12
FEWEST_ROWS = 5
CHANCE = 1e-4
# These tell cohorts apart, and so have other levels in each.
_PLACE = re.compile(r"\b(cohort|site|cent(er|re)|clinic|hospital|study|device|year|visit|wave)\b")


def describe(cells: Cells, most: int = 6) -> str:
    """Its levels with their counts, or its range."""
    if cells.numeric and len(cells.counts) > most:
        return f"{span(cells.numbers)}, median {np.nanmedian(cells.numbers):.4g}"
    more = len(cells.counts) - most
    return listing(cells.spelt(most)) + f" and {more:,} more" * (more > 0)


def differ(one: Cells, other: Cells) -> bool:
    """Codes with their meanings swapped, as 0 and 1 for opposite sexes, look the same."""
    if not one.counts or not other.counts or _PLACE.search(name_words(one.name)):
        return False
    if one.numeric != other.numeric:
        return True
    if not one.numeric or max(len(one.counts), len(other.counts)) <= 2:
        return _other_levels(one, other)
    if min(one.filled.sum(), other.filled.sum()) < FEWEST_ROWS:
        return False
    return _other_unit(one, other) or (_is_scale(one, other) and _other_levels(one, other))


def _is_scale(*both: Cells) -> bool:
    """Few levels, each of them in several rows."""
    return all(len(one.counts) <= min(MOST_LEVELS, one.filled.sum() / 3) for one in both)


def _other_levels(one: Cells, other: Cells) -> bool:
    """Each has a level that the other lacks. One way only is a cohort of men, or a rare answer."""
    if one.counts.keys() <= other.counts.keys() or other.counts.keys() <= one.counts.keys():
        return False
    if len(one.counts) == len(other.counts) == 1:
        return False
    if max(len(one.counts), len(other.counts)) <= 2:
        return not one.numeric or min(one.filled.sum(), other.filled.sum()) >= 4
    chances = _chance_of_lacking(one, other), _chance_of_lacking(other, one)
    return max(chances) < 0.2 and chances[0] * chances[1] < CHANCE


def _chance_of_lacking(cells: Cells, other: Cells) -> float:
    """That `cells` would have none of the levels that only `other` has, if coded alike."""
    lacked = sum(count for level, count in other.counts.items() if level not in cells.counts)
    return float((other.filled.sum() / (other.filled.sum() + cells.filled.sum())) ** lacked)


def _other_unit(one: Cells, other: Cells) -> bool:
    """One cohort's numbers are about twice the other's or more, and they hardly overlap."""
    small, large = sorted(
        (cells.numbers[~np.isnan(cells.numbers)] for cells in (one, other)),
        key=lambda numbers: np.median(np.abs(numbers)),
    )
    quantity = quantity_of(one.name)
    if quantity and quantity.has_one_unit:
        deciles = np.r_[np.quantile(small, [0.1, 0.9]), np.quantile(large, [0.1, 0.9])]
        if deciles.min() >= quantity.low and deciles.max() <= quantity.high:
            return False
    small, large = np.abs(small[small != 0]), np.abs(large[large != 0])
    if min(len(small), len(large)) < FEWEST_ROWS:
        return False
    ratio = np.median(large) / np.median(small)
    edge = 0.25 if ratio > 8 and min(len(small), len(large)) >= 15 else 0.1
    return bool(ratio > 1.7 and np.quantile(small, 1 - edge) < np.quantile(large, edge))


def stand_in(column: Column, rows: int = 100) -> pd.Series:
    """Cells like those that a model was trained on, from what it keeps: levels, or a range."""
    if column.seen is None:
        counts = np.ceil(rows * np.array(column.shares)).astype(int)
        return pd.Series(np.repeat(np.array(column.levels, object), counts))
    numbers = np.linspace(*column.seen, rows)
    whole = all(end % 1 == 0 for end in column.seen) and np.ptp(column.seen) < MOST_LEVELS
    return pd.Series(numbers.round() if whole else numbers)
