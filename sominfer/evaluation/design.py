"""Who is evaluated, and whether the data that the model was trained on is still at hand."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, SominferWarning, listing
from sominfer.evaluation.doubts import copies_of_training_rows, scored_findings
from sominfer.evaluation.scoring.verdicts import FEWEST_PEOPLE_TO_JUDGE
from sominfer.pipeline.cohort.config import load_cohort
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.plain_table import Asked, load_like
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.pipeline.values.cells import Finding
from sominfer.pipeline.values.copies import join_copies
from sominfer.pipeline.values.findings import by_column, cohort_names, column_findings, texts
from sominfer.prediction.model import Model
from sominfer.prediction.record import recognise
from sominfer.prediction.saved.untrusted import TRUSTED, is_trusted, lies_in
from sominfer.tables.names import find_column
from sominfer.tables.recode import recode
from sominfer.training import record
from sominfer.training.experiment import Experiment, Plan, load_data
from sominfer.training.splits import Split, set_test_aside

Kind = Literal["held-out", "external", "cross-validation", "training people"]

SMALL_COHORT, FOLDS = 150, 5
UNSAVED = Path("the model")
HASHED = {"table": "the label table", "people": "the list of people", "signals": "the store"}


@dataclass
class Design:
    """data: all that was read. test: the rows to score.

    train: the rows that the model was fitted on, or None and the reason in `untrainable`.
    flags: what a reader must know before trusting a figure.
    """

    kind: Kind
    data: Dataset
    test: Dataset
    train: Dataset | None = None
    untrainable: str = ""
    flags: list[str] = field(default_factory=list)
    excluded: list[tuple[str, str]] = field(default_factory=list)


class Sources(NamedTuple):
    """scored: a table or a cohort's YAML; by default, the model's own data.

    signals: the table's store. train: what a model that was fitted from Python was given.
    """

    scored: Path | pd.DataFrame | Dataset | None = None
    signals: str | None = None
    train: pd.DataFrame | Dataset | None = None


def choose_design(model: Model, sources: Sources, folds: int | None) -> Design:
    """Without a number of `folds`, a small cohort is cross-validated."""
    folder, (source, signals, fitted_on) = model.folder or UNSAVED, sources
    if signals and not model.modalities:
        raise SominferError(f"{folder}: reads no signals. Leave --signals out.")
    asked = None if source is None else _read(model, source, signals)
    data = asked.data if asked else _own_data(model, folder, signals)
    data, repeats = join_copies(data, model.schema.headers)
    own = not _changes(model, data)
    if folds > 1 if folds else own and _needs_folds(model, data, source):
        design = Design("cross-validation", data, data)
    elif own and not asked:
        design = _held_out(model, data)
        if not len(design.test):
            raise SominferError(
                f"{folder}: was trained with nobody held out. Name a table of other people, or "
                "cross-validate with --folds 5."
            )
    else:
        train, untrainable = None, ""
        given = None if fitted_on is None else _as_fitted(model, fitted_on, signals)
        try:
            train = _held_out(model, data if own else given or _reread(model, folder)).train
        except SominferError as error:
            untrainable = str(error)
        design = _strangers(model, data, own, train)
        design.train, design.untrainable = train, untrainable
    if asked and asked.unnamed:
        design.flags.append(
            f'The table has no column "{asked.unnamed}", so nobody can tell whether the model was '
            "trained on some of these people. Each row counts as one person."
        )
    design.excluded += data.excluded
    _drop_unlabelled(model, design)
    _flag_gaps(model, design)
    _flag_values(model, design, repeats)
    return design


def _needs_folds(model: Model, data: Dataset, source: object) -> bool:
    """Whether the model's own data has too few people held out for one split to say much.

    A fraction that the experiment chose stands, if anything can be judged from it. So does any
    split beside a frozen encoder, which may have learnt the labels of the other people.
    """
    plan, people = Plan.model_validate(model.record.plan), len(set(data.people))
    held_out = len(model.record.people["test"])
    if plan.split.test_cohorts or plan.frozen_encoder or people < FEWEST_PEOPLE_TO_JUDGE:
        return False
    if source is not None:
        return not held_out and (people < SMALL_COHORT or not isinstance(source, Path))
    chosen = plan.split.test != Split().test and held_out >= FEWEST_PEOPLE_TO_JUDGE
    return people < SMALL_COHORT and not chosen


def _as_fitted(model: Model, given: pd.DataFrame | Dataset, signals: str | None) -> Dataset:
    data = join_copies(_read(model, given, signals).data, model.schema.headers)[0]
    if changed := _changes(model, data):
        raise SominferError(
            f"train: is not what the model was fitted on (the hash differs for {listing(changed)})."
            " Give the same rows in the same order, or leave it out."
        )
    return data


def _own_data(model: Model, folder: Path, signals: str | None = None) -> Dataset:
    experiment = record.recorded_experiment(model.record, folder)
    if signals and experiment.cohorts:
        raise SominferError("--signals goes with a table. This model's cohorts name their stores.")
    _refuse_urls(experiment.model_copy(update={"signals": None} if signals else {}), folder)
    try:
        data = load_data(experiment.model_copy(update={"signals": signals} if signals else {}))
    except SominferError as error:
        raise SominferError(
            f"{folder}: its training data cannot be read, so name it if it has moved, or name "
            f"another table. The cause: {error}"
        ) from None
    if changed := _changes(model, data):
        raise SominferError(
            f"{folder}: its data has changed since training (the hash differs for "
            f"{listing(changed)}). Train again, or name the table to evaluate this model on it."
        )
    return data


def _refuse_urls(experiment: Experiment, folder: Path) -> None:
    """Nothing is fetched on the word of a model's folder alone."""
    brought = [one for one in experiment.cohorts if lies_in(Path(one), folder)]
    stores = [load_cohort(one).store for one in brought]
    for place in (experiment.table, experiment.signals, *experiment.cohorts, *stores):
        if place and "://" in place and not is_trusted(folder):
            raise SominferError(
                f"{folder}: its data is at {place}, which is not fetched unasked. If you trust "
                f"that address, name it with --signals, or set {TRUSTED}={folder}."
            )


def _reread(model: Model, folder: Path) -> Dataset:
    if model.record.experiment is None:
        raise SominferError(
            "The model was fitted from Python, and keeps no path to its data. Give that to "
            "`sominfer.evaluate` as `train`."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SominferWarning)
        return join_copies(_own_data(model, folder), model.schema.headers)[0]


def _changes(model: Model, data: Dataset) -> list[str]:
    then, now = model.record.hashes, data.fingerprint
    parts = [part for part in HASHED if model.modalities or part != "signals"]
    return [HASHED[part] for part in parts if then.get(part) != now.get(part)]


def _read(model: Model, source: Path | pd.DataFrame | Dataset, signals: str | None) -> Asked:
    if not isinstance(source, Path):
        return _in_memory(model, source, signals)
    if source.suffix.lower() in (".yaml", ".yml"):
        if signals:
            raise SominferError(f"--signals goes with a table. {source} names its own store.")
        data = load_cohorts([source])
        return Asked(data, data.table, None)
    if model.modalities and not signals:
        raise SominferError(
            f"{source}: this model reads signals. Name the rows' store with --signals STORE."
        )
    return load_like(source, model.record.formats, signals)


def _in_memory(model: Model, given: pd.DataFrame | Dataset, signals: str | None) -> Asked:
    """A DataFrame's people and recordings are named by the columns that named them in training."""
    formats = [how.after_renaming() for how in model.record.formats]
    how = model.record.formats[0]
    if isinstance(given, pd.DataFrame):
        id, person = (name and find_column(given.columns, name) for name in (how.id, how.person))
        given = Dataset(given, signals, id, person, pattern=how.pattern if id else "{id}")
    elif signals:
        raise SominferError("signals: goes with a table. A Dataset names its own store.")
    if model.modalities and not given.has_signals:
        raise SominferError(
            f"{given.origin}: this model reads signals. Name the rows' store with signals=STORE."
        )
    if _changes(model, given):
        # It may be recoded already, and replacing twice would change it. Blanking cannot.
        blanking = [one.model_copy(update={"replace": {}}) for one in formats]
        given = given.with_table(recode(given.table, blanking, given.origin))
    return Asked(given, given.table, None if given.names_people else how.person or how.id)


def _held_out(model: Model, data: Dataset) -> Design:
    """The split that training made of this very data."""
    plan = Plan.model_validate(model.record.plan)
    train, test = np.arange(len(data)), np.arange(0)
    joined = model.record.hashes.get("copies")
    if joined and joined != data.fingerprint.get("copies"):
        raise SominferError(
            f"{data.origin}: other rows count as copies than did in training, so the split cannot "
            "be made again. Train again, or evaluate on another table."
        )
    if model.record.rows["test"]:
        as_split = data if joined else data.with_people(data.people_by_id)
        train, test = set_test_aside(as_split, plan.split, plan.seed)
    kind: Kind = "external" if plan.split.test_cohorts else "held-out"
    # A model of format 1 was split with no regard to repeated rows.
    copied = np.isin(data.people[test], data.people[train])
    design = Design(kind, data, data.take(test[~copied]), data.take(train))
    if copied.any():
        design.flags.append(
            f"{copied.sum():,} held-out rows copy a training row, and are left out."
        )
        design.excluded = [
            (name, "in the training data") for name in row_names(data.take(test[copied]))
        ]
    return design


def _strangers(model: Model, data: Dataset, own: bool, train: Dataset | None) -> Design:
    """Leave out the people that the model has seen, unless there is nobody else."""
    splits, namesakes = recognise(model.record, model.schema, data)
    known = np.isin(splits, ("train", "validation"))
    if train and not own:
        known |= copies_of_training_rows(model.schema, data, train)
    seen = np.isin(data.people, data.people[known])
    if own:
        seen = ~np.isin(data.people, _held_out(model, data).test.people)
    count, total = len(set(data.people[seen])), len(set(data.people))
    if seen.all():
        flag = (
            f"The model was trained on all {total:,} of these people, so every figure flatters it "
            "and nothing is judged. Evaluate on other people, or cross-validate with --folds 5. "
            "If they are others with the same ids, give their cohort its own labels.population."
        )
        return Design("training people", data, data, flags=[flag])
    kept = splits[~seen]
    design = Design("held-out" if (kept == "test").all() else "external", data, data.take(~seen))
    if count:
        design.flags.append(
            f"The model was trained on {count:,} of these {total:,} people, going by their ids, "
            f"recordings or values. They are left out, and the other {total - count:,} are scored."
        )
        design.excluded = [(name, "in the training data") for name in row_names(data.take(seen))]
    if namesakes.any():
        design.flags.append(
            f"{len(set(data.people[namesakes])):,} of these people have the id of someone in a "
            "training cohort, and are scored as different people. If they are the same, give both "
            "cohorts the same labels.population; if not, different ones."
        )
    return design


def _drop_unlabelled(model: Model, design: Design) -> None:
    test = design.test
    if model.schema.unlisted(test.table) == model.schema.names:
        raise SominferError(
            f"{test.origin}: has none of the model's variables, so there is nothing to "
            f"score. They are {listing(model.schema.names)}."
        )
    empty = np.isnan(model.schema.codes(test.table, origin=test.origin)).all(1)
    if empty.all():
        raise SominferError(
            f"{test.origin}: no row to be scored has a value for any of "
            f"{listing(model.schema.names)}. To fill them in, use `sominfer infer`."
        )
    design.excluded += [(name, "no value for any variable") for name in row_names(test.take(empty))]
    design.test = test.take(~empty)


def _flag_gaps(model: Model, design: Design) -> None:
    test = design.test
    for modality in model.recipe.sources:
        if count := sum(not entry or modality not in entry.modalities for entry in test.entries):
            design.flags.append(
                f"{count:,} of the {len(test):,} scored rows have no {modality} signal, and are "
                "answered without it."
            )
    met = set(model.record.pretrained_on)
    known = [bool(entry and entry.signal_hash in met) for entry in design.data.entries]
    if people := set(design.data.people[known]) & set(test.people):
        design.flags.append(
            f"The encoder was pretrained on recordings of {len(people):,} of the "
            f"{len(set(test.people)):,} scored people, which may flatter the figures. Pretrain on "
            "other people's recordings alone."
        )
    if model.modalities and model.window == "sleep":
        design.flags += _hypnogram_flags(model, test)


def _hypnogram_flags(model: Model, test: Dataset) -> list[str]:
    staged_by, flags = Counter(entry.stages for entry in test.entries if entry), []
    if staged_by["automatic"] or model.record.stages.get("automatic"):
        flags.append(
            f"The sleep stages of {model.record.stages.get('automatic', 0):,} training nights and "
            f"{staged_by['automatic']:,} scored rows are automatic, not a scorer's."
        )
    if staged_by[""] and model.record.stages:
        flags.append(
            f"{staged_by['']:,} of the {len(test):,} scored rows have no hypnogram, and are "
            "answered without one."
        )
    return flags


def _flag_values(model: Model, design: Design, repeats: list[Finding]) -> None:
    """One wild cell among the scored rows explains an absurd figure, so it is named at the top."""
    plan = Plan.model_validate(model.record.plan)
    specs = by_column((*plan.variables, *plan.covariates))
    if design.kind == "cross-validation":
        found = list(column_findings(design.test.table, specs, cohort_names(design.test)))
    else:
        found = scored_findings(model.schema, specs, design.test, design.train)
    design.flags += texts([*repeats, *found])


def row_names(data: Dataset) -> list[str]:
    how = data.cohorts[0].table_format
    column = find_column(data.table.columns, how.id or how.person)
    named = [None] * len(data) if column is None else data.table[column].tolist()
    return [
        str(recording or (name if isinstance(name, str) else f"row {row}"))
        for recording, name, row in zip(data.ids, named, data.table.index, strict=True)
    ]
