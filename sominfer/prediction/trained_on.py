"""Which rows of a question the model was trained on. Its answers flatter those."""

import copy
from contextlib import suppress

import numpy as np
import pandas as pd

from sominfer.errors import SominferError
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.people import people_of
from sominfer.prediction.model import Model
from sominfer.prediction.question import TRAINED_ON
from sominfer.prediction.record import recognise
from sominfer.tables.names import find_column

_NOBODY = "(nobody named)"


def trained_on(model: Model, data: Dataset, saved: pd.DataFrame | None, by_id: str) -> pd.Series:
    """For each row "yes", "no", "maybe", or None if there is nothing to tell by.

    saved: the table as its file has it, from which people are read as in training.
    by_id: what it counts for that only the id is that of someone in training.
    """
    record, schema = model.record, model.schema
    anonymous = not any(how.id or how.person or "{id" not in how.pattern for how in record.formats)
    has_recording = np.array([name is not None for name in data.ids], np.bool_)
    marks = np.full(len(data), None, object)
    marks[has_recording] = "no"
    if anonymous:
        namings = [_named(data, None)]
        marks[~np.isnan(schema.encode(data.table, data.origin)).any(1)] = "no"
    else:
        namings = _namings(model, data, saved)
    for named in namings:
        if named.names_people:
            marks[(named.persons != _NOBODY) & pd.isna(marks)] = "no"
        splits, namesakes = recognise(record, schema, named)
        marks[namesakes & (marks != "yes")] = "maybe"
        marks[np.isin(splits, ("train", "validation"))] = by_id if named.names_people else "yes"
    recordings = {*record.recordings.get("train", ()), *record.recordings.get("validation", ())}
    marks[[bool(entry and entry.signal_hash in recordings) for entry in data.entries]] = "yes"
    return pd.Series(marks, data.table.index, object, TRAINED_ON)


def _namings(model: Model, data: Dataset, saved: pd.DataFrame | None) -> list[Dataset]:
    """The data with its people named as each training table would name them."""
    if data.names_people and (saved is None or any(cohort.name for cohort in data.cohorts)):
        return [data]
    table, namings = data.table if saved is None else saved, []
    for how in model.record.formats:
        own = data.cohorts[0].table_format.id
        if own and not (how.id and find_column(table.columns, how.id)):
            how = how.model_copy(update={"id": own, "pattern": "{id}"})
        person = how.person and find_column(table.columns, how.person)
        filled = table.assign(**{person: table[person].fillna(_NOBODY)}) if person else table
        with suppress(SominferError):  # it has no such column, so only recordings can tell
            namings.append(_named(data, people_of(filled, how, list(data.ids), data.origin)))
    return namings


def _named(data: Dataset, persons: list[str] | None) -> Dataset:
    named = copy.copy(data)
    named.names_people = persons is not None
    numbers = [f"row {position + 1:09}" for position in range(len(data))]
    named.persons = np.array(persons or numbers, object)
    return named
