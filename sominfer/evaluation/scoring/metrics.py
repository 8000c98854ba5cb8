"""The metrics, each computed for all the bootstrap's draws at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sominfer.evaluation.scoring.resampling import (
    FEWEST_PEOPLE,
    TOO_FEW_TO_SCORE,
    Draws,
    Floats,
    Positions,
    Resampler,
    divide,
)
from sominfer.evaluation.survival.scores import concordant_pairs, status_weights
from sominfer.featurize.masks import Mask
from sominfer.variables.columns import Column

ONE_CLASS = "only one class"
ONE_STATUS = "no event by the horizon, or nobody followed that long"
NO_PROBABILITIES = "the method gives no probabilities"


@dataclass(frozen=True)
class Prediction:
    """One variable's answers beside its true values, on n rows.

    truth: (n,) a level's index or a value in the variable's own units, NaN where not recorded.
    point: (n,) the most probable level's index, or the mean.
    fold: (n,) which of the trained models answered the row.
    probabilities: (n, levels). low, high: (n,) the 90% interval.
    risks: (n, horizons). The truth is then a time, minus if censored, and the point the last risk.
    """

    truth: Floats
    point: Floats
    fold: Positions
    probabilities: Floats | None = None
    low: Floats | None = None
    high: Floats | None = None
    risks: Floats | None = None
    horizons: tuple[float, ...] = ()

    @classmethod
    def stack(cls, parts: Sequence["Prediction"]) -> "Prediction":
        """The parts end to end, each a fold of its own."""

        def joined(field: str) -> NDArray | None:
            arrays = [getattr(part, field) for part in parts]
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        return cls(
            np.concatenate([part.truth for part in parts]),
            np.concatenate([part.point for part in parts]),
            np.repeat(np.arange(len(parts)), [len(part.truth) for part in parts]),
            joined("probabilities"),
            joined("low"),
            joined("high"),
            joined("risks"),
            parts[0].horizons,
        )

    @property
    def by_level(self) -> dict[int, Floats]:
        """Each level's probabilities. Of two levels, the second says it all."""
        assert self.probabilities is not None
        levels = dict(enumerate(self.probabilities.T))
        return {1: levels[1]} if len(levels) == 2 else levels

    def folds(self, rows: Positions) -> list[Positions]:
        return [rows[self.fold[rows] == fold] for fold in np.unique(self.fold[rows])]

    def labelled(self, among: Mask | None = None) -> Positions:
        known = ~np.isnan(self.truth)
        return np.flatnonzero(known if among is None else known & among)


def measure(metric: str, answers: Prediction, draws: Resampler, among: Mask | None = None) -> Draws:
    """A metric over the rows that have a true value and are `among` the chosen ones."""
    rows = answers.labelled(among)
    if draws.people(rows) < FEWEST_PEOPLE:
        return Draws.none(TOO_FEW_TO_SCORE)
    if not np.isfinite(answers.point[rows]).all():
        return Draws.none("the method gave answers that are not finite")
    return METRICS[metric](answers, draws, rows)


def accuracy(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    return draws.mean(rows, answers.point[rows] == answers.truth[rows])


def balanced_accuracy(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """The mean recall of the classes that occur."""
    truth = answers.truth[rows]
    member = (truth[:, None] == np.unique(truth)).astype(np.float64)
    if member.shape[1] < 2:
        return Draws.none(ONE_CLASS)
    found = member * (answers.point[rows] == truth)[:, None]
    recall = divide(draws.sums(rows, found), draws.sums(rows, member))
    return Draws(_mean_of_classes(recall), draws.people(rows))


def auroc(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """With more than two levels, the mean of one against the rest over the classes that occur.

    Only rows of one fold are ranked against each other. Across folds, a model that knows nothing
    would score under one half, since a fold rich in a class was trained on rows poor in it.
    """
    if answers.probabilities is None:
        return Draws.none(NO_PROBABILITIES)
    classes = np.unique(answers.truth[rows])
    if len(classes) < 2:
        return Draws.none(ONE_CLASS)
    areas = []
    for level, score in answers.by_level.items():
        if level not in classes:
            continue
        positive = answers.truth == level
        ordered, pairs = _pairs(score, positive, ~positive, draws, answers.folds(rows))
        if not pairs[0]:
            return Draws.none("only one class in each fold")
        areas.append(divide(ordered, pairs))
    return Draws(_mean_of_classes(np.column_stack(areas)), draws.people(rows))


def _pairs(
    score: Floats, positive: NDArray, negative: NDArray, draws: Resampler, folds: list[Positions]
) -> Floats:
    """Pairs of a positive and a negative row of one fold, (2, draws): those in order, and all."""
    total = np.zeros((2, len(draws.counts)))
    for fold in folds:
        rows = fold[np.argsort(score[fold])]
        ties = np.unique(score[rows], return_index=True)[1]
        blocks = []
        for weights in draws.weights(rows):
            ups = np.add.reduceat(weights * positive[rows], ties, axis=1)
            downs = np.add.reduceat(weights * negative[rows], ties, axis=1)
            below = np.cumsum(downs, axis=1) - downs / 2
            blocks.append([(ups * below).sum(1), ups.sum(1) * downs.sum(1)])
        total += np.concatenate(blocks, axis=1)
    return total


def _mean_of_classes(values: Floats) -> Floats:
    """The mean over the classes that each draw holds: (draws, classes) -> (draws,)."""
    return divide(np.nansum(values, axis=1), np.isfinite(values).sum(1))


def brier(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """From 0 to 1 with two levels, and from 0 to 2 with more, as in scikit-learn."""
    if answers.probabilities is None:
        return Draws.none(NO_PROBABILITIES)
    levels = answers.probabilities.shape[1]
    misses = answers.probabilities[rows] - (answers.truth[rows, None] == np.arange(levels))
    return draws.mean(rows, (misses**2).sum(1) / (2 if levels == 2 else 1))


def squared_error(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    return draws.mean(rows, (answers.point[rows] - answers.truth[rows]) ** 2)


def rmse(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    squared = squared_error(answers, draws, rows)
    return Draws(np.sqrt(squared.values), squared.people)


def mae(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    return draws.mean(rows, np.abs(answers.point[rows] - answers.truth[rows]))


def r2(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    truth = answers.truth[rows]
    if np.ptp(truth) == 0:
        return Draws.none("all true values are equal")
    centred = truth - truth.mean()
    terms = [np.ones(len(rows)), centred, centred**2, (answers.point[rows] - truth) ** 2]
    count, first, second, missed = draws.sums(rows, np.column_stack(terms)).T
    spread = second - divide(first**2, count)
    # A draw of equal values leaves only rounding error here.
    spread[spread <= 1e-12 * second] = 0
    return Draws(1 - divide(missed, spread), draws.people(rows))


def coverage(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    if answers.low is None or answers.high is None:
        return Draws.none("the method gives no intervals")
    truth = answers.truth[rows]
    return draws.mean(rows, (answers.low[rows] <= truth) & (truth <= answers.high[rows]))


def interval_width(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    if answers.low is None or answers.high is None:
        return Draws.none("the method gives no intervals")
    return draws.mean(rows, answers.high[rows] - answers.low[rows])


def concordance(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """Harrell's, of the risk by the last horizon, within folds as the AUROC is."""
    found = [
        concordant_pairs(answers.truth, answers.point, draws, own) for own in answers.folds(rows)
    ]
    ordered, pairs = np.sum(found, axis=0)
    if not pairs[0]:
        return Draws.none("no event")
    return Draws(divide(ordered, pairs), draws.people(rows))


def _by_horizon(answers: Prediction, rows: Positions) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Each row's risk, and its weight as a case and as a control, where both kinds occur."""
    assert answers.risks is not None
    codes = np.full(len(answers.truth), np.nan)
    codes[rows] = answers.truth[rows]
    for horizon, risk in zip(answers.horizons, answers.risks.T, strict=True):
        cases, controls = status_weights(codes, horizon)
        if cases.any() and controls.any():
            yield risk, cases, controls


def time_auroc(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """The cumulative and dynamic AUROC, as a mean over the horizons."""
    areas = []
    for risk, cases, controls in _by_horizon(answers, rows):
        ordered, pairs = _pairs(risk, cases, controls, draws, answers.folds(rows))
        if pairs[0]:
            areas.append(Draws(divide(ordered, pairs), draws.people(rows)))
    return Draws.mean(areas or [Draws.none(ONE_STATUS)])


def time_brier(answers: Prediction, draws: Resampler, rows: Positions) -> Draws:
    """Graf's Brier score, as a mean over the horizons."""
    scores = [
        draws.mean(rows, (cases * (1 - risk) ** 2 + controls * risk**2)[rows])
        for risk, cases, controls in _by_horizon(answers, rows)
    ]
    return Draws.mean(scores or [Draws.none(ONE_STATUS)])


METRICS = {
    metric.__name__: metric
    for metric in (
        accuracy, balanced_accuracy, auroc, brier, rmse, mae, r2, squared_error, coverage,
        interval_width, concordance, time_auroc, time_brier,
    )
}  # fmt: skip
# By the metric that leads for a kind of variable: all its metrics, and its proper error.
METRICS_OF = {
    "accuracy": ("accuracy", "balanced_accuracy", "auroc", "brier"),
    "r2": ("rmse", "mae", "r2"),
    "concordance": ("concordance", "time_auroc", "time_brier"),
}
ERROR_OF = {"accuracy": "brier", "r2": "squared_error", "concordance": "time_brier"}


def lead_metric(column: Column) -> str:
    if column.survival:
        return "concordance"
    return "accuracy" if column.discrete else "r2"
