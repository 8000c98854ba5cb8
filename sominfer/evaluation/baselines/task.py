"""What every trained baseline learns from, and the one thing that it must do."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Task:
    """The training rows as F features from 0 to 1: one a variable, or one a category's level.

    context: (n, C), standardised. values: (n, F), NaN where unknown.
    owner: (F,) the variable of each feature. indicator: (F,) True where a feature is 0 or 1.
    validation: (n,) the rows that settings are chosen on.
    """

    context: Array
    values: Array
    owner: NDArray[np.intp]
    indicator: Flags
    validation: Flags
    seed: int

    @property
    def variables(self) -> int:
        return int(self.owner.max()) + 1

    def inputs(self, context: Array, values: Array, hidden: Flags) -> Array:
        """The standardised inputs of a model made for one question. A stray unknown is 0."""
        spread = np.nanstd(self.values, axis=0).clip(0.05)
        filled = np.nan_to_num((values - np.nanmean(self.values, axis=0)) / spread)
        # The constant keeps a question with no inputs at all from being a special case.
        return np.hstack([context, filled[:, ~hidden], np.zeros((len(values), 1), np.float32)])

    def trial(self) -> tuple[Array, Array, Array]:
        """Context, values and truth of the validation rows, each asked several random questions."""
        rng = np.random.default_rng(self.seed)
        rows = np.resize(np.flatnonzero(self.validation), max(512, self.validation.sum()))
        ranks = rng.permuted(np.tile(np.arange(self.variables), (len(rows), 1)), axis=1)
        last_hidden = rng.integers(0, self.variables, (len(rows), 1))
        hidden = (ranks <= last_hidden)[:, self.owner]
        values = self.values[rows]
        return (
            self.context[rows],
            np.where(hidden, np.nan, values),
            np.where(hidden, values, np.nan),
        )


class Filler(Protocol):
    def fill(self, context: Array, values: Array, hidden: Flags) -> Array:
        """(n, F) with the `hidden` features estimated. They are NaN in `values`; others may be."""


def one_hot(codes: NDArray, levels: int) -> NDArray[np.float64]:
    """(rows, levels), with a row of NaN for an unknown code."""
    codes = codes[:, None]
    return np.where(np.isnan(codes), np.nan, codes == np.arange(levels))


def squared_error(guess: Array, truth: Array) -> NDArray[np.floating]:
    """The mean over the last two axes, where the truth is known. A NaN guess is the worst."""
    errors = np.where(np.isnan(truth), 0, np.nan_to_num(guess - truth, nan=np.inf) ** 2)
    return errors.sum(axis=(-2, -1)) / max(1, np.count_nonzero(~np.isnan(truth)))
