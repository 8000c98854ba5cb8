"""Who is evaluated, and whether the data that the model was trained on is still at hand."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from sominfer.errors import SominferError, SominferWarning, listing
from sominfer.pipeline.cohort.dataset import Dataset, load_cohorts
from sominfer.prediction.predictor import Predictor
from sominfer.tables.names import find_column, origin_of
from sominfer.tables.read import read_table, recode
from sominfer.training import record
from sominfer.training.experiment import Plan, load_data
from sominfer.training.splits import set_test_aside

Kind = Literal["held-out", "external", "cross-validation", "training people"]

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


def choose_design(
    model: Predictor, folder: Path, source: Path | None, signals: str | None, folds: bool
) -> Design:
    """`source` is a table or a cohort's YAML; by default, the model's own data."""
    if signals and not model.modalities:
        raise SominferError(f"{folder}: reads no signals. Leave --signals out.")
    data = _read(model, source, signals) if source else _own_data(model, folder, signals)
    own = not _changes(model, data)
    if folds:
        design = Design("cross-validation", data, data)
    elif own and not source:
        design = _held_out(model, data)
        if not len(design.test):
            raise SominferError(
                f"{folder}: was trained with nobody held out. Name a table of other people, or "
                "cross-validate with --folds 5."
            )
    else:
        design = _strangers(model, data, own)
        try:
            design.train = _held_out(model, data if own else _reread(model, folder)).train
        except SominferError as error:
            design.untrainable = str(error)
    design.excluded += data.excluded
    _drop_unlabelled(model, design)
    _flag_gaps(model, design)
    return design


def _own_data(model: Predictor, folder: Path, signals: str | None = None) -> Dataset:
    experiment = record.recorded_experiment(model, folder)
    if signals and experiment.cohorts:
        raise SominferError("--signals goes with a table. This model's cohorts name their stores.")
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


def _reread(model: Predictor, folder: Path) -> Dataset:
    if "experiment" not in model.training:
        raise SominferError("The model was fitted from Python, and keeps no path to its data.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SominferWarning)
        return _own_data(model, folder)


def _changes(model: Predictor, data: Dataset) -> list[str]:
    then, now = model.training["hashes"], data.fingerprint
    parts = [part for part in HASHED if model.modalities or part != "signals"]
    return [HASHED[part] for part in parts if then.get(part) != now.get(part)]


def _read(model: Predictor, source: Path, signals: str | None) -> Dataset:
    """A table is read with the training table's missing-value codes, recodings and ids."""
    if source.suffix.lower() in (".yaml", ".yml"):
        if signals:
            raise SominferError(f"--signals goes with a table. {source} names its own store.")
        return load_cohorts([source])
    if model.modalities and not signals:
        raise SominferError(
            f"{source}: this model reads signals. Name the rows' store with --signals STORE."
        )
    how = model.training["reading"]
    table = read_table(source, how["missing"], ids=[how["id"], how["person"]])
    table = recode(table, how["replace"], how["rename"])
    has = {key: how[key] and find_column(table.columns, how[key]) for key in ("id", "person")}
    if signals and how["id"] and not has["id"]:
        raise SominferError(
            f'{source}: no column "{how["id"]}", by which the model finds recordings. Rename the '
            f"column of ids. The columns are {listing(table.columns)}."
        )
    return Dataset(table, signals, has["id"], has["person"], pattern=how["pattern"])


def _held_out(model: Predictor, data: Dataset) -> Design:
    """The split that training made of this very data."""
    plan = Plan.model_validate(model.training["plan"])
    train, test = np.arange(len(data)), np.arange(0)
    if model.training["rows"]["test"]:
        train, test = set_test_aside(data, plan.split, plan.seed)
    kind: Kind = "external" if plan.split.test_cohorts else "held-out"
    return Design(kind, data, data.take(test), data.take(train))


def _strangers(model: Predictor, data: Dataset, own: bool) -> Design:
    """Leave out the people that the model has seen, unless there is nobody else."""
    splits = record.split_of(model, data)
    seen = np.isin(data.people, data.people[np.isin(splits, ("train", "validation"))])
    if own:
        seen = ~np.isin(data.people, _held_out(model, data).test.people)
    count, total = len(set(data.people[seen])), len(set(data.people))
    if seen.all():
        flag = (
            f"The model was trained on all {total:,} of these people, so every figure flatters it "
            "and nothing is judged. Evaluate on other people, or cross-validate with --folds 5."
        )
        return Design("training people", data, data, flags=[flag])
    kept = splits[~seen]
    design = Design("held-out" if (kept == "test").all() else "external", data, data.take(~seen))
    if count:
        design.flags.append(
            f"The model was trained on {count:,} of these {total:,} people, going by their ids, "
            f"recordings or values. They are left out, and the other {total - count:,} are scored."
        )
        design.excluded = [(name, "in the training data") for name in _names(data.take(seen))]
    naming = model.training["reading"]["person"] or model.training["reading"]["id"]
    if naming and not data.names_people:
        design.flags.append(
            f'The table has no column "{naming}", so nobody can tell whether the model was '
            "trained on some of these people. Each row counts as one person."
        )
    return design


def _drop_unlabelled(model: Predictor, design: Design) -> None:
    test = design.test
    if not any(find_column(test.table.columns, name) for name in model.schema.names):
        raise SominferError(
            f"{origin_of(test.table)}: has none of the model's variables, so there is nothing to "
            f"score. They are {listing(model.schema.names)}."
        )
    empty = np.isnan(model.schema.codes(test.table)).all(1)
    if empty.all():
        raise SominferError(
            f"{origin_of(test.table)}: no row to be scored has a value for any of "
            f"{listing(model.schema.names)}. To fill them in, use `sominfer infer`."
        )
    design.excluded += [(name, "no value for any variable") for name in _names(test.take(empty))]
    design.test = test.take(~empty)


def _flag_gaps(model: Predictor, design: Design) -> None:
    test = design.test
    for modality in model.modalities:
        if count := sum(not entry or modality not in entry.modalities for entry in test.entries):
            design.flags.append(
                f"{count:,} of the {len(test):,} scored rows have no {modality} signal, and are "
                "answered without it."
            )


def _names(data: Dataset) -> list[str]:
    column = data.id_column or data.person_column
    named = data.table[column].tolist() if column in data.table else [None] * len(data)
    return [
        str(recording or (name if isinstance(name, str) else f"row {row}"))
        for recording, name, row in zip(data.ids, named, data.table.index, strict=True)
    ]
