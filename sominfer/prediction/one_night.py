"""One person's question: a raw recording and known facts in, plain answers out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, listing, recorded_doubts
from sominfer.featurize.night import Night
from sominfer.pipeline.cohort.lights import lights_columns
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.prediction import answers
from sominfer.prediction.model import Model
from sominfer.prediction.raw_night import read_raw_night
from sominfer.prediction.rows import Nights, Rows
from sominfer.tables.names import by_name
from sominfer.tables.read import ALWAYS_MISSING
from sominfer.tables.recode import recode
from sominfer.variables.columns import Column, Level

KNOWN = "known"


class PlainAnswer(TypedDict, total=False):
    value: Level
    probabilities: dict[str, float]
    risks: dict[str, float]
    coverage: float
    high_above: float
    mean: float
    sd: float
    low: float
    high: float


class Reply(TypedDict):
    """What `sominfer infer --json` prints."""

    simulated: bool
    known: dict[str, object]
    answers: dict[str, PlainAnswer]
    measure_next: NotRequired[dict[str, float]]
    warnings: list[str]


class Person(NamedTuple):
    rows: Rows
    night: Night | None
    doubts: list[str]


def ask_about(
    model: Model,
    source: object,
    known: Mapping[str, object],
    labels: Mapping[str, str],
    annotations: Sequence[Path] = (),
) -> Person:
    """`source` is a recording's path, an mne.io.Raw or None. `labels` are channels, by role."""
    with recorded_doubts() as doubts:
        lights = _lights(model, known)
        table = _facts(model, {name: known[name] for name in known if name not in lights})
        night, origin = None, "the question"
        if source is not None and not model.modalities:
            raise SominferError(
                f"The model was trained without signals, so it cannot use {source}. "
                f"Give a table, or only known facts among {listing(model.schema.headers)}."
            )
        if source is not None:
            for file in annotations:
                if not file.is_file():
                    raise SominferError(f"{file}: no such annotation file. Check the path.")
            recording = open_recording(source)
            night = read_raw_night(model, recording, labels, annotations, lights)
            origin = recording.name
        elif labels or annotations:
            what = "A channel" if labels else "An annotation"
            raise SominferError(f"{what} needs a recording. Name one after the model.")
        nights = Nights(np.array([night.seconds if night else 0]), lambda _: night, origin)
        return Person(model.prepare_nights(table, KNOWN, nights, strict=True), night, doubts)


def reply(
    model: Model,
    person: Person,
    targets: Sequence[str],
    method: str,
    coverage: float,
    narrow: str | None = None,
) -> Reply:
    schema, rows = model.schema, person.rows
    if not (wanted := targets or unknown_of(model, rows)):
        raise SominferError("Every variable is known. Leave one out, or name it in --targets.")
    with recorded_doubts() as doubts:
        # A censored time is no target, since it is given, and its risk is that of the time left.
        answered = model.answer(rows, targets, method, coverage)
        found = answered if targets else {name: answered[name] for name in wanted}
        narrowing = model.narrowing(rows, narrow).iloc[0].dropna() if narrow else None
    result = Reply(
        simulated=model.record.simulated,
        known=rows.table.iloc[0].dropna().to_dict(),
        answers={name: _plain(schema.columns[name], one, coverage) for name, one in found.items()},
        warnings=person.doubts + doubts,
    )
    if narrowing is not None:
        result["measure_next"] = narrowing.to_dict()
    return result


def unknown_of(model: Model, rows: Rows) -> list[str]:
    """The variables that one row leaves open."""
    return [
        column.name
        for column, code in zip(model.schema.variables, rows.codes[0], strict=True)
        if np.isnan(code) or (column.survival and -column.survival.horizons[-1] < code < 0)
    ]


def _lights(model: Model, known: Mapping[str, object]) -> pd.DataFrame:
    """One row, of the known facts that the training table's lights columns name."""
    given = pd.DataFrame([dict(known)], dtype=object)
    names = {name for how in model.record.formats for name in lights_columns(given, how)}
    return given[[name for name in given if name in names]]


def _facts(model: Model, known: Mapping[str, object]) -> pd.DataFrame:
    """One row, read as a row of the training table was."""
    names = model.schema.headers
    facts = {
        name: value
        for name, value in by_name(known, names, KNOWN).items()
        if str(value).casefold() not in ALWAYS_MISSING
    }
    table = pd.DataFrame([facts], columns=names, dtype=object)
    return recode(table, [how.after_renaming() for how in model.record.formats], KNOWN)


def _plain(column: Column, answer: answers.Answer, coverage: float) -> PlainAnswer:
    best, extra = answers.uncertainty(column, answer)
    value = pd.Series(answers.decode(column, best)).infer_objects().tolist()[0]
    plain = PlainAnswer(value=value)
    parts = {suffix: float(values[0]) for suffix, values in extra.items()}
    if answer.probabilities is not None:
        plain["probabilities"] = {str(level): parts.pop(f"p_{level}") for level in column.levels}
    if answer.risks is not None:
        plain["risks"] = {name.removeprefix("risk_"): parts.pop(name) for name in list(parts)}
    if answer.low is not None:
        plain["coverage"] = coverage
    if column.threshold is not None:
        plain["high_above"] = column.threshold
    return cast(PlainAnswer, plain | parts)
