"""How well a label table and a cohort's recordings fit each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sominfer.pipeline.check.giveaways import MOST_COLUMNS, giveaways
from sominfer.pipeline.check.guess_labels import guess_labels
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset, Part
from sominfer.pipeline.cohort.people import people_of
from sominfer.pipeline.values.copies import join_copies
from sominfer.pipeline.values.findings import column_findings
from sominfer.tables.names import need_column
from sominfer.tables.read import read_table
from sominfer.tables.recode import recode
from sominfer.tables.table_format import Labels
from sominfer.variables.columns import Variable


@dataclass(frozen=True)
class LabelCheck:
    """warnings: about the values of every column, since no experiment says which are used."""

    labels: Labels
    columns: list[str]
    match: match_rows.Match
    people: int
    text_among_numbers: list[str]
    giveaways: list[str]
    warnings: list[str]


def check_labels(labels: Labels, recordings: Sequence[str]) -> LabelCheck:
    table = match_rows.read_labels(labels)
    match = match_rows.match_rows(table, labels, recordings)
    match.refuse_if_empty(labels)
    matched = list(match.rows.values())
    persons = people_of(table.iloc[matched], labels, list(match.rows), labels.table) or []
    recoded = recode(table, [labels], labels.table)
    cells = recoded.set_axis(table.columns, axis=1)
    ids = [
        need_column(table, name, labels.table)
        for name in (*labels.key_columns, labels.person)
        if name
    ]
    facts = cells.drop(columns=ids)
    rows = Part(
        CohortRecord(table_format=labels.table_format), None, [None] * len(persons), persons
    )
    data = Dataset.of_parts(cells.iloc[matched], labels.table, [rows])
    data, repeats = join_copies(data, [])
    specs = [Variable(name=name) for name in facts.columns]
    found = [*repeats, *column_findings(facts, specs, np.full(len(facts), "", dtype=object))]
    warnings = [finding.text for finding in found]
    return LabelCheck(
        labels,
        list(recoded.columns),
        match,
        len(set(data.people)),
        match_rows.text_among_numbers(cells, ids),
        giveaways(facts) if facts.shape[1] <= MOST_COLUMNS else [],
        warnings,
    )


def guess_and_check(
    file: Path, usable: list[str], unusable: list[str], id: str | None, pattern: str | None
) -> LabelCheck:
    labels = guess_labels(file, read_table(file, ids=[id]), usable or unusable, id, pattern)
    return check_labels(labels, usable + unusable)
