"""Every method's answers on the evaluated rows, and the scores drawn from them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sominfer.evaluation.questions import Hidden
from sominfer.evaluation.scoring.metrics import (
    ERROR_OF,
    METRICS_OF,
    Prediction,
    lead_metric,
    measure,
)
from sominfer.evaluation.scoring.resampling import Draws, Floats, Resampler
from sominfer.featurize.masks import Mask
from sominfer.prediction.answers import Answer
from sominfer.variables.columns import Column
from sominfer.variables.schema import Schema

Key = tuple[str, Hidden, str]
"""The method, the variables that were hidden from it, and the one that it answered."""

Record = dict[str, Any]
"""A row of one of the report's tables."""


def prediction(column: Column, answer: Answer, truth: Floats) -> Prediction:
    point = answer.mean
    if column.discrete:
        point = np.rint(point).clip(0, len(column.levels) - 1)
        if answer.probabilities is not None:
            point = answer.probabilities.argmax(1).astype(float)
    folds = np.zeros(len(truth), np.intp)
    horizons = column.survival.horizons if column.survival else ()
    uncertainty = answer.probabilities, answer.low, answer.high, answer.risks
    return Prediction(truth, point, folds, *uncertainty, horizons)


@dataclass
class Trial:
    """What one trained model and its baselines answered on the rows held out from them.

    failures: why a method could not be trained. trained_on: each method's number of people.
    learners: what validation chose, for a method that chooses for each variable.
    """

    predictions: dict[Key, Prediction] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    trained_on: dict[str, int] = field(default_factory=dict)
    learners: dict[Key, str] = field(default_factory=dict)

    @classmethod
    def merge(cls, parts: Sequence["Trial"]) -> "Trial":
        """Different methods' answers on the same rows."""
        whole = cls()
        for part in parts:
            whole.predictions |= part.predictions
            whole.failures |= part.failures
            whole.trained_on |= part.trained_on
            whole.learners |= part.learners
        return whole


class Results:
    """Trials laid end to end. `people` says whose each row is, and may name a person often."""

    def __init__(
        self, schema: Schema, trials: Sequence[Trial], people: NDArray, resamples: int, seed: int
    ) -> None:
        self.schema = schema
        self.draws = Resampler(people, resamples, seed)
        self.failures = {method: why for trial in trials for method, why in trial.failures.items()}
        parts = defaultdict(list)
        for trial in trials:
            for key, part in trial.predictions.items():
                if key[0] not in self.failures:
                    parts[key].append(part)
        self.predictions = {key: Prediction.stack(found) for key, found in parts.items()}
        self.methods = {method for method, _, _ in self.predictions}
        self.trained_on = {
            method: round(float(np.mean([trial.trained_on[method] for trial in trials])))
            for method in trials[0].trained_on
            if method in self.methods
        }
        self.learners = {
            key: Counter(trial.learners[key] for trial in trials)
            for key in trials[0].learners
            if key in self.predictions
        }

    @property
    def leads(self) -> dict[str, list[str]]:
        """The metrics that can be averaged over variables, and the variables of each."""
        found = {
            metric: [c.name for c in self.schema.variables if lead_metric(c) == metric]
            for metric in METRICS_OF
        }
        return {metric: names for metric, names in found.items() if names}

    def lead(self, name: str) -> str:
        return lead_metric(self.schema.columns[name])

    def single(self, method: str, name: str) -> Prediction:
        """The answers for one variable, given all that the method may use."""
        return self.predictions[method, (name,), name]

    def answers(self, name: str) -> dict[str, Prediction]:
        """The same for every method that was asked, the model first."""
        found = {m: one for (m, hidden, _), one in self.predictions.items() if hidden == (name,)}
        return {"model": found["model"]} | found

    def score(self, method: str, name: str, metric: str, among: Mask | None = None) -> Draws:
        return measure(metric, self.single(method, name), self.draws, among)

    def error(self, method: str, name: str) -> Draws:
        """The Brier score or the squared error. Both are proper, and steadier than accuracy."""
        return self.score(method, name, ERROR_OF[self.lead(name)])

    def average(
        self, method: str, metric: str, sets: Sequence[Hidden] = (), among: Mask | None = None
    ) -> Draws:
        """The mean over variables, of each one's mean over the `sets` that hide it.

        By default each variable is hidden alone.
        """
        means = []
        for name in self.leads[metric]:
            scores = [
                measure(metric, self.predictions[method, hidden, name], self.draws, among)
                for hidden in sets or [(name,)]
                if name in hidden
            ]
            if scores:
                means.append(Draws.mean(scores))
        return Draws.mean(means)
