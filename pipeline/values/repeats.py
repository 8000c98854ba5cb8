"""Telling rows that are copies from rows that are equal by chance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.pipeline.values.cells import Cells, Floats, Positions

Codes = NDArray[np.int64]

CHANCE = 1e-4
TIMES_EXPECTED = 8
COARSE_LEVELS = 12
FEWEST_MULTIPLIED = 16
MOST_FINE_COLUMNS = 30
UNEXPLAINED = 0.05  # of the variance of a column that others restate


def repeated_rows(table: pd.DataFrame, people: Sequence[str]) -> list[Positions]:
    """Groups of equal rows of different people, if there are far more than chance would give."""
    groups = _equal_rows(table, people)
    if groups and (restated := fine_columns(table)[1]):
        proven = {row for rows in _equal_rows(table.drop(columns=restated), people) for row in rows}
        return [rows for rows in groups if rows[0] in proven]
    return groups


def fine_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The numbers of the columns with many levels, apart from the names of those that are restated.

    People of equal height and weight have equal BMI too, which proves no more.
    """
    kept, restated = {}, []
    # A sum is linear in the values, a ratio in their logs, and any rescaling in their ranks.
    bases = [np.ones((len(table), 1))] * 3
    for name in table.columns[:MOST_FINE_COLUMNS]:
        numbers = pd.Series(Cells(table[name]).numbers)
        if numbers.nunique() <= COARSE_LEVELS:
            continue
        scales = numbers, np.log(numbers.where(numbers > 0)), numbers.rank()
        forms = [(one - one.mean()).fillna(0).to_numpy() for one in map(pd.Series, scales)]
        if any(map(_follows, forms, bases)):
            restated.append(name)
        else:
            kept[name] = numbers.to_numpy()
            bases = [np.c_[basis, form] for basis, form in zip(bases, forms, strict=True)]
    return pd.DataFrame(kept), restated


def _follows(numbers: Floats, basis: Floats) -> bool:
    rest = numbers - basis @ np.linalg.lstsq(basis, numbers)[0]
    return bool(rest.var() < UNEXPLAINED * numbers.var() * (1 - basis.shape[1] / len(numbers)))


def _equal_rows(table: pd.DataFrame, people: Sequence[str]) -> list[Positions]:
    if table.empty:
        return []
    codes = np.column_stack([_codes(table.iloc[:, at]) for at in range(table.shape[1])])
    # A sum of products, so that one column can be taken out of a row's hash, or changed in it.
    weights = np.random.default_rng(0).integers(2**62, size=(codes.shape[1],))
    hashes = codes @ weights
    first = ~pd.DataFrame({"who": people, "what": hashes}).duplicated().to_numpy()
    # Among fine measures, the least of everything is a common state, such as no event at all.
    once = first & (codes >= (codes.max() >= COARSE_LEVELS)).any(1)
    rows = np.flatnonzero(np.isin(hashes, _copied(codes[once], weights)))
    groups = pd.Series(rows).groupby(hashes[rows], sort=False).indices
    return sorted((rows[group] for group in groups.values()), key=lambda group: group[0])


def _copied(codes: Codes, weights: Codes) -> Codes:
    """The hashes of the rows that have copies.

    Rows of a few coarse answers are often equal. So the rows are ranked by how rare their values
    are, and the rarest are taken for as long as their repeats stay improbable.
    """
    hashes = codes @ weights
    twins = _count_among(hashes, hashes)
    if not (twins > 1).any():
        return hashes[:0]
    if np.gcd.reduce(twins) > 1 and len(np.unique(hashes)) >= FEWEST_MULTIPLIED:
        return hashes  # the whole table is there several times
    shares = np.column_stack([_shares(column, twins) for column in codes.T])
    if_independent = len(codes) * shares.prod(1)
    order = np.argsort(if_independent, kind="stable")
    # A large group is a common state, such as no symptom at all.
    order = order[twins[order] <= max(10, len(codes) // 20)]
    expected = np.cumsum(if_independent[order])
    # Columns depend on each other, which shows in the rows that differ in just one.
    for column, weight, share in zip(codes.T, weights, shares.T, strict=True):
        without = hashes - column * weight
        near = _count_among(without, without) - twins
        odds = share / np.maximum(1 - share, 1 / len(codes))
        # About as many rows would match by chance as miss by one level.
        beside = sum(_count_among(hashes + step * weight, hashes) for step in (-1, 1)) / 2
        for estimate in (near * odds, beside):
            expected = np.maximum(expected, np.cumsum(np.where(column < 0, 0, estimate)[order]))
    # Rows that repeat an earlier one, and not pairs, which one large group would swell.
    repeats = np.floor(np.cumsum(1 - 1 / twins[order]) + 1e-6)
    fewest = 1 if codes.max() >= COARSE_LEVELS else max(3, len(codes) // 20)
    proven = (twins[order] > 1) & improbable(repeats, expected / 2) & (repeats >= fewest)
    rare = order[: np.flatnonzero(proven).max(initial=-1) + 1]
    return hashes[rare[twins[rare] > 1]]


def improbable(found: Floats | float, expected: Floats | float) -> NDArray[np.bool_]:
    from scipy.special import gammainc  # Poisson's upper tail. Slow to import, and seldom needed

    return np.asarray((found >= TIMES_EXPECTED * expected) & (gammainc(found, expected) < CHANCE))


def _codes(column: pd.Series) -> Codes:
    """Each cell's rank among the levels, and -1 for an empty cell."""
    cells = Cells(column)
    levels = cells.levels if any(cells.words) else cells.numbers
    return np.asarray(pd.factorize(levels, sort=True)[0])


def _count_among(wanted: Codes, values: Codes) -> Codes:
    ordered = np.sort(values)
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted)


def _shares(column: Codes, twins: Codes) -> Floats:
    """The chance that another row has this row's cell. An empty cell proves nothing."""
    others = _count_among(column, column) - twins
    return np.where(column < 0, 1, (others + 0.5) / (len(column) - twins + 0.5))
