"""The bootstrap over people. Every figure in a report shares its draws, so any two are paired."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t as student

from sominfer.errors import SominferError

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]

LEVEL = 0.95
FEWEST_PEOPLE = 5
TOO_FEW_TO_SCORE = f"fewer than {FEWEST_PEOPLE} people"
MOST_COUNTS = 10**9
BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval, or the reason why there is none."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    undefined: str = ""


@dataclass(frozen=True)
class Draws:
    """A figure on the sample itself (first) and on each resample, NaN where it is undefined."""

    values: Floats
    people: int
    undefined: str = ""

    @classmethod
    def none(cls, why: str) -> "Draws":
        return cls(np.full(1, np.nan), 0, why)

    @classmethod
    def mean(cls, parts: Sequence["Draws"]) -> "Draws":
        """The mean of the parts that are defined."""
        defined = [part for part in parts if not part.undefined]
        if not defined:
            return parts[0]
        values = np.mean([part.values for part in defined], axis=0)
        return cls(values, max(part.people for part in defined))

    def __sub__(self, other: "Draws") -> "Draws":
        why = self.undefined or other.undefined
        return Draws(self.values - other.values, min(self.people, other.people), why)

    def over(self, other: "Draws") -> "Draws":
        why = self.undefined or other.undefined or ("" if other.values[0] else "no variation")
        return Draws(divide(self.values, other.values), min(self.people, other.people), why)

    def estimate(self) -> Estimate:
        """With the percentile interval."""
        if self.undefined:
            return Estimate(undefined=self.undefined)
        low, high = np.nanquantile(self.values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return Estimate(float(self.values[0]), float(low), float(high))

    def simultaneous(self, comparisons: int) -> Estimate:
        """With an interval that holds for all of `comparisons` figures at once (Bonferroni).

        Percentiles that far out are too narrow when people are few, and Student's interval on
        the bootstrap's standard error is blind to skew, so each end is the wider of the two.
        """
        if self.undefined:
            return Estimate(undefined=self.undefined)
        tail = (1 - LEVEL) / 2 / comparisons
        value = float(self.values[0])
        error = np.nanstd(self.values) * np.sqrt(self.people / (self.people - 1))
        half = student.isf(tail, self.people - 1) * error
        low, high = np.nanquantile(self.values, [tail, 1 - tail])
        return Estimate(value, float(min(low, value - half)), float(max(high, value + half)))


def divide(above: Floats, below: Floats) -> Floats:
    """NaN where `below` is zero."""
    return above / np.where(below == 0, np.nan, below)


class Resampler:
    """Draws people with replacement. All the rows of a person go in or stay out together."""

    def __init__(self, people: NDArray[np.str_], resamples: int, seed: int) -> None:
        names, self.person = np.unique(people, return_inverse=True)
        size = len(names)
        if size * resamples > MOST_COUNTS:
            raise SominferError(
                f"{resamples:,} resamples of {size:,} people are too many to hold. Evaluate on "
                f"fewer people, or lower evaluation.bootstrap to {MOST_COUNTS // size:,}."
            )
        random = np.random.default_rng(seed)
        self.counts = np.ones((1 + resamples, size), np.uint8)
        for counts in self.counts[1:]:
            counts[:] = np.bincount(random.integers(size, size=size), minlength=size)

    def people(self, rows: Positions) -> int:
        return len(np.unique(self.person[rows]))

    def weights(self, rows: Positions) -> Iterator[Floats]:
        """How often each of `rows` is drawn, in blocks of (some draws, rows)."""
        step = max(1, BLOCK_CELLS // len(rows))
        for start in range(0, len(self.counts), step):
            yield self.counts[start : start + step, self.person[rows]].astype(np.float64)

    def sums(self, rows: Positions, terms: Floats) -> Floats:
        """The total of `terms` (rows, K) in each draw: (1 + resamples, K)."""
        return np.concatenate([weights @ terms for weights in self.weights(rows)])

    def mean(self, rows: Positions, terms: NDArray[np.floating | np.bool_]) -> Draws:
        """The mean of `terms` (rows,) in each draw."""
        people = self.people(rows)
        if people < FEWEST_PEOPLE:
            return Draws.none(TOO_FEW_TO_SCORE)
        total, count = self.sums(rows, np.column_stack([terms, np.ones(len(rows))])).T
        return Draws(divide(total, count), people)
