"""One table column's coding: its kind, levels and scale, and the reading of its cells."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import model_validator

from sominfer.errors import SominferError, choices, listing, warn
from sominfer.settings import Settings
from sominfer.tables.names import plain_text

Kind = Literal["continuous", "binary", "categorical", "ordinal", "positive"]
Level = bool | int | float | str
Floats = NDArray[np.float64]

MAX_LEVELS = 64
MAX_INFERRED_STEPS = 7
MAX_MAGNITUDE = 1e30
DISCRETE = ("binary", "categorical", "ordinal")


class Variable(Settings):
    """A variable or covariate as the user declares it. What is left out is inferred."""

    name: str
    kind: Kind | None = None
    levels: tuple[Level, ...] | None = None
    columns: tuple[str, ...] = ()
    parents: tuple[str, ...] | None = None
    bounds: tuple[float | None, float | None] = (None, None)
    binarize: Literal["mean", "median"] | float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        low, high = self.bounds
        if low is not None and high is not None and low >= high:
            raise ValueError(f"bounds {low:g}, {high:g} are not in rising order")
        if self.binarize is not None and (self.levels or self.kind not in (None, "binary")):
            raise ValueError("binarize makes the levels low and high: remove kind and levels")
        if self.levels is not None:
            if self.kind not in (None, *DISCRETE):
                raise ValueError(f"a {self.kind} variable has no levels: remove one of the two")
            distinct = {_key(level) for level in self.levels}
            if len(distinct) != len(self.levels) or not 2 <= len(distinct) <= MAX_LEVELS:
                raise ValueError(f"levels must be 2 to {MAX_LEVELS} different values")
        return self


class Column(Settings):
    """A column's coding, fitted on training rows.

    A cell's code is its level's index, or the number itself if the column has no levels.
    center and scale standardise that number, its logarithm if positive, or a level's value.
    """

    name: str
    kind: Kind
    levels: tuple[Level, ...] = ()
    shares: tuple[float, ...] = ()
    threshold: float | None = None
    center: float = 0.0
    scale: float = 1.0
    seen: tuple[float, float] | None = None
    bounds: tuple[float | None, float | None] = (None, None)
    had_gaps: bool = False

    @property
    def discrete(self) -> bool:
        return self.kind in DISCRETE

    @property
    def numeric_levels(self) -> bool:
        return self.kind != "categorical" and all(type(v) in (int, float) for v in self.levels)

    @property
    def level_values(self) -> Floats:
        """Where the levels lie: the numbers themselves, or else their ranks."""
        values = np.array(self.levels if self.numeric_levels else range(len(self.levels)), float)
        return values if (np.diff(values) > 0).all() else np.arange(len(values), dtype=float)

    def codes(self, cells: pd.Series, origin: str, strict: bool = False) -> Floats:
        """Each cell's code, NaN if empty.

        A level that training never saw is an error if `strict`, and otherwise counts as unknown,
        because a rare level can fall wholly among held-out rows.
        """
        if self.discrete and self.threshold is None:
            codes, stray = _match(cells, self.levels)
            cause = "is not one of its levels"
            remedy = choices(cells[stray].iloc[0], self.levels) if stray.any() else ""
        elif self.threshold is not None:
            named, _ = _match(cells, self.levels)
            numbers = read_numbers(cells.where(np.isnan(named)), origin, self.bounds)
            return np.where(np.isnan(numbers), named, numbers > self.threshold)
        else:
            codes = read_numbers(cells, origin, self.bounds)
            stray = (codes <= 0) & (self.kind == "positive")
            cause, remedy = "is not above zero", "Train with kind: continuous to allow that."
        if stray.any():
            message = f"{_place(cells, stray, origin)} {cause}. {remedy}"
            if strict:
                raise SominferError(message)
            warn(f"{message} Such cells count as unknown.")
        return np.where(stray, np.nan, codes)

    def standardise(self, numbers: Floats) -> Floats:
        return (
            (np.log(numbers) if self.kind == "positive" else numbers) - self.center
        ) / self.scale

    def restore(self, standard: NDArray[np.floating]) -> Floats:
        numbers = standard.astype(float) * self.scale + self.center
        return np.exp(numbers) if self.kind == "positive" else numbers


def fit_column(cells: pd.Series, name: str, spec: Variable, origin: str, covariate: bool) -> Column:
    """Work out a column's coding from its training cells and what the user declared."""
    filled = cells[~_blank(cells)]
    if filled.empty:
        raise SominferError(f'{origin}: "{name}" has no value in any training row. Leave it out.')
    kind = spec.kind or _infer_kind(filled, spec, origin, covariate)
    column = Column(name=name, kind=kind, bounds=spec.bounds, had_gaps=len(filled) < len(cells))
    if not column.discrete or spec.binarize is not None:
        numbers = read_numbers(filled, origin, spec.bounds)
        column = column.model_copy(update={"seen": (float(numbers.min()), float(numbers.max()))})
    if spec.binarize is not None:
        cut = spec.binarize
        threshold = float(getattr(np, cut)(numbers) if isinstance(cut, str) else cut)
        column = column.model_copy(update={"threshold": threshold, "levels": ("low", "high")})
    elif column.discrete:
        levels = spec.levels or _find_levels(filled, kind, origin)
        if kind == "binary" and len(levels) > 2:
            raise SominferError(
                f'{origin}: "{name}" is declared binary, but has the levels {listing(levels)}. '
                "Declare another kind, or list the extra ones as missing-value codes."
            )
        column = column.model_copy(update={"levels": levels})
    codes = column.codes(filled, origin, strict=True)
    if np.ptp(codes) == 0 and not (covariate or spec.levels):
        raise SominferError(
            f'{origin}: "{name}" is the same in every training row ({filled.iloc[0]}), '
            "so nothing can be learnt about it. Leave it out."
        )
    shares: tuple[float, ...] = ()
    if column.discrete:
        counts = np.bincount(codes.astype(int), minlength=len(column.levels)) + 0.5
        shares = tuple((counts / counts.sum()).tolist())
        numbers = column.level_values[codes.astype(int)]
    else:
        numbers = np.log(codes) if kind == "positive" else codes
    scale = float(numbers.std()) if np.ptp(numbers) else 1.0
    return column.model_copy(
        update={"shares": shares, "center": float(numbers.mean()), "scale": scale}
    )


def read_numbers(
    cells: pd.Series, origin: str, bounds: tuple[float | None, float | None] = (None, None)
) -> Floats:
    """The cells as numbers, NaN if empty. Anything else is an error that names its row."""
    numbers = _numbers(cells)
    bad = ~(np.abs(numbers) <= MAX_MAGNITUDE) & ~_blank(cells)
    if bad.any():
        if "," in str(cells[bad].iloc[0]):
            raise SominferError(
                f"{_place(cells, bad, origin)} is not a usable number. Write it with a decimal "
                "point, and no comma."
            )
        raise SominferError(
            f"{_place(cells, bad, origin)} is not a usable number. Mend the cell, declare it as a "
            "missing-value code, or declare the column categorical."
        )
    low, high = bounds
    outside = (numbers < (-np.inf if low is None else low)) | (
        numbers > (np.inf if high is None else high)
    )
    if outside.any():
        raise SominferError(
            f"{_place(cells, outside, origin)} is outside the declared bounds {list(bounds)}. "
            "Mend the cell, or declare it as a missing-value code."
        )
    return numbers


def _infer_kind(filled: pd.Series, spec: Variable, origin: str, covariate: bool) -> Kind:
    if spec.binarize is not None:
        return "binary"
    if spec.levels is not None:
        if len(spec.levels) == 2:
            return "binary"
        return "categorical" if any(isinstance(v, str) for v in spec.levels) else "ordinal"
    categories = isinstance(filled.dtype, pd.CategoricalDtype)
    if categories and filled.cat.ordered:
        return "ordinal"
    # Mostly numbers means a number column, whose stray text must be named and not made a level.
    if categories or pd.api.types.is_bool_dtype(filled) or np.isnan(_numbers(filled)).mean() > 0.5:
        distinct = {_key(cell, fold=True) for cell in filled.unique()}
        return "binary" if len(distinct) == 2 else "categorical"
    numbers = read_numbers(filled, origin)
    if covariate:
        return "continuous"
    if len(np.unique(numbers)) == 2:
        return "binary"
    if (numbers % 1 == 0).all() and np.ptp(numbers) < MAX_INFERRED_STEPS:
        return "ordinal"
    skewed = len(numbers) >= 30 and pd.Series(numbers).skew() > 1.5
    return "positive" if skewed and numbers.min() > 0 else "continuous"


def _find_levels(filled: pd.Series, kind: Kind, origin: str) -> tuple[Level, ...]:
    if isinstance(filled.dtype, pd.CategoricalDtype) and filled.cat.ordered:
        return tuple(filled.cat.categories.tolist())
    spellings: dict[float | str, list[Level]] = {}
    for cell in filled.astype(object).value_counts().index.tolist():
        spellings.setdefault(_key(cell, fold=True), []).append(cell)
    if len(spellings) > MAX_LEVELS:
        raise SominferError(
            f'{origin}: "{filled.name}" has {len(spellings)} different values, and a {kind} '
            f"column may have {MAX_LEVELS}. Group them, or leave the column out."
        )
    numbers = sorted(key for key in spellings if isinstance(key, float))
    if len(numbers) == len(spellings):
        return tuple(int(number) if number % 1 == 0 else number for number in numbers)
    if kind == "ordinal":
        raise SominferError(
            f'{origin}: the order of the levels of "{filled.name}" is not known. '
            f"List them under levels, lowest first: {listing(s[0] for s in spellings.values())}."
        )
    for cells in spellings.values():
        if len({_key(cell) for cell in cells}) > 1:
            warn(
                f'{origin}: in "{filled.name}", {listing(cells)} are read as one level. '
                "If they differ, list each under levels."
            )
    first = (cells[0] for cells in spellings.values())
    return tuple(sorted((v if isinstance(v, bool) else str(v).strip() for v in first), key=str))


def _match(cells: pd.Series, levels: Sequence[Level]) -> tuple[Floats, NDArray[np.bool_]]:
    """Each cell's level index, and which filled cells have none."""
    fold = len({_key(level, fold=True) for level in levels}) == len(levels)
    index = {_key(level, fold): float(i) for i, level in enumerate(levels)}
    if all(isinstance(level, bool) for level in levels):
        index |= {float(level): float(i) for i, level in enumerate(levels)}
    places, distinct = pd.factorize(cells)
    codes = np.array([*(index.get(_key(cell, fold), np.nan) for cell in distinct), np.nan])[places]
    return codes, np.isnan(codes) & ~_blank(cells)


def _key(cell: object, fold: bool = False) -> float | str:
    """What makes two cells the same level: 1, 1.0 and "1" are one."""
    text = str(cell).strip()
    try:
        if "_" not in text and np.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    return plain_text(text) if fold else text


def _numbers(cells: pd.Series) -> Floats:
    if not pd.api.types.is_numeric_dtype(cells):
        cells = pd.to_numeric(cells.astype("string").str.strip(), errors="coerce")
    return np.asarray(cells.to_numpy(float, na_value=np.nan))


def _blank(cells: pd.Series) -> NDArray[np.bool_]:
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.isna())
    return np.asarray(cells.astype("string").str.strip().fillna("") == "", bool)


def _place(cells: pd.Series, bad: NDArray[np.bool_], origin: str) -> str:
    first = int(bad.argmax())
    more = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
    row = f", row {cells.index[first]}" if len(cells) > 1 else ""
    return f'{origin}{row}: "{cells.iloc[first]}"{more} in "{cells.name}"'
