"""Heart rate and its variability, by stage."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.masks import Mask, runs
from sominfer.featurize.measures.periods import periods, ratio
from sominfer.featurize.scoring import STAGES, Scoring

Floats = NDArray[np.float64]

PERIODS = (*(stage.label for stage in STAGES), "sleep", "all")
COLUMNS = (
    "hr_{}_bpm",
    "sdnn_{}_ms",
    "rmssd_{}_ms",
    "pnn50_{}_pct",
    "lf_{}_ms2",
    "hf_{}_ms2",
    "lf_hf_{}_ratio",
)
STRETCH_S = 300
MIN_VALID_FRACTION = 0.9
RESAMPLED_HZ = 4
LF_HZ, HF_HZ = (0.04, 0.15), (0.15, 0.4)


class Intervals(NamedTuple):
    """The valid intervals. `adjacent`, one shorter, is True where the next one follows at once."""

    end_times_s: Floats
    rr_ms: Floats
    adjacent: Mask


def heart_measures(
    end_times_s: NDArray[np.floating] | None,
    rr_s: NDArray[np.floating] | None,
    valid: Mask | None,
    scoring: Scoring,
    prefix: str,
) -> dict[str, float]:
    """Each array is (intervals,), in order. An interval is of the stage in which it ends."""
    names = [f"{prefix}_{column.format(period)}" for period in PERIODS for column in COLUMNS]
    if end_times_s is None or rr_s is None or valid is None or not valid.any():
        return dict.fromkeys(names, math.nan)
    seconds = int(end_times_s[-1]) + 1 if scoring.stages is None else scoring.stages.size
    kept = valid & (end_times_s >= 0) & (end_times_s < seconds)
    times_s, rr_ms = end_times_s[kept].astype(float), 1000 * rr_s[kept].astype(float)
    # Across an interval that was left out, two ends lie further apart than the later is long.
    unbroken = (np.diff(np.flatnonzero(kept)) == 1) & (1000 * np.diff(times_s) < 1.1 * rr_ms[1:])
    intervals = Intervals(times_s, rr_ms, unbroken)
    flags, values = periods(scoring, seconds), []
    for period in PERIODS:
        values += _time_domain(intervals, flags[period])
        values += _frequency_domain(intervals, flags[period])
    return dict(zip(names, values, strict=True))


def _time_domain(intervals: Intervals, period: Mask) -> list[float]:
    inside = period[intervals.end_times_s.astype(np.intp)]
    rr_ms = intervals.rr_ms[inside]
    steps_ms = np.diff(intervals.rr_ms)[intervals.adjacent & inside[:-1] & inside[1:]]
    # At 100 or 200 Hz many steps are exactly 50 ms, and rounding must not decide their side.
    over_50_ms = np.abs(steps_ms) > 50.001
    return [
        ratio(60_000 * rr_ms.size, rr_ms.sum()),
        float(rr_ms.std(ddof=1)) if rr_ms.size > 1 else math.nan,
        math.sqrt(ratio(np.square(steps_ms).sum(), steps_ms.size)),
        ratio(100 * over_50_ms.sum(), steps_ms.size),
    ]


def _frequency_domain(intervals: Intervals, period: Mask) -> list[float]:
    starts_s = _stretch_starts(period)
    first, last = np.searchsorted(intervals.end_times_s, [starts_s, starts_s + STRETCH_S])
    elapsed_s = np.append(0, np.cumsum(intervals.rr_ms)) / 1000
    valid_s = elapsed_s[last] - elapsed_s[first]
    enough = valid_s >= MIN_VALID_FRACTION * STRETCH_S
    if not enough.any():
        return [math.nan] * 3
    mean_rr_s = valid_s[enough] / (last - first)[enough]
    hz, power_ms2 = _spectra(intervals, starts_s[enough], mean_rr_s)
    lf, hf = (
        float(power_ms2[:, (low < hz) & (hz <= high)].sum(axis=1).mean())
        for low, high in (LF_HZ, HF_HZ)
    )
    return [lf, hf, ratio(lf, hf)]


def _stretch_starts(period: Mask) -> NDArray[np.intp]:
    """As many whole stretches as fit in each unbroken run of the period."""
    starts: list[int] = []
    for start, stop in zip(*runs(period), strict=True):
        starts += range(start, stop - STRETCH_S + 1, STRETCH_S)
    return np.array(starts, np.intp)


def _spectra(
    intervals: Intervals, starts_s: NDArray[np.intp], mean_rr_s: Floats
) -> tuple[Floats, Floats]:
    """Frequencies (bins,), and the power of each in ms², (stretches, bins)."""
    size = STRETCH_S * RESAMPLED_HZ
    times_s = starts_s[:, None] + np.arange(size) / RESAMPLED_HZ
    series = np.interp(times_s, intervals.end_times_s, intervals.rr_ms)
    hann = np.hanning(size)
    spectra = np.fft.rfft((series - series.mean(axis=1, keepdims=True)) * hann)
    hz = np.arange(spectra.shape[1]) / STRETCH_S
    power_ms2 = 2 * np.abs(spectra) ** 2 / (size * np.square(hann).sum())
    # Straight lines between beats keep sinc⁴ of the power: two thirds at 0.25 Hz and 60 bpm.
    # Left so, HF would fall with the heart rate. Above half that rate there are only aliases.
    cycles_a_beat = np.outer(mean_rr_s, hz)
    kept = np.sinc(np.minimum(cycles_a_beat, 0.5)) ** 4
    return hz, np.where(cycles_a_beat <= 0.5, power_ms2 / kept, 0)
