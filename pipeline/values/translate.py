"""Someone else's table in a model's names and codes. Only what is beyond doubt is translated."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.values import codings
from sominfer.pipeline.values.cells import Cells, Mask
from sominfer.pipeline.values.quantities import name_words
from sominfer.pipeline.values.suspects import NUMBER_CODES, SYNONYMS, WORD_CODES
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import find_column
from sominfer.variables.columns import Column

_SAME_NAMES = {"gender": "sex", "bodymassindex": "bmi", "epworth": "ess"}
_UNIT = re.compile(r"\(.*?\)|\[.*?\]")
_FILLER = re.compile(r"\b(in|years|yrs|score|total|sleepiness|scale|s\d)\b")


def match_names(headers: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """For each name that the table lacks, the one header that spells it in another way."""
    headers, names = list(headers), list(names)
    spare = [header for header in headers if find_column(names, header) is None]
    lacking = [name for name in names if find_column(headers, name) is None]
    found = {}
    for name in lacking:
        alike = [header for header in spare if _core(header) == _core(name) != ""]
        if len(alike) == 1 == sum(_core(other) == _core(name) for other in names):
            found[alike[0]] = name
        elif alike:
            warn(f'Which of {listing(alike)} is "{name}" is not clear. Give it that very name.')
    return found


def _core(name: str) -> str:
    words = _FILLER.sub("", name_words(_UNIT.sub("", name))).replace(" ", "")
    return _SAME_NAMES.get(words, words)


def translate_cells(
    table: pd.DataFrame, columns: Mapping[str, Column], origin: str
) -> tuple[pd.DataFrame, list[str]]:
    """The table with the model's spelling of each level, and a line for each change."""
    table, lines = table.copy(), []
    for name, column in columns.items():
        if (header := find_column(table.columns, name)) is None:
            continue
        cells, known = Cells(table[header]), Cells(codings.stand_in(column))
        new = cells.series.astype(object).copy()
        if (coded := _missing_codes(cells, known, column)).any():
            warn(f'{origin}: "{header}" has {cells.places(coded)}, which is taken as unknown.')
            new[coded] = None
        changes = list(_other_spellings(cells, known))
        for rows, level in changes:
            new[rows] = level
        if changes:
            pairs = (f"{cells.series[rows].iloc[0]} as {level}" for rows, level in changes)
            lines.append(f'"{header}": {listing(pairs)}')
        table[header] = new
        _compare(Cells(table[header]), known, column, origin)
    return table, lines


def _missing_codes(cells: Cells, known: Cells, column: Column) -> Mask:
    """Usual codes for "absent" that lie far from all that the model has seen."""
    coded = np.isin(cells.words, list(WORD_CODES - known.counts.keys()))
    numbers = np.where(np.isin(cells.numbers, NUMBER_CODES), cells.numbers, np.nan)
    if not known.numeric:
        return coded if cells.numeric else coded | (numbers != 0) & ~np.isnan(numbers)
    low, high = column.seen or (np.nanmin(known.numbers), np.nanmax(known.numbers))
    span = max(high - low, 2)
    below = numbers < (0 if low >= 0 else low - span)
    # -1 beside 1 alone is a coding of its own.
    return coded | (numbers > high + span) | below & (cells.counts.keys() != {-1.0, 1.0})


def _other_spellings(cells: Cells, known: Cells) -> Iterator[tuple[Mask, str]]:
    """Such as Female for F, and Yes for 1. A number is never taken for a word: 1 may mean No."""
    if known.numeric and known.counts.keys() != {0.0, 1.0}:
        return
    zero_one = cells.counts.keys() == {0.0, 1.0}
    for level in cells.counts.keys() - known.counts.keys():
        same = [one for names in SYNONYMS if level in names for one in names & known.counts.keys()]
        if len(same) == 1 and (isinstance(level, str) or zero_one):
            yield cells.levels == level, cell_text(known.series[known.levels == same[0]].iloc[0])


def _compare(cells: Cells, known: Cells, column: Column, origin: str) -> None:
    two_codes = len(known.counts) == 2 and len(cells.counts) <= 2
    strays = cells.counts.keys() - known.counts.keys()
    if strays and (two_codes or (cells.numeric and not known.numeric)):
        levels = listing(sorted(cell_text(cell) for cell in known.series.unique()))
        raise SominferError(
            f'{origin}: "{cells.name}" has {codings.describe(cells)}, and the model knows it as '
            f"{levels}. Which is which cannot be guessed, so rewrite those cells."
        )
    if column.seen and cells.numeric and codings.differ(known, cells):
        warn(
            f'{origin}: "{cells.name}" seems to have other codes or units than in training: '
            f"{codings.describe(cells)} against {column.seen[0]:g} to {column.seen[1]:g}."
        )
