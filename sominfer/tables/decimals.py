"""Numbers as spreadsheets around the world write them, rewritten with a decimal point."""

import re
from collections.abc import Iterable

from sominfer.errors import warn

_GAPS = " \u00a0\u202f\u2009'\u2019"


def _form(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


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


def _marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1,5 proves the comma, and 1,500 proves nothing."""
    fits = {tuple(mark for mark, form in _FORMS.items() if form.fullmatch(c)) for c in cells}
    return {fit[0] for fit in fits if len(fit) == 1}


def respellings(
    columns: dict[str, set[str]], semicolons: bool, origin: str
) -> dict[str, dict[str, str]]:
    """For each column of mostly numbers, the cells to rewrite, given its distinct cells.

    A column's own cells decide its decimal mark. Where they cannot (1,234), the other columns
    decide and a warning says how it was read.
    """
    numbers = {name: set(filter(is_number, cells)) for name, cells in columns.items()}
    numbers = {name: c for name, c in numbers.items() if 2 * len(c) >= len(columns[name])}
    proven = {name: _marks(cells) for name, cells in numbers.items()}
    elsewhere = set().union(*proven.values())
    usual = next(iter(elsewhere)) if len(elsewhere) == 1 else "," if semicolons else "."
    result = {}
    for name, cells in numbers.items():
        mark = next(iter(proven[name])) if len(proven[name]) == 1 else usual
        if not elsewhere and not any("," in cell for cell in cells):
            mark = "."
        other = "," if mark == "." else "."
        new = {cell: plain(cell, mark) or plain(cell, other) or cell for cell in cells}
        unsure = sorted(c for c in cells if plain(c, other) not in (None, new[c]))
        if len(proven[name]) != 1:
            # 1.234 beside decimal points, or in a comma-separated file, is beyond fair doubt.
            unsure = [c for c in unsure if new[c] != c or (semicolons and not elsewhere)]
            if unsure:
                warn(
                    f'{origin}: column "{name}": {unsure[0]} could have a decimal mark or a '
                    f"thousands mark, and was read as {new[unsure[0]]}. If that is wrong, save "
                    "the table as .xlsx, or with decimal points and no thousands marks."
                )
        result[name] = {cell: text for cell, text in new.items() if text != cell}
    return result
