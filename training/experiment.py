"""An experiment's settings: what to learn, from which data, and how to judge it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sominfer.models.spec import Architecture, Composite
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.plain_table import load_table
from sominfer.settings import Location, Settings, read_yaml, study_folder, validate
from sominfer.tables.table_format import TableFormat
from sominfer.training.evaluation_settings import Evaluation
from sominfer.training.settings import Training
from sominfer.training.splits import Split
from sominfer.variables.columns import Variable
from sominfer.variables.schema import Schema


class Plan(Settings):
    """Everything but the data that decides a model's weights.

    modalities: the signals to use; by default all that the data has.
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
    def _one_donor(self) -> Self:
        if self.pretrained_encoder and self.frozen_encoder:
            raise ValueError("give pretrained_encoder to fine-tune it or frozen_encoder, not both")
        return self

    @property
    def donor(self) -> str | None:
        """The folder that the encoder comes from."""
        return self.pretrained_encoder or self.frozen_encoder

    def schema_of(self, data: Dataset) -> Schema:
        """The coding of the variables and covariates, fitted on these rows."""
        return Schema.fit(
            data.table, self.variables, self.covariates, self.graph, data.origin, data.people
        )

    @property
    def plan(self) -> "Plan":
        """An experiment without its data and its report."""
        return Plan(**{name: getattr(self, name) for name in Plan.model_fields})


class Experiment(Plan):
    """A plan, and its data: either `cohorts`, or a `table` with the options that follow it."""

    cohorts: tuple[Location, ...] = ()
    table: Location | None = None
    signals: Location | None = None
    id: str | None = None
    person: str | None = None
    missing: tuple[str, ...] = ()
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


def load_data(experiment: Experiment) -> Dataset:
    if experiment.table is None:
        from sominfer.pipeline.cohort.pool import load_cohorts  # a plain table needs no zarr

        return load_cohorts(experiment.cohorts)
    how = TableFormat(id=experiment.id, person=experiment.person, missing=experiment.missing)
    return load_table(experiment.table, experiment.signals, how)
