"""What is doubtful in the values of the rows that a report scores."""

import numpy as np
import pandas as pd

from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values import codings
from sominfer.pipeline.values.cells import Cells, Finding, Mask
from sominfer.pipeline.values.findings import cells_of, cohort_names, column_findings
from sominfer.pipeline.values.repeats import repeated_rows
from sominfer.variables.columns import Variable
from sominfer.variables.schema import Schema

TRAINING = "the training rows"


def scored_findings(
    schema: Schema, specs: list[Variable], test: Dataset, train: Dataset | None
) -> list[Finding]:
    """The scored rows are judged beside the training rows, or what the model keeps of them."""
    cohorts = np.where(cohort_names(test) == "", "the scored rows", cohort_names(test))
    found = []
    for spec in specs:
        cells = cells_of(test.table, spec.name)
        if cells is None or spec.name not in schema.columns or schema.columns[spec.name].survival:
            continue
        known = train and cells_of(train.table, spec.name)
        known = known or Cells(codings.stand_in(schema.columns[spec.name]))
        table = pd.concat([cells.series.astype(object), known.series]).to_frame(spec.name)
        names = np.r_[cohorts, np.full(len(known.series), TRAINING, object)]
        found += [
            one for one in column_findings(table, [spec], names) if one.rows.min() < len(test)
        ]
    return found


def copies_of_training_rows(schema: Schema, test: Dataset, train: Dataset) -> Mask:
    """The rows of another table that repeat a training row, whatever their ids."""
    pairs = [[cells_of(data.table, name) for data in (test, train)] for name in schema.headers]
    columns = [np.r_[ours.levels, theirs.levels] for ours, theirs in pairs if ours and theirs]
    people = [*("scored " + test.people), *("trained " + train.people)]
    copied = np.zeros(len(test), np.bool_)
    for rows in repeated_rows(pd.DataFrame(dict(enumerate(columns))), people):
        copied[rows[rows < len(test)]] = rows.max() >= len(test)
    return copied
