"""Columns of a label table that merely restate another, so that inferring them is no finding."""

from itertools import permutations
from math import lgamma, log

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MOST_COLUMNS = 50
CHANCE = 1e-6


def giveaways(table: pd.DataFrame) -> list[str]:
    """A sentence for each column that is a threshold, banding or rescaling of one other.

    Only pairs are compared, so a sum of several columns goes unseen.
    """
    ordered = {name: _order(table[name]) for name in table.columns}
    columns = {name: values for name, values in ordered.items() if values is not None}
    notes: dict[frozenset[str], str] = {}
    for source, name in permutations(columns, 2):
        pair = frozenset((source, name))
        if pair not in notes and _follows(columns[name], columns[source]):
            notes[pair] = (
                f'"{name}" follows from "{source}" in every row, so inferring one from the other '
                "is no finding. Use only one of them."
            )
    return list(notes.values())


def _order(cells: pd.Series) -> NDArray[np.float64] | None:
    """Numbers as they are, and two levels as 0 and 1. Other text has no order."""
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if 2 * np.isfinite(numbers).sum() > cells.notna().sum():
        return np.asarray(numbers)
    codes, levels = pd.factorize(cells)
    return np.where(codes < 0, np.nan, codes) if len(levels) == 2 else None


def _follows(values: NDArray[np.float64], source: NDArray[np.float64]) -> bool:
    """Whether `values` only rise, or only fall, with `source`, beyond what chance would do."""
    both = np.isfinite(values) & np.isfinite(source)
    order = np.argsort(source[both])
    steps, ties = np.diff(values[both][order]), np.diff(source[both][order]) == 0
    if steps[ties].any() or ((steps > 0).any() and (steps < 0).any()):
        return False
    # Of all the arrangements of these values, two are in order.
    counts = np.unique(values[both], return_counts=True)[1]
    log_arrangements = lgamma(counts.sum() + 1) - sum(lgamma(count + 1) for count in counts)
    return log(2) - log_arrangements < log(CHANCE)
