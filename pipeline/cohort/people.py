"""Who is who: which rows and recordings belong to one person."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort.match_rows import own_name, texts
from sominfer.tables.names import find_column
from sominfer.tables.table_format import Pattern, TableFormat

MOST_NIGHTS = 7
_WHO = "patient|subject|person|participant|proband"
_ID = (
    rf"(({_WHO}|pid|u?subj|sub|pat|p?pt|mrn|nsrrid)([ _.-]?(id|no|nr|number|code))?"
    r"|(case|hospital)[ _.-]?(id|no|nr|number)|(record|study)?[ _]?id)"
)
_PERSON_ID = re.compile(_ID, re.IGNORECASE)
_PERSON = re.compile(rf"{_WHO}|mrn|nsrrid|^({_ID}|name)$", re.IGNORECASE)
_VISIT = r"(night|visit|session|ses|run|psg|shhs|[nvt])[ _-]?\d\d?"
_OCCASION = "pre|post|baseline|bl|follow-?up|fu\\d?|repeat|retest|dx|diagnostic|cpap|titration"
_DATE = r"(19|20)\d\d[_.-]?[01]\d[_.-]?[0-3]\d"
_NIGHT = re.compile(
    rf"(?P<person>.*?\d+)([ _.-]*{_VISIT}(_\D.*)?|[ _.-]\d| ?\(\d\)|[ _-]?[a-d]"
    rf"|[ _-]+({_OCCASION}|{_DATE}))|{_VISIT}[ _-]+(?P<after>.*\d.*)",
    re.IGNORECASE,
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
    """A column named like a person's id, in which values repeat."""
    return next((name for name, cells in _like_people(table, id_column) if "" not in cells), None)


def _like_people(table: pd.DataFrame, id_column: str | None) -> Iterator[tuple[str, list[str]]]:
    """Such columns with their cells. An empty cell may stand for the one above, and so repeats."""
    for name in table.columns:
        if name != id_column and _PERSON.search(str(name)):
            cells = texts(table, name)
            names = set(cells) - {""}
            # "patient_group" has a few levels too, so few values need a name that is beyond doubt.
            fewest = 4 if _PERSON_ID.fullmatch(str(name)) else len(table) / 4
            gaps = "" in cells and not (cells[0] and len(names) == len(table) - cells.count(""))
            if min(fewest, len(table) / 4) < len(names) < len(table) and not gaps:
                yield str(name), cells


def doubt_of_people(table: pd.DataFrame, id_column: str | None) -> str | None:
    """A sign that one person has several rows, in a table with no `person`."""
    id_column = id_column and find_column(table.columns, id_column)
    risk = "or one person may be in both training and test."
    for name, cells in _like_people(table, id_column):
        if "" not in cells:
            return (
                f'each row counts as its own person, but "{name}" repeats. If it says whose row '
                f"it is, name it (--person, or labels.person), {risk}"
            )
        if _PERSON_ID.fullmatch(name):
            return (
                f'each row counts as its own person, but "{name}" is empty in row '
                f"{listing(table.index[[not cell for cell in cells]], 5)}. If that stands for the "
                f"person above, fill it in and name the column (--person, or labels.person), {risk}"
            )
    if id_column and (nights := _nights_of_one(texts(table, id_column))):
        return (
            f'each "{id_column}" counts as its own person, but {listing(nights, 3)} look like one '
            "person's nights. If so, say whose each row is (--person, labels.person or "
            f"labels.person_pattern), {risk}"
        )
    return None


def _nights_of_one(ids: Sequence[str]) -> list[str]:
    """Ids such as P01_night1 and P01_night2, or 7a and 7b, if there are several such people."""
    nights = defaultdict(list)
    for name in dict.fromkeys(ids):
        found = _NIGHT.fullmatch(name)
        nights[(found["person"] or found["after"] if found else name).casefold()].append(name)
    several = [names for names in nights.values() if len(names) > 1]
    return several[0] if len(several) > 1 and max(map(len, several)) <= MOST_NIGHTS else []


def warn_of_repeated_people(table: pd.DataFrame, id_column: str | None, origin: str) -> None:
    """For a table whose rows are about to count as one person each."""
    if doubt := doubt_of_people(table, id_column):
        warn(f"{origin}: {doubt}")
