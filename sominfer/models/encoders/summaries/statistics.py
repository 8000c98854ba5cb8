"""Statistics of series (series, seconds), of a hypnogram and of beats. NaN means "not known"."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import EPOCH_S, STAGES, Stage
from sominfer.models.encoders.summaries.series import Floats, in_blocks, mean_of, quantiles_of

Stages = NDArray[np.int8]

LEAST_SECONDS = 5
OUTLIER_DEVIATIONS = 2.0
DISTRIBUTION = ("median", "spread", "low tail", "high tail", "low outliers", "high outliers")

STRETCH_S = 256
RHYTHM_EDGES_HZ = (0.003, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5)
RHYTHM_LEVELS = (0.2, 0.5, 0.8)
RHYTHM = tuple(
    f"{level:.0%} quantile of {what}"
    for level in RHYTHM_LEVELS
    for what in ("power", *(f"power at {a:g}-{b:g} Hz" for a, b in pairwise(RHYTHM_EDGES_HZ)))
)

LAG_BLOCK_S, SWING_S = 5, 120
LAGS_S = (0, 5, 10, 20, 30)
ARCHITECTURE = ("fraction", "latency", "bouts", "bout length", "centre")
INTERVALS = (
    "median", "shortest", "longest", "deviation", "interquartile range", "median step",
    "mean step", "largest step", "steps over 5%", "steps over 20%", "step correlation",
)  # fmt: skip
LONGEST_INTERVAL_S = 3.0


def distribution(series: Floats) -> Floats:
    """(series, DISTRIBUTION)."""
    low, first, median, third, high = quantiles_of(
        series, (0.05, 0.25, 0.5, 0.75, 0.95), LEAST_SECONDS
    )
    centred = series - median[:, None]
    distance = mean_of(abs(centred))
    # A count, or SpO2 in whole percent, can have no interquartile range at all.
    deviation = np.maximum((third - first) / 1.35, distance / 2)[:, None]
    known = np.where(np.isnan(median), np.nan, (~np.isnan(series)).sum(1))
    limit = OUTLIER_DEVIATIONS * deviation
    outliers = [(centred < -limit).sum(1), (centred > limit).sum(1)]
    spread = np.log(distance + 1e-2)
    return np.stack([median, spread, low - median, high - median, *np.sqrt(outliers / known)], 1)


def thirds(series: Floats) -> Floats:
    """(series, 3): the mean in each third of the night, less that of the whole."""
    means = [mean_of(part, EPOCH_S) for part in np.array_split(series, 3, axis=1)]
    return np.stack(means, axis=1) - mean_of(series)[:, None]


def rhythm(series: Floats) -> Floats:
    """(series, RHYTHM): over stretches, how much a series swings, and at which periods."""
    stretches = in_blocks(series, STRETCH_S)  # (series, stretches, seconds)
    mean = mean_of(stretches, STRETCH_S // 2)
    centred = np.nan_to_num(stretches - mean[..., None])
    power = abs(np.fft.rfft(centred * np.hanning(STRETCH_S).astype(np.float32))) ** 2
    edges = np.searchsorted(np.fft.rfftfreq(STRETCH_S), RHYTHM_EDGES_HZ)
    logs = np.log(np.add.reduceat(power, edges[:-1], axis=-1) / STRETCH_S + 1e-3)
    logs[np.isnan(mean)] = np.nan
    level = logs.mean(-1, keepdims=True)
    rows = np.concatenate([level, logs - level], axis=-1).mT  # (series, bands + 1, stretches)
    found = quantiles_of(rows.reshape(-1, rows.shape[-1]), RHYTHM_LEVELS)
    return found.reshape(len(RHYTHM_LEVELS), len(series), -1).transpose(1, 0, 2)


def swings(series: Floats) -> Floats:
    """(series, blocks): the means of LAG_BLOCK_S seconds, less that of their SWING_S."""
    means = mean_of(in_blocks(series, LAG_BLOCK_S))
    around = in_blocks(means, SWING_S // LAG_BLOCK_S)
    centred = around - mean_of(around)[..., None]
    return centred.reshape(len(series), -1)[:, : means.shape[1]]


def responses(leading: Floats, following: Floats) -> Floats:
    """(leading, following, LAGS_S): the slope of each following swing on each earlier one."""
    slopes = np.full((len(leading), len(following), len(LAGS_S)), np.nan, np.float32)
    has_leading = np.isfinite(leading).astype(np.float32)
    has_following = np.isfinite(following).astype(np.float32)
    leading = np.nan_to_num(leading)
    following = np.nan_to_num(following)
    for column, lag_s in enumerate(LAGS_S):
        lag = lag_s // LAG_BLOCK_S
        end = max(leading.shape[1] - lag, 0)
        has_later = has_following[:, lag:].T
        pairs = has_leading[:, :end] @ has_later
        squares = leading[:, :end] ** 2 @ has_later + 1e-3 * pairs
        products = leading[:, :end] @ following[:, lag:].T
        np.divide(products, squares, out=slopes[..., column], where=pairs * LAG_BLOCK_S >= SWING_S)
    return slopes


def architecture(stages: Stages) -> Floats:
    """(STAGES, ARCHITECTURE) of a stage for each second. Times are hours from the first sleep."""
    found = np.full((len(STAGES), len(ARCHITECTURE)), np.nan, np.float32)
    scored = np.count_nonzero(stages != Stage.UNSCORED)
    if scored == 0:
        return found
    after_onset = stages[(stages > Stage.WAKE).argmax() :]
    for row, stage in zip(found, STAGES, strict=True):
        seconds = np.flatnonzero(after_onset == stage)
        bouts = np.count_nonzero(np.diff(seconds, prepend=-2) > 1)
        fraction = np.count_nonzero(stages == stage) / scored
        latency_s = seconds.min(initial=len(after_onset))
        row[:3] = fraction, latency_s / 3600, np.sqrt(bouts)
        if bouts:
            row[3:] = np.log(seconds.size / bouts), seconds.mean() / len(after_onset)
    return found


def transitions(stages: Stages) -> Floats:
    """(STAGES, STAGES): the root of how often in an hour one stage gives way to another."""
    before = stages[:-1].astype(np.intp)
    after = stages[1:]
    scored = (before != Stage.UNSCORED) & (after != Stage.UNSCORED)
    counts = np.bincount((before * len(STAGES) + after)[scored], minlength=len(STAGES) ** 2)
    hours = np.float32(np.count_nonzero(scored) / 3600 or np.nan)
    return np.sqrt(counts.reshape(len(STAGES), -1).astype(np.float32) / hours)


def intervals(times_s: NDArray[np.float64]) -> Floats:
    """(INTERVALS,) of all beats, premature ones included. Steps are relative to the interval."""
    rr_s = np.diff(times_s)
    logs = np.log(np.where(rr_s <= LONGEST_INTERVAL_S, rr_s, np.nan)).astype(np.float32)[None]
    steps = np.diff(logs)
    sizes = abs(steps[~np.isnan(steps)])
    if sizes.size < 2:
        return np.full(len(INTERVALS), np.nan, np.float32)
    low, first, median, third, high = quantiles_of(logs, (0.01, 0.25, 0.5, 0.75, 0.99))[:, 0]
    usual, largest = quantiles_of(sizes[None], (0.5, 0.99))[:, 0]
    spreads = [np.nanstd(logs), third - first, usual, sizes.mean(), largest]
    correlation = np.nansum(steps[:, 1:] * steps[:, :-1]) / (sizes @ sizes + 1e-6)
    often = np.sqrt([np.mean(sizes > 0.05), np.mean(sizes > 0.2)])
    ends = [median, low - median, high - median]
    return np.r_[ends, np.log(np.add(spreads, 5e-3)), often, correlation].astype(np.float32)
