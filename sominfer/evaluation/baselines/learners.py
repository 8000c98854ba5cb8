"""A penalised linear model or boosted trees for one variable, whichever validation prefers."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from sominfer.evaluation.baselines.task import one_hot
from sominfer.prediction.answers import Answer
from sominfer.training.splits import person_folds
from sominfer.variables.columns import Floats

FOLDS, ENOUGH_VALIDATION_ROWS = 4, 150
RIDGES = (1e4, 3e3, 1e3, 300, 100, 30, 10, 1)
# Fractions of the least penalty that keeps every input out.
LASSOS = (0.5, 0.25, 0.12, 0.06, 0.03)
TREES = {
    "max_depth": 3,
    "max_iter": 100,
    "min_samples_leaf": 10,
    "l2_regularization": 1,
    "max_bins": 32,
    "max_features": 0.3,
    "early_stopping": False,
}
ROUNDS_A_CHECK = 10
# With fewer rows, a fold has room for hardly more than one split.
FEWEST_FOR_TREES = 50


class Learner(NamedTuple):
    name: str
    estimator: Any


def learn(
    inputs: Floats, target: Floats, people: NDArray, asked: Floats, levels: int, seed: int
) -> tuple[Answer, str]:
    """The answers for the rows `asked`, and the name of the learner that gave them.

    inputs, asked: (rows, features), standardised and whole.
    target: (rows,) numbers, or with `levels` their indices.
    """
    centre, spread = 0, 1
    if not levels:
        centre, spread = target.mean(), target.std() or 1
    target = (target - centre) / spread
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        name, estimator = _choose(inputs, target, people, levels, seed)
        estimator.fit(inputs, target)
    if levels:
        probabilities = _as_columns(estimator, estimator.predict_proba(asked), levels)
        return Answer(probabilities @ np.arange(levels), probabilities), name
    return Answer(centre + spread * estimator.predict(asked)), name


def _choose(inputs: Floats, target: Floats, people: NDArray, levels: int, seed: int) -> Learner:
    """By the Brier score or the squared error on people held out of the training rows."""
    if levels:
        truth = one_hot(target, levels)
        learners = _classifiers(_lasso_penalties(inputs, truth), seed)
    else:
        truth = target[:, None]
        learners = _regressors(_lasso_penalties(inputs, truth) / len(inputs), seed)
    if len(set(people)) < FOLDS:
        return learners[0]
    if len(inputs) < FEWEST_FOR_TREES:
        learners.pop()

    errors: dict[tuple[int, int], float] = defaultdict(float)
    validated = 0
    for kept, held in person_folds(people, FOLDS, seed):
        if validated >= ENOUGH_VALIDATION_ROWS or np.ptp(target[kept]) == 0:
            continue
        validated += len(held)
        for number, learner in enumerate(learners):
            fitted = clone(learner.estimator).fit(inputs[kept], target[kept])
            for rounds, guess in _stages(fitted, inputs[held], levels):
                guess = _as_columns(fitted, guess, levels)
                errors[number, rounds] += np.square(guess - truth[held]).sum()
    number, rounds = min(errors, key=errors.__getitem__, default=(0, 0))
    if rounds:
        learners[number].estimator.set_params(max_iter=rounds)
    return learners[number]


def _lasso_penalties(inputs: Floats, truth: Floats) -> Floats:
    steepest = np.abs(inputs.T @ (truth - truth.mean(0))).max(initial=0)
    penalties = steepest * np.array(LASSOS)
    return penalties[penalties > 0]


def _regressors(lassos: Floats, seed: int) -> list[Learner]:
    """The constant comes first, and the trees last."""
    return [
        Learner("constant", DummyRegressor()),
        *(Learner("ridge", Ridge(penalty)) for penalty in RIDGES),
        *(Learner("lasso", Lasso(penalty, tol=1e-3, max_iter=200)) for penalty in lassos),
        Learner("boosted trees", HistGradientBoostingRegressor(**TREES, random_state=seed)),
    ]


def _classifiers(lassos: Floats, seed: int) -> list[Learner]:
    """In the order of `_regressors`."""
    sparse = partial(
        LogisticRegression,
        l1_ratio=1,
        solver="liblinear",
        intercept_scaling=10,  # liblinear penalises the intercept too
        tol=1e-2,
        random_state=seed,
    )
    return [
        Learner("constant", DummyClassifier()),
        # The logistic loss curves a quarter as much as the squared error.
        *(Learner("ridge", LogisticRegression(C=4 / penalty, tol=1e-3)) for penalty in RIDGES),
        *(Learner("lasso", OneVsRestClassifier(sparse(C=1 / penalty))) for penalty in lassos),
        Learner("boosted trees", HistGradientBoostingClassifier(**TREES, random_state=seed)),
    ]


def _stages(fitted: Any, inputs: Floats, levels: int) -> Iterable[tuple[int, Floats]]:
    """A booster's answers after every few rounds. Any other learner has one stage, 0."""
    method = "predict_proba" if levels else "predict"
    if staged := getattr(fitted, f"staged_{method}", None):
        return islice(enumerate(staged(inputs), 1), ROUNDS_A_CHECK - 1, None, ROUNDS_A_CHECK)
    return [(0, getattr(fitted, method)(inputs))]


def _as_columns(fitted: Any, guess: Floats, levels: int) -> Floats:
    """(rows, 1), or (rows, levels) with 0 for a level that the learner never saw."""
    if not levels:
        return guess[:, None]
    probabilities = np.zeros((len(guess), levels))
    probabilities[:, fitted.classes_.astype(int)] = guess
    return probabilities
