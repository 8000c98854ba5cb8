"""Rows of one person that are not quite equal: rounded, partly empty, or of another night.

Only finely measured columns can prove that, and only those that the others do not restate.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sominfer.pipeline.cohort.people import MOST_NIGHTS
from sominfer.pipeline.values.cells import Floats, Positions
from sominfer.pipeline.values.repeats import fine_columns, improbable, repeated_rows

FEWEST_COLUMNS, MOST_COLUMNS = 3, 12
FEWEST_PAIRS, MOST_PAIRS = 5, 200_000
CLOSE = 0.02  # of a column's interquartile range


def nearly_repeated_rows(
    table: pd.DataFrame, people: Sequence[str]
) -> tuple[list[Positions], list[str]]:
    """Pairs of rows of different people, and the columns in which they agree."""
    fine = fine_columns(table)[0].iloc[:, :MOST_COLUMNS]
    if fine.shape[1] < FEWEST_COLUMNS:
        return [], []
    who = pd.factorize(np.array(people, object))[0]
    pairs, names = _equal_in_most(fine)
    close = _close(fine.to_numpy())
    pairs = np.unique(np.sort(np.r_[pairs, close]), axis=0)
    return list(pairs[who[pairs[:, 0]] != who[pairs[:, 1]]]), names or list(fine.columns)


def _equal_in_most(fine: pd.DataFrame) -> tuple[Positions, list[str]]:
    """A person's height and age stay, while the AHI changes from night to night."""
    numbers = fine.to_numpy()
    pairs = _sharing_a_value(numbers)
    equal = numbers[pairs[:, 0]] == numbers[pairs[:, 1]]
    most = equal[equal.sum(1) >= max(FEWEST_COLUMNS, fine.shape[1] / 2)]
    patterns, counts = np.unique(most, axis=0, return_counts=True)
    if counts.max(initial=0) < FEWEST_PAIRS:
        return pairs[:0], []
    steady = patterns[counts.argmax()]
    whole = np.flatnonzero(fine.loc[:, steady].notna().all(axis=1))
    # Each row as its own person, since copies that are known already still prove the habit.
    groups = repeated_rows(fine.loc[whole, steady], list(map(str, whole)))
    if len(groups) < FEWEST_PAIRS or max(map(len, groups)) > MOST_NIGHTS:
        return pairs[:0], []
    empty = np.isnan(numbers[pairs[:, 0]] + numbers[pairs[:, 1]])
    shares = fine.apply(lambda column: column.map(column.value_counts() / len(fine))).to_numpy()
    by_chance = len(fine) * np.where(equal, shares[pairs[:, 0]], 1).prod(1)
    agree = (equal | empty)[:, steady].all(1)
    proven = agree & (equal[:, steady].all(1) | ((equal.sum(1) > 1) & (by_chance < 0.2)))
    return pairs[proven], list(fine.columns[steady])


def _sharing_a_value(numbers: Floats) -> Positions:
    """Pairs of rows. In each column's order, with the next columns to break its ties."""
    found = [np.empty((0, 2), np.intp)]
    for at in range(numbers.shape[1]):
        order = np.lexsort(np.roll(numbers, -at, axis=1).T[2::-1])
        for lag in (1, 2):
            pairs = np.c_[order[:-lag], order[lag:]]
            found.append(pairs[(numbers[pairs[:, 0]] == numbers[pairs[:, 1]]).sum(1) > 1])
    return np.unique(np.sort(np.concatenate(found)), axis=0)[:MOST_PAIRS]


def _close(numbers: Floats) -> Positions:
    """Rows that differ by rounding. By chance, far more pairs would lie a little further apart."""
    from scipy.spatial import KDTree

    whole = np.flatnonzero(~np.isnan(numbers).any(1))
    points, first = np.unique(numbers[whole], axis=0, return_index=True)
    if len(points) < 2 * FEWEST_PAIRS:
        return np.empty((0, 2), np.intp)
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    tree = KDTree(points / np.where(high > low, high - low, 1e-12))
    distances, others = tree.query(
        tree.data, range(2, MOST_NIGHTS + 2), p=np.inf, distance_upper_bound=4 * CLOSE
    )
    near, within = distances <= CLOSE, np.isfinite(distances)
    alone = near[:, 0] & ~within[:, -1] & (near == within).all(1)
    # Along a single line, a third as many would be near as further. In more dimensions, fewer.
    expected = ((within[:, 0] & ~alone).sum() / 2 + 1) / 3
    if alone.sum() < 2 * FEWEST_PAIRS or not improbable(alone.sum() / 2, expected):
        return np.empty((0, 2), np.intp)
    pairs = np.c_[np.nonzero(near)[0], others[near]]
    return whole[first[pairs]]
