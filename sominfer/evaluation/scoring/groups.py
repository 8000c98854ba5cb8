"""The groups that results are broken down by."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.evaluation.scoring.resampling import FEWEST_PEOPLE
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.tables.names import find_column, need_column
from sominfer.variables.anonymity import round_above, round_step
from sominfer.variables.schema import Schema

MOST_GROUPS = 50
MOST_NUMBERS = 8
MOST_BY_DEFAULT = 4
NOT_RECORDED = "(not recorded)"
SMALL_GROUPS = f"(groups of under {FEWEST_PEOPLE})"


def group_labels(
    data: Dataset, schema: Schema, columns: Sequence[str] | None
) -> dict[str, pd.Categorical]:
    """Each row's group in each column. A column of many numbers is cut into thirds."""
    table = data.table
    if columns is None:
        usual = ["cohort", *(column.name for column in schema.covariates if column.discrete)]
        present = [own for name in usual if (own := find_column(table.columns, name)) is not None]
        columns = [own for own in present if 1 < table[own].nunique() <= MOST_GROUPS]
        columns = columns[:MOST_BY_DEFAULT]
    return {name: _pooled(_labels(table, name, data.origin), data.people) for name in columns}


def _pooled(groups: pd.Categorical, people: NDArray[np.object_]) -> pd.Categorical:
    """The groups of very few people as one, since a name or a number may give someone away."""
    sizes = pd.Series(people).groupby(groups, observed=False).nunique()
    small = sizes.index[(sizes < FEWEST_PEOPLE) & (sizes.index != NOT_RECORDED)]
    return _with_group(groups.remove_categories(list(small)), SMALL_GROUPS)


def _with_group(groups: pd.Categorical, name: str) -> pd.Categorical:
    """The rows that have no group get this one."""
    if not groups.isna().any():
        return groups
    if name not in groups.categories:
        groups = groups.add_categories(name)
    return groups.fillna(name)


def _labels(table: pd.DataFrame, name: str, origin: str) -> pd.Categorical:
    own = need_column(table, name, f"{origin}: groups")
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
    return _with_group(groups, NOT_RECORDED)


def _of_numbers(numbers: NDArray[np.float64]) -> pd.Categorical:
    known = numbers[~np.isnan(numbers)]
    if len(np.unique(known)) <= MOST_NUMBERS:
        return pd.Categorical(numbers).rename_categories("{:.12g}".format)
    # The cuts are rounded, so that none is one person's value.
    step = round_step((np.ptp(np.quantile(known, [0.1, 0.9])) or np.ptp(known)) / 20)
    cuts = sorted({round_above(cut, step) for cut in np.quantile(known, [1 / 3, 2 / 3])})
    names = [f"under {cuts[0]:.12g}", f"{cuts[-1]:.12g} or more"]
    if len(cuts) == 2:
        names.insert(1, f"{cuts[0]:.12g} to under {cuts[1]:.12g}")
    return pd.cut(numbers, [-np.inf, *cuts, np.inf], right=False, labels=names)
