"""A table's file as numbered rows of text: delimited text, Excel workbooks and Parquet."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, choices, warn

MAX_TABLE_BYTES = 2**29
MAX_CELLS = 50_000_000
_SNIFFED = 100_000
# In order of preference: a comma is the likeliest to be part of a cell.
_DELIMITERS = "\t;|,"

Row = tuple[int, list[str]]


class Stream(NamedTuple):
    """Rows with their numbers in the file, each read only when it is asked for.

    delimiter: None unless the file is text.
    """

    rows: Iterator[Row]
    delimiter: str | None = None
    header_first: bool = False


class _Merged(NamedTuple):
    """Cells of one column that a workbook shows as one. Rows count from 1, and columns from 0."""

    first_row: int
    last_row: int
    column: int


def cell_text(value: object) -> str:
    """A typed cell as a person would write it: 7.0 is 7, and an absent value is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def stream_rows(path: Path, sheet: str | None = None, encoding: str | None = None) -> Stream:
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise SominferError(f"{error.strerror}. Check the path of the table.", file=path) from None
    # By content, because exports named .xls are often text, and the reverse happens too.
    readers = {b"PK\x03\x04": _xlsx, b"\xd0\xcf\x11\xe0": _xls, b"PAR1": _parquet}
    if magic not in readers:
        return _delimited(path, encoding)
    return Stream(_undamaged(path, readers[magic](path, sheet)), header_first=magic == b"PAR1")


def _undamaged(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except SominferError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise SominferError(
            f"damaged, locked or not a table ({error}). Save it again as .xlsx, CSV or Parquet.",
            file=path,
        ) from None


def check_size(path: Path, size_bytes: int = 0, cells: int = 0) -> None:
    if size_bytes > MAX_TABLE_BYTES or cells > MAX_CELLS:
        raise SominferError(
            f"a table may have {MAX_TABLE_BYTES // 2**20} MiB and {MAX_CELLS:,} cells at "
            "most. Keep only the columns that you need.",
            file=path,
        )


def _delimited(path: Path, encoding: str | None) -> Stream:
    text = _text(path, encoding)
    declared = re.match(r'"?sep=(.)"?\n', text[:_SNIFFED])
    delimiter = declared[1] if declared else _delimiter(text[:_SNIFFED])
    check_size(path, cells=text.count(delimiter) + text.count("\n"))

    def rows() -> Iterator[Row]:
        with path.open(encoding=encoding or "utf-8-sig") as file:
            if declared:
                file.readline()
            lines = (unicodedata.normalize("NFC", line) for line in file)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            number = int(bool(declared))
            try:
                for cells in reader:
                    number += 1
                    yield number, list(map(str.strip, cells))
            except csv.Error as error:
                raise SominferError(
                    f"row {number + 1} has a quotation mark out of place ({error}). "
                    "Close it or remove it.",
                    file=path,
                ) from None

    return Stream(rows(), delimiter)


def _text(path: Path, encoding: str | None) -> str:
    remedy = 'Save it as "CSV UTF-8" or as .xlsx, or give labels.encoding in a cohort\'s YAML.'
    cause = f"not {encoding or 'UTF-8'} text"
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SominferError(f"row {line} is {cause}. {remedy}", file=path) from None
    if "\0" in text:
        raise SominferError(f"{cause}. {remedy}", file=path)
    return text


def _delimiter(text: str) -> str:
    """The one that cuts most of the first rows into the same number of cells, or else a comma."""
    best, most_rows = ",", 0
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(cells) for cells in islice(reader, 200) if len(cells) > 1)
        if (rows := max(widths.values(), default=0)) > most_rows:
            best, most_rows = delimiter, rows
    return best


def _pick_sheet(path: Path, names: list[str], sheet: str | None) -> str:
    if sheet is not None and sheet not in names:
        raise SominferError(f'no sheet "{sheet}" with cells. {choices(sheet, names)}', file=path)
    if not names:
        raise SominferError("every sheet is empty. Check that it is the right file.", file=path)
    if sheet is None and len(names) > 1:
        warn(
            f'{path}: read "{names[0]}", the first of {len(names)} sheets. For another, '
            "move it to the front or set labels.sheet in the cohort's YAML."
        )
    return sheet or names[0]


def _numbered(
    path: Path, rows: Iterable[Iterable[object]], merged: Iterable[_Merged] = ()
) -> Iterator[Row]:
    """Only the first of merged cells holds their value, which each row of them gets."""
    starting = defaultdict(list)
    for one in merged:
        starting[one.first_row].append(one)
    spread: dict[_Merged, str] = {}
    total = 0
    for number, row in enumerate(rows, 1):
        cells = [cell_text(value) for value in row]
        for one in [*spread, *starting.get(number, ())]:
            cells += [""] * (one.column + 1 - len(cells))
            cells[one.column] = spread.setdefault(one, cells[one.column])
            if one.last_row == number:
                del spread[one]
        total += len(cells) or 1
        check_size(path, cells=total)
        yield number, cells


def _as_shown(value: object, number_format: str | None) -> object:
    """Excel keeps the id 007 as the number 7 with the format 000."""
    if isinstance(value, int | float) and re.fullmatch("00+", number_format or ""):
        return cell_text(value).zfill(len(number_format or ""))
    return value


def _xlsx(path: Path, sheet: str | None) -> Iterator[Row]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(part.file_size for part in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it cannot keep
        reader = ExcelReader(file, read_only=True, data_only=True)
        reader.read()
        book = reader.wb
        for page in book.worksheets:
            page.reset_dimensions()  # some writers state a size that is too small
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        names = [p.title for p in shown if any(v is not None for row in p.values for v in row)]
        page = book[_pick_sheet(path, names, sheet)]
        # Read-only, openpyxl passes merged cells over. Otherwise it keeps an object for each cell.
        members = {one.name: link.target for one, link in reader.parser.find_sheets()}
        xml = reader.archive.read(members[page.title])
        spans = re.findall(rb"mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)", xml)
        corners = (range_boundaries(span.decode()) for span in spans)
        merged = [_Merged(top, bottom, left - 1) for left, top, _, bottom in corners]
        cells = ((_as_shown(c.value, c.number_format) for c in row) for row in page.iter_rows())
        rows = list(_numbered(path, cells, merged))
    yield from rows


def _xls(path: Path, sheet: str | None) -> Iterator[Row]:
    import xlrd

    book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())

    def value(cell: xlrd.sheet.Cell) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _as_shown(cell.value, style and style.format_str)

    names = [page.name for page in book.sheets() if page.nrows and not page.visibility]
    page = book.sheet_by_name(_pick_sheet(path, names, sheet))
    merged = [_Merged(top + 1, end, left) for top, end, left, _ in page.merged_cells]
    yield from _numbered(path, (map(value, row) for row in page.get_rows()), merged)


def _parquet(path: Path, sheet: str | None) -> Iterator[Row]:
    from pyarrow import parquet

    about = parquet.read_metadata(path)
    check_size(path, cells=about.num_rows * about.num_columns)
    table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    if any(table.index.names):
        table = table.reset_index()
    yield 0, [cell_text(name) for name in table.columns]
    yield from _numbered(path, table.itertuples(index=False, name=None))
