"""A penalised linear model or boosted trees for one variable, whichever validation prefers."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from sominfer.prediction.answers import Answer
from sominfer.training.splits import person_folds
from sominfer.variables.columns import Floats

FOLDS, ENOUGH_VALIDATION_ROWS = 4, 150
RIDGES = (1e4, 3e3, 1e3, 300, 100, 30, 10, 1)
# Fractions of the least penalty that keeps every input out.
LASSOS = (0.5, 0.25, 0.12, 0.06, 0.03)
ROUNDS, ROUNDS_A_CHECK = 100, 10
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
    centre, spread = (0, 1) if levels else (target.mean(), target.std() or 1)
    target = (target - centre) / spread
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        name, estimator = _choose(inputs, target, people, levels, seed)
        fitted = estimator.fit(inputs, target)
    guess = _predict(fitted, asked, levels)
    if levels:
        return Answer(guess @ np.arange(levels), guess), name
    return Answer(centre + spread * guess[:, 0]), name


def _choose(inputs: Floats, target: Floats, people: NDArray, levels: int, seed: int) -> Learner:
    """By the Brier score or the squared error on people held out of the training rows."""
    truth = target[:, None] == np.arange(levels) if levels else target[:, None]
    learners = [Learner("constant", DummyClassifier() if levels else DummyRegressor())]
    if len(set(people)) < FOLDS:
        return learners[0]
    learners += _linear(inputs, truth, levels, seed)
    if len(inputs) >= FEWEST_FOR_TREES:
        learners.append(_trees(levels, seed))
    errors: dict[tuple[int, int], float] = defaultdict(float)
    validated = 0
    for kept, held in person_folds(people, FOLDS, seed):
        if validated >= ENOUGH_VALIDATION_ROWS or np.ptp(target[kept]) == 0:
            continue
        validated += len(held)
        for number, learner in enumerate(learners):
            fitted = clone(learner.estimator).fit(inputs[kept], target[kept])
            for rounds, guess in _stages(fitted, inputs[held], levels):
                errors[number, rounds] += np.square(guess - truth[held]).sum()
    number, rounds = min(errors, key=errors.__getitem__, default=(0, 0))
    if rounds:
        learners[number].estimator.set_params(max_iter=rounds)
    return learners[number]


def _linear(inputs: Floats, truth: NDArray, levels: int, seed: int) -> Iterator[Learner]:
    for penalty in RIDGES:
        # The logistic loss curves a quarter as much as the squared error.
        logistic = LogisticRegression(C=4 / penalty, tol=1e-3)
        yield Learner("ridge", logistic if levels else Ridge(penalty))
    steepest = np.abs(inputs.T @ (truth - truth.mean(0))).max()
    for penalty in steepest * np.array(LASSOS) if steepest else ():
        logistic = LogisticRegression(
            C=1 / penalty,
            l1_ratio=1,
            solver="liblinear",
            intercept_scaling=10,  # liblinear penalises the intercept too
            tol=1e-2,
            random_state=seed,
        )
        lasso = Lasso(penalty / len(inputs), tol=1e-3, max_iter=200)
        yield Learner("lasso", OneVsRestClassifier(logistic) if levels else lasso)


def _trees(levels: int, seed: int) -> Learner:
    kind = HistGradientBoostingClassifier if levels else HistGradientBoostingRegressor
    trees = kind(
        max_depth=3,
        max_iter=ROUNDS,
        min_samples_leaf=10,
        l2_regularization=1,
        max_bins=32,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    )
    return Learner("boosted trees", trees)


def _stages(fitted: Any, inputs: Floats, levels: int) -> Iterator[tuple[int, Floats]]:
    """A booster's answers after every few rounds. Any other learner has one stage, 0."""
    if not hasattr(fitted, "staged_predict"):
        yield 0, _predict(fitted, inputs, levels)
        return
    staged = fitted.staged_predict_proba(inputs) if levels else fitted.staged_predict(inputs)
    for rounds, guess in islice(enumerate(staged, 1), ROUNDS_A_CHECK - 1, None, ROUNDS_A_CHECK):
        yield rounds, _as_columns(fitted, guess, levels)


def _predict(fitted: Any, inputs: Floats, levels: int) -> Floats:
    guess = fitted.predict_proba(inputs) if levels else fitted.predict(inputs)
    return _as_columns(fitted, guess, levels)


def _as_columns(fitted: Any, guess: Floats, levels: int) -> Floats:
    """(rows, 1), or (rows, levels) with 0 for a level that the learner never saw."""
    if not is_classifier(fitted):
        return guess[:, None]
    probabilities = np.zeros((len(guess), levels))
    probabilities[:, fitted.classes_.astype(int)] = guess
    return probabilities
