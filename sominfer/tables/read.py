"""Label tables, read as people really save them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sominfer.errors import SominferError, listing, warn
from sominfer.tables.decimals import is_number, plain, respellings
from sominfer.tables.file_types import Row, Stream, check_size, stream_rows
from sominfer.tables.names import find_column
from sominfer.tables.table_format import Missing, codes_by_column
from sominfer.tables.totals import rows_before_totals

# What R, pandas, SQL and Excel write for an absent value. "None" is left out: it is often a level.
ALWAYS_MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "#null!"})
_HEADER_WITHIN = 50
_BLOCK_CELLS = 500_000
# Arrow keeps a cell in about 13 bytes, where a Python string takes 60.
_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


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
    stream = stream_rows(path, sheet, encoding)
    numbers, columns = _columns(stream, path, keep_empty)
    names = {find_column(columns, name) for name in ids if name is not None}
    given = codes_by_column(missing)
    codes = {find_column(columns, name): given[name] for name in given}
    for name in columns:
        own = given.get("*", []) + codes.get(name, [])
        absent = pc.equal(columns[name], "") if name in names else _absent(columns[name], own)
        columns[name] = pc.if_else(absent, None, columns[name])
    if not stream.header_first:
        facts = {name: cells for name, cells in columns.items() if name not in names}
        for name, new in respellings(facts, stream.delimiter == ";", str(path)):
            if new:
                columns[name] = pa.array(
                    [new.get(c, c) for c in facts[name].to_pylist()], pa.string()
                )
        del facts
    texts = {name: pd.array(columns.pop(name), dtype=_TEXT) for name in list(columns)}
    return pd.DataFrame(texts, index=numbers, copy=False)


def _columns(stream: Stream, path: Path, keep_empty: bool) -> tuple[list[int], dict[str, pa.Array]]:
    """The numbers of the rows under the header, and each column's cells."""
    rows = (row for row in stream.rows if any(row[1]) or (keep_empty and row[1]))
    first: list[Row] = []
    filled: list[Row] = []
    for row in rows:
        first.append(row)
        if any(row[1]):
            filled.append(row)
        if len(filled) == _HEADER_WITHIN:
            break
    if not filled:
        raise SominferError("the table is empty. Check that it is the right file.", file=path)
    top, header = first[0] if stream.header_first else _header(filled)
    body: Iterator[Row] = (row for row in chain(first, rows) if row[0] > top and row[1] != header)
    short: list[int] = []
    if stream.delimiter:
        body = _of_one_width(body, header, stream.delimiter, path, short)
    numbers, cells = _transposed(body, len(header), path)
    if numbers and not stream.header_first:
        numbers = numbers[: rows_before_totals(cells, numbers, str(path))]
    if not numbers:
        raise SominferError("no rows under the header. Check that it is the right file.", file=path)
    if short := [number for number in short if number <= numbers[-1]]:
        warn(
            f"{path}: fewer cells than the header in row {listing(short, 5)}. The last columns "
            "were taken as empty; check that the file is whole."
        )
    return numbers, _named([column[: len(numbers)] for column in cells], header, top, path)


def _transposed(rows: Iterator[Row], width: int, path: Path) -> tuple[list[int], list[pa.Array]]:
    """A block of rows at a time, so that few cells are ever Python strings."""
    numbers: list[int] = []
    blocks: list[tuple[int, pa.Array]] = []
    while block := list(islice(rows, _BLOCK_CELLS // width + 1)):
        numbers += [number for number, _ in block]
        width = max(width, *(len(cells) for _, cells in block))
        check_size(path, cells=width * len(numbers))
        padded = (cells + [""] * (width - len(cells)) for _, cells in block)
        flat = pa.array(list(chain.from_iterable(padded)), pa.string())
        blocks.append((len(block), flat.take(np.arange(len(flat)).reshape(-1, width).T.ravel())))

    def column(at: int) -> pa.Array:
        pieces = [flat[at * size : (at + 1) * size] or pa.repeat("", size) for size, flat in blocks]
        return pa.concat_arrays(pieces)

    return numbers, [column(at) for at in range(width)] if blocks else []


def _named(cells: list[pa.Array], header: list[str], top: int, path: Path) -> dict[str, pa.Array]:
    columns = {}
    for position, column in enumerate(cells):
        name = (header[position] if position < len(header) else "") or f"Unnamed: {position}"
        if name in columns:
            raise SominferError(
                f"row {top} was taken for the header, and has {name} more than once. "
                "Give each column a name of its own.",
                file=path,
            )
        if not name.startswith("Unnamed: ") or pc.not_equal(column, "").true_count:
            columns[name] = column
    return columns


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


def _of_one_width(
    body: Iterator[Row], header: list[str], delimiter: str, path: Path, short: list[int]
) -> Iterator[Row]:
    """A cell too many or too few shifts the rest into the wrong columns. Fills `short`."""
    named = max(position for position, name in enumerate(header, 1) if name)
    for number, cells in body:
        if any(cells[len(header) :]):
            raise SominferError(
                f"row {number} has {len(cells)} cells, and the header has {len(header)}. "
                f"Put quotation marks round any cell that holds {delimiter!r}, such as a number "
                "with a decimal comma, or name the extra column.",
                file=path,
            )
        if len(cells) < named and any(cells):
            short.append(number)
        yield number, cells[: len(header)]


def _absent(column: pa.Array, codes: Sequence[str]) -> pa.Array:
    absent = pc.is_in(pc.ascii_lower(column), pa.array(sorted(ALWAYS_MISSING)))
    if codes and (coded := cells_meaning(set(column.unique().to_pylist()), codes)):
        return pc.or_(absent, pc.is_in(column, pa.array(sorted(coded))))
    return absent


def cells_meaning(cells: set[str], codes: Sequence[str]) -> set[str]:
    """The cells that spell one of the codes. The code -9 also stands for -9.0 and -9,00."""

    def value(text: str) -> float | None:
        number = plain(text, ",") if "," in text else plain(text, ".")
        return None if number is None else float(number)

    words = {code.casefold() for code in codes}
    values = {value(code) for code in codes} - {None}
    return {c for c in cells if c.casefold() in words or (values and value(c) in values)}
