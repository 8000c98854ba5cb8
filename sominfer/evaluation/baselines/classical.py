"""What people use today, from scikit-learn: an iterative imputer, and trees for each question.

Settings are chosen on the validation rows, and the winner is then fitted on all rows.
"""

import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from sominfer.evaluation.baselines.task import Array, Flags, Task, squared_error

IMPUTER_ROUNDS = (1, 3, 10, 30)
BOOSTING_DEPTHS = (1, 3)
BOOSTING_ROUNDS = 150
FOREST_LEAVES = (3, 8, 20)


class Imputer:
    """One IterativeImputer for every question. The number of rounds is tuned."""

    def __init__(self, task: Task) -> None:
        context, values, truth = task.trial()
        # A category's indicators sum to one, so each would be regressed on the others alone.
        # The last is left out, and follows from the rest.
        self._siblings = task.owner[:, None] == task.owner
        has_later_sibling = np.triu(self._siblings, 1).any(1)
        self._kept = (self._siblings.sum(1) == 1) | has_later_sibling

        def error(rounds: int) -> float:
            self._fit(task, ~task.validation, rounds)
            return float(squared_error(self.fill(context, values, task.indicator), truth))

        self._fit(task, np.ones_like(task.validation), min(IMPUTER_ROUNDS, key=error))

    def _fit(self, task: Task, rows: Flags, rounds: int) -> None:
        table = np.hstack([task.context, task.values[:, self._kept]], dtype=float)[rows]
        # It repeats on new rows only the steps that it took in fitting. On complete rows that is
        # one round, unless a row of unknowns and a tolerance of 0 keep it going.
        blank = np.r_[np.zeros(task.context.shape[1]), np.full(self._kept.sum(), np.nan)]
        self._imputer = IterativeImputer(
            max_iter=rounds, tol=0, skip_complete=True, keep_empty_features=True
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._imputer.fit(np.vstack([table, blank]))

    def fill(self, context: Array, values: Array, hidden: Flags) -> Array:
        table = self._imputer.transform(np.hstack([context, values[:, self._kept]], dtype=float))
        filled = np.zeros_like(values)
        filled[:, self._kept] = table[:, context.shape[1] :]
        return np.where(self._kept, filled, 1 - filled @ self._siblings)


class _PerQuestion(ABC):
    """A model for each hidden feature of each question, fitted when first asked."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._models: dict[tuple[bytes, int], Any] = {}

    @abstractmethod
    def _tuned(self, inputs: Array, target: Array, held: Flags) -> Any:
        """The unfitted regressor that does best on the `held` rows."""

    def fill(self, context: Array, values: Array, hidden: Flags) -> Array:
        filled = values.copy()
        inputs = self._task.inputs(context, values, hidden)
        for feature in np.flatnonzero(hidden):
            key = hidden.tobytes(), int(feature)
            if key not in self._models:
                self._models[key] = self._fit(hidden, int(feature))
            filled[:, feature] = self._models[key].predict(inputs)
        return filled

    def _fit(self, hidden: Flags, feature: int) -> Any:
        task = self._task
        rows = ~np.isnan(task.values[:, feature])
        inputs = task.inputs(task.context, task.values, hidden)[rows]
        target = task.values[rows, feature]
        return self._tuned(inputs, target, task.validation[rows]).fit(inputs, target)


class BoostedTrees(_PerQuestion):
    """Depth and rounds are tuned. On a 0 or 1 target the squared error is the Brier score."""

    def _tuned(self, inputs: Array, target: Array, held: Flags) -> Any:
        def booster(depth: int, rounds: int) -> Any:
            return ensemble.HistGradientBoostingRegressor(
                max_depth=depth,
                max_iter=rounds,
                min_samples_leaf=5,
                max_bins=32,
                max_features=0.5,
                early_stopping=False,
                random_state=self._task.seed,
            )

        errors = {}
        for depth in BOOSTING_DEPTHS:
            fitted = booster(depth, BOOSTING_ROUNDS).fit(inputs[~held], target[~held])
            for rounds, guess in enumerate(fitted.staged_predict(inputs[held]), start=1):
                errors[depth, rounds] = np.square(guess - target[held]).mean()
        return booster(*min(errors, key=errors.__getitem__))


class Forest(_PerQuestion):
    """Half the inputs at each split. The size of a leaf is tuned."""

    def _tuned(self, inputs: Array, target: Array, held: Flags) -> Any:
        def forest(leaf: int, trees: int) -> Any:
            return ensemble.RandomForestRegressor(
                trees, min_samples_leaf=leaf, max_features=0.5, random_state=self._task.seed
            )

        def error(leaf: int) -> float:
            fitted = forest(leaf, 40).fit(inputs[~held], target[~held])
            return float(np.square(fitted.predict(inputs[held]) - target[held]).mean())

        return forest(min(FOREST_LEAVES, key=error), 150)
