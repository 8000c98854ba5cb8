"""Who is who: which rows and recordings belong to one person."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort.match_rows import own_name, texts
from sominfer.tables.table_format import Pattern, TableFormat

_PERSON = re.compile(
    r"patient|subject|person|participant|mrn|nsrrid|^(pid|subj|sub|pat)([ _-]?id)?$", re.IGNORECASE
)


def people_of(
    table: pd.DataFrame, how: TableFormat, recordings: Sequence[str | None], origin: str
) -> list[str] | None:
    """Whose each row is, given each row's recording. None if the table names nobody.

    Training and every later question come through here, so that one person is one person in both.
    """
    if how.person:
        return [person.casefold() for person in _person_column(table, how.person, origin)]
    # With "{id}_{night}", the id alone is the person.
    column = how.id or next((name for name in how.key_columns if name != "id"), None)
    if column is None:
        return None
    people = [name.casefold() for name in texts(table, column, origin)]
    if how.person_pattern:
        by_person, by_row = Pattern(how.person_pattern), Pattern(how.pattern)
        rows = zip(*(texts(table, name, origin) for name in how.key_columns), strict=True)
        for position, (recording, cells) in enumerate(zip(recordings, rows, strict=True)):
            if recording or all(cells):
                name = recording or by_row.name_of(cells)
                people[position] = _person_in(name, by_person, origin)
    return [person or f"row {position + 1:09}" for position, person in enumerate(people)]


def _person_column(table: pd.DataFrame, name: str, origin: str) -> list[str]:
    people = texts(table, name, origin)
    empty = [number for number, person in zip(table.index, people, strict=True) if not person]
    if empty:
        raise SominferError(
            f'{origin}: "{name}" is empty in row {listing(dict.fromkeys(empty), 5)}. '
            "Fill it in: it keeps one person's nights on one side of every split."
        )
    return people


def _person_in(recording: str, pattern: Pattern, origin: str) -> str:
    keys = pattern.keys_in(own_name(recording)) or pattern.keys_in(recording)
    if len(keys) != 1:
        found = f"any of {listing(sorted(key[0] for key in keys), 4)}" if keys else "nobody"
        raise SominferError(
            f'{origin}: person_pattern "{pattern.text}" reads the recording "{recording}" as '
            f"{found}. Make the pattern fit every name in one way."
        )
    return keys.pop()[0]


def merge_people(people: Sequence[str], contents: Sequence[Hashable | None]) -> list[str]:
    """Give one name to people who share a recording: two copies must not straddle a split."""
    parent: dict[str, str] = {}

    def root(person: str) -> str:
        while person in parent:
            person = parent[person]
        return person

    owner: dict[Hashable, str] = {}
    for person, content in zip(people, contents, strict=True):
        if content is not None:
            first, second = sorted((root(person), root(owner.setdefault(content, person))))
            if first != second:
                parent[second] = first
    return [root(person) for person in people]


def copies(contents: Mapping[str, Hashable]) -> list[list[str]]:
    """Groups of names with the same content."""
    groups = defaultdict(list)
    for name, content in contents.items():
        groups[content].append(name)
    return [names for names in groups.values() if len(names) > 1]


def guess_person(table: pd.DataFrame, id_column: str | None) -> str | None:
    """A column named like a person's id, in which a few values repeat."""
    for name in table.columns:
        if name != id_column and _PERSON.search(name):
            counts = Counter(texts(table, name))
            if "" not in counts and len(table) / 4 < len(counts) < len(table):
                return str(name)
    return None


def warn_of_repeated_people(table: pd.DataFrame, id_column: str | None, origin: str) -> None:
    """For a table whose rows are about to count as one person each."""
    if column := guess_person(table, id_column):
        warn(
            f'{origin}: each row counts as its own person, but "{column}" repeats. If it '
            "says whose row it is, name it (--person, or labels.person), or one person may be in "
            "both training and test."
        )
