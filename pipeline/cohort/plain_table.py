"""A table's file without a cohort YAML: to train on, or to put to a model that has its formats."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from sominfer.errors import SominferError, listing
from sominfer.pipeline.cohort.dataset import Dataset, open_store, table_part
from sominfer.pipeline.cohort.events import one_row_each
from sominfer.pipeline.cohort.match_rows import (
    recordings_by_key,
    refuse_duplicates,
    row_keys,
    texts,
)
from sominfer.tables.names import find_column, need_column
from sominfer.tables.read import read_table
from sominfer.tables.recode import read_as, recode
from sominfer.tables.table_format import Pattern, TableFormat

if TYPE_CHECKING:
    from sominfer.pipeline.store.read import FeatureStore


def load_table(path: str | Path, signals: str | Path | None, how: TableFormat) -> Dataset:
    """A table to train on: a recording may have one row only."""
    table, origin = read_as(path, how), str(path)
    id_column = how.id and need_column(table, how.id, origin)
    if id_column and signals is not None:
        table = one_row_each(table, [id_column], origin)
        refuse_duplicates(table, [id_column], origin)
    part = table_part(table, how, open_store(signals), origin)
    return Dataset.of_parts(recode(table, [how], origin), origin, [part])


class Asked(NamedTuple):
    """saved: the cells as the file has them, in the places of `data`'s.

    unnamed: the column that said in training whose a row was, if this table lacks it.
    """

    data: Dataset
    saved: pd.DataFrame
    unnamed: str | None


def load_like(
    path: Path,
    formats: Sequence[TableFormat],
    signals: str | PathLike[str] | None = None,
    id: str | None = None,
    keep_empty: bool = False,
) -> Asked:
    """A table read as the training tables were. `formats` has one for each pooled cohort.

    keep_empty: an empty row is a person of whom nothing is known.
    """
    origin, store = str(path), open_store(signals)
    file_format, first_look = open_like(path, formats, keep_empty)
    scores = [_fit(first_look, how, store, origin) for how in formats]
    fitting = [how for how, score in zip(formats, scores, strict=True) if score == max(scores)]
    how = _naming(first_look, fitting, store, id, origin).model_copy(update=file_format)
    if store and how.id is None and "id" in how.key_columns:
        raise SominferError(
            f"{path}: no column names each row's recording"
            + (f', as "{fitting[0].key_columns[0]}" did in training' if fitting[0].id else "")
            + f". Rename it, or give `infer` its name with --id. The columns are "
            f"{listing(first_look.columns)}."
        )
    table = read_as(path, how, keep_empty)
    part = table_part(table, how, store, origin)
    lost = fitting[0].person if how.person is None else None
    unnamed = lost or (None if part.persons else fitting[0].id)
    data = Dataset.of_parts(recode(table, fitting, origin), origin, [part])
    return Asked(data, as_saved(table, path, how, keep_empty), unnamed)


def as_saved(
    table: pd.DataFrame, path: str | Path, how: TableFormat, keep_empty: bool = False
) -> pd.DataFrame:
    """A table that was read from `path`, with its missing-value codes put back."""
    texts = read_table(
        path, ids=table.columns, sheet=how.sheet, encoding=how.encoding, keep_empty=keep_empty
    )
    return table.fillna(texts)


def open_like(
    path: Path, formats: Sequence[TableFormat], keep_empty: bool
) -> tuple[dict[str, str | None], pd.DataFrame]:
    """The sheet and encoding that open the file. Another table need not have the training one's."""
    # UTF-8 goes first, because most other encodings would decode it to nonsense and not fail.
    attempts = [(how.sheet, None) for how in formats] + [(None, how.encoding) for how in formats]
    faults = []
    for sheet, encoding in dict.fromkeys(attempts):
        try:
            ids = [name for how in formats for name in how.key_columns]
            table = read_table(path, ids=ids, sheet=sheet, encoding=encoding, keep_empty=keep_empty)
        except SominferError as error:
            faults.append(error)
        else:
            return {"sheet": sheet, "encoding": encoding}, table
    raise faults[-1]


def _has(table: pd.DataFrame, name: str | None) -> bool:
    return name is not None and find_column(table.columns, name) is not None


def _fit(
    table: pd.DataFrame, how: TableFormat, store: "FeatureStore | None", origin: str
) -> tuple[bool, bool, int]:
    """How well a format fits: it finds recordings, has its id columns, and has those it renames."""
    keyed = all(_has(table, name) for name in how.key_columns)
    finds = False
    if keyed and store:
        pattern = Pattern(how.pattern)
        keys = row_keys(table, how.key_columns, pattern)
        finds = bool(recordings_by_key(store.ids, keys, pattern, origin))
    return finds, keyed, sum(1 if _has(table, name) else -1 for name in how.rename)


def _naming(
    table: pd.DataFrame,
    fitting: Sequence[TableFormat],
    store: "FeatureStore | None",
    id: str | None,
    origin: str,
) -> TableFormat:
    """The first format, with only such ways of naming recordings and people as this table has."""
    how = fitting[0]
    changes: dict[str, object] = {"person": how.person if _has(table, how.person) else None}
    if len({one.population for one in fitting}) > 1:
        changes["population"] = None
    if len(fitting) > 1:
        changes["missing"] = ()  # `recode` weighs the formats' codes against each other
    if id is not None:
        how = how.model_copy(update={"id": need_column(table, id, origin)})
    for column in (how.id, "recording"):
        # A column of whole names needs no pattern, and tells one row's recordings apart.
        if store and column and _has(table, column) and set(texts(table, column)) & set(store.ids):
            own = how.person or how.person_pattern or how.id == column or not _has(table, how.id)
            by_id = {} if own else {"person": how.id}
            return how.model_copy(update=changes | by_id | {"id": column, "pattern": "{id}"})
    if not all(_has(table, name) for name in how.key_columns) or (
        how.id and not _has(table, how.id)
    ):
        changes |= {"id": id, "pattern": "{id}"}
    return how.model_copy(update=changes)
