"""Numbers as spreadsheets around the world write them, rewritten with a decimal point."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sominfer.errors import warn

_SIGN = "[-+\u2212]?"
_GAPS = " \u00a0\u202f\u2009'\u2019"


def _form(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)"
    return re.compile(rf"{_SIGN}(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_FORMS = {".": _form(".", ","), ",": _form(",", ".")}
_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _GAPS),
    ",": str.maketrans("\u2212,", "-.", "." + _GAPS),
}


def is_number(text: str) -> bool:
    return any(form.fullmatch(text) for form in _FORMS.values())


def plain(text: str, mark: str) -> str | None:
    """The number as Python reads it, or None if `text` is no number with that decimal mark."""
    return text.translate(_PLAIN[mark]) if _FORMS[mark].fullmatch(text) else None


class _Numbers(NamedTuple):
    """proven: the decimal marks that some cell proves. 1,5 proves the comma, and 1,500 nothing.

    plain: no number has a comma, a gap or another minus sign.
    """

    proven: set[str]
    commas: bool
    plain: bool


def _fits(cells: pa.Array, mark: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{_FORMS[mark].pattern})$")


def _survey(column: pa.Array) -> _Numbers | None:
    """None unless most of the column's distinct cells are numbers."""
    cells = column.unique().drop_null()
    point, comma = _fits(cells, "."), _fits(cells, ",")
    numbers = cells.filter(pc.or_(point, comma))
    if 2 * len(numbers) < len(cells):
        return None
    only = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return _Numbers(
        {mark for mark, fits in only.items() if fits.true_count},
        bool(pc.match_substring(numbers, ",").true_count),
        not pc.match_substring_regex(numbers, "[^-+.0-9eE]").true_count,
    )


def respellings(
    columns: Mapping[str, pa.Array], semicolons: bool, origin: str
) -> Iterator[tuple[str, dict[str, str]]]:
    """For each column of mostly numbers, the cells to rewrite.

    A column's own cells decide its decimal mark. Where they cannot (1,234), the other columns
    decide and a warning says how it was read.
    """
    surveys = {name: found for name in columns if (found := _survey(columns[name]))}
    elsewhere = set().union(*(survey.proven for survey in surveys.values()))
    usual = "," if semicolons else "."
    if len(elsewhere) == 1:
        [usual] = elsewhere
    # 1.234 beside decimal points, or in a comma-separated file, has one fair reading.
    is_ambiguous = semicolons and not elsewhere
    for name, (proven, commas, is_plain) in surveys.items():
        mark = next(iter(proven)) if len(proven) == 1 else usual
        if not elsewhere and not commas:
            mark = "."
        if is_plain and mark == "." and "," not in proven and not is_ambiguous:
            continue
        other = "," if mark == "." else "."
        distinct = columns[name].unique().drop_null().to_pylist()
        cells = [cell for cell in distinct if not cell.isdecimal() and is_number(cell)]
        new = {cell: plain(cell, mark) or plain(cell, other) or cell for cell in cells}
        unsure = sorted(c for c in cells if plain(c, other) not in (None, new[c]))
        unsure = [cell for cell in unsure if new[cell] != cell or is_ambiguous]
        if unsure and len(proven) != 1:
            warn(
                f'{origin}: column "{name}": {unsure[0]} could have a decimal mark or a '
                f"thousands mark, and was read as {new[unsure[0]]}. If that is wrong, save "
                "the table as .xlsx, or with decimal points and no thousands marks."
            )
        yield name, {cell: text for cell, text in new.items() if text != cell}
