"""Which row of a label table belongs to which recording, and which recordings to one person."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from sominfer.errors import SominferError, listing
from sominfer.tables.decimals import is_number
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import need_column, origin_of
from sominfer.tables.read import codes_by_column, read_table
from sominfer.tables.table_format import Key, Labels, Pattern

_FOLDER = "--"  # between folder and stem, in the id of a recording whose stem is not unique
_SUFFIXES = (".edf", ".bdf", ".rec", ".hea")
_WITH_UNIT = r"-?\d[\d.,]*(\s?%|\s[^\d\s]+\d?)"


@dataclass(frozen=True)
class Match:
    """`rows` gives each matched recording its row's position in the table."""

    rows: dict[str, int]
    row_names: list[str]
    without_row: list[str]
    without_recording: list[str]


def read_labels(labels: Labels) -> pd.DataFrame:
    """The cohort's table, with its missing-value codes applied, and no id twice."""
    table = read_table(
        labels.table,
        labels.missing,
        ids=[*labels.key_columns, labels.person],
        sheet=labels.sheet,
        encoding=labels.encoding,
    )
    for name in {*codes_by_column(labels.missing), *labels.replace, *labels.rename} - {"*"}:
        need_column(table, name)
    refuse_duplicates(table, labels.key_columns)
    return table


def text_among_numbers(table: pd.DataFrame, skip: Iterable[str | None] = ()) -> list[str]:
    """A note on each column of numbers that holds text, with the rows and the remedy."""
    notes = []
    for name in table.columns.difference([name for name in skip if name], sort=False):
        cells = table[name].dropna()
        words = cells[cells.isin([cell for cell in cells.unique() if not is_number(cell)])]
        if 0 < len(words) <= len(cells) / 2:
            places = listing((f'"{cell}" in row {row}' for row, cell in words.items()), 3)
            remedy = "Declare that under labels.missing or labels.replace."
            notes.append(f'"{name}" is mostly numbers, but has {places}. {remedy}')
        elif len(words) and words.str.fullmatch(_WITH_UNIT).all():
            notes.append(
                f'"{name}" has a unit in its cells, as "{words.iloc[0]}" in row {words.index[0]}, '
                "and so counts as text. To use it as a number, move the unit to the header."
            )
    return notes


def texts(table: pd.DataFrame, name: str) -> list[str]:
    """A column of names as text, "" where empty."""
    cells = [cell_text(value) for value in table[need_column(table, name)].array]
    # pandas saves whole numbers as 7.0 once their column has a gap.
    if all(re.fullmatch(r"\d+\.0|", cell) for cell in cells):
        return [cell.removesuffix(".0") for cell in cells]
    return cells


def refuse_duplicates(table: pd.DataFrame, columns: Sequence[str]) -> None:
    rows = defaultdict(list)
    for number, *cells in zip(table.index, *(texts(table, c) for c in columns), strict=True):
        if all(cells):
            rows[tuple(map(str.casefold, cells))].append((number, "/".join(cells)))
    twice = [
        f'"{found[0][1]}" in rows {listing(number for number, _ in found)}'
        for found in rows.values()
        if len(found) > 1
    ]
    if twice:
        raise SominferError(
            f"{origin_of(table)}: the same {'/'.join(columns)} more than once: "
            f"{listing(twice, 5)}. Keep one row for each. If they are different nights, name the "
            'recording by two columns, as in the cohort setting pattern: "{id}_{night}".'
        )


def row_keys(table: pd.DataFrame, columns: Sequence[str], pattern: Pattern) -> list[Key | None]:
    """Each row's key, or None where a cell of it is empty. An id may be a whole file name."""

    def stem(cell: str) -> str:
        cell = cell[:-4] if cell.casefold().endswith(_SUFFIXES) else cell
        return cell.replace("/", _FOLDER)

    rows = zip(*(texts(table, name) for name in columns), strict=True)
    return [pattern.key(map(stem, cells)) if all(cells) else None for cells in rows]


def recordings_by_key(
    recordings: Iterable[str], keys: Sequence[Key | None], pattern: Pattern, origin: str
) -> dict[Key, list[str]]:
    """The recordings that each key names. A folder in a recording's id may be left out."""
    known = {key for key in keys if key is not None}
    values = [{key[i] for key in known} for i in range(len(pattern.columns))]
    found = defaultdict(list)
    for recording in recordings:
        fits = pattern.keys_in(recording, values) & known
        if not fits and _FOLDER in recording:
            fits = pattern.keys_in(_stem(recording), values) & known
        if len(fits) > 1:
            raise SominferError(
                f'{origin}: by the pattern "{pattern.text}", the recording "{recording}" fits more '
                f"than one row: {listing(sorted('/'.join(key) for key in fits))}. "
                "Make the pattern more exact."
            )
        for key in fits:
            found[key].append(recording)
    for key, named in found.items():
        stems = {_stem(recording) for recording in named}
        if len(stems) < len(named) and _FOLDER not in pattern.text:
            raise SominferError(
                f'{origin}: "{"/".join(key)}" fits recordings of one name in different folders: '
                f'{listing(named)}. If some are copies, exclude their folder, as in "old/*". '
                "Otherwise write the whole id in the table, or put the folder in the pattern: "
                '"{site}--{id}", or "*--{id}" if they are one person\'s nights.'
            )
    return found


def _stem(recording: str) -> str:
    return recording.rpartition(_FOLDER)[2]


def match_rows(table: pd.DataFrame, labels: Labels, recordings: Sequence[str]) -> Match:
    pattern = Pattern(labels.pattern)
    keys = row_keys(table, labels.key_columns, pattern)
    found = recordings_by_key(recordings, keys, pattern, origin_of(table))
    cells = zip(table.index, *(texts(table, c) for c in labels.key_columns), strict=True)
    names = ["/".join(key) if all(key) else f"row {number}" for number, *key in cells]
    rows: dict[str, int] = {}
    for position, key in enumerate(keys):
        for recording in found.get(key or (), []):
            if rows.setdefault(recording, position) != position:
                raise SominferError(
                    f"{origin_of(table)}: rows {table.index[rows[recording]]} and "
                    f'{table.index[position]} both name the recording "{recording}". Keep one.'
                )
    return Match(
        rows={recording: rows[recording] for recording in recordings if recording in rows},
        row_names=names,
        without_row=[recording for recording in recordings if recording not in rows],
        without_recording=[n for n, key in zip(names, keys, strict=True) if key not in found],
    )


def people_of(table: pd.DataFrame, labels: Labels, match: Match) -> list[str]:
    """The person of each matched recording. Unless the settings say more, a row is a person."""
    if labels.person_pattern:
        pattern = Pattern(labels.person_pattern)
        return [_person_in(recording, pattern, origin_of(table)) for recording in match.rows]
    if labels.person:
        people = person_column(table.iloc[list(match.rows.values())], labels.person)
        return [person.casefold() for person in people]
    # With "{id}_{night}", the id alone is the person.
    names = texts(table, labels.key_columns[0] if labels.id is None else labels.id)
    return [names[position].casefold() for position in match.rows.values()]


def person_column(table: pd.DataFrame, name: str) -> list[str]:
    people = texts(table, name)
    empty = [number for number, person in zip(table.index, people, strict=True) if not person]
    if empty:
        raise SominferError(
            f'{origin_of(table)}: "{name}" is empty in row {listing(dict.fromkeys(empty), 5)}. '
            "Fill it in: it keeps one person's nights on one side of every split."
        )
    return people


def _person_in(recording: str, pattern: Pattern, origin: str) -> str:
    keys = pattern.keys_in(_stem(recording)) or pattern.keys_in(recording)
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
