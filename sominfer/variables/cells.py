"""Reading a column's cells as numbers or as levels, and naming those that are neither."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.tables.names import plain_text

Level = bool | int | float | str
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_MAGNITUDE = 1e30


def read_numbers(
    cells: pd.Series, origin: str, bounds: tuple[float | None, float | None] = (None, None)
) -> Floats:
    """The cells as numbers, NaN if empty. Anything else is an error that names its row."""
    numbers = as_numbers(cells)
    bad = ~(np.abs(numbers) <= MAX_MAGNITUDE) & ~blank(cells)
    if bad.any():
        remedy = (
            "Mend the cell, declare it as a missing-value code, or declare the column categorical."
        )
        if "," in str(cells[bad].iloc[0]):
            remedy = "Write it with a decimal point, and no comma."
        elif bad[0] and len(cells) > 1:
            remedy += " If that row holds units, delete it."
        raise SominferError(f"{place(cells, bad, origin)} is not a usable number. {remedy}")

    low, high = np.array(bounds, float)  # an open end becomes NaN, which nothing lies beyond
    outside = (numbers < low) | (numbers > high)
    if outside.any():
        raise SominferError(
            f"{place(cells, outside, origin)} is outside the declared bounds {list(bounds)}. "
            "Mend the cell, or declare it as a missing-value code."
        )
    return numbers


def as_level(value: object) -> Level:
    """The value as JSON can hold it. An interval, a date or an infinity becomes its text."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def match_levels(cells: pd.Series, levels: Sequence[Level]) -> tuple[Floats, Mask]:
    """Each cell's level index, and which filled cells have none."""
    fold = len({level_key(level, fold=True) for level in levels}) == len(levels)
    index = {level_key(level, fold): float(i) for i, level in enumerate(levels)}
    if all(isinstance(level, bool) for level in levels):
        index |= {float(level): float(i) for i, level in enumerate(levels)}
    places, distinct = pd.factorize(cells)
    distinct_codes = [index.get(level_key(cell, fold), np.nan) for cell in distinct]
    codes = np.append(distinct_codes, np.nan)[places]  # an empty cell's place is -1
    return codes, np.isnan(codes) & ~blank(cells)


def level_key(cell: object, fold: bool = False) -> float | str:
    """What makes two cells the same level: 1, 1.0 and "1" are one."""
    text = str(cell).strip()
    try:
        if "_" not in text and np.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    return plain_text(text) if fold else text


def as_numbers(cells: pd.Series) -> Floats:
    if not pd.api.types.is_numeric_dtype(cells):
        cells = pd.to_numeric(cells.astype("string").str.strip(), errors="coerce")
    return np.asarray(cells.to_numpy(float, na_value=np.nan))


def blank(cells: pd.Series) -> Mask:
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.isna())
    return np.asarray(cells.astype("string").str.strip().fillna("") == "", bool)


def place(cells: pd.Series, bad: Mask, origin: str) -> str:
    """The first bad cell, as an error message names it."""
    first = int(bad.argmax())
    cell = f'"{cells.iloc[first]}"'
    if bad.sum() > 1:
        cell += f" (and {bad.sum() - 1} more)"
    if len(cells) > 1:
        origin += f", row {cells.index[first]}"
    return f'{origin}: {cell} in "{cells.name}"'
