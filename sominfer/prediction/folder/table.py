"""The table that goes with a folder: its rows paired with recordings, in the model's codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, count, listing, warn
from sominfer.pipeline.check.guess_labels import guess_labels
from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset, Part
from sominfer.pipeline.cohort.match_rows import Match, match_rows, read_labels
from sominfer.pipeline.cohort.plain_table import Asked, open_like
from sominfer.pipeline.store.read import FeatureStore
from sominfer.pipeline.values.translate import match_names, translate_cells
from sominfer.prediction.folder.question import FolderQuestion
from sominfer.prediction.model import Model
from sominfer.tables.names import find_column
from sominfer.tables.read import cells_meaning, read_table
from sominfer.tables.recode import recode
from sominfer.tables.table_format import Labels, Pattern, TableFormat

RECORDING = "recording"


@dataclass(frozen=True)
class Sheet:
    """A row for each recording, and for each row of the table that has none.

    saved: the cells as the file has them. read: in the same places, as the model takes them.
    listed: whether a row is in the table.
    chosen: lines that say what was guessed.
    """

    saved: pd.DataFrame
    read: pd.DataFrame
    recordings: list[str | None]
    listed: list[bool]
    how: TableFormat
    origin: str
    chosen: list[str]

    def with_store(self, store: FeatureStore) -> Asked:
        """A recording that could not be stored has a row only if the table gave it one."""
        names = [name if name in store.entries else None for name in self.recordings]
        part = Part(CohortRecord(table_format=self.how), store, names, None)
        data = Dataset.of_parts(self.read, self.origin, [part])
        kept = [listed or name is not None for listed, name in zip(self.listed, names, strict=True)]
        used = "recording_used" if RECORDING in self.saved else RECORDING
        saved = self.saved.assign(**{used: names}) if any(self.listed) else self.saved
        return Asked(data.take(kept), saved[kept], None)


def read_sheet(model: Model, question: FolderQuestion, names: list[str]) -> Sheet:
    """`names` are the ids of the folder's recordings."""
    id, pattern = question.id, question.pattern
    tables = question.tables()
    if len(tables) > 1:
        warn(f"No table is used. Choose one with --labels: {listing(tables, 5)}.")
    elif tables:
        try:
            labels = _naming(model, tables[0], names, id, pattern)
        except SominferError as error:
            if question.labels or id or pattern:
                raise
            warn(f"No labels were taken from {error}")  # nobody said that it is the label table
        else:
            return _in_the_models_terms(model, _paired(labels, names))
    table = pd.DataFrame({"id": names}, index=names)
    chosen = ["Labels: none, so nothing is known of anyone. --labels names a table."]
    how, listed = TableFormat(id="id"), [False] * len(names)
    sheet = Sheet(table, table, list(names), listed, how, str(question.folder), chosen)
    return _in_the_models_terms(model, sheet)


def _paired(labels: Labels, names: list[str]) -> Sheet:
    file = labels.table
    table = read_labels(labels)
    match = match_rows(table, labels, names)
    if not match.rows:
        raise SominferError(
            f"{file}: no row names a recording. The table has {listing(match.row_names, 3)}; the "
            f"recordings are {listing(names, 3)}. Mend --id or --pattern."
        )
    as_text = read_table(file, ids=table.columns, sheet=labels.sheet, encoding=labels.encoding)
    saved, recordings = _a_row_each(table.fillna(as_text), labels, match)
    listed = [position < len(saved) - len(match.without_row) for position in range(len(saved))]
    read, how = _a_row_each(table, labels, match)[0], labels.table_format
    return Sheet(saved, read, recordings, listed, how, file, _pairing(labels, match))


def _naming(
    model: Model, file: Path, recordings: Sequence[str], id: str | None, pattern: str | None
) -> Labels:
    """As `check` guesses, unless a training table's way pairs as many."""
    file_format, table = open_like(file, model.record.formats, keep_empty=False)
    ways = [] if id or pattern else [how for how in model.record.formats if _has_keys(table, how)]
    found = [Labels(table=str(file), id=how.id, pattern=how.pattern) for how in ways]
    try:
        found.append(guess_labels(file, table, recordings, id, pattern))
    except SominferError:
        if not found:
            raise

    def paired(labels: Labels) -> int:
        try:
            return len(match_rows(table, labels, recordings).rows)
        except SominferError:  # the best way's own fault is raised later
            return 0

    return max(found, key=paired).model_copy(update=file_format | {"person": None})


def _has_keys(table: pd.DataFrame, how: TableFormat) -> bool:
    named = how.id is not None or "id" not in Pattern(how.pattern).columns
    return named and all(find_column(table.columns, name) for name in how.key_columns)


def _a_row_each(
    table: pd.DataFrame, labels: Labels, match: Match
) -> tuple[pd.DataFrame, list[str | None]]:
    """In the table's order, and then the recordings that it does not list."""
    paired: list[tuple[int, str | None]] = [(row, name) for name, row in match.rows.items()]
    paired += [(row, None) for row in set(range(len(table))) - set(match.rows.values())]
    paired.sort(key=lambda pair: pair[0])
    others = pd.DataFrame(index=match.without_row, columns=table.columns, dtype=object)
    if labels.pattern == "{id}":
        others[find_column(table.columns, labels.id)] = match.without_row
    rows = pd.concat([table.iloc[[row for row, _ in paired]].astype(object), others])
    recordings = [*(name for _, name in paired), *match.without_row]
    if not rows.index.is_unique:
        rows.index = pd.Index(
            f"{row} ({name})" if again else row
            for row, name, again in zip(
                rows.index, recordings, rows.index.duplicated(keep=False), strict=True
            )
        )
    return rows, recordings


def _pairing(labels: Labels, match: Match) -> list[str]:
    pairs = (f"{name} = {match.row_names[row]}" for name, row in match.rows.items())
    by = listing(f'"{name}"' for name in labels.key_columns)
    pattern = "" if labels.pattern == "{id}" else f' as "{labels.pattern}"'
    if match.without_recording:
        warn(f"{labels.table}: no recording for {listing(match.without_recording, 5)}.")
    if match.without_row:
        warn(
            f"{labels.table}: has no row for {count(len(match.without_row), 'recording')}, so "
            f"nothing is known of them: {listing(match.without_row, 5)}."
        )
    return [
        f"Labels: {labels.table}, {count(len(match.row_names), 'row')}",
        f"  {by} names {count(len(match.rows), 'recording')}{pattern}: {listing(pairs, 2)}",
    ]


def _in_the_models_terms(model: Model, sheet: Sheet) -> Sheet:
    names, origin, formats = model.schema.headers, sheet.origin, model.record.formats
    columns = {name: one for name, one in model.schema.columns.items() if not one.survival}
    read = recode(sheet.read, formats, origin)
    read = read.rename(columns=match_names(read.columns, names))
    headers = dict(zip(read.columns, sheet.saved.columns, strict=True))
    used = {name: headers[found] for name in names if (found := find_column(headers, name))}
    read, changes = translate_cells(read, columns, origin)
    taken = (name if header == name else f'{name} from "{header}"' for name, header in used.items())
    chosen = [f"  known: {listing(taken, 30) or 'nothing'}"] if any(sheet.listed) else []
    chosen += [f"  {line}" for line in (*_replaced(formats, sheet), *changes)]
    lacking = [column.name for column in model.schema.covariates if column.name not in used]
    read = read.reindex(columns=[*read.columns, *lacking])
    for name in filter(columns.__contains__, used):
        columns[name].codes(read[find_column(read.columns, name)], origin, strict=True)
    return replace(sheet, read=read, chosen=sheet.chosen + chosen)


def _replaced(formats: Sequence[TableFormat], sheet: Sheet) -> Iterator[str]:
    """Another laboratory's 1 and 2 need not mean what the training table's did, so it is said."""
    for name, rules in (pair for how in formats for pair in how.replace.items()):
        if header := find_column(sheet.read.columns, name):
            cells = set(sheet.read[header].dropna())
            used = [f"{old} as {new}" for old, new in rules.items() if cells_meaning(cells, [old])]
            if used:
                yield f'"{header}", as in the training table: {listing(used)}'
