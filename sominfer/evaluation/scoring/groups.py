"""The groups that results are broken down by."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError, choices
from sominfer.tables.names import UNNAMED, find_column
from sominfer.variables.schema import Schema

MOST_GROUPS = 50
MOST_NUMBERS = 8
MOST_BY_DEFAULT = 4
NOT_RECORDED = "(not recorded)"


def group_labels(
    table: pd.DataFrame, schema: Schema, columns: Sequence[str] | None, origin: str = UNNAMED
) -> dict[str, pd.Categorical]:
    """Each row's group in each column. A column of many numbers is cut into thirds."""
    if columns is None:
        usual = ["cohort", *(column.name for column in schema.covariates if column.discrete)]
        present = [own for name in usual if (own := find_column(table.columns, name)) is not None]
        columns = [own for own in present if 1 < table[own].nunique() <= MOST_GROUPS]
        columns = columns[:MOST_BY_DEFAULT]
    return {name: _labels(table, name, origin) for name in columns}


def _labels(table: pd.DataFrame, name: str, origin: str) -> pd.Categorical:
    own = find_column(table.columns, name)
    if own is None:
        raise SominferError(
            f'{origin}: no column "{name}" to group by. Choose others with --groups. '
            + choices(name, table.columns)
        )
    texts = table[own].astype("string").str.strip().replace("", pd.NA)
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    if np.isfinite(numbers).sum() == texts.notna().sum():
        groups = _of_numbers(numbers)
    else:
        folded = texts.str.casefold()
        groups = pd.Categorical(folded.map(texts.groupby(folded).first()))
    if len(groups.categories) > MOST_GROUPS:
        raise SominferError(
            f'{origin}: "{name}" would make {len(groups.categories):,} groups, and the '
            f"limit is {MOST_GROUPS}. Group by a column with fewer values."
        )
    if groups.isna().any() and NOT_RECORDED not in groups.categories:
        groups = groups.add_categories(NOT_RECORDED)
    return groups.fillna(NOT_RECORDED) if groups.isna().any() else groups


def _of_numbers(numbers: NDArray[np.float64]) -> pd.Categorical:
    keys = numbers
    if len(np.unique(numbers[~np.isnan(numbers)])) > MOST_NUMBERS:
        thirds = np.searchsorted(np.nanquantile(numbers, [1 / 3, 2 / 3]), numbers)
        keys = np.where(np.isnan(numbers), np.nan, thirds)
    groups = pd.Categorical(keys)
    spans = [(numbers[keys == key].min(), numbers[keys == key].max()) for key in groups.categories]
    return groups.rename_categories(
        [f"{low:.12g}" if low == high else f"{low:.12g} to {high:.12g}" for low, high in spans]
    )
