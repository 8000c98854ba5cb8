"""What `check` says of an experiment: its table, its split and its warnings. No torch."""

from pathlib import Path

import numpy as np

from sominfer.errors import SominferError, count
from sominfer.pipeline.check.text import printable
from sominfer.pipeline.cohort.config import load_cohort
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.pipeline.values.findings import by_column, cohort_names, look_at, refuse_ambiguous
from sominfer.pipeline.values.summary import summary
from sominfer.prediction.saved.data_source import load_data
from sominfer.training.experiment import Experiment, load_experiment


def check_experiment(file: Path) -> tuple[str, str | None]:
    """The text, and why training would stop, if it would."""
    experiment = load_experiment(file)
    declared = (*experiment.variables, *experiment.covariates)
    data, ingested = _load(experiment)
    data, found = look_at(data, declared)
    lines, fault = [_size(data, "In all")], None
    kinds: dict[str, str] = {}
    cohorts = cohort_names(data)
    if len(set(cohorts)) > 1:
        lines += [_size(data.take(cohorts == name), f"  {name}") for name in dict.fromkeys(cohorts)]
    if experiment.encoder_folder and not Path(experiment.encoder_folder).exists():
        lines.append("The encoder is not made yet. Whoever it meets will not be held out.")
        experiment = experiment.model_copy(
            update={"pretrained_encoder": None, "frozen_encoder": None}
        )
    try:
        train, test = experiment.split_of(data)
        lines.append(_size(data.take(test), "Held out for the report"))
        schema = experiment.schema_of(data.take(train))
        kinds |= {name: str(column.kind) for column in schema.variables for name in column.headers}
        kinds |= {column.name: f"{column.kind} covariate" for column in schema.covariates}
        schema.encode(data.table, data.origin)
        schema.encode_covariates(data.table, origin=data.origin)
        refuse_ambiguous(found, data.origin)
    except SominferError as error:
        fault = str(error)
    if not ingested:
        lines.append("Not all is ingested yet, so copies among the recordings cannot be seen.")
    warnings = [finding.text for finding in found]
    lines += ["", *summary(data, [spec.name for spec in by_column(declared)], kinds), ""]
    lines.append(f"{count(len(warnings), 'warning')} about the values{':' if warnings else '.'}")
    lines += [f"  {warning}" for warning in warnings]
    return printable("\n".join(lines)), fault


def _load(experiment: Experiment) -> tuple[Dataset, bool]:
    """The data, and whether its stores are there. Without them, the files' names stand in."""
    stores = [experiment.signals, *(load_cohort(file).store for file in experiment.cohorts)]
    if all(store is None or "://" in store or Path(store).exists() for store in stores):
        return load_data(experiment), True
    if experiment.cohorts:
        return load_cohorts(experiment.cohorts, stored=False), False
    return load_data(experiment.model_copy(update={"signals": None})), False


def _size(data: Dataset, title: str) -> str:
    people = len(np.unique(data.people))
    return (
        f"{title}: {count(len(data), 'row')} of {people:,} {'person' if people == 1 else 'people'}"
    )
