"""People who appear in a table more than once, under one id or several."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from sominfer.errors import listing
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.people import copies, likely_people, merge_people
from sominfer.pipeline.values.cells import Cells, Finding, Positions, cohort_names
from sominfer.pipeline.values.headers import match_headers
from sominfer.pipeline.values.repeats import nearly_repeated_rows, repeated_rows
from sominfer.tables.names import find_column, plain_text

MOST_OTHER_COLUMNS = 100
LEAST_CORRELATION, STANDARD_ERRORS = 0.3, 3.0
TOGETHER = "They count as one person, and stay on one side of every split."


def join_copies(data: Dataset, names: Collection[str]) -> tuple[Dataset, list[Finding]]:
    """The data with one name for all the copies of a person. `names` are the model's columns.

    A cohort that has one of those only under a header with another unit is refused.
    """
    people, found = data.people.tolist(), []
    for groups, sign in _unnamed_people(data):
        people = _joined(people, groups)
        remedy = "To say yourself whose each row is, name a column as the `person`."
        text = f"No column is named as the person, but {sign}. {TOGETHER} {remedy}"
        found.append(Finding(text, np.concatenate(groups)))
    if groups := _ids_in_several_cohorts(data):
        verdict = "Their facts do not show it, so they count as different people."
        first, last = ([rows[end] for rows in groups] for end in (0, -1))
        if facts_agree(data.table.iloc[first], data.table.iloc[last], names):
            people = _joined(people, groups)
            verdict = f"Their facts agree. {TOGETHER}"
        shared = listing(data.persons[first], 3)
        remedy = (
            "To say so yourself, give the cohorts the same labels.population, or different ones."
        )
        text = f"Several cohorts may have the person {shared}. {verdict} {remedy}"
        found.append(Finding(text, np.concatenate(groups)))
    if groups := _alike_ids(data):
        people = _joined(people, groups)
        ids = (" = ".join(f'"{id}"' for id in pd.unique(data.persons[rows])) for rows in groups)
        text = f"Some ids differ only in zeros, spaces or marks: {listing(ids, 3)}. {TOGETHER}"
        found.append(Finding(f"{text} Spell each person's id one way.", np.concatenate(groups)))
    tables = _tables_to_compare(data, names)
    for table in tables:
        if groups := repeated_rows(table, people):
            people = _joined(people, groups)
            found.append(_repeats(table, groups, "repeat"))
    for table in tables:
        groups, steady = nearly_repeated_rows(table, people)
        if groups:
            people = _joined(people, groups)
            found.append(_repeats(table[steady], groups, "nearly repeat"))
    return data.with_people(people), [*found, *_repeated_recordings(data), *_repeated_ids(data)]


def _joined(people: list[str], groups: list[Positions]) -> list[str]:
    """A row may be in several groups."""
    members = [people[row] for rows in groups for row in rows]
    numbers = [number for number, rows in enumerate(groups) for _ in rows]
    merged = merge_people(people + members, [*[None] * len(people), *numbers])
    return merged[: len(people)]


def _tables_to_compare(data: Dataset, names: Collection[str]) -> list[pd.DataFrame]:
    """The model's own columns; then with the others, which may prove what few columns cannot."""
    table = data.table
    for cohort, rows in table.groupby(cohort_names(data)):
        match_headers(rows.dropna(axis=1, how="all").columns, names, cohort or data.origin)
    found = {find_column(table.columns, name) for name in names}
    own = [header for header in table if header in found]
    ids = ["cohort", "recording"]
    for how in (cohort.table_format for cohort in data.cohorts):
        ids += filter(None, [*how.key_columns, how.id, how.person])
    found |= {find_column(table.columns, name) for name in ids}
    others = [header for header in table if header not in found][:MOST_OTHER_COLUMNS]
    # A column in which nothing repeats is a row's number or name, and would hide every copy.
    others = [header for header in others if not table[header].astype(str).is_unique]
    return [table[own], table[own + others]] if others else [table[own]]


def _repeats(table: pd.DataFrame, groups: list[Positions], verb: str) -> Finding:
    later = {row for group in groups for row in group[1:]}
    shown = (" = ".join(map(str, table.index[group[:4]])) for group in groups)
    return Finding(
        f"{len(later):,} rows {verb} another in {listing(table, 4)}, more often than chance "
        f"allows: rows {listing(shown, 4)}. {TOGETHER} Remove the copies, or say whose each row is "
        "with `person`.",
        np.concatenate(groups),
    )


def _unnamed_people(data: Dataset) -> Iterator[tuple[list[Positions], str]]:
    """For each cohort that names no person, the rows that seem to share one."""
    for cohort, record in enumerate(data.cohorts):
        how = record.table_format
        rows = np.flatnonzero(data.cohort_of == cohort)
        if how.person or how.person_pattern:
            continue
        if likely := likely_people(data.table.iloc[rows], how.id):
            names, sign = likely
            of_each = pd.Series(rows).groupby(np.array(names)).indices
            groups = [rows[own] for name, own in of_each.items() if name]
            if groups := [group for group in groups if len(set(data.people[group])) > 1]:
                yield groups, sign


def _ids_in_several_cohorts(data: Dataset) -> list[Positions]:
    """They may be two visits, unless each of those cohorts names its population."""
    if len(data.cohorts) < 2:
        return []
    declared = np.array([one.table_format.population is not None for one in data.cohorts])
    populations = data.populations
    return [
        rows
        for rows in pd.Series(populations).groupby(data.persons).indices.values()
        if len(set(populations[rows])) > 1 and not declared[data.cohort_of[rows]].all()
    ]


def facts_agree(first: pd.DataFrame, second: pd.DataFrame, names: Collection[str]) -> bool:
    """Whether rows that were paired by their ids go together in some column, far beyond chance."""
    for name in names:
        headers = [find_column(table.columns, name) for table in (first, second)]
        if None in headers:
            continue
        cells = Cells(pd.concat([first[headers[0]], second[headers[1]]]))
        codes = cells.numbers if cells.numeric else pd.factorize(cells.levels)[0].astype(float)
        pairs = pd.DataFrame(np.where(cells.filled, codes, np.nan).reshape(2, -1).T).dropna()
        correlation = pairs.corr("spearman").iloc[0, 1]
        standard_error = 1 / np.sqrt(max(len(pairs) - 1, 1))
        if correlation > max(LEAST_CORRELATION, STANDARD_ERRORS * standard_error):
            return True
    return False


def _alike_ids(data: Dataset) -> list[Positions]:
    """Such as P-01, P01 and p1."""
    rows = defaultdict(list)
    for row, (population, person) in enumerate(zip(data.populations, data.persons, strict=True)):
        parts = re.findall(r"\d+|[^\W\d_]+", plain_text(person))
        if parts and not re.fullmatch(r"row \d{9}", person):
            rows[population, *(part.lstrip("0") for part in parts)].append(row)
    return [np.array(group) for group in rows.values() if len(set(data.people[group])) > 1]


def _repeated_recordings(data: Dataset) -> Iterator[Finding]:
    """A dataset has joined their people already."""
    names = [
        f"{data.cohorts[cohort].name}: {name}".removeprefix(": ")
        for cohort, name in zip(data.cohort_of, data.ids, strict=True)
    ]
    pairs = zip(names, data.entries, strict=True)
    if groups := copies({name: entry.signal_hash for name, entry in pairs if entry}):
        shown = listing(map(" = ".join, groups), 3)
        rows = np.flatnonzero(np.isin(names, np.concatenate(groups)))
        yield Finding(
            f"The same recording is stored under several names: {shown}. {TOGETHER}", rows
        )


def _repeated_ids(data: Dataset) -> Iterator[Finding]:
    """Whole rows twice, id and all."""
    if not all(cohort.table_format.id for cohort in data.cohorts):
        return
    keys = pd.DataFrame({"person": data.persons, "recording": data.ids, "of": data.cohort_of})
    # A row that names several recordings is there once for each, under its one number.
    rows = np.flatnonzero(keys.duplicated(keep=False) & ~data.table.index.duplicated())
    again = rows[data.table.iloc[rows].astype(str).duplicated()]
    if len(again):
        yield Finding(
            f"An earlier row is repeated whole, id and all, in row "
            f"{listing(data.table.index[again], 5)}, and so counts twice. Remove the repeats.",
            again,
        )
