"""Splits by person: all of one person's rows fall on the same side."""

import hashlib
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sominfer.errors import SominferError, choices
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.settings import Settings

Positions = NDArray[np.int64]
Fraction = Annotated[float, Field(ge=0, le=0.9)]


class Split(Settings):
    """The `split` block of an experiment.

    test: the fraction of people set aside for the report.
    test_cohorts: set these whole cohorts aside, in place of a fraction.
    validation: the fraction of the other people used to stop early. With 0, every epoch is run.
        By default it is 0.15, or 0 for a small plain table, which has no rows to spare.
    """

    test: Fraction = 0.2
    test_cohorts: tuple[str, ...] = ()
    validation: Fraction | None = None


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _ranks(people: NDArray, salt: str) -> tuple[Positions, int]:
    """Each row's person's place in a random order of people, and the number of people.

    The order comes from hashes, so a person's side seldom changes when others join the cohort.
    """
    distinct, ranks = np.unique([_digest(f"{salt}/{one}") for one in people], return_inverse=True)
    return ranks, len(distinct)


def hold_out(
    people: NDArray, fraction: float, seed: int, purpose: str
) -> tuple[Positions, Positions]:
    """Positions of the rows kept, and of a fraction of the people's. Someone is always kept."""
    if not fraction:
        return np.arange(len(people)), np.arange(0)
    ranks, count = _ranks(people, f"{purpose}/{seed}")
    held = ranks < min(max(round(fraction * count), 1), count - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def person_folds(
    people: NDArray, folds: int, seed: int, repeat: int = 0
) -> list[tuple[Positions, Positions]]:
    """Training and test positions of each fold. Every row is tested once."""
    ranks, count = _ranks(people, f"folds/{seed}/{repeat}")
    if count < folds:
        raise SominferError(f"{count} people cannot make {folds} folds. Lower evaluation.folds.")
    fold = ranks % folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds)]


def set_test_aside(data: Dataset, split: Split, seed: int) -> tuple[Positions, Positions]:
    """Positions of the rows to fit on, and of the test rows."""
    if not split.test_cohorts:
        return hold_out(data.people, split.test, seed, "test")
    if "cohort" not in data.table:
        raise SominferError('split.test_cohorts needs cohorts, or a table with a column "cohort".')
    cohorts = data.table["cohort"]
    known = cohorts.dropna().unique().tolist()
    for name in split.test_cohorts:
        if name not in known:
            raise SominferError(f'split.test_cohorts: no cohort "{name}". {choices(name, known)}')
    test = cohorts.isin(split.test_cohorts).to_numpy()
    # Someone who is in both cohorts is tested, so their other nights are not used at all.
    tested = set(data.people[test])
    kept = np.flatnonzero([person not in tested for person in data.people])
    if not len(kept):
        raise SominferError("split.test_cohorts leaves nobody to train on. Add another cohort.")
    return kept, np.flatnonzero(test)
