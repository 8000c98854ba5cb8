"""The pooled table by cohort, as text: each column's kind, levels or range, and empty cells."""

from collections.abc import Iterator, Mapping, Sequence

from sominfer.errors import count
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values.codings import describe
from sominfer.pipeline.values.findings import cells_of, cohort_names

MOST_COLUMNS = 300
MOST_LEVELS = 8


def summary(data: Dataset, names: Sequence[str], kinds: Mapping[str, str]) -> Iterator[str]:
    cohorts = cohort_names(data)
    rows = {name: cohorts == name for name in dict.fromkeys(cohorts)}
    table = [["column", "kind", "cohort", "missing", "levels (rows), or range"]]
    for name in names[:MOST_COLUMNS]:
        if cells := cells_of(data.table, name):
            head = [name, kinds.get(name, "?")]
            for cohort, own in rows.items():
                part = cells.take(own)
                missing = f"{(~part.filled).sum():,} of {own.sum():,}"
                table.append([*head, cohort, missing, describe(part, MOST_LEVELS)])
                head = ["", ""]
    if len(rows) == 1:
        table = [line[:2] + line[3:] for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        yield "  ".join(
            cell.ljust(width) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
    if len(names) > MOST_COLUMNS:
        yield f"... and {count(len(names) - MOST_COLUMNS, 'more column')}."
