"""What a model remembers of its training. What is saved holds no id, nor a hash of one."""

import os
from pathlib import Path
from typing import Any, Literal, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from typing_extensions import TypedDict

from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset
from sominfer.prediction.saved.data_source import (
    DataSource,
    absolute,
    find,
    load_data,
    portable,
    refuse_urls,
    with_paths,
)
from sominfer.settings import validate
from sominfer.tables.table_format import TableFormat

Split = Literal["train", "validation", "test"]
TRAINED: tuple[Split, ...] = ("train", "validation")
# In place of a split, for a row that may have been trained on.
UNSURE = "unsure"
MAYBE_TRAINED = (*TRAINED, UNSURE)
ANY_POPULATION = "*"
# Of `Dataset.fingerprint`. Its other parts are made from the ids alone.
CHECKSUMS = {"table": "the label table", "signals": "the store"}


class Round(TypedDict):
    """The epochs between two validations. Losses are a row's mean negative log-likelihood."""

    epoch: int
    phase: str
    updates: int
    train_loss: float
    validation_loss: float | None
    validation_rows: NotRequired[int]


class Ids(BaseModel):
    """The people of each population and split, as hashes of their ids.

    In a table that names nobody, a row's values stand for its id. Unless those `are_distinct`, its
    number must match too.
    """

    populations: dict[str, dict[str, list[str]]]
    are_distinct: bool


class TrainingRecord(BaseModel):
    """The `training` block of model.json.

    plan, experiment: the settings, with paths as they were written. Only `sominfer train` records
        an experiment.
    study: the folders that those paths may start at.
    settings: the training block with its defaults filled in.
    traces: those that some training night had, such as eeg and airflow.
    stages: the number of training nights staged by a "scorer", and "automatic".
    hashes: the CHECKSUMS of all the data, test rows included.
    split: the places of each split's rows in that table. same_person: the places of each person
        who has several rows. Formats 1 and 2 have neither.
    people, rows: the size of each split.
    recordings: hashes of each split's features.
    pretrained_on: those of the recordings that its encoder had met before this training.
    tokens, token_space: numbers made from each row's values, and the bound that they lie under.
    kept_epoch: the epoch whose weights the model has.
    ids: never saved. They are known after training, from formats 1 and 2, and from the table.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    plan: dict[str, Any] = {}
    experiment: dict[str, JsonValue] | None = None
    study: list[str] = []
    settings: dict[str, float | int | None] = {}
    cohorts: tuple[CohortRecord, ...] = (CohortRecord(),)
    traces: list[str] | None = None
    stages: dict[str, int] = {}
    hashes: dict[str, str] = {}
    split: dict[Split, list[int]] = {}
    same_person: list[list[int]] = []
    people: dict[Split, int] = {}
    rows: dict[Split, int] = {}
    recordings: dict[str, list[str]] = {}
    pretrained_on: list[str] = []
    tokens: dict[str, list[int]] = {}
    token_space: int = 0
    simulated: bool = False
    versions: dict[str, str] = {}
    history: list[Round] = []
    kept_epoch: int = 0
    ids: Ids | None = Field(default=None, exclude=True)

    @classmethod
    def from_manifest(cls, manifest: dict[str, Any], folder: Path) -> Self:
        saved = dict(manifest["training"])
        if manifest["sominfer_model"] == 1:
            saved = _from_format_1(saved, manifest["channels"])
        if manifest["sominfer_model"] <= 2:
            saved = _from_format_2(saved)
        studies = [folder / Path(study).expanduser() for study in saved.get("study", ())]
        return cls.model_validate(saved | {"study": [absolute(one) for one in studies]})

    def to_manifest(self, folder: Path) -> dict[str, Any]:
        """The block as it is saved in `folder`."""
        saved = self.model_dump(mode="json")
        studies = self.study or [absolute(folder)]
        saved["study"] = [portable(study, absolute(folder)) for study in studies]
        for key in ("plan", "experiment"):
            if saved[key]:
                saved[key] = with_paths(saved[key], lambda path: portable(path, studies[0]))
        return saved

    @property
    def formats(self) -> list[TableFormat]:
        return [cohort.table_format for cohort in self.cohorts]

    @property
    def names_people(self) -> bool:
        return any(how.id or how.person or "{id" not in how.pattern for how in self.formats)

    def located(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Its plan or its experiment, with each path as it is found from here."""
        return with_paths(settings, lambda path: find(path, self.study))

    def read_data(self, folder: Path, signals: str | None = None) -> Dataset:
        """What its experiment names, as it is now. `signals` stands in for a table's store."""
        settings = self.located(self.experiment or {})
        keys = settings.keys() & DataSource.model_fields.keys()
        source = validate(DataSource, {key: settings[key] for key in keys}, folder)
        refuse_urls([*source.cohorts, source.table], folder)
        if signals:
            return load_data(source.model_copy(update={"signals": signals}))
        refuse_urls([source.signals], folder)
        return load_data(source)


def checksums(hashes: dict[str, str]) -> dict[str, str]:
    return {part: hashes[part] for part in CHECKSUMS if part in hashes}


def _from_format_1(saved: dict[str, Any], channels: object) -> dict[str, Any]:
    """It has one way of reading a table, one set of leads, no populations, and whole paths."""
    saved["cohorts"] = [{"table_format": saved.pop("reading"), "channels": channels}]
    saved["traces"] = saved.pop("roles")
    saved["populations"] = {ANY_POPULATION: saved["people"]}
    if saved_in := saved.pop("saved_in", None):
        saved["study"] = [".", saved_in]
        saved["experiment"] = with_paths(
            saved["experiment"], lambda path: os.path.relpath(path, saved_in)
        )
    return saved


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """It has hashes of ids in place of its split, which `seed` chose."""
    # A model of format 1 that was saved again has no populations.
    populations = saved.pop("populations") or {ANY_POPULATION: saved["people"]}
    saved["ids"] = {"populations": populations, "are_distinct": saved.pop("rows_are_distinct")}
    saved["people"] = {split: len(people) for split, people in saved["people"].items()}
    saved["hashes"] = checksums(saved["hashes"])
    for key in ("plan", "experiment"):
        if plan := saved.get(key):
            saved[key] = plan | {"split": plan.get("split", {}) | {"seed": plan.get("seed", 0)}}
    return saved
