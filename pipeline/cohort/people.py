"""Who is who: which rows and recordings belong to one person."""

import re
from collections import Counter

import pandas as pd

from sominfer.errors import warn
from sominfer.pipeline.cohort.match_rows import texts
from sominfer.tables.names import origin_of

_PERSON = re.compile(
    r"patient|subject|person|participant|mrn|nsrrid|^(pid|subj|sub|pat)([ _-]?id)?$", re.IGNORECASE
)


def guess_person(table: pd.DataFrame, id_column: str | None) -> str | None:
    """A column named like a person's id, in which a few values repeat."""
    for name in table.columns:
        if name != id_column and _PERSON.search(name):
            counts = Counter(texts(table, name))
            if "" not in counts and len(table) / 4 < len(counts) < len(table):
                return str(name)
    return None


def warn_of_repeated_people(table: pd.DataFrame, id_column: str | None) -> None:
    """For a table whose rows are about to count as one person each."""
    if column := guess_person(table, id_column):
        warn(
            f'{origin_of(table)}: each row counts as its own person, but "{column}" repeats. If it '
            "says whose row it is, name it (--person, or labels.person), or one person may be in "
            "both training and test."
        )
