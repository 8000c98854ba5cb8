"""Rows that repeat another, and people who appear under several ids."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from sominfer.errors import count, listing
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.people import copies, merge_people
from sominfer.pipeline.values.cells import Finding, Positions
from sominfer.pipeline.values.near_copies import nearly_repeated_rows
from sominfer.pipeline.values.repeats import repeated_rows
from sominfer.tables.names import find_column, plain_text

MOST_OTHER_COLUMNS = 100
TOGETHER = "They count as one person, and stay on one side of every split."


def join_copies(data: Dataset, columns: Iterable[str]) -> tuple[Dataset, list[Finding]]:
    """The data with one name for all the copies of a person. `columns` are those of the model."""
    people, found = data.people.tolist(), []
    alike = _alike_ids(data)
    if alike:
        people = _joined(people, alike)
        ids = (" = ".join(f'"{i}"' for i in dict.fromkeys(data.persons[rows])) for rows in alike)
        text = f"Some ids differ only in zeros, spaces or marks: {listing(ids, 3)}. {TOGETHER}"
        found.append(Finding(f"{text} Spell each person's id one way.", np.concatenate(alike)))
    sets = _column_sets(data, columns)
    for names in sets:
        if groups := repeated_rows(data.table[names], people):
            people = _joined(people, groups)
            found.append(_repeats(data, groups, names))
    for names in sets:
        pairs, steady = nearly_repeated_rows(data.table[names], people)
        if pairs:
            people = _joined(people, pairs)
            found.append(_near_repeats(data, pairs, steady))
    return data.with_people(people), [*found, *_repeated_recordings(data), *_repeated_ids(data)]


def _joined(people: list[str], groups: Sequence[Positions]) -> list[str]:
    """A row may be in several groups."""
    members = [people[row] for rows in groups for row in rows]
    numbers = [number for number, rows in enumerate(groups) for _ in rows]
    return merge_people([*people, *members], [*[None] * len(people), *numbers])[: len(people)]


def _column_sets(data: Dataset, columns: Iterable[str]) -> list[list[str]]:
    """The model's own columns; then with the others, which may prove what few columns cannot."""
    table = data.table
    found = {find_column(table.columns, name) for name in columns}
    own = [name for name in table.columns if name in found]
    formats = [cohort.table_format for cohort in data.cohorts]
    ids = {name for how in formats for name in (*how.key_columns, how.id, how.person)}
    taken = {find_column(table.columns, name) for name in (*ids, "cohort", "recording") if name}
    others = [name for name in table.columns if name not in found and name not in taken]
    # A column in which nothing repeats is a row's number or name, and would hide every copy.
    others = [name for name in others[:MOST_OTHER_COLUMNS] if not table[name].astype(str).is_unique]
    return [own, own + others] if others else [own]


def _repeats(data: Dataset, groups: list[Positions], names: list[str]) -> Finding:
    rows = np.concatenate(groups)
    shown = (" = ".join(map(str, data.table.index[group[:4]])) for group in groups)
    cause = "one person may be there under several ids" if data.names_people else "they are copies"
    return Finding(
        f"{count(len(rows) - len(groups), 'row')} repeat{'s' * (len(rows) == 2)} another in "
        f"{listing(names, 4)}, more often than chance allows, so {cause}: rows "
        f"{listing(shown, 4)}. {TOGETHER} Remove the copies, or say whose each row is with "
        "`person`.",
        rows,
    )


def _near_repeats(data: Dataset, pairs: list[Positions], names: list[str]) -> Finding:
    rows = np.unique(pairs)
    shown = (" = ".join(map(str, data.table.index[pair])) for pair in pairs[:4])
    return Finding(
        f"{len(rows):,} rows nearly repeat another in {listing(names, 4)}, more often than chance "
        f"allows, so one person may have several: rows {listing(shown)}. {TOGETHER} Say whose "
        "each row is with `person`.",
        rows,
    )


def _alike_ids(data: Dataset) -> list[Positions]:
    """Such as P-01, P01 and p1."""
    if not data.names_people:
        return []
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
    contents = zip(names, data.entries, strict=True)
    if groups := copies({name: entry.signal_hash for name, entry in contents if entry}):
        yield Finding(
            "The same recording is stored under several names: "
            f"{listing((' = '.join(group) for group in groups), 3)}. {TOGETHER}",
            np.flatnonzero(np.isin(names, [name for group in groups for name in group])),
        )


def _repeated_ids(data: Dataset) -> Iterator[Finding]:
    """Whole rows twice, id and all."""
    if not all(cohort.table_format.id for cohort in data.cohorts):
        return
    keys = pd.DataFrame({"person": data.persons, "recording": data.ids, "of": data.cohort_of})
    # A row that names several recordings is there once for each, under its one number.
    rows = np.flatnonzero(keys.duplicated(keep=False) & ~data.table.index.duplicated())
    again = rows[data.table.iloc[rows].astype(str).duplicated().to_numpy()]
    if len(again):
        yield Finding(
            f"An earlier row is repeated whole, id and all, in row "
            f"{listing(data.table.index[again], 5)}, and so counts twice. Remove the repeats.",
            again,
        )
