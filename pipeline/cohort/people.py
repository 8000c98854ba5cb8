"""Who is who: which rows and recordings belong to one person."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import pandas as pd

from sominfer.errors import SominferError, listing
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


def likely_people(table: pd.DataFrame, id_column: str | None) -> tuple[list[str], str] | None:
    """Whose each row seems to be, and the sign of it, in a table with no `person`."""
    id_column = id_column and find_column(table.columns, id_column)
    for name, cells in _like_people(table, id_column):
        if "" not in cells:
            return cells, f'"{name}" repeats'
        if _PERSON_ID.fullmatch(name):
            empty = listing(table.index[[not cell for cell in cells]], 5)
            filled = pd.Series([cell or None for cell in cells]).ffill().fillna("").tolist()
            return filled, f'"{name}" is empty in row {empty}, as if for the person above'
    if not id_column:
        return None
    ids = texts(table, id_column)
    person_of = {id: _without_night(id) for id in ids}
    several = copies(person_of)
    if len(several) < 2 or max(map(len, several)) > MOST_NIGHTS:
        return None
    return [person_of[id] for id in ids], f"{listing(several[0], 3)} look like one person's nights"


def _without_night(id: str) -> str:
    """P01 of P01_night1, and 7 of 7a."""
    found = _NIGHT.fullmatch(id)
    if found:
        id = found["person"] or found["after"]
    return id.casefold()
