"""The best possible answer for a simulated person, from the model that generated them.

The oracle is given age, sex, the true traits behind the chosen modalities, and the known scores
as the model sees them: only the side of the threshold, if a score is binarised. Signals depend on
a person through the traits alone, so nothing that reads them can do better in expectation.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri
from scipy.stats import qmc

from sominfer.simulation.people import (
    CAUSES,
    LOADINGS,
    SCORE_MEAN,
    SCORE_SD,
    TRAITS,
    UNIQUE_SD,
    demographic_causes,
)

Array = NDArray[np.float64]
POINTS_PER_CAUSE = 256

# An input that is not listed is taken to reveal every trait, so that the bound still holds.
# The sleep window reveals none: its ends are drawn apart from the traits.
REVEALS = {
    "eeg": ("slow_waves", "spindles"),
    "waves": ("slow_waves", "spindles"),
    "stages": ("slow_waves",),
    "ecg": ("heart_rate",),
    "heart": ("heart_rate",),
    "breathing": ("apnoea",),
    "spo2": ("apnoea",),
}


class Best(NamedTuple):
    """(n, 8) each, and meaningful for unknown scores only.

    mean, sd: of the score, from 0 to 100. above: the chance that it exceeds its threshold.
    """

    mean: Array
    sd: Array
    above: Array


class Oracle:
    """Answers any split into known and unknown scores, for a fixed set of people.

    Given all causes the scores are independent, so only the few unseen causes are integrated out:
    in closed form for exactly known scores, then over Sobol points for binarised ones.

    truth: the people's rows of truth.csv. thresholds: (8,) from 0 to 100, NaN if not binarised.
    modalities: all that the model reads, with "stages" among them if it reads the hypnogram.
    """

    def __init__(self, truth: pd.DataFrame, modalities: Collection[str], thresholds: Array) -> None:
        given = demographic_causes(truth["age"], truth["sex"])
        revealed = {trait for name in modalities for trait in REVEALS.get(name, TRAITS)}
        given |= {trait: truth[trait].to_numpy(float) for trait in TRAITS if trait in revealed}
        seen = [CAUSES.index(name) for name in given]
        self._offset = np.column_stack(list(given.values())) @ LOADINGS[:, seen].T
        self._loadings = np.delete(LOADINGS, seen, axis=1)
        self._binarised = ~np.isnan(thresholds)
        self._cuts = np.nan_to_num((thresholds - SCORE_MEAN) / SCORE_SD)
        self._points = _normal_points(self._loadings.shape[1])
        self._exact: Array | None = None

    def answer(self, known: Array) -> Best:
        """known: (n, 8), NaN if unknown; 0 or 1 for a binarised score, else from 0 to 100."""
        exact = np.where(self._binarised, np.nan, (known - SCORE_MEAN) / SCORE_SD)
        if self._exact is None or not np.array_equal(exact, self._exact, equal_nan=True):
            self._condition(exact)
        sides = np.hstack([(known == side) & self._binarised for side in (0, 1)])
        log_weights = np.matmul(sides[:, None].astype(np.float32), self._log_sides)[:, 0]
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        averages = np.matmul(self._integrands, weights[..., None])[..., 0].astype(float)
        mean, square, above = np.split(averages, 3, axis=1)
        sd = np.sqrt(square - mean**2 + UNIQUE_SD**2)
        return Best(SCORE_MEAN + SCORE_SD * mean, SCORE_SD * sd, above.clip(0, 1))

    def _condition(self, exact: Array) -> None:
        """Move the points to the posterior of the unseen causes, given the exact scores."""
        gain = (~np.isnan(exact) / UNIQUE_SD**2)[..., None] * self._loadings
        covariance = np.linalg.inv(np.eye(gain.shape[2]) + self._loadings.T @ gain)
        centre = covariance @ gain.mT @ np.nan_to_num(exact - self._offset)[..., None]
        causes = centre + np.linalg.cholesky(covariance) @ self._points
        means = (self._offset[..., None] + self._loadings @ causes).astype(np.float32)
        margin = ((means - self._cuts[:, None]) / UNIQUE_SD[:, None]).astype(np.float32)
        log_above = log_ndtr(margin)
        self._log_sides = np.hstack([log_ndtr(-margin), log_above])
        self._integrands = np.hstack([means, means**2, np.exp(log_above)])
        self._exact = exact


def _normal_points(dimensions: int) -> Array:
    """(dimensions, K) points with a mean of exactly 0 and a covariance of exactly I."""
    power = int(np.ceil(np.log2(POINTS_PER_CAUSE * dimensions)))
    points = ndtri(qmc.Sobol(dimensions, seed=0).random_base2(power)).T
    points -= points.mean(axis=1, keepdims=True)
    return np.linalg.solve(np.linalg.cholesky(np.cov(points, bias=True)), points)
