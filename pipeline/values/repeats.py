"""Telling rows that are copies, or nearly, from rows that are equal by chance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.pipeline.cohort.people import MOST_NIGHTS
from sominfer.pipeline.values.cells import Cells, Floats, Mask, Positions

Codes = NDArray[np.int64]

CHANCE = 1e-4
TIMES_EXPECTED = 8
COARSE_LEVELS = 12
FEWEST_MULTIPLIED = 16
MOST_FINE_COLUMNS = 30
UNEXPLAINED = 0.05  # of the variance of a column that others restate
FEWEST_NEAR_COLUMNS, MOST_NEAR_COLUMNS = 3, 12
FEWEST_PAIRS, MOST_PAIRS = 5, 200_000
CLOSE = 0.02  # of a column's interquartile range
NO_PAIRS = np.empty((0, 2), np.intp)


def repeated_rows(table: pd.DataFrame, people: Sequence[str]) -> list[Positions]:
    """Groups of equal rows of different people, if there are far more than chance would give."""
    groups = _equal_rows(table, people)
    if groups and (restated := fine_columns(table)[1]):
        proven = {row for rows in _equal_rows(table.drop(columns=restated), people) for row in rows}
        return [rows for rows in groups if rows[0] in proven]
    return groups


def nearly_repeated_rows(
    table: pd.DataFrame, people: Sequence[str]
) -> tuple[list[Positions], list[str]]:
    """Pairs of different people's rows that are rounded, partly empty, or of another night.

    Only finely measured columns can prove that. Also returns those in which the pairs agree.
    """
    fine = fine_columns(table)[0].iloc[:, :MOST_NEAR_COLUMNS]
    if fine.shape[1] < FEWEST_NEAR_COLUMNS:
        return [], []
    pairs, steady = _equal_in_most(fine)
    pairs = _distinct([pairs, _close(fine.to_numpy())])
    others = [pair for pair in pairs if people[pair[0]] != people[pair[1]]]
    return others, steady or list(fine)


def fine_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The numbers of the columns with many levels, and the names of those that others restate.

    People of equal height and weight have equal BMI too, which proves no more.
    """
    kept, restated = {}, []
    bases = np.ones((3, len(table), 1))
    for name in table.columns[:MOST_FINE_COLUMNS]:
        numbers = pd.Series(Cells(table[name]).numbers)
        if numbers.nunique() <= COARSE_LEVELS:
            continue
        # A sum is linear in the values, a ratio in their logs, and any rescaling in their ranks.
        scales = pd.concat([numbers, np.log(numbers.where(numbers > 0)), numbers.rank()], axis=1)
        centred = (scales - scales.mean()).fillna(0).to_numpy().T
        if any(map(_is_linear_in, centred, bases)):
            restated.append(name)
        else:
            kept[name] = numbers
            bases = np.dstack([bases, centred])
    return pd.DataFrame(kept), restated


def _is_linear_in(numbers: Floats, basis: Floats) -> bool:
    residuals = numbers - basis @ np.linalg.lstsq(basis, numbers)[0]
    freedom = 1 - basis.shape[1] / len(numbers)
    return residuals.var() < UNEXPLAINED * numbers.var() * freedom


def improbable(found: Floats | float, expected: Floats | float) -> Mask:
    from scipy.special import gammainc  # Poisson's upper tail. Slow to import, and seldom needed

    return (found >= TIMES_EXPECTED * expected) & (gammainc(found, expected) < CHANCE)


def _equal_rows(table: pd.DataFrame, people: Sequence[str]) -> list[Positions]:
    if table.empty:
        return []
    codes = np.column_stack([_ranks(Cells(column)) for _, column in table.items()])
    # A sum of products, so that one column can be taken out of a row's hash, or changed in it.
    weights = np.random.default_rng(0).integers(2**62, size=codes.shape[1:])
    hashes = codes @ weights
    is_first = ~pd.DataFrame({"who": people, "what": hashes}).duplicated()
    # Among fine measures, the least of everything is a common state, such as no event at all.
    lowest_code = 1 if codes.max() >= COARSE_LEVELS else 0
    counted = is_first & (codes >= lowest_code).any(1)
    rows = np.flatnonzero(np.isin(hashes, _copied(codes[counted], weights)))
    return [group.to_numpy() for _, group in pd.Series(rows).groupby(hashes[rows], sort=False)]


def _ranks(cells: Cells) -> Codes:
    """Each cell's rank among the levels, and -1 for an empty cell."""
    levels = cells.levels if any(cells.words) else cells.numbers
    return pd.factorize(levels, sort=True)[0]


def _copied(codes: Codes, weights: Codes) -> Codes:
    """The hashes of the rows that have copies.

    Rows of a few coarse answers are often equal. So the rows are ranked by how rare their values
    are, and the rarest are taken for as long as their repeats stay improbable.
    """
    rows = len(codes)
    hashes = codes @ weights
    equal = _count_among(hashes, hashes)
    if not (equal > 1).any():
        return hashes[:0]
    if np.gcd.reduce(equal) > 1 and len(np.unique(hashes)) >= FEWEST_MULTIPLIED:
        return hashes  # the whole table is there several times

    # For each column, the chance that another row has this row's cell. A gap proves nothing.
    others = np.array([_count_among(column, column) for column in codes.T]) - equal
    shares = np.where(codes.T < 0, 1, (others + 0.5) / (rows - equal + 0.5))
    if_independent = rows * shares.prod(0)
    order = np.argsort(if_independent, kind="stable")
    # A large group is a common state, such as no symptom at all.
    order = order[equal[order] <= max(10, rows // 20)]
    expected = np.cumsum(if_independent[order])
    # Columns depend on each other, which shows in the rows that differ in just one.
    for column, weight, share in zip(codes.T, weights, shares, strict=True):
        without = hashes - column * weight
        near = _count_among(without, without) - equal
        odds = share / np.maximum(1 - share, 1 / rows)
        # About as many rows would match by chance as miss by one level.
        beside = _count_among(hashes - weight, hashes) + _count_among(hashes + weight, hashes)
        for estimate in (near * odds, beside / 2):
            estimate[column < 0] = 0
            expected = np.maximum(expected, np.cumsum(estimate[order]))

    # Rows that repeat an earlier one, and not pairs, which one large group would swell.
    repeats = np.floor(np.cumsum(1 - 1 / equal[order]) + 1e-6)
    fewest = 1 if codes.max() >= COARSE_LEVELS else max(3, rows // 20)
    proven = (equal[order] > 1) & improbable(repeats, expected / 2) & (repeats >= fewest)
    rarest = order[: np.flatnonzero(proven).max(initial=-1) + 1]
    return hashes[rarest[equal[rarest] > 1]]


def _count_among(wanted: Codes, values: Codes) -> Codes:
    ordered = np.sort(values)
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted)


def _equal_in_most(fine: pd.DataFrame) -> tuple[Positions, list[str]]:
    """A person's height and age stay, while the AHI changes from night to night."""
    numbers = fine.to_numpy()
    pairs = _sharing_values(numbers)
    first, second = numbers[pairs.T]
    equal = first == second
    in_most = equal.sum(1) >= max(FEWEST_NEAR_COLUMNS, fine.shape[1] / 2)
    patterns, counts = np.unique(equal[in_most], axis=0, return_counts=True)
    if counts.max(initial=0) < FEWEST_PAIRS:
        return NO_PAIRS, []

    steady = patterns[counts.argmax()]
    complete = fine.loc[:, steady].dropna()
    # Each row as its own person, since copies that are known already still prove the habit.
    groups = repeated_rows(complete, complete.index)
    if len(groups) < FEWEST_PAIRS or max(map(len, groups)) > MOST_NIGHTS:
        return NO_PAIRS, []

    shares = fine.apply(lambda column: column.map(column.value_counts())).to_numpy() / len(fine)
    by_chance = len(fine) * np.where(equal, shares[pairs[:, 0]], 1).prod(1)
    agree = (equal | np.isnan(first + second))[:, steady].all(1)
    proven = equal[:, steady].all(1) | (agree & (by_chance < 0.2))
    return pairs[proven], list(fine.columns[steady])


def _sharing_values(numbers: Floats) -> Positions:
    """Pairs of rows with two equal cells: neighbours when sorted by a column and the next two."""
    found = []
    for start in range(numbers.shape[1]):
        keys = np.roll(numbers, -start, axis=1).T[:3]
        order = np.lexsort(keys[::-1])
        for lag in (1, 2):
            pairs = np.column_stack([order[:-lag], order[lag:]])
            first, second = numbers[pairs.T]
            found.append(pairs[(first == second).sum(1) > 1])
    return _distinct(found)[:MOST_PAIRS]


def _distinct(pairs: list[Positions]) -> Positions:
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _close(numbers: Floats) -> Positions:
    """Rows that differ by rounding. By chance, far more pairs would lie a little further apart."""
    from scipy.spatial import KDTree

    complete = np.flatnonzero(~np.isnan(numbers).any(1))
    points, first = np.unique(numbers[complete], axis=0, return_index=True)
    if len(points) < 2 * FEWEST_PAIRS:
        return NO_PAIRS
    spread = np.ptp(np.quantile(points, [0.25, 0.75], axis=0), axis=0)
    tree = KDTree(points / spread.clip(1e-12))
    neighbours = range(2, MOST_NIGHTS + 2)
    distances, others = tree.query(tree.data, neighbours, p=np.inf, distance_upper_bound=4 * CLOSE)
    near, within = distances <= CLOSE, np.isfinite(distances)
    isolated = near[:, 0] & ~within[:, -1] & (near == within).all(1)
    found = isolated.sum() / 2
    further = (within[:, 0] & ~isolated).sum() / 2
    # Along a single line, a third as many would be near as further. In more dimensions, fewer.
    if found < FEWEST_PAIRS or not improbable(found, (further + 1) / 3):
        return NO_PAIRS
    pairs = np.column_stack([np.nonzero(near)[0], others[near]])
    return complete[first[pairs]]
