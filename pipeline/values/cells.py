"""A column's cells as numbers and as levels, and how a message shows some of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import listing
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import plain_text
from sominfer.variables.cells import as_numbers

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
Objects = NDArray[np.object_]

MOST_COHORTS = 30


class Finding(NamedTuple):
    """A warning with its remedy, and the positions of the rows that it is about.

    is_ambiguous: the values can be read two ways, so training is refused.
    """

    text: str
    rows: Positions
    is_ambiguous: bool = False


@dataclass(frozen=True)
class Cells:
    """`series` has a cell for each row, and the rows' names as its index."""

    series: pd.Series

    @property
    def name(self) -> str:
        return str(self.series.name)

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a cell is empty or is text."""
        numbers = as_numbers(self.series)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def words(self) -> Objects:
        """Each cell that is no number, in one spelling. "" elsewhere."""
        words = np.full(len(self.series), "", object)
        is_text = np.isnan(self.numbers) & pd.notna(self.series.array)
        if is_text.any():
            words[is_text] = [plain_text(str(cell)) for cell in self.series[is_text]]
        return words

    @cached_property
    def filled(self) -> Mask:
        return ~np.isnan(self.numbers) | (self.words != "")

    @property
    def numeric(self) -> bool:
        return np.isfinite(self.numbers).sum() > self.filled.sum() / 2

    @cached_property
    def levels(self) -> Objects:
        """What makes two cells the same: 1, 1.0 and "1" are one. None where empty."""
        levels = np.where(np.isnan(self.numbers), self.words, self.numbers)
        levels[~self.filled] = None
        return levels

    @cached_property
    def counts(self) -> dict[float | str, int]:
        """The rows that have each level, the commonest first."""
        return pd.Series(self.levels).value_counts().to_dict()

    def take(self, rows: Mask | Positions) -> "Cells":
        return Cells(self.series.iloc[rows])

    def places(self, rows: Mask, most: int = 5) -> str:
        """Such as: "5230" in row 7, "480" in row 12."""
        texts = self.series[rows].map(cell_text)
        if len(texts) > 1 and texts.nunique() == 1:
            return f'"{texts.iloc[0]}" in rows {listing(texts.index, most)}'
        return listing((f'"{text}" in row {row}' for row, text in texts.items()), most)

    def describe(self, most: int = 6) -> str:
        """The range, or the commonest levels as the table spells them, each with its count."""
        more = len(self.counts) - most
        if self.numeric and more > 0:
            return f"{span(self.numbers)}, median {np.nanmedian(self.numbers):.4g}"
        shown = []
        for level in sorted([*self.counts][:most], key=lambda one: (isinstance(one, str), one)):
            spelling = cell_text(self.series[self.levels == level].iloc[0])
            shown.append(f"{spelling} ({self.counts[level]:,})")
        if more > 0:
            return f"{listing(shown)} and {more:,} more"
        return listing(shown)


def span(numbers: Floats) -> str:
    return f"{np.nanmin(numbers):g} to {np.nanmax(numbers):g}"


def cohort_names(data: Dataset) -> Objects:
    """Each row's cohort. A plain table may have a column of them, as for `split.test_cohorts`."""
    if "cohort" in data.table and data.table["cohort"].nunique() <= MOST_COHORTS:
        return np.array(data.table["cohort"].astype(str).fillna(""), object)
    return np.full(len(data), "", object)
