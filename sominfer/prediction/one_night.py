"""One person's question: a raw recording and known facts in, plain answers out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, TypeVar, cast

import numpy as np
import pandas as pd
import torch

from sominfer.errors import SominferError, choices, listing, recorded_doubts, warn
from sominfer.featurize.night import Night
from sominfer.featurize.recording import Recording
from sominfer.models.padding import pad
from sominfer.pipeline.recordings.channels import Channels, Match, match_channels
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.prediction import answers
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Nights, Rows
from sominfer.settings import validate
from sominfer.tables.names import find_column
from sominfer.tables.read import ALWAYS_MISSING
from sominfer.tables.recode import recode
from sominfer.variables.columns import Column, Level

KNOWN = "known"
V = TypeVar("V")


class PlainAnswer(TypedDict, total=False):
    value: Level
    probabilities: dict[str, float]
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
    model: Model, source: object, known: Mapping[str, object], labels: Mapping[str, str]
) -> Person:
    """`source` is a recording's path, an mne.io.Raw or None. `labels` are channels, by role."""
    with recorded_doubts() as doubts:
        table = _facts(model, known)
        night, origin = None, "the question"
        if source is not None and not model.modalities:
            raise SominferError(
                f"The model was trained without signals, so it cannot use {source}. "
                f"Give a table, or only known facts among {listing(model.schema.columns)}."
            )
        if source is not None:
            recording = open_recording(source)
            night, origin = _night(model, recording, labels), recording.name
        elif labels:
            raise SominferError("A channel needs a recording. Name one after the model.")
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
    unknown = [n for n, code in zip(schema.names, rows.codes[0], strict=True) if np.isnan(code)]
    if not (wanted := targets or unknown):
        raise SominferError("Every variable is known. Leave one out, or name it in --targets.")
    with recorded_doubts() as doubts:
        found = model.answer(rows, wanted, method, coverage)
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


def plot(model: Model, night: Night, file: Path) -> None:
    from sominfer.pipeline.qc.save_plot import plot_night  # matplotlib is slow to import

    assert model.network.encoder is not None
    with torch.no_grad():
        found = model.network.encoder.attention(pad([night], model.shapes))
    weights = {name: found[name][0, : night.seconds].numpy() for name in night.signals if found}
    plot_night(night, model.recipe, weights, file)


def _by_name(given: Mapping[str, V], valid: list[str], what: str) -> dict[str, V]:
    found: dict[str, V] = {}
    for text, value in given.items():
        if (name := find_column(valid, text)) is None:
            raise SominferError(f'{what}: "{text}" is not a name here. {choices(text, valid)}')
        if found.setdefault(name, value) is not value and found[name] != value:
            raise SominferError(f'{what}: "{name}" is given twice. Keep one.')
    return found


def _facts(model: Model, known: Mapping[str, object]) -> pd.DataFrame:
    """One row, read as a row of the training table was."""
    names = list(model.schema.columns)
    facts = {
        name: value
        for name, value in _by_name(known, names, KNOWN).items()
        if str(value).casefold() not in ALWAYS_MISSING
    }
    table = pd.DataFrame([facts], columns=names, dtype=object)
    return recode(table, [how.after_renaming() for how in model.record.formats], KNOWN)


def _night(model: Model, recording: Recording, labels: Mapping[str, str]) -> Night:
    from sominfer.pipeline.recordings.read_night import extract_night

    named = _by_name(labels, list(model.recipe.roles), "channel")
    channels, match = _leads(model, recording, validate(Channels, named, "channel"))
    if match.missing:
        message = (
            f"{recording.name}: {' '.join(match.missing.values())} The file has: "
            f"{listing((channel.label for channel in recording.channels), 30)}. "
            f"If one of them is right, add --channel {next(iter(match.missing))}=LABEL."
        )
        if named.keys() & match.missing.keys() or not match.candidates:
            raise SominferError(message)
        warn(message)
    result = extract_night(recording, model.recipe, channels)
    for doubt in result.warnings:
        warn(f"{recording.name}: {doubt}")
    return result.night


def _leads(model: Model, recording: Recording, named: Channels) -> tuple[Channels, Match]:
    """The leads of the training cohort that fits the file best, then those of the others."""
    recipe = model.recipe
    trained = {recipe.role_of(trace) for trace in model.traces}
    cohorts = [cohort.channels or Channels() for cohort in model.record.cohorts]

    def leads_of(some: Sequence[Channels]) -> tuple[Channels, Match]:
        merged = {
            name: tuple(dict.fromkeys(lead for one in some for lead in one.leads(role)))
            for name, (role, _) in recipe.roles.items()
        }
        leads = {
            name: own if name in trained else () for name, own in (merged | named.root).items()
        }
        channels = Channels.model_construct(leads)
        return channels, match_channels(recording.channels, channels, recipe)

    picks = {cohort: leads_of([cohort])[1].picks for cohort in cohorts}
    ranked = sorted(picks, key=lambda cohort: -len(picks[cohort]))
    best = picks[ranked[0]]
    for other in (picks[cohort] for cohort in ranked[1:] if len(picks[cohort]) == len(best)):
        for role in best.keys() & other.keys():
            if best[role] != other[role]:
                warn(
                    f"{recording.name}: the training cohorts would take different leads for "
                    f'{role}. "{best[role].label}" is used, as in the first that fits; for '
                    f"another, add --channel {role}=LABEL."
                )
    return leads_of(ranked)


def _plain(column: Column, answer: answers.Answer, coverage: float) -> PlainAnswer:
    best, extra = answers.uncertainty(column, answer)
    value = pd.Series(answers.decode(column, best)).infer_objects().tolist()[0]
    plain = PlainAnswer(value=value)
    parts = {suffix: float(values[0]) for suffix, values in extra.items()}
    if answer.probabilities is not None:
        plain["probabilities"] = {str(level): parts.pop(f"p_{level}") for level in column.levels}
    if answer.low is not None:
        plain["coverage"] = coverage
    if column.threshold is not None:
        plain["high_above"] = column.threshold
    return cast(PlainAnswer, plain | parts)
