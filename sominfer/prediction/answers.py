"""From particles and point estimates to answers in the user's own units and levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.variables.columns import Column, Floats
from sominfer.variables.survival import horizon_name

BINS = 12


@dataclass(frozen=True)
class Answer:
    """One variable's answer for n rows, in the units of `Schema.codes`.

    mean: (n,). For a discrete variable it is a level index, which need not be whole.
    probabilities: (n, levels), for a discrete variable.
    low, high, sd: (n,), for a continuous one. A point estimate has only a mean.
    risks: (n, horizons), for a time to an event. Its mean is then the risk by the last.
    rough: (n,), True where few of the posterior's draws fit the known values.
    """

    mean: Floats
    probabilities: Floats | None = None
    low: Floats | None = None
    high: Floats | None = None
    sd: Floats | None = None
    risks: Floats | None = None
    rough: NDArray[np.bool_] | None = None


def summarise(column: Column, values: Floats, weights: Floats, coverage: float) -> Floats:
    """Particles (n, P) -> probabilities (n, levels), or mean, low, high and sd (n, 4)."""
    if column.discrete:
        return _tally(values.astype(int), weights, len(column.levels))
    numbers = column.restore(values)
    mean = (weights * numbers).sum(1)
    sd = np.sqrt((weights * (numbers - mean[:, None]) ** 2).sum(1))
    order = numbers.argsort(1)
    ranked, mass = np.take_along_axis(numbers, order, 1), np.take_along_axis(weights, order, 1)
    ends = [(1 - coverage) / 2, (1 + coverage) / 2]
    below = mass.cumsum(1) - mass / 2
    low, high = np.array([np.interp(ends, *row) for row in zip(below, ranked, strict=True)]).T
    if column.zeros and column.zeros.whole:
        low, high = np.rint(low), np.rint(high)
    return np.stack([mean, low, high, sd], 1)


def summary_width(column: Column) -> int:
    return len(column.survival.horizons) if column.survival else len(column.levels) or 4


def from_summary(column: Column, summary: Floats) -> Answer:
    if column.survival:
        return Answer(summary[:, -1], risks=summary)
    if column.discrete:
        return Answer(summary @ np.arange(summary.shape[1]), probabilities=summary)
    return Answer(summary[:, 0], low=summary[:, 1], high=summary[:, 2], sd=summary[:, 3])


def from_features(column: Column, features: NDArray[np.float32]) -> Answer:
    """A point estimate, (n, width), as an answer."""
    if column.kind == "categorical":
        return Answer(features.argmax(1).astype(float))
    numbers = column.restore(features[:, 0])
    if column.discrete:
        return Answer(np.interp(numbers, column.level_values, np.arange(len(column.levels))))
    return Answer(numbers)


def decode(column: Column, codes: Floats) -> NDArray[Any]:
    """Codes as the user's numbers or levels."""
    return np.array(column.levels, object)[np.rint(codes).astype(int)] if column.discrete else codes


def uncertainty(column: Column, answer: Answer) -> tuple[Floats, dict[str, Floats]]:
    """The best codes, and what stands beside them, by the suffix of its column."""
    best, extra = answer.mean, {"sd": answer.sd, "low": answer.low, "high": answer.high}
    if answer.probabilities is not None:
        best = answer.probabilities.argmax(1).astype(float)
        extra = {f"p_{v}": answer.probabilities[:, i] for i, v in enumerate(column.levels)}
    if column.survival and answer.risks is not None:
        extra = dict(zip(map(horizon_name, column.survival.horizons), answer.risks.T, strict=True))
    if column.kind == "ordinal" and column.numeric_levels:
        levels = np.array(column.levels, float)
        extra["mean"] = (
            np.interp(answer.mean, np.arange(len(levels)), levels)
            if answer.probabilities is None
            else answer.probabilities @ levels
        )
    return best, {suffix: values for suffix, values in extra.items() if values is not None}


def tabulate(column: Column, answer: Answer, given: Floats) -> dict[str, pd.Series]:
    """The variable's column, with `given` codes kept, then its uncertainty where it was NaN."""
    best, extra = uncertainty(column, answer)
    if column.survival:
        # No column bears its own name, which may be that of the event's.
        return {
            f"{column.name}_{suffix}": pd.Series(np.where(is_open(given, horizon), risk, np.nan))
            for horizon, (suffix, risk) in zip(column.survival.horizons, extra.items(), strict=True)
        }
    asked = np.isnan(given)
    filled = pd.Series(decode(column, np.where(asked, best, given))).infer_objects()
    return {column.name: filled} | {
        f"{column.name}_{suffix}": pd.Series(np.where(asked, values, np.nan))
        for suffix, values in extra.items()
    }


def is_open(codes: Floats, horizon: float) -> NDArray[np.bool_]:
    """Whether an outcome is unknown at the horizon: not given at all, or censored before it."""
    return np.isnan(codes) | ((codes < 0) & (-codes < horizon))


def drawn_columns(column: Column, drawn: Floats, given: Floats) -> dict[str, NDArray[Any]]:
    """Standardised draws (n, P) as the table's own columns, with the `given` codes (n, 1) kept."""
    codes = drawn if column.discrete else column.restore(drawn * np.isnan(given))
    if not (survival := column.survival):
        return {column.name: decode(column, np.where(np.isnan(given), codes, given).ravel())}
    # Nothing is known of the time after follow-up, so a later event is censored at its end.
    codes = np.where(codes > survival.knots[-1], -survival.knots[-1], codes)
    codes = np.where(np.isnan(given), codes, given).ravel()
    return {f"{column.name}_time": abs(codes), f"{column.name}_event": (codes > 0).astype(int)}


def narrowing(
    target: Column, of_target: Floats, candidate: Column, of_candidate: Floats, weights: Floats
) -> Floats:
    """(n,): the fraction of the target's variance that learning the candidate should remove.

    That is Var E[target | candidate] / Var target over the particles, (n, P). An unordered target
    counts as its indicators, and a continuous candidate is cut into bins of equal weight.
    """
    if target.kind == "categorical":
        outcomes = [(of_target == level).astype(float) for level in range(len(target.levels))]
    elif target.discrete:
        outcomes = [target.level_values[of_target.astype(int)]]
    else:
        outcomes = [of_target if target.survival else target.restore(of_target)]
    if candidate.discrete:
        bins, count = of_candidate.astype(int), len(candidate.levels)
    else:
        order = of_candidate.argsort(1)
        below = np.take_along_axis(weights, order, 1).cumsum(1)
        ranks = np.take_along_axis(below, order.argsort(1), 1)
        bins, count = (ranks * BINS).astype(int).clip(max=BINS - 1), BINS
    mass = _tally(bins, weights, count).clip(1e-300)
    explained, total = np.zeros(len(weights)), np.full(len(weights), 1e-300)
    for outcome in outcomes:
        centred = outcome - (weights * outcome).sum(1, keepdims=True)
        explained += (_tally(bins, weights * centred, count) ** 2 / mass).sum(1)
        total += (weights * centred**2).sum(1)
    return explained / total


def _tally(bins: NDArray[np.int_], weights: Floats, count: int) -> Floats:
    """(n, count): each row's weight in each bin."""
    flat = (bins + count * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, weights.ravel(), count * len(bins)).reshape(-1, count).astype(float)
