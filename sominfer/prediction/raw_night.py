"""A raw recording, read as a model's training nights were: leads, annotations and window."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.night import Night
from sominfer.featurize.recording import Recording
from sominfer.featurize.window import in_sleep_window
from sominfer.pipeline.annotations.find import find_annotations
from sominfer.pipeline.annotations.night import (
    read_annotations,
    wants_stages,
    with_automatic_stages,
)
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.cohort.lights import lights_columns, read_lights, with_lights
from sominfer.pipeline.recordings.channels import Channels, Match, match_channels
from sominfer.pipeline.recordings.find import stem
from sominfer.pipeline.recordings.read_night import extract_night
from sominfer.prediction.model import Model
from sominfer.settings import validate
from sominfer.tables.names import by_name


def read_raw_night(
    model: Model,
    recording: Recording,
    labels: Mapping[str, str],
    annotations: Sequence[Path],
    facts: pd.DataFrame,
) -> Night:
    """`labels` are channels, by role. `facts` is one row, which may give the lights."""
    extracted = extract_night(recording, model.recipe, _channels(model, recording, labels))
    night, doubts = extracted.night, extracted.warnings
    if model.window == "sleep":
        id, settings = stem(Path(recording.name).name), annotation_settings(model)
        files = annotations or _beside(id, recording, settings)
        read = read_annotations(id, recording, files, settings)
        if wants_stages(read, settings):
            read = with_automatic_stages(read, recording, extracted)
        scoring, doubts = read.scoring, doubts + read.warnings
        for how in model.record.formats:
            if any(lights_columns(facts, how)):
                span = recording.start.time() if recording.start else None, recording.seconds
                scoring = with_lights(scoring, read_lights(facts, how, [span], "known")[0])
                break
        night = in_sleep_window(replace(night, scoring=scoring), model.recipe)
    elif annotations:
        warn("The model reads whole recordings and no hypnogram, so the annotations are not used.")
    for doubt in doubts:
        warn(f"{recording.name}: {doubt}")
    return night


def annotation_settings(model: Model) -> Annotations:
    """The training cohorts', if they agree. Otherwise no code is given a meaning."""
    first, *others = (cohort.annotations for cohort in model.record.cohorts)
    if all(other == first for other in others):
        return first
    return Annotations(stage_missing=any(one.stage_missing for one in (first, *others)))


def _beside(id: str, recording: Recording, settings: Annotations) -> list[Path]:
    own = {id: recording.files}
    return find_annotations(own, settings).files[id] or find_annotations(own).files[id]


def _channels(model: Model, recording: Recording, labels: Mapping[str, str]) -> Channels:
    named = by_name(labels, list(model.recipe.roles), "channel")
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
    return channels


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
