"""Splits by person: all of one person's rows fall on the same side."""

import hashlib
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sominfer.errors import SominferError, choices
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.recognition import whole_people
from sominfer.settings import Settings

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]
Fraction = Annotated[float, Field(ge=0, le=0.9)]


class Split(Settings):
    """The `split` block of an experiment.

    test: the fraction of people set aside for the report.
    test_cohorts: set these whole cohorts aside, in place of a fraction.
    validation: the fraction of the other people used to stop early. With 0, every epoch is run.
        By default it is 0.15, or 0 for a small plain table, which has no rows to spare.
    seed: chooses those people, and the report's folds.
    """

    test: Fraction = 0.2
    test_cohorts: tuple[str, ...] = ()
    validation: Fraction | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


def _ranks(people: NDArray, salt: str, last: Mask | None = None) -> tuple[Positions, int]:
    """Each row's person's place in a random order of people, and the number of people.

    The order comes from hashes, so a person's side seldom changes when others join the cohort.
    """
    texts = (f"{salt}/{person}".encode(errors="replace") for person in people)
    keys = np.array([hashlib.blake2b(text, digest_size=8).hexdigest() for text in texts], object)
    if last is not None:
        keys[last] = "z" + keys[last]  # after every hexadecimal digit
    distinct, ranks = np.unique(keys.astype(str), return_inverse=True)
    return ranks, len(distinct)


def hold_out(
    people: NDArray, fraction: float, seed: int, purpose: str, last: Mask | None = None
) -> tuple[Positions, Positions]:
    """Positions of the rows kept, and of a fraction of the people's. Someone is always kept.

    last: the rows of the people who are taken only when nobody else is left.
    """
    if not fraction:
        return np.arange(len(people)), np.arange(0)
    ranks, count = _ranks(people, f"{purpose}/{seed}", last)
    wanted = max(round(fraction * count), 1)
    held = ranks < min(wanted, count - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def person_folds(
    people: NDArray, folds: int, seed: int, repeat: int = 0, never_tested: Mask | None = None
) -> list[tuple[Positions, Positions]]:
    """Training and test positions of each fold. Every other row is tested once."""
    tested = np.ones(len(people), np.bool_)
    if never_tested is not None:
        tested = ~never_tested
    ranks, count = _ranks(people[tested], f"folds/{seed}/{repeat}")
    if count < folds:
        raise SominferError(f"{count} people cannot make {folds} folds. Lower evaluation.folds.")
    fold = np.full(len(people), -1)
    fold[tested] = ranks % folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds)]


def set_test_aside(
    data: Dataset, split: Split, seed: int, met: Mask | None = None
) -> tuple[Positions, Positions]:
    """Positions of the rows to fit on, and of the test rows.

    met: the rows of the people whom the encoder has met. They are never tested.
    """
    if met is None:
        met = np.zeros(len(data), np.bool_)
    if split.test_cohorts:
        kept, wanted = _without_cohorts(data, split.test_cohorts)
        test = wanted[~met[wanted]]
    else:
        wanted = hold_out(data.people, split.test, seed, "test", last=met)[1]
        test = wanted[~met[wanted]]
        kept = np.setdiff1d(np.arange(len(data)), test)
    if len(wanted) and not len(test):
        raise SominferError(
            f"{data.origin}: the encoder has met everyone who could be held out, so nobody is left "
            "to score. Pretrain it on other people. Or hold nobody out, with split: {test: 0}, and "
            "evaluate on another cohort."
        )
    return kept, test


def _without_cohorts(data: Dataset, names: tuple[str, ...]) -> tuple[Positions, Positions]:
    if "cohort" not in data.table:
        raise SominferError('split.test_cohorts needs cohorts, or a table with a column "cohort".')
    cohorts = data.table["cohort"]
    known = cohorts.dropna().unique().tolist()
    for name in names:
        if name not in known:
            raise SominferError(f'split.test_cohorts: no cohort "{name}". {choices(name, known)}')
    test = cohorts.isin(names).to_numpy()
    # Someone who is in both cohorts is tested, so their other nights are not used at all.
    kept = np.flatnonzero(~whole_people(data, test))
    if not len(kept):
        raise SominferError(
            "split.test_cohorts leaves nobody to train on. Add another cohort or, if equal ids "
            "are other people, give each cohort its own labels.population."
        )
    return kept, np.flatnonzero(test)
