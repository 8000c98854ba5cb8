"""What a model remembers of its training, and whom it has seen. No id is kept, only hashes."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, JsonValue
from typing_extensions import TypedDict

from sominfer.errors import SominferWarning
from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset
from sominfer.tables.table_format import TableFormat
from sominfer.variables.schema import Schema

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
BySplit = dict[Split, list[str]]
_PATHS = ("table", "signals", "pretrained_encoder", "frozen_encoder")


class Round(TypedDict):
    """The epochs between two validations. Losses are a row's mean negative log-likelihood."""

    epoch: int
    phase: str
    updates: int
    train_loss: float
    validation_loss: float | None
    validation_rows: NotRequired[int]


class TrainingRecord(BaseModel):
    """The `training` block of model.json.

    plan, experiment: the settings, with paths as they were written. Only `sominfer train` records
        an experiment.
    study: the folders that those paths may start at, as seen from the model's own.
    settings: the training block with its defaults filled in.
    traces: those that some training night had, such as eeg and airflow.
    stages: the number of training nights staged by a "scorer", and "automatic".
    people, recordings: hashes for each split.
    pretrained_on: hashes of the recordings that its encoder had met before this training.
    populations: for each, hashes of its own ids. Format 1 has none.
    rows_are_distinct: in a table that names nobody, whether its values tell the rows apart.
    hashes: `Dataset.fingerprint` of all the data, test rows included.
    kept_epoch: the epoch whose weights the model has.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    plan: dict[str, JsonValue] = {}
    experiment: dict[str, JsonValue] | None = None
    study: list[str] = []
    settings: dict[str, float | int | None] = {}
    cohorts: tuple[CohortRecord, ...] = (CohortRecord(),)
    traces: list[str] | None = None
    stages: dict[str, int] = {}
    people: BySplit = {}
    populations: dict[str, BySplit] = {}
    recordings: BySplit = {}
    pretrained_on: list[str] = []
    rows: dict[Split, int] = {}
    rows_are_distinct: bool = True
    hashes: dict[str, str] = {}
    simulated: bool = False
    versions: dict[str, str] = {}
    history: list[Round] = []
    kept_epoch: int = 0

    @classmethod
    def from_format_1(cls, saved: dict[str, Any], channels: object) -> Self:
        """It has one way of reading a table, one set of leads, and whole paths."""
        saved = dict(saved)
        cohort = {"table_format": saved.pop("reading"), "channels": channels}
        saved |= {"cohorts": [cohort], "traces": saved.pop("roles")}
        if saved_in := saved.pop("saved_in", None):
            saved["study"] = [".", saved_in]
            saved["experiment"] = with_paths(saved["experiment"], lambda p: relative(p, saved_in))
        return cls.model_validate(saved)

    @property
    def formats(self) -> list[TableFormat]:
        return [cohort.table_format for cohort in self.cohorts]


def with_paths(experiment: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """An experiment's or a plan's settings, with each path changed. A URL stays."""

    def changed(path: str | None) -> str | None:
        return change(path) if path and "://" not in path else path

    paths = {key: changed(experiment[key]) for key in _PATHS if key in experiment}
    cohorts = (
        {"cohorts": list(map(changed, experiment["cohorts"]))} if "cohorts" in experiment else {}
    )
    return experiment | paths | cohorts


def relative(path: str | Path, start: str | Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def person_hashes(data: Dataset, names: Iterable[str], schema: Schema, distinct: bool) -> list[str]:
    """A hash for each row, of its name among `names`.

    In a table that names nobody, a row is known by its values. If those repeated in the training
    table they would in any other too, so unless `distinct` the row's number must match as well.
    """
    keys = [name.encode(errors="replace") for name in names]
    if not data.names_people:
        contents = row_contents(data, schema)
        keys = contents if distinct else [a + b for a, b in zip(keys, contents, strict=True)]
    return [hashlib.sha256(key).hexdigest()[:16] for key in keys]


def row_contents(data: Dataset, schema: Schema) -> list[bytes]:
    """Each row's values as the model reads them, so that "1.0" and 1 are the same."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SominferWarning)
        values = schema.encode(data.table, data.origin)
        covariates = schema.encode_covariates(data.table, origin=data.origin)
    return [row.tobytes() for row in np.nan_to_num(np.hstack([values, covariates]), nan=np.inf)]


class Acquaintance(NamedTuple):
    """splits: for each row, the split that its person or its recording was in, or "".

    namesakes: the strangers whose id was trained on in another population, unless both
        populations were declared.
    """

    splits: NDArray[np.object_]
    namesakes: NDArray[np.bool_]


def recognise(record: TrainingRecord, schema: Schema, data: Dataset) -> Acquaintance:
    splits, namesakes = np.full(len(data), "", dtype=object), np.zeros(len(data), np.bool_)
    ids = person_hashes(data, data.persons, schema, record.rows_are_distinct)
    contents = [entry.signal_hash if entry else "" for entry in data.entries]
    declared = {cohort.table_format.population for cohort in record.cohorts}
    for split in reversed(SPLITS):
        splits[_among(contents, record.recordings[split])] = split
        if not record.populations:
            # Format 1 has a person's population only in the name of one whose id was in two.
            whole = data.populations + ": " + data.persons
            qualified = person_hashes(data, whole, schema, record.rows_are_distinct)
            splits[_among(ids, record.people[split]) | _among(qualified, record.people[split])] = (
                split
            )
        for population, known in record.populations.items():
            equal_id = _among(ids, known[split])
            may_be = np.array([_may_be(one, population) for one in data.cohorts])[data.cohort_of]
            splits[equal_id & may_be] = split
            is_declared = np.array([bool(one.table_format.population) for one in data.cohorts])
            settled = is_declared[data.cohort_of] & (population in declared)
            namesakes |= equal_id & ~may_be & ~settled & (split != "test")
    return Acquaintance(splits, namesakes & (splits == ""))


def _may_be(cohort: CohortRecord, population: str) -> bool:
    """A plain table is of no known population, so it may be of any that does not say otherwise."""
    if not population:
        return cohort.table_format.population is None
    return cohort.population in ("", population)


def _among(keys: Iterable[str], known: Iterable[str]) -> NDArray[np.bool_]:
    wanted = set(known)
    return np.array([key in wanted for key in keys], dtype=np.bool_)
