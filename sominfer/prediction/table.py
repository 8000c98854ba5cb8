"""The one way from a question's Dataset to its table of answers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.flags import flags_cell
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values.translate import with_model_levels, with_model_names
from sominfer.prediction.flags import NO_HYPNOGRAM, Review
from sominfer.prediction.model import Model
from sominfer.prediction.question import TRAINED_ON, Form, Question
from sominfer.prediction.reading import read_question
from sominfer.prediction.rows import Rows
from sominfer.prediction.trained_on import trained_on
from sominfer.tables.names import find_column

GIVEN, FLAGS = "given", "flags"


class Answered(NamedTuple):
    """table: the answers. For a question in files, they follow its own cells, which are text."""

    table: pd.DataFrame
    data: Dataset
    rows: Rows
    review: Review


def answer(model: Model, question: Question) -> Answered:
    targets = model.names_of(question.targets)
    with read_question(model, question) as (data, saved):
        data, rows, review = _prepare(model, data, targets)

    answers = model.answer(rows, targets, question.method, question.coverage)
    table = model.table_of(rows, answers, keep_known=not targets)
    review.add_answers(answers, table)
    review.warn()
    lacks_stages = any(NO_HYPNOGRAM in flags for flags in review.flags)
    if lacks_stages and question.form in (Form.NIGHT, Form.FOLDER):
        warn("For a hypnogram with its own codes or file name, give --stages or --preset.")

    for name in filter(table.__contains__, targets):
        table[f"{name}_inferred"] = table[name]
    if question.next:
        for name, fractions in model.narrowing(rows, question.next).items():
            table[f"next_{name}"] = fractions.to_numpy()
    # Without its recording or a fact, a row would get only the training cohort's average.
    unread = data.set_aside & np.array([not names for names in review.given], np.bool_)
    if unread.any():
        table = table.mask(np.broadcast_to(unread[:, None], table.shape))

    about = {GIVEN: [flags_cell(names) for names in review.given]}
    about[FLAGS] = [flags_cell(flags) for flags in review.flags]
    if question.mark_trained:
        # In a folder from anywhere, an equal id alone is no proof.
        by_id = "maybe" if question.form in (Form.NIGHT, Form.FOLDER, Form.STORE) else "yes"
        about = {TRAINED_ON: trained_on(model, data, saved, by_id).tolist()} | about
    for name, cells in about.items():
        own_name = f"{name}_of_answer" if name in table else name
        table[own_name] = pd.Series(cells, table.index, object)
    if saved is not None:
        table = _fill(model, saved, data, table)
    return Answered(table, data, rows, review)


def prepare_rows(model: Model, question: Question) -> Rows:
    """The rows alone, for `sample` and `measure_next`."""
    with read_question(model, question) as asked:
        _, rows, review = _prepare(model, asked.data, model.names_of(question.targets))
    review.warn()
    return rows


def _prepare(model: Model, data: Dataset, targets: Sequence[str]) -> tuple[Dataset, Rows, Review]:
    schema, origin = model.schema, data.origin
    cells = with_model_names(data.table, schema, origin, targets)
    # A time to an event is rarely known when it is asked about.
    unlisted = [name for name in schema.unlisted(cells) if not schema.columns[name].survival]
    if absent := [name for name in unlisted if name not in targets]:
        warn(f"{origin}: no column for {listing(absent)}, so taken as unknown.")
    lacking = [column.name for column in schema.covariates if column.name not in cells]
    cells = cells.reindex(columns=[*cells.columns, *lacking])

    data = data.with_table(with_model_levels(cells, schema, origin))
    data = data.with_lights_as(model.record.formats)
    review = Review(model, data)
    rows = model.prepare(data, review.add_night)
    review.add_leads()
    review.add_facts(cells, targets)
    return data, rows, review


def _fill(model: Model, saved: pd.DataFrame, data: Dataset, answers: pd.DataFrame) -> pd.DataFrame:
    """The saved table with its variables' gaps filled, then the other answers."""
    filled = saved.rename(columns={name: f"{name}_in_table" for name in (GIVEN, FLAGS)})
    for header, name in zip(filled.columns, data.table.columns, strict=False):
        if name in model.schema.names and name in answers:
            gaps = data.table[name].isna()
            filled[header] = filled[header].astype(object).mask(gaps, answers[name])
            if header == name:
                answers = answers.drop(columns=name)
    if clash := [name for name in answers if name in filled]:
        raise SominferError(
            f"{data.origin}: already has {listing(clash, 5)}, which the answers would overwrite. "
            "Give the table as it was before it was filled, or rename those columns."
        )
    return pd.concat([filled, answers], axis=1)


def with_numbers(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """The table with numbers, in place of their text, in the columns that the model reads."""
    for name in model.schema.headers:
        with suppress(KeyError, TypeError, ValueError):
            header = find_column(table.columns, name)
            table[header] = pd.to_numeric(table[header])
    return table
