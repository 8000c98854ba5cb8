"""An experiment's settings: what to learn, from which data, and how to judge it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sominfer.models.bin.spec import Architecture, Composite
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.recognition import Met, met_by
from sominfer.prediction.saved.data_source import DataSource, load_data
from sominfer.settings import Location, Settings, read_yaml, study_folder, validate
from sominfer.training.evaluation_settings import Evaluation
from sominfer.training.settings import Training
from sominfer.training.splits import Positions, Split, set_test_aside
from sominfer.variables.columns import Variable
from sominfer.variables.schema import Schema

__all__ = ["Experiment", "Plan", "load_data", "load_experiment"]


class Plan(Settings):
    """Everything but the data that decides a model's weights.

    modalities: the signals to use; by default all that the data has.
    seed: of the weights and the batches. The split has its own.
    window: the part of each recording that is read. "sleep" is the sleep window, where known.
    pretrained_encoder, frozen_encoder: a pretrained encoder or a trained model, whose encoder is
        fine-tuned, or taken as it is.
    cbin: train as CBIN; `cbin: true` takes its defaults.
    """

    variables: Annotated[tuple[Variable, ...], Field(min_length=1)]
    covariates: tuple[Variable, ...] = ()
    graph: Literal["chain", "none"] = "chain"
    modalities: tuple[str, ...] | None = None
    window: Literal["sleep", "recording"] = "sleep"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    split: Split = Split()
    model: Architecture = Architecture()
    pretrained_encoder: Location | None = None
    frozen_encoder: Location | None = None
    training: Training = Training()
    cbin: Composite | None = None

    @model_validator(mode="before")
    @classmethod
    def _cbin_may_be_a_switch(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("cbin"), bool):
            return {**given, "cbin": {} if given["cbin"] else None}
        return given

    @model_validator(mode="after")
    def _cbin_gets_its_turn(self) -> Self:
        if self.cbin and self.training.epochs and self.training.epochs <= self.cbin.warmup_epochs:
            raise ValueError(
                f"cbin.warmup_epochs ({self.cbin.warmup_epochs}) leaves none of training.epochs "
                f"({self.training.epochs}) for CBIN. Lower the first or raise the second"
            )
        return self

    @model_validator(mode="after")
    def _one_encoder(self) -> Self:
        if self.pretrained_encoder and self.frozen_encoder:
            raise ValueError("give pretrained_encoder to fine-tune it or frozen_encoder, not both")
        return self

    @property
    def encoder_folder(self) -> str | None:
        return self.pretrained_encoder or self.frozen_encoder

    def met_by_encoder(self, data: Dataset) -> Met:
        """The rows of the people whom the pretrained or frozen encoder has met."""
        if self.encoder_folder is None or not data.has_signals:
            return Met(np.zeros(len(data), np.bool_))
        return met_by(Path(self.encoder_folder), data)

    def split_of(self, data: Dataset) -> tuple[Positions, Positions]:
        """Positions of the rows to fit on, and of the test rows."""
        return set_test_aside(data, self.split, self.split.seed, self.met_by_encoder(data).rows)

    def schema_of(self, data: Dataset) -> Schema:
        """The coding of the variables and covariates, fitted on these rows."""
        return Schema.fit(
            data.table, self.variables, self.covariates, self.graph, data.origin, data.people
        )

    @property
    def plan(self) -> "Plan":
        """An experiment without its data and its report."""
        return Plan(**{name: getattr(self, name) for name in Plan.model_fields})


class Experiment(Plan, DataSource):
    """A plan, its data and its report."""

    evaluation: Evaluation = Evaluation()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.cohorts) == (self.table is not None):
            raise ValueError('give either "cohorts: [COHORT.yaml]" or "table: FILE", and not both')
        for name in ("signals", "id", "person", "missing"):
            if self.cohorts and getattr(self, name):
                raise ValueError(f"{name} goes with table. A cohort's own YAML says this for it")
        for name in ("modalities", "pretrained_encoder", "frozen_encoder"):
            if self.table and not self.signals and getattr(self, name):
                raise ValueError(f'{name} needs recordings. Add "signals: STORE" and "id: COLUMN"')
        return self


def load_experiment(file: Path, **overrides: Any) -> Experiment:
    return validate(Experiment, {**read_yaml(file), **overrides}, file, study_folder(file))
