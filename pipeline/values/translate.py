"""A question's table in a model's names and levels. Only what has one reading is translated."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from sominfer.errors import SominferError
from sominfer.pipeline.values.cells import Cells, Mask
from sominfer.pipeline.values.headers import match_headers
from sominfer.pipeline.values.suspects import SYNONYMS
from sominfer.tables.names import find_column
from sominfer.variables.columns import Column
from sominfer.variables.missing import NUMBER_CODES, WORD_CODES
from sominfer.variables.quantities import quantity_of
from sominfer.variables.schema import Schema


def with_model_names(
    table: pd.DataFrame, schema: Schema, origin: str, targets: Collection[str] = ()
) -> pd.DataFrame:
    """Each column that the model reads takes the model's name for it, and keeps its place."""
    new_names = match_headers(table.columns, schema.headers, origin, unread=targets)
    for name in schema.headers:
        new_names[find_column(table.columns, name)] = name
    return table.rename(columns=new_names)


def with_model_levels(table: pd.DataFrame, schema: Schema, origin: str) -> pd.DataFrame:
    """Female becomes F, Yes becomes 1, and a usual code for "absent" becomes an empty cell."""
    table = table.copy()
    for name, column in schema.columns.items():
        if name not in table or column.survival:
            continue
        cells = Cells(table[name])
        levels = _levels(column)
        absent = _missing_codes(cells, column, levels) | column.is_unreal(cells.series)
        if absent.any():
            cells = Cells(cells.series.astype(object).mask(absent))
            table[name] = cells.series
        if levels:
            table[name] = _respelt(cells, levels)
        if levels and not column.discrete:
            _refuse_other_codes(Cells(table[name]), levels, origin)
    return table


def _levels(column: Column) -> dict[float | str, object]:
    """The column's levels, by what `Cells.levels` makes of each."""
    levels = column.levels
    if column.seen and not levels:
        low, high = column.seen
        # A covariate of two codes is kept as a number. Only two values give it this variance.
        if np.isclose(column.scale**2, (column.center - low) * (high - column.center)):
            levels = (low, high)
    return dict(zip(Cells(pd.Series(levels)).levels, levels, strict=True)) if levels else {}


def _missing_codes(cells: Cells, column: Column, levels: Collection[float | str]) -> Mask:
    """Usual codes for "absent" that lie far from all that the column can hold."""
    numbers = [level for level in levels if not isinstance(level, str)]
    low, high = column.seen or (min(numbers, default=0), max(numbers, default=len(levels)))
    width = max(high - low, 2)
    lowest, highest = (0 if low >= 0 else low - width), high + width
    quantity = quantity_of(column.name)
    if quantity and quantity.high < np.inf:
        highest = max(highest, quantity.high)
    far = (cells.numbers < lowest) | (cells.numbers > highest)
    words = WORD_CODES.intersection(cells.words).difference(levels)
    return np.isin(cells.words, list(words)) | (far & np.isin(cells.numbers, NUMBER_CODES))


def _respelt(cells: Cells, levels: dict[float | str, object]) -> pd.Series:
    """A number is taken for a word only beside both 0 and 1, since 1 of 1 and 2 may mean No."""
    series = cells.series
    is_zero_one = cells.counts.keys() == {0.0, 1.0}
    for synonyms in SYNONYMS:
        known = [level for level in levels if level in synonyms]
        if len(known) != 1 or (known[0] in (0, 1) and levels.keys() != {0, 1}):
            continue
        for spelling in (synonyms & cells.counts.keys()) - levels.keys():
            if isinstance(spelling, str) or is_zero_one:
                series = series.astype(object).mask(cells.levels == spelling, levels[known[0]])
    return series


def _refuse_other_codes(cells: Cells, levels: Collection[float | str], origin: str) -> None:
    strays = (cells.numbers % 1 == 0) & ~np.isin(cells.numbers, list(levels))
    if strays.any():
        low, high = levels
        raise SominferError(
            f'{origin}: "{cells.name}" has {cells.places(strays)}, and the model knows it as '
            f"{low:g} or {high:g}. Which is which cannot be guessed, so rewrite its cells."
        )
