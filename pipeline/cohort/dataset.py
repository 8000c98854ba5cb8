"""A table, and optionally the recording of each of its rows."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.night import MODALITIES, Night
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.people import warn_of_repeated_people
from sominfer.tables.names import need_column, origin_of
from sominfer.tables.read import Missing, codes_by_column, read_table
from sominfer.tables.table_format import Pattern

if TYPE_CHECKING:
    from sominfer.featurize.recipe import Recipe
    from sominfer.pipeline.recordings.channels import Channels
    from sominfer.pipeline.store.read import Entry, FeatureStore


class Dataset:
    """The rows of `df`, in order, each with its recording if there is one.

    signals: a store made by `ingest`.
    id: the column that names each row's recording. A row whose recording is not in the store is
        kept, without signals.
    person: the column that says whose row it is. One person's rows stay on one side of a split.
        By default each id is a person, or without ids each row.
    pattern: a recording's name in terms of the id, such as "shhs2-{id}".
    """

    def __init__(
        self,
        df: pd.DataFrame,
        signals: str | Path | FeatureStore | None = None,
        id: str | None = None,
        person: str | None = None,
        *,
        pattern: str = "{id}",
    ) -> None:
        if not isinstance(df, pd.DataFrame):
            raise SominferError(f"Expected a pandas DataFrame, not {type(df).__name__}.")
        if df.columns.has_duplicates:
            twice = listing(df.columns[df.columns.duplicated()])
            raise SominferError(f"{origin_of(df)}: more than one column named {twice}. Rename one.")
        self.table = df
        self.id_column = None if id is None else need_column(df, id)
        self.person_column = None if person is None else need_column(df, person)
        self.pattern = pattern
        # How the table's file was read, so that a later file can be read the same way.
        self.missing: dict[str, list[str]] = {}
        self.replace: dict[str, dict[str, str]] = {}
        self.rename: dict[str, str] = {}
        self.excluded: list[tuple[str, str]] = []
        self.truth: str | None = None
        self.simulated = False
        self.ids: NDArray[np.object_] = np.full(len(df), None, dtype=object)
        self._stores: list[FeatureStore] = []
        self._store_of = np.zeros(len(df), dtype=np.intp)
        people = [f"row {position + 1:09}" for position in range(len(df))]
        if self.person_column is not None:
            people = [name.casefold() for name in match_rows.person_column(df, self.person_column)]
        elif self.id_column is not None:
            named = zip(match_rows.texts(df, self.id_column), people, strict=True)
            people = [name.casefold() or row for name, row in named]
        stores = [] if signals is None else [_open(signals)]
        self._attach(stores, self._find(stores[0]) if stores else self.ids, self._store_of, people)

    def _find(self, store: FeatureStore) -> list[str | None]:
        """Each row's recording."""
        origin = origin_of(self.table)
        try:
            pattern = Pattern(self.pattern)
        except ValueError as error:
            raise SominferError(f"pattern: {error}.") from None
        if self.id_column is None and "id" in pattern.columns:
            raise SominferError(
                f"{origin}: say which column names each row's recording (--id, or id= in Python). "
                f"The columns are {listing(self.table.columns)}."
            )
        columns = [str(self.id_column) if name == "id" else name for name in pattern.columns]
        keys = match_rows.row_keys(self.table, columns, pattern)
        found = match_rows.recordings_by_key(store.ids, keys, pattern, origin)
        names = [n or "(no id)" for n in match_rows.texts(self.table, columns[0])]
        for name, key in zip(names, keys, strict=True):
            if len(found.get(key or (), [])) > 1:
                raise SominferError(
                    f'{origin}: "{name}" fits several recordings: {listing(found[key or ()])}. '
                    "Give each a row, with the recording's whole name as its id."
                )
        absent = [name for name, key in zip(names, keys, strict=True) if key not in found]
        if any(keys) and not found:
            raise SominferError(
                f"{origin}: no id in it names a recording in {store.location}. The table has "
                f"{listing(names, 3)}; the store has {listing(store.ids, 3)}. Check the id column. "
                "If leading zeros are gone, read that column as text."
            )
        if absent:
            warn(
                f"{origin}: {len(absent)} of {len(keys)} rows have no recording in "
                f"{store.location}, so only their other columns count: {listing(absent, 5)}."
            )
        return [found[key][0] if key in found else None for key in keys]

    def _attach(
        self,
        stores: list[FeatureStore],
        ids: Iterable[str | None],
        store_of: Any,
        people: list[str],
    ) -> None:
        self._stores, self._store_of = stores, np.asarray(store_of, dtype=np.intp)
        self.ids = np.array(list(ids), dtype=object)
        self.simulated = any(store.simulated for store in stores)
        contents = [entry and entry.signal_hash for entry in self.entries]
        self.people = np.array(match_rows.merge_people(people, contents), dtype=object)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        nights = sum(name is not None for name in self.ids)
        return f"Dataset({len(self)} rows, {len(set(self.people))} people, {nights} recordings)"

    @property
    def has_signals(self) -> bool:
        return bool(self._stores)

    @property
    def names_people(self) -> bool:
        """False when `people` are only row numbers, which mean nothing in another table."""
        return self.id_column is not None or self.person_column is not None

    @property
    def recipe(self) -> Recipe | None:
        return self._stores[0].recipe if self._stores else None

    @property
    def channels(self) -> Channels | None:
        return self._stores[0].channels if self._stores else None

    @property
    def entries(self) -> list[Entry | None]:
        """What the store knows of each row's recording."""
        return [
            None if name is None else self._stores[store].entries[name]
            for name, store in zip(self.ids, self._store_of, strict=True)
        ]

    @property
    def seconds(self) -> NDArray[np.int64]:
        """The length of each row's recording; 0 where there is none."""
        return np.array([entry.seconds if entry else 0 for entry in self.entries], dtype=np.int64)

    @property
    def modalities(self) -> tuple[str, ...]:
        present = {name for entry in self.entries if entry for name in entry.modalities}
        return tuple(name for name in MODALITIES if name in present)

    @property
    def fingerprint(self) -> dict[str, str]:
        """Hashes of the cells, of who is who, and of the stored features. No path enters them."""
        cells = pd.util.hash_pandas_object(self.table.astype(str), index=False).to_numpy()
        hashes = {
            "table": _digest([*self.table.columns, cells.tobytes().hex()]),
            "people": _digest(self.people),
        }
        if self._stores:
            hashes["signals"] = _digest([*(s.fingerprint for s in self._stores), *self.ids])
        return hashes

    def night(self, position: int, modalities: Sequence[str] = MODALITIES) -> Night | None:
        name = self.ids[position]
        return (
            None if name is None else self._stores[self._store_of[position]].load(name, modalities)
        )

    def take(self, positions: ArrayLike) -> Dataset:
        """The rows at these positions, or where a boolean mask is True."""
        rows = np.asarray(positions)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        part = copy.copy(self)
        part.table, part.people = self.table.iloc[rows], self.people[rows]
        part.ids, part._store_of = self.ids[rows], self._store_of[rows]
        return part

    def with_table(self, df: pd.DataFrame) -> Dataset:
        """The same people and recordings with other cells, row for row."""
        if len(df) != len(self):
            raise SominferError(f"Expected a table of {len(self)} rows, not {len(df)}.")
        other = copy.copy(self)
        other.table = df
        return other

    def without_signals(self) -> Dataset:
        plain = copy.copy(self)
        plain._stores, plain.ids = [], np.full(len(self), None, dtype=object)
        return plain


def as_dataset(data: pd.DataFrame | Dataset) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def load_table(
    path: str | Path,
    signals: str | Path | None = None,
    id: str | None = None,
    person: str | None = None,
    missing: Missing = (),
) -> Dataset:
    """A label table's file, to train or evaluate on: a recording may have one row only."""
    table = read_table(path, missing, ids=[id, person])
    if id is not None and signals is not None:
        match_rows.refuse_duplicates(table, [id])
    if person is None:
        warn_of_repeated_people(table, id and need_column(table, id))
    data = Dataset(table, signals, id, person)
    data.missing = codes_by_column(missing)
    return data


def load_cohorts(yaml_paths: Iterable[str | Path]) -> Dataset:
    """One row for each stored recording that has labels, with `recording` and `cohort` added."""
    from sominfer.pipeline.cohort.pool import pool

    pooled = pool([Path(path) for path in yaml_paths])
    data = Dataset(pooled.table, id="recording")
    data._attach(pooled.stores, pooled.table["recording"], pooled.store_of, pooled.people)
    data.excluded, data.truth = pooled.excluded, pooled.truth
    data.id_column, data.person_column, data.pattern = pooled.naming
    for labels in pooled.labels:
        for name, codes in codes_by_column(labels.missing).items():
            data.missing[name] = list(dict.fromkeys(data.missing.get(name, []) + codes))
        for name, new in labels.replace.items():
            data.replace.setdefault(name, {}).update(new)
        data.rename.update(labels.rename)
    return data


def _open(signals: str | Path | FeatureStore) -> FeatureStore:
    from sominfer.pipeline.store.read import FeatureStore  # a plain table needs no zarr

    return signals if isinstance(signals, FeatureStore) else FeatureStore(signals)


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]
