"""Cohorts joined to their label tables, and pooled into one dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.config import Cohort, is_cohort_file, load_cohort
from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset, Part
from sominfer.pipeline.cohort.people import people_of
from sominfer.pipeline.store.read import FeatureStore
from sominfer.tables.recode import recode
from sominfer.tables.table_format import Labels


@dataclass(frozen=True)
class _Joined:
    cohort: Cohort
    labels: Labels
    store: FeatureStore | None
    table: pd.DataFrame
    persons: list[str]
    excluded: list[tuple[str, str]]

    @property
    def part(self) -> Part:
        record = CohortRecord(
            name=self.cohort.name,
            table_format=self.labels.table_format,
            channels=self.store.channels if self.store else None,
        )
        names = self.table["recording"].tolist() if self.store else [None] * len(self.table)
        return Part(record, self.store, names, self.persons)


def load_cohorts(yaml_paths: Iterable[str | Path], stored: bool = True) -> Dataset:
    """One row for each stored recording that has labels, with `recording` and `cohort` added.

    stored: if False, no store is opened, and every file in a source counts as a recording.
    """
    files = [Path(path) for path in yaml_paths]
    joined = [_join(file, stored) for file in files]
    if not joined:
        raise SominferError("No cohort was given. List at least one cohort YAML.")
    for position, (file, one) in enumerate(zip(files, joined, strict=True)):
        for other_file, other in zip(files, joined[:position], strict=False):
            if one.cohort.name == other.cohort.name:
                raise SominferError(
                    f'{file}: a second cohort named "{one.cohort.name}". Rename one.'
                )
            if (
                one.store
                and other.store
                and (differences := one.store.recipe.differences(other.store.recipe))
            ):
                raise SominferError(
                    f"{file}: its store was made with other feature settings than that of "
                    f"{other_file} ({listing(differences, 3)}), so they cannot be pooled. "
                    "Give both the same `features` and ingest again."
                )
    origin = " + ".join(one.labels.table for one in joined)
    data = Dataset.of_parts(_stack(joined), origin, [one.part for one in joined])
    alone = len(joined) == 1
    data.truth = joined[0].cohort.truth if alone else None
    data.excluded = [
        (name if alone else f"{one.cohort.name}: {name}", reason)
        for one in joined
        for name, reason in one.excluded
    ]
    return data


def _join(file: Path, from_store: bool) -> _Joined:
    cohort = load_cohort(file)
    if cohort.labels is None:
        raise SominferError(
            f"{file}: no `labels` block, so there is nothing to learn. Add one with `table` and "
            "`id`; `sominfer check FOLDER --labels TABLE --out FILE` drafts it."
        )
    labels, store = cohort.labels, FeatureStore(cohort.store) if from_store else None
    usable = dict.fromkeys(store.ids if store else cohort.find().recordings)
    set_aside = store.set_aside if store else {}
    table = match_rows.read_labels(labels)
    match = match_rows.match_rows(table, labels, [*usable, *set_aside])
    if not match.rows.keys() & usable.keys():
        raise SominferError(
            f"{file}: no row of {labels.table} names a stored recording. The table has "
            f"{listing(match.row_names, 3)}; the store has {listing(usable, 3) or 'none'}. "
            "Mend labels.id or labels.pattern; `sominfer check` on this file shows the result."
        )
    stored = [name in usable for name in match.rows]
    rows = table.iloc[list(match.rows.values())]
    people = people_of(rows, labels, list(match.rows), labels.table) or []
    rows = recode(rows, [labels], labels.table)
    added = {"recording": list(match.rows), "cohort": [cohort.name] * len(rows)}
    for name, cells in added.items():
        if name in rows.columns and rows[name].tolist() != cells:
            rows = rows.rename(columns={name: f"{name}_in_table"})
    excluded = [
        *((name, f"set aside: {reason}") for name, reason in set_aside.items()),
        *((name, "no row in the label table") for name in match.without_row if name in usable),
        *((name, "no recording") for name in match.without_recording),
    ]
    if excluded:
        brief = (f"{name} ({'set aside' if name in set_aside else why})" for name, why in excluded)
        unlabelled = any(name in usable for name in match.without_row)
        hint = " `sominfer pretrain` can learn from recordings with no row." * unlabelled
        warn(f"{file}: using {sum(stored)} recordings. Left out: {listing(brief, 3)}.{hint}")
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
    return pd.concat(tables)


def all_nights(sources: Sequence[str], with_people: bool = False) -> Dataset:
    """A row for each recording of each store. A cohort's YAML may say whose each is."""
    if not sources:
        raise SominferError("pretrain_on: name at least one store or cohort YAML.")
    places = [load_cohort(Path(one)).store if is_cohort_file(one) else one for one in sources]
    stores = [FeatureStore(place) for place in places]
    for place, store in zip(places, stores, strict=True):
        for other in stores:
            if differences := store.recipe.differences(other.recipe):
                raise SominferError(
                    f"{place}: was made with other feature settings than {other.location} "
                    f"({listing(differences, 3)}). Give both the same `features` and ingest again."
                )
    people = [_people(*pair) for pair in zip(sources, stores, strict=True)] if with_people else []
    if not any(people):
        parts = [Part(CohortRecord(), store, store.ids, None) for store in stores]
    else:
        parts = [
            Part(CohortRecord(), store, store.ids, own or store.ids)
            for store, own in zip(stores, people, strict=True)
        ]
    table = pd.DataFrame(index=range(sum(len(store.ids) for store in stores)))
    return Dataset.of_parts(table, " + ".join(map(str, places)), parts)


def _people(source: str, store: FeatureStore) -> list[str] | None:
    """Whose each stored recording is. One that has no row is its own person."""
    labels = load_cohort(Path(source)).labels if is_cohort_file(source) else None
    if labels is None:
        return None
    table = match_rows.read_labels(labels)
    rows = match_rows.match_rows(table, labels, store.ids).rows
    matched = table.iloc[list(rows.values())]
    persons = people_of(matched, labels.table_format, list(rows), labels.table) or list(rows)
    person_of = dict(zip(rows, persons, strict=True))
    return [person_of.get(id, id) for id in store.ids]
