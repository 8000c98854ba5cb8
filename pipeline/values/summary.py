"""The pooled table by cohort, as text: each column's kind, levels or range, and empty cells."""

from collections.abc import Iterator, Mapping, Sequence

from sominfer.errors import count
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values.findings import cells_of, cohort_names

MOST_COLUMNS = 300
MOST_LEVELS = 8


def summary(data: Dataset, names: Sequence[str], kinds: Mapping[str, str]) -> Iterator[str]:
    cohorts = cohort_names(data)
    lines = [["column", "kind", "cohort", "missing", "levels (rows), or range"]]
    for name in names[:MOST_COLUMNS]:
        if cells := cells_of(data.table, name):
            head = [name, kinds.get(name, "?")]
            for cohort in dict.fromkeys(cohorts):
                part = cells.take(cohorts == cohort)
                missing = f"{(~part.filled).sum():,} of {len(part.filled):,}"
                lines.append([*head, cohort, missing, part.describe(MOST_LEVELS)])
                head = ["", ""]
    if len(set(cohorts)) == 1:
        lines = [line[:2] + line[3:] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
    if len(names) > MOST_COLUMNS:
        yield f"... and {count(len(names) - MOST_COLUMNS, 'more column')}."
