"""Label tables, read as people really save them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.tables.decimals import is_number, plain, respellings
from sominfer.tables.file_types import MAX_CELLS, Grid, Row, read_grid
from sominfer.tables.names import find_column
from sominfer.tables.table_format import Missing, codes_by_column

# What R, pandas, SQL and Excel write for an absent value. "None" is left out: it is often a level.
ALWAYS_MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "#null!"})
_HEADER_WITHIN = 50
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|gesamt|summe):?", re.IGNORECASE)


def read_table(
    path: str | Path,
    missing: Missing = (),
    *,
    ids: Iterable[str | None] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    keep_empty: bool = False,
) -> pd.DataFrame:
    """Read a table whose cells are text as saved, or NaN. The index is the row's number there.

    missing: codes for an absent value, for every column or by column ("*" is every column).
    ids: columns that hold names, to which no code and no number format applies.
    keep_empty: keep a row of empty cells, for a caller to whom it means "nothing is known".
    """
    path = Path(path)
    grid = read_grid(path, sheet, encoding)
    table = _frame(grid, path, keep_empty)
    names = {find_column(table.columns, name) for name in ids if name is not None}
    given = codes_by_column(missing)
    codes = {find_column(table.columns, name): given[name] for name in given}
    cells = {name: set(table[name].unique()) for name in table.columns if name not in names}
    absent = {
        name: _absent(cells[name], given.get("*", []) + codes.get(name, [])) for name in cells
    }
    respelt: dict[str, dict[str, str]] = {}
    if not grid.header_first:
        present = {name: cells[name] - absent[name] for name in cells}
        respelt = respellings(present, grid.delimiter == ";", str(path))
    columns = {}
    for name in table.columns:
        column, new = table[name], respelt.get(name)
        if new:
            column = column.map(new).fillna(column)
        columns[name] = column.mask(table[name].isin(absent.get(name, {""})))
    return pd.DataFrame(columns, index=table.index)


def _frame(grid: Grid, path: Path, keep_empty: bool) -> pd.DataFrame:
    filled = [row for row in grid.rows if any(row[1])]
    if not filled:
        raise SominferError("the table is empty. Check that it is the right file.", file=path)
    top, header = grid.rows[0] if grid.header_first else _header(filled[:_HEADER_WITHIN])
    body = [
        (number, cells)
        for number, cells in grid.rows
        if number > top and (any(cells) or (keep_empty and cells)) and cells != header
    ]
    if not grid.header_first:
        body = _without_totals(body, path)
    if not body:
        raise SominferError("no rows under the header. Check that it is the right file.", file=path)
    if grid.delimiter:
        _check_widths(body, header, grid.delimiter, path)
    width = len(header) if grid.delimiter else max(len(header), *(len(c) for _, c in body))
    if width * len(body) > MAX_CELLS:
        raise SominferError(f"over {MAX_CELLS:,} cells. Keep only the columns you need.", file=path)
    table = pd.DataFrame(
        [(cells + [""] * width)[:width] if len(cells) != width else cells for _, cells in body],
        index=[number for number, _ in body],
        dtype=object,
    )
    header = header + [""] * (width - len(header))
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
    keep = [i for i, n in enumerate(names) if not n.startswith("Unnamed: ") or table[i].any()]
    table = table[keep].set_axis([names[i] for i in keep], axis=1)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()].unique()
        raise SominferError(
            f"row {top} was taken for the header, and has {listing(twice)} more than once. "
            "Give each column a name of its own.",
            file=path,
        )
    return table


def _header(rows: list[Row]) -> Row:
    """The row of column names, which titles and notes may precede."""

    def count(row: Row) -> int:
        return sum(map(bool, row[1]))

    def is_words(row: Row) -> bool:
        return not any(is_number(c) or c.casefold() in ALWAYS_MISSING for c in row[1] if c)

    widest = max(map(count, rows))
    # A header may leave the first column unnamed, as pandas and R do.
    wide = [r for r in rows if 2 * count(r) > widest or (not r[1][0] and count(r) == widest - 1)]
    best = wide[0]
    for position, row in enumerate(wide[1:], 1):
        if not is_words(row) and is_words(best):
            break
        heads_numbers = not all(map(is_words, wide[position + 1 :]))
        if count(row) > count(best) and is_words(row) and heads_numbers:
            best = row
    above = rows[: rows.index(best)]
    # With only numbers in it, it is data that is wider than its header.
    return above[-1] if above and all(is_number(c) for c in best[1] if c) else best


def _without_totals(body: list[Row], path: Path) -> list[Row]:
    """A spreadsheet's closing rows of totals and means would pass for people."""
    filled = [row for row in body if any(row[1])]
    totals = [number for number, cells in filled if _TOTAL.fullmatch(cells[0])]
    closing = [number for number, _ in filled[len(filled) - len(totals) :]]
    if not totals or totals != closing:  # among other rows, the word is a level like any other
        return body
    warn(f"{path}: left out row {listing(totals)}, taken for a summary of the rows above.")
    return [row for row in body if row[0] < totals[0]]


def _check_widths(body: list[Row], header: list[str], delimiter: str, path: Path) -> None:
    """A cell too many or too few shifts the rest into the wrong columns."""
    named = max(position for position, name in enumerate(header, 1) if name)
    for number, cells in body:
        if any(cells[len(header) :]):
            raise SominferError(
                f"row {number} has {len(cells)} cells, and the header has {len(header)}. "
                f"Put quotation marks round any cell that holds {delimiter!r}, such as a number "
                "with a decimal comma, or name the extra column.",
                file=path,
            )
    short = [number for number, cells in body if any(cells) and len(cells) < named]
    if short:
        warn(
            f"{path}: fewer cells than the header in row {listing(short, 5)}. The last columns "
            "were taken as empty; check that the file is whole."
        )


def _absent(cells: set[str], codes: Sequence[str]) -> set[str]:
    return {c for c in cells if c.casefold() in ALWAYS_MISSING} | cells_meaning(cells, codes)


def cells_meaning(cells: set[str], codes: Sequence[str]) -> set[str]:
    """The cells that spell one of the codes. The code -9 also stands for -9.0 and -9,00."""

    def value(text: str) -> float | None:
        number = plain(text, ",") if "," in text else plain(text, ".")
        return None if number is None else float(number)

    words = {code.casefold() for code in codes}
    values = {value(code) for code in codes} - {None}
    return {c for c in cells if c.casefold() in words or (values and value(c) in values)}
