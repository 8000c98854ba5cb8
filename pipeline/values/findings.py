"""All that is doubtful in the columns that a model is to use."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import warn
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values import codings
from sominfer.pipeline.values.cells import Cells, Finding
from sominfer.pipeline.values.copies import join_copies
from sominfer.pipeline.values.headers import match_headers
from sominfer.pipeline.values.suspects import mixed_spellings, suspect_cells
from sominfer.tables.names import find_column
from sominfer.variables.columns import Variable

MOST_WARNINGS = 20
MOST_COHORTS = 30
Names = NDArray[np.object_]


def look_at(data: Dataset, declared: Sequence[Variable]) -> tuple[Dataset, list[Finding]]:
    """The data with each person's copies under one name, and what is doubtful in it."""
    specs = by_column(declared)
    names = [spec.name for spec in specs]
    refuse_other_units(data, names)
    data, repeats = join_copies(data, names)
    return data, [*repeats, *column_findings(data.table, specs, cohort_names(data))]


def refuse_other_units(data: Dataset, names: Collection[str]) -> None:
    """Refuse a cohort that has one of these columns only under a header with another unit."""
    cohorts = cohort_names(data)
    for cohort in dict.fromkeys(cohorts):
        filled = data.table[cohorts == cohort].dropna(axis=1, how="all")
        match_headers(filled.columns, names, cohort or data.origin)


def looked_at(data: Dataset, declared: Sequence[Variable]) -> Dataset:
    """As `look_at`, with the findings as warnings."""
    data, found = look_at(data, declared)
    for text in texts(found):
        warn(f"{data.origin}: {text}")
    return data


def texts(found: Sequence[Finding]) -> list[str]:
    more = len(found) - MOST_WARNINGS
    rest = [f"There are {more:,} more doubts. `sominfer check EXPERIMENT.yaml` lists them all."]
    return [finding.text for finding in found[:MOST_WARNINGS]] + rest * (more > 0)


def by_column(declared: Iterable[Variable]) -> list[Variable]:
    """A vector, or a time to an event, as one variable for each of its columns."""
    found = []
    for spec in declared:
        if survival := spec.survival:
            found.append(Variable(name=survival.time, kind="nonnegative"))
            found.append(Variable(name=survival.event, kind="categorical"))
        else:
            found += [spec.model_copy(update={"name": n, "columns": ()}) for n in spec.headers]
    return found


def cohort_names(data: Dataset) -> Names:
    """Each row's cohort. A plain table may have a column of them, as for `split.test_cohorts`."""
    if "cohort" in data.table and data.table["cohort"].nunique() <= MOST_COHORTS:
        return np.array(data.table["cohort"].astype(str).fillna(""), object)
    return np.full(len(data), "", dtype=object)


def cells_of(table: pd.DataFrame, name: str) -> Cells | None:
    found = name if name in table else find_column(table.columns, name)
    return None if found is None else Cells(table[found])


def column_findings(
    table: pd.DataFrame, specs: Iterable[Variable], cohorts: Names
) -> Iterator[Finding]:
    """A column that the table lacks is passed over: fitting names it."""
    rows = {name: np.flatnonzero(cohorts == name) for name in dict.fromkeys(cohorts)}
    for spec in specs:
        cells = cells_of(table, spec.name)
        if cells is None:
            continue
        parts = {name: cells.take(own) for name, own in rows.items()} if len(rows) > 1 else {}
        filled = [name for name, part in parts.items() if part.filled.any()]
        for name in parts if filled else ():
            if name not in filled and len(rows[name]) >= codings.FEWEST_ROWS:
                yield Finding(
                    f'"{cells.name}" has no value in {name or "the rows of no cohort"}. If it has '
                    "another name there, give that cohort a labels.rename.",
                    rows[name],
                )
        first = max(filled, key=lambda name: parts[name].filled.sum(), default="")
        odd = [name for name in filled if codings.differ(parts[first], parts[name])]
        for name in odd:
            yield Finding(
                f'"{cells.name}" seems to have other codes or units in {name} than in {first}: '
                f"{codings.describe(parts[name])} against {codings.describe(parts[first])}. If so, "
                "convert one cohort's, with labels.replace for codes.",
                np.concatenate([rows[name], rows[first]]),
            )
        # Among another coding's cells, sound ones would look wild and wild ones sound.
        alike = np.flatnonzero(~np.isin(cohorts, odd))
        for own in (alike, *(rows[name] for name in odd)):
            part = cells.take(own) if odd else cells
            for finding in (*suspect_cells(part, spec), *mixed_spellings(part)):
                yield finding._replace(rows=own[finding.rows])
