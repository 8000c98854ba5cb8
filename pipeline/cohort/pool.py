"""Cohorts joined to their label tables, and pooled into one table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.config import Cohort, load_cohort
from sominfer.pipeline.cohort.people import warn_of_repeated_people
from sominfer.pipeline.store.read import FeatureStore
from sominfer.tables.read import recode
from sominfer.tables.table_format import Labels


@dataclass(frozen=True)
class Pooled:
    """`store_of` and `people` have an item for each row. `naming` is (id, person, pattern)."""

    table: pd.DataFrame
    stores: list[FeatureStore]
    labels: list[Labels]
    store_of: list[int]
    people: list[str]
    excluded: list[tuple[str, str]]
    truth: str | None
    naming: tuple[str, str | None, str]


@dataclass(frozen=True)
class _Joined:
    cohort: Cohort
    labels: Labels
    store: FeatureStore
    table: pd.DataFrame
    people: list[str]
    excluded: list[tuple[str, str]]


def pool(files: Sequence[Path]) -> Pooled:
    parts = [_join(file) for file in files]
    if not parts:
        raise SominferError("No cohort was given. List at least one cohort YAML.")
    first = parts[0]
    for position, (file, part) in enumerate(zip(files, parts, strict=True)):
        if part.cohort.name in [earlier.cohort.name for earlier in parts[:position]]:
            raise SominferError(f'{file}: a second cohort named "{part.cohort.name}". Rename one.')
        if part.store.recipe != first.store.recipe:
            raise SominferError(
                f"{file}: its store was made with other feature settings than that of {files[0]}, "
                "so they cannot be pooled. Give both the same `features` and ingest again."
            )
    people = _people(parts)
    _warn_of_copies(parts)
    alone = len(parts) == 1
    one_each = alone and first.table.index.is_unique and first.labels.id is not None
    return Pooled(
        table=_stack(parts),
        stores=[part.store for part in parts],
        labels=[part.labels for part in parts],
        store_of=[position for position, part in enumerate(parts) for _ in part.people],
        people=people,
        excluded=[
            (name if alone else f"{part.cohort.name}: {name}", reason)
            for part in parts
            for name, reason in part.excluded
        ],
        truth=first.cohort.truth if alone else None,
        # How another table of this cohort would name its recordings.
        naming=(
            str(first.labels.id) if one_each else "recording",
            first.labels.person if alone else None,
            first.labels.pattern if one_each else "{id}",
        ),
    )


def _join(file: Path) -> _Joined:
    cohort = load_cohort(file)
    if cohort.labels is None:
        raise SominferError(
            f"{file}: no `labels` block, so there is nothing to learn. Add one with `table` and "
            "`id`; `sominfer check FOLDER --labels TABLE --out FILE` drafts it."
        )
    labels, store = cohort.labels, FeatureStore(cohort.store)
    table = match_rows.read_labels(labels)
    match = match_rows.match_rows(table, labels, [*store.ids, *store.set_aside])
    if not match.rows.keys() & set(store.ids):
        raise SominferError(
            f"{file}: no row of {labels.table} names a stored recording. The table has "
            f"{listing(match.row_names, 3)}; the store has {listing(store.ids, 3) or 'none'}. "
            "Mend labels.id or labels.pattern; `sominfer check` on this file shows the result."
        )
    if not (labels.person or labels.person_pattern):
        warn_of_repeated_people(table, labels.id)
    stored = [name in store.entries for name in match.rows]
    people = match_rows.people_of(table, labels, match)
    rows = recode(table.iloc[list(match.rows.values())], labels.replace, labels.rename)
    added = {"recording": list(match.rows), "cohort": [cohort.name] * len(rows)}
    for name, cells in added.items():
        if name in rows.columns and rows[name].tolist() != cells:
            rows = rows.rename(columns={name: f"{name}_in_table"})
    excluded = [
        *((name, f"set aside: {reason}") for name, reason in store.set_aside.items()),
        *(
            (name, "no row in the label table")
            for name in match.without_row
            if name in store.entries
        ),
        *((name, "no recording") for name in match.without_recording),
    ]
    if excluded:
        brief = (f"{name} ({reason.partition(':')[0]})" for name, reason in excluded)
        warn(f"{file}: using {sum(stored)} recordings. Left out: {listing(brief, 3)}.")
    kept = [person for person, keep in zip(people, stored, strict=True) if keep]
    return _Joined(cohort, labels, store, rows.assign(**added)[stored], kept, excluded)


def _stack(parts: list[_Joined]) -> pd.DataFrame:
    """One table. Its index is unique, and still tells the row of the file for a message."""
    spelling: dict[str, str] = {}
    tables = []
    for part in parts:
        table = part.table.rename(columns={c: spelling.get(c.casefold(), c) for c in part.table})
        if table.columns.has_duplicates:
            table = part.table
        spelling = {name.casefold(): name for name in table.columns} | spelling
        if len(parts) > 1 or not table.index.is_unique:
            prefix = f"{part.cohort.name}: " if len(parts) > 1 else ""
            table.index = [f"{n} ({prefix}{name})" for n, name in table["recording"].items()]
        tables.append(table)
    stacked = pd.concat(tables)
    stacked.attrs["source"] = " + ".join(part.labels.table for part in parts)
    return stacked


def _people(parts: list[_Joined]) -> list[str]:
    """Equal ids are one person only within a population, which by default is one cohort."""
    homes = [part.labels.population or part.cohort.name for part in parts]
    seen_in = defaultdict(set)
    for home, part in zip(homes, parts, strict=True):
        for person in part.people:
            seen_in[person].add(home)
    shared = [person for person, found in seen_in.items() if len(found) > 1]
    undeclared = {part.cohort.name for part in parts if part.labels.population is None}
    if any(seen_in[person] & undeclared for person in shared):
        warn(
            f"The cohorts {listing(sorted(seen_in[shared[0]]))} both have the person "
            f"{listing(shared, 3)}, taken to be different people. If they are the same, give both "
            "cohorts the same labels.population; if not, different ones."
        )
    return [
        f"{home}: {person}" if len(seen_in[person]) > 1 else person
        for home, part in zip(homes, parts, strict=True)
        for person in part.people
    ]


def _warn_of_copies(parts: list[_Joined]) -> None:
    contents = {
        f"{part.cohort.name}: {name}": part.store.entries[name].signal_hash
        for part in parts
        for name in part.table["recording"]
    }
    groups = match_rows.copies(contents)
    if groups:
        warn(
            "The same recording is stored under several names, which count as one person: "
            f"{listing((' = '.join(names) for names in groups), 3)}."
        )
