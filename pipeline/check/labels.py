"""How well a label table and a cohort's recordings fit each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sominfer.errors import SominferError, listing
from sominfer.pipeline.check import guess_labels
from sominfer.pipeline.check.giveaways import MOST_COLUMNS, giveaways
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.people import people_of
from sominfer.tables.names import need_column
from sominfer.tables.read import read_table
from sominfer.tables.recode import recode
from sominfer.tables.table_format import Labels


@dataclass(frozen=True)
class LabelCheck:
    """`suspects` maps a cell that often means "absent" to the columns that hold it."""

    labels: Labels
    columns: list[str]
    match: match_rows.Match
    people: int
    text_among_numbers: list[str]
    giveaways: list[str]
    suspects: dict[str, list[str]]


def check_labels(labels: Labels, recordings: Sequence[str]) -> LabelCheck:
    table = match_rows.read_labels(labels)
    match = match_rows.match_rows(table, labels, recordings)
    if recordings and not match.rows:
        raise SominferError(
            f"{labels.table}: no row names a recording. The table has "
            f"{listing(match.row_names, 3)}; the recordings are {listing(recordings, 3)}. "
            f'Mend the id column, or the pattern "{labels.pattern}".'
        )
    matched = table.iloc[list(match.rows.values())]
    people = len(set(people_of(matched, labels, list(match.rows), labels.table) or ()))
    recoded = recode(table, [labels], labels.table)
    cells = recoded.set_axis(table.columns, axis=1)
    ids = [
        need_column(table, name, labels.table)
        for name in (*labels.key_columns, labels.person)
        if name
    ]
    facts = cells.drop(columns=ids)
    return LabelCheck(
        labels,
        list(recoded.columns),
        match,
        people,
        match_rows.text_among_numbers(cells, ids),
        giveaways(facts) if facts.shape[1] <= MOST_COLUMNS else [],
        guess_labels.suspect_codes(cells, ids),
    )


def guess_and_check(
    file: Path, usable: list[str], unusable: list[str], id: str | None, pattern: str | None
) -> LabelCheck:
    labels = guess_labels.guess_labels(
        file, read_table(file, ids=[id]), usable or unusable, id, pattern
    )
    return check_labels(labels, usable + unusable)
