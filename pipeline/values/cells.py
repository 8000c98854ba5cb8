"""A column's cells as numbers and as levels, and what there is to say about some of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import listing
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import plain_text

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


class Finding(NamedTuple):
    """A sentence with its remedy, and the positions of the rows that it is about."""

    text: str
    rows: Positions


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
        cells = self.series
        if not pd.api.types.is_numeric_dtype(cells):
            cells = pd.to_numeric(cells.astype("string").str.strip(), errors="coerce")
        numbers = cells.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def words(self) -> NDArray[np.object_]:
        """Each cell that is no number, in one spelling. "" elsewhere."""
        words = np.full(len(self.series), "", dtype=object)
        other = np.isnan(self.numbers) & self.series.notna().to_numpy()
        if other.any():
            places, distinct = pd.factorize(self.series[other].astype(str))
            words[other] = np.array([plain_text(cell) for cell in distinct], object)[places]
        return words

    @cached_property
    def filled(self) -> Mask:
        return ~np.isnan(self.numbers) | (self.words != "")

    @property
    def numeric(self) -> bool:
        return bool(2 * (~np.isnan(self.numbers)).sum() > self.filled.sum())

    @cached_property
    def levels(self) -> NDArray[np.object_]:
        """What makes two cells the same: 1, 1.0 and "1" are one. None where empty."""
        levels = np.where(np.isnan(self.numbers), self.words, self.numbers.astype(object))
        levels[~self.filled] = None
        return levels

    @cached_property
    def counts(self) -> dict[float | str, int]:
        """The rows that have each level."""
        return dict(pd.Series(self.levels[self.filled], dtype=object).value_counts().items())

    def take(self, rows: Mask | Positions) -> "Cells":
        return Cells(self.series.iloc[rows])

    def places(self, rows: Mask, most: int = 5) -> str:
        """Such as: "5230" in row 7, "480" in row 12."""
        cells = self.series[rows]
        texts = [cell_text(cell) for cell in cells]
        if len(set(texts)) == 1:
            return f'"{texts[0]}" in {row_names(cells.index, most)}'
        pairs = zip(texts, cells.index, strict=True)
        return listing((f'"{text}" in row {row}' for text, row in pairs), most)

    def spelt(self, most: int = 6) -> list[str]:
        """The commonest levels as the table spells them, in order, each with its count."""
        first = pd.Series(self.levels, dtype=object).dropna().drop_duplicates()
        spelling = dict(zip(first, self.series.iloc[first.index], strict=True))
        commonest = sorted(list(self.counts)[:most], key=lambda one: (isinstance(one, str), one))
        return [f"{cell_text(spelling[level])} ({self.counts[level]:,})" for level in commonest]


def row_names(index: pd.Index, most: int = 5) -> str:
    return f"row{'s' * (len(index) > 1)} {listing(index, most)}"


def span(numbers: Floats) -> str:
    return f"{np.nanmin(numbers):g} to {np.nanmax(numbers):g}"
