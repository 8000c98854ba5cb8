"""A folder of recordings, and perhaps a table, as a question. Its store lasts only that long."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sominfer.errors import SominferError, count, listing, warn
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.annotations.find import find_annotations
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.check.survey import Survey, survey_headers
from sominfer.pipeline.check.text import causes, montages, printable
from sominfer.pipeline.cohort.config import Cohort
from sominfer.pipeline.cohort.plain_table import Asked
from sominfer.pipeline.ingest.update import ingest
from sominfer.pipeline.recordings.channels import Channels, match_channels
from sominfer.pipeline.store.layout import METADATA
from sominfer.pipeline.store.read import FeatureStore
from sominfer.prediction.folder.question import FolderQuestion
from sominfer.prediction.folder.table import read_sheet
from sominfer.prediction.model import Model
from sominfer.prediction.raw_night import annotation_settings
from sominfer.settings import validate
from sominfer.tables.names import by_name


@contextmanager
def read_folder(model: Model, question: FolderQuestion) -> Iterator[tuple[Asked, list[str]]]:
    """The rows, and the ids of the recordings that were set aside. Its choices go to stderr."""
    if not model.modalities:
        raise SominferError(
            f"The model was trained without signals, so it cannot use {question.folder}. "
            "Give the table in place of the folder."
        )
    if (question.folder / METADATA).is_file():
        if question.channels or question.exclude or question.join:
            raise SominferError(f"{question.folder}: is a store, whose channels and files are set.")
        store = FeatureStore(question.folder)
        sheet = read_sheet(model, question, store.ids)
        _say(sheet.chosen)
        yield sheet.with_store(store), []
        return
    with TemporaryDirectory(prefix="sominfer-") as temporary:
        cohort = _cohort(model, question, Path(temporary))
        survey = survey_headers(cohort)
        _say(_chosen(model, survey))
        _check_leads(model, survey, question)
        # Before any sample is read, so that a fault in the table costs no wait.
        sheet = read_sheet(model, question, survey.usable + survey.unusable)
        _say(sheet.chosen)
        done = ingest(cohort)
        yield sheet.with_store(FeatureStore(done.store)), list(done.set_aside)


def _say(lines: Sequence[str]) -> None:
    print(printable("\n".join(lines)), file=sys.stderr, flush=True)


def _cohort(model: Model, question: FolderQuestion, temporary: Path) -> Cohort:
    """Stored as the training nights were, so that a night among those is recognised."""
    features = temporary / "features.yaml"
    features.write_text(json.dumps(model.recipe.blocks()))
    trained = _trained_leads(model)
    named = by_name(question.channels, list(model.recipe.roles), "channel")
    content = {
        "name": "",
        "source": str(question.folder),
        "store": str(temporary / "store"),
        "features": str(features),
        "exclude": question.exclude,
        "join": question.join,
        "channels": _or_the_usual(trained).root | validate(Channels, named, "channel").root,
        "modalities": model.modalities if trained.root.keys() <= model.recipe.roles.keys() else (),
    }
    cohort = validate(Cohort, content, "infer")
    return cohort.model_copy(update={"annotations": _annotations(model, cohort)})


def _trained_leads(model: Model) -> Channels:
    cohorts = [cohort.channels.root for cohort in model.record.cohorts if cohort.channels]
    roles = dict.fromkeys(role for one in cohorts for role in one)
    return Channels.model_construct(
        {
            role: tuple(dict.fromkeys(lead for one in cohorts for lead in one.get(role, ())))
            for role in roles
        }
    )


def _or_the_usual(trained: Channels) -> Channels:
    """Another laboratory has other labels. A role with only the usual ones needs no naming."""
    usual = Channels().settled(Recipe()).root
    return Channels.model_construct(
        {
            role: leads and tuple(dict.fromkeys((*leads, *usual.get(role, ()))))
            for role, leads in trained.root.items()
            if leads != usual.get(role)
        }
    )


def _annotations(model: Model, cohort: Cohort) -> Annotations:
    """The training cohort's way of naming them, if any file here is named so."""
    settings = annotation_settings(model)
    if not settings.pattern:
        return settings
    found = cohort.find().recordings
    files = {id: own if isinstance(own, tuple) else (own,) for id, own in found.items()}
    if any(find_annotations(files, settings).files.values()):
        return settings
    return Annotations(stage_missing=settings.stage_missing)


def _roles(model: Model) -> list[str]:
    return list(dict.fromkeys(map(model.recipe.role_of, model.traces)))


def _chosen(model: Model, survey: Survey) -> list[str]:
    lines = [
        f"{survey.cohort.source[0]}: {count(len(survey.usable), 'recording')} to read.",
        *(line for group in montages(survey, _roles(model)) for line in group),
        *causes("Set aside", survey.set_aside),
        *causes("Skipped", survey.skipped),
    ]
    if model.window == "sleep":
        lines += survey.annotations.lines()
        if codes := survey.cohort.annotations.stages:
            meanings = (f"{code} is {stage}" for code, stage in codes.items())
            lines.append(f"  Stage codes are read as in training: {listing(meanings)}.")
    return lines


def _check_leads(model: Model, survey: Survey, question: FolderQuestion) -> None:
    roles, trained = _roles(model), _trained_leads(model)
    named = by_name(question.channels, list(model.recipe.roles), "channel")
    filled = {role for montage in survey.montages for role in montage.match.candidates}
    if lacking := named.keys() - filled:
        raise SominferError(
            f"No recording has {listing(named[role] for role in sorted(lacking))}, or it cannot "
            "be used. The labels are above."
        )
    if not filled & set(roles):
        raise SominferError(
            f"No recording has a usable channel for {listing(roles)}. The reasons are above. If a "
            f"label is right, name it: --channel {roles[0]}=LABEL."
        )
    for montage in survey.montages:
        header = next(iter(montage.headers.values()))
        own = match_channels(header, trained, survey.recipe).candidates
        for role in roles:
            if role in montage.match.candidates and role not in own and role not in named:
                warn(
                    f'{listing(montage.seconds, 3)}: "{montage.match.candidates[role][0].label}" '
                    f"stands in for {role}, though the model was trained on "
                    f"{listing(trained.root[role], 3)}. For another, add --channel {role}=LABEL."
                )
