"""The one place where a `TableFormat` is applied: to a file, a DataFrame or a few known facts."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import UNNAMED, find_column
from sominfer.tables.read import cells_meaning, read_table
from sominfer.tables.table_format import TableFormat, codes_by_column


def read_as(path: str | Path, how: TableFormat, keep_empty: bool = False) -> pd.DataFrame:
    """The file's cells under its own column names, which is where ids and people are read."""
    return read_table(
        path,
        how.missing,
        ids=[*how.key_columns, how.id, how.person],
        sheet=how.sheet,
        encoding=how.encoding,
        keep_empty=keep_empty,
    )


def recode(table: pd.DataFrame, formats: Sequence[TableFormat], origin: str) -> pd.DataFrame:
    """Blank the missing codes, replace cells, then rename. A column that is absent is passed over.

    With several formats, any of which may be the table's, a cell that they read differently is
    refused.
    """
    result = table.copy()
    for position, name in enumerate(table.columns):
        cells = table.iloc[:, position]
        if changes := _changes(cells, name, formats, origin):
            result.isetitem(position, cells.astype(object).map(lambda c: changes.get(c, c)))
    renames = {old: new for how in reversed(formats) for old, new in how.rename.items()}
    result = result.rename(columns={find_column(table.columns, o): n for o, n in renames.items()})
    if result.columns.has_duplicates and not table.columns.has_duplicates:
        twice = listing(result.columns[result.columns.duplicated()])
        raise SominferError(
            f"{origin}: labels.rename makes a second column named {twice}. Drop one."
        )
    return result


def _changes(
    cells: pd.Series, name: object, formats: Sequence[TableFormat], origin: str
) -> dict[object, str | None]:
    """What each cell that a rule touches becomes. None is missing."""
    rules = [_rules(name, how) for how in formats]
    if not any(rules):
        return {}
    texts = {cell: cell_text(cell) for cell in cells.dropna().unique()}
    readings = [_readings(set(texts.values()), own) for own in rules]
    outcomes = [new for own in rules for new in own.values() if new is not None]
    also_outcomes = cells_meaning(set(texts.values()), outcomes)
    changes = {}
    for cell, text in texts.items():
        found = {reading[text] for reading in readings if text in reading}
        if found and text in also_outcomes and any(text not in reading for reading in readings):
            found.add(text)
        if len(found) > 1:
            raise SominferError(
                f'{origin}: the cohorts that the model was trained on read "{text}" in "{name}" '
                f"differently: as {listing(sorted(one or 'missing' for one in found))}. "
                "Describe these people in a cohort YAML, with their own labels.replace."
            )
        if found:
            changes[cell] = found.pop()
    return changes


def _rules(name: object, how: TableFormat) -> dict[str, str | None]:
    """What each code in a column becomes. Under its new name, a column may be recoded already."""
    replacements = how.replace.get(find_column(how.replace, name), {})
    old_names = {new: old for old, new in how.rename.items()}
    if (new_name := find_column(old_names, name)) and not find_column(how.rename, name):
        name = old_names[new_name]
        replacements = how.replace.get(find_column(how.replace, name), {})
        both_ways = _codes_and_levels(replacements)
        replacements = {old: new for old, new in replacements.items() if old not in both_ways}
    if find_column(filter(None, {how.id, how.person, *how.key_columns}), name):
        return dict(replacements)
    missing = codes_by_column(how.missing)
    codes = [*missing.get("*", ()), *missing.get(find_column(missing, name), ())]
    return replacements | dict.fromkeys(codes)


def _codes_and_levels(replacements: dict[str, str]) -> set[str]:
    """The codes that are replaced, and that another code becomes: the 1 of {1: 0, 2: 1}."""
    changed = {old for old, new in replacements.items() if old != new}
    return cells_meaning(changed, list(replacements.values()))


def refuse_if_maybe_recoded(table: pd.DataFrame, formats: Sequence[TableFormat]) -> None:
    """A program may have recoded its DataFrame already, and replacing twice would change it."""
    for how in formats:
        for name, replacements in how.replace.items():
            found = find_column(table.columns, name)
            if found is None or find_column(how.rename, name):
                continue
            texts = set(map(cell_text, table[found].dropna().unique()))
            unclear = cells_meaning(texts, list(_codes_and_levels(replacements)))
            if unclear and cells_meaning(texts, list(replacements.values())) == texts:
                raise SominferError(
                    f'{UNNAMED}: "{found}" has {listing(sorted(unclear))}, which is both a code of '
                    "the training table and a level that labels.replace made. Save the rows as a "
                    "file, in the training table's codes, and ask about that."
                )


def _readings(texts: set[str], rules: dict[str, str | None]) -> dict[str, str | None]:
    """A rule for the very text goes before one for another spelling of it."""
    spelt = {text: new for old, new in rules.items() for text in cells_meaning(texts, [old])}
    return spelt | {text: rules[text] for text in texts & rules.keys()}
