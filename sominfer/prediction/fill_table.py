"""A table's question: the same table back, with its empty cells filled."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeGuard

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort.plain_table import Asked, load_like
from sominfer.prediction.folder.question import TRAINED_ON
from sominfer.prediction.model import Model
from sominfer.prediction.trained_on import trained_on
from sominfer.tables.names import find_column
from sominfer.tables.suffixes import COHORTS, TABLES

DIGITS = 7  # all that float32 holds


def is_table(source: object) -> TypeGuard[str | PathLike[str]]:
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() in TABLES + COHORTS


def read_questions(
    model: Model, source: Path, signals: str | PathLike[str] | None, id: str | None
) -> Asked:
    """A cohort YAML, or a table that is read as the model's training table was."""
    if signals and not model.modalities:
        raise SominferError("The model was trained without signals. Leave the store out.")
    if source.suffix.lower() in COHORTS:
        if signals or id:
            raise SominferError(f"{source} names its own store and ids. Leave those out.")
        from sominfer.pipeline.cohort.pool import load_cohorts  # a plain table needs no zarr

        data = load_cohorts([source])
        return Asked(data, data.table, None)
    if model.modalities and not signals:
        warn("The model can use recordings. Name their store with --signals.")
    # Answers need to know nobody's name, so a gap among the names is no fault.
    anonymous = {"person": None, "person_pattern": None}
    formats = [how.model_copy(update=anonymous) for how in model.record.formats]
    asked = load_like(source, formats, signals, id, keep_empty=True)
    if all(find_column(model.schema.headers, name) is not None for name in asked.data.table):
        return asked
    # Beside an id, an empty row is a spacer. Otherwise it is a person of whom nothing is known.
    kept = asked.saved.notna().any(axis=1).to_numpy()
    return asked._replace(data=asked.data.take(kept), saved=asked.saved[kept])


def fill_table(
    model: Model,
    asked: Asked,
    targets: Sequence[str],
    method: str,
    coverage: float,
    narrow: str | None = None,
    by_id: str = "yes",
) -> pd.DataFrame:
    """The table as it was saved, as text, with the answers in it and after it.

    narrow: add what learning each unknown would remove of this variable's variance.
    by_id: the mark of a row that has only the id of someone in training.
    """
    rows = model.ask(asked.data, targets)
    answers = model.tabulate(rows, targets, method, coverage)
    if narrow:
        answers = answers.join(model.narrowing(rows, narrow).add_prefix("next_"))
    if model.record.simulated:
        warn("The model was trained on simulated data.")
    texts = answers.map(_text)
    texts[TRAINED_ON] = trained_on(model, asked.data, asked.saved, by_id).to_numpy()
    return _merge(model, asked.saved, rows.table, texts, bool(targets), rows.origin)


def _merge(
    model: Model,
    saved: pd.DataFrame,
    read: pd.DataFrame,
    answers: pd.DataFrame,
    beside: bool,
    origin: str,
) -> pd.DataFrame:
    """No known cell is overwritten: a target's answer stands beside it, as NAME_inferred."""
    filled, added = saved.copy(), {}
    for name, cells in answers.items():
        found = find_column(read.columns, name) if name in model.schema.names else None
        if found is None:
            added[name] = cells
            continue
        at = read.columns.get_loc(found)
        filled.isetitem(at, saved.iloc[:, at].astype(object).mask(read[found].isna(), cells))
        if beside:
            added[f"{name}_inferred"] = cells
    if clash := [name for name in added if name in filled.columns]:
        raise SominferError(
            f"{origin}: already has {listing(clash, 5)}, which the answers would overwrite. "
            "Give the table as it was before it was filled, or rename those columns."
        )
    return pd.concat([filled, pd.DataFrame(added, index=filled.index)], axis=1)


def _text(cell: object) -> object:
    if isinstance(cell, float):
        return None if pd.isna(cell) else f"{cell:.{DIGITS}g}"
    return str(cell)
