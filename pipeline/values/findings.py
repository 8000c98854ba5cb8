"""The warnings about the columns that a model is to use."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, warn
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values import codings
from sominfer.pipeline.values.cells import Cells, Finding, Objects, cohort_names
from sominfer.pipeline.values.copies import join_copies
from sominfer.pipeline.values.suspects import suspect_cells
from sominfer.tables.names import find_column
from sominfer.variables.cells import MAX_MAGNITUDE
from sominfer.variables.columns import Variable

MOST_WARNINGS = 20


def look_at(data: Dataset, declared: Sequence[Variable]) -> tuple[Dataset, list[Finding]]:
    """The data with each person's copies under one name, and the warnings about it."""
    specs = by_column(declared)
    data, repeats = join_copies(data, [spec.name for spec in specs])
    return data, [*repeats, *column_findings(data.table, specs, cohort_names(data))]


def looked_at(data: Dataset, declared: Sequence[Variable]) -> Dataset:
    """As `look_at`, but it issues the warnings, and refuses what can be read two ways."""
    data, found = look_at(data, declared)
    refuse_ambiguous(found, data.origin)
    for text in texts(found):
        warn(f"{data.origin}: {text}")
    return data


def refuse_ambiguous(found: Sequence[Finding], origin: str) -> None:
    if ambiguous := [finding for finding in found if finding.is_ambiguous]:
        raise SominferError("\n".join(f"{origin}: {text}" for text in texts(ambiguous)))


def texts(found: Sequence[Finding]) -> list[str]:
    shown = [finding.text for finding in found[:MOST_WARNINGS]]
    if more := len(found) - len(shown):
        shown.append(f"There are {more:,} more. `sominfer check EXPERIMENT.yaml` lists them all.")
    return shown


def by_column(declared: Iterable[Variable]) -> list[Variable]:
    """A vector, or a time to an event, as one variable for each of its columns."""
    found = []
    for spec in declared:
        if survival := spec.survival:
            # Its own reading has stricter checks, and refuses what they find.
            found.append(
                Variable(name=survival.time, kind="nonnegative", bounds=(0, MAX_MAGNITUDE))
            )
            found.append(Variable(name=survival.event, kind="categorical"))
        else:
            found += [spec.model_copy(update={"name": n, "columns": ()}) for n in spec.headers]
    return found


def cells_of(table: pd.DataFrame, name: str) -> Cells | None:
    found = find_column(table.columns, name)
    return None if found is None else Cells(table[found])


def column_findings(
    table: pd.DataFrame, specs: Iterable[Variable], cohorts: Objects
) -> Iterator[Finding]:
    """A column that the table lacks is passed over: fitting names it."""
    for spec in specs:
        cells = cells_of(table, spec.name)
        if cells is None or not cells.filled.any():
            continue
        parts = {name: cells.take(cohorts == name) for name in dict.fromkeys(cohorts)}
        largest = max(parts, key=lambda name: parts[name].filled.sum())
        recoded = []
        for name, part in parts.items():
            if len(part.series) >= codings.FEWEST_ROWS and not part.filled.any():
                yield Finding(
                    f'"{cells.name}" has no value in {name or "the rows of no cohort"}. If it has '
                    "another name there, give that cohort a labels.rename.",
                    np.flatnonzero(cohorts == name),
                )
            elif name != largest and codings.differ(parts[largest], part):
                recoded.append(name)
                yield Finding(
                    f'"{cells.name}" seems to have other codes or units in {name} than in '
                    f"{largest}: {part.describe()} against {parts[largest].describe()}. If so, "
                    "convert one cohort's, with labels.replace for codes. If not, give the column "
                    "its `levels` or its two `bounds`.",
                    np.flatnonzero(np.isin(cohorts, [name, largest])),
                    is_ambiguous=not spec.levels and None in spec.bounds,
                )
        # Among another coding's cells, sound ones would look wild and wild ones sound.
        for group in [~np.isin(cohorts, recoded), *(cohorts == name for name in recoded)]:
            for text, rows, is_ambiguous in suspect_cells(cells.take(group), spec):
                yield Finding(text, np.flatnonzero(group)[rows], is_ambiguous)
