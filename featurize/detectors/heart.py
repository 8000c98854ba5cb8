"""Heartbeats from one ECG lead: their times, their shape, and the intervals between them."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sominfer.featurize.forms import Heart
from sominfer.featurize.masks import Mask, runs
from sominfer.featurize.night import Beats
from sominfer.featurize.resampling import LEAD_HZ
from sominfer.featurize.scoring import EPOCH_S

SHAPE_BEFORE = 30  # samples before the R peak, and so its index in a shape
SHAPE_SAMPLES = 80
CHUNK_S = 1800
OVERLAP_S = 10  # the detector's thresholds settle in this time
QRS_REACH = 8  # samples on each side of a detection in which its peak is sought
FILTER_REACH = 30  # samples. The filter's response is negligible beyond
REFRACTORY_S = 0.2
EPOCHS_AT_ONCE = 32
REGULAR_CHANGE = 0.04  # from one interval to the next
LEAST_REGULAR_BEATS = 10
SHORTEST_RR_S, LONGEST_RR_S = 0.3, 2.0
MOST_DEVIATION = 0.2  # of a normal interval from the median of those around it


class Intervals(NamedTuple):
    """The intervals between consecutive beats. Each field is (beats - 1,)."""

    end_s: NDArray[np.float64]
    rr_s: NDArray[np.float64]
    valid: Mask


def find_beats(ecg_mv: NDArray[np.float32], usable: Mask, rules: Heart) -> Beats:
    """The beats in the usable seconds of a lead, (LEAD_HZ * seconds,), of either polarity.

    A beat's time is that of the lead's dominant QRS deflection. Shapes are (ceil(seconds / 30),
    SHAPE_SAMPLES) at LEAD_HZ, and keep the lead's polarity.
    """
    times_s = beat_times(ecg_mv, usable, rules)
    return Beats(times_s, median_shapes(ecg_mv, usable, times_s))


def beat_times(ecg_mv: NDArray[np.float32], usable: Mask, rules: Heart) -> NDArray[np.float64]:
    found = [np.empty(0)]
    polarity = _polarity(ecg_mv, usable) if usable.any() else 1
    for run_start, run_stop in zip(*runs(usable), strict=True):
        for start in range(run_start, run_stop, CHUNK_S):
            stop = min(start + CHUNK_S, run_stop)
            first, last = max(run_start, start - OVERLAP_S), min(run_stop, stop + OVERLAP_S)
            times_s = first + _detect(polarity * ecg_mv[first * LEAD_HZ : last * LEAD_HZ], rules)
            found.append(times_s[(times_s >= start) & (times_s < stop)])
    times_s = np.concatenate(found)
    return times_s[np.diff(times_s, prepend=-np.inf) >= REFRACTORY_S]


@cache
def _qrs_filter() -> NDArray[np.float32]:
    """A zero-phase 5 to 30 Hz filter, as a matrix from a second and its margins to that second.

    The product is several times as fast as the recursion.
    """
    from scipy.signal import butter, sosfiltfilt

    impulses = np.eye(LEAD_HZ + 2 * FILTER_REACH)
    sos = butter(2, (5, 30), "bandpass", output="sos", fs=LEAD_HZ)
    responses = sosfiltfilt(sos, impulses, padtype=None)[:, FILTER_REACH:-FILTER_REACH]
    return (responses - responses.mean(axis=0)).astype(np.float32)


def _qrs_band(ecg_mv: NDArray[np.float32]) -> NDArray[np.float32]:
    """Whole seconds, filtered and shaped (seconds, LEAD_HZ)."""
    padded = np.pad(ecg_mv, FILTER_REACH, "edge")
    return sliding_window_view(padded, len(_qrs_filter()))[::LEAD_HZ].copy() @ _qrs_filter()


def some_seconds(
    ecg_mv: NDArray[np.float32], usable: Mask
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """At most 1,000 usable seconds, evenly spread, as (seconds, LEAD_HZ): raw, then filtered."""
    seconds = np.flatnonzero(usable)
    rows = ecg_mv.reshape(-1, LEAD_HZ)[seconds[:: 1 + seconds.size // 1000]]
    return rows, np.pad(rows, ((0, 0), (FILTER_REACH, FILTER_REACH)), "edge") @ _qrs_filter()


def _polarity(ecg_mv: NDArray[np.float32], usable: Mask) -> int:
    """The sign of the dominant deflection. One serves all night, so that beats align alike."""
    _, band = some_seconds(ecg_mv, usable)
    return 1 if np.median(band.max(axis=1) + band.min(axis=1)) >= 0 else -1


def _detect(ecg_mv: NDArray[np.float32], rules: Heart) -> NDArray[np.float64]:
    """The times of upright beats in whole seconds that are all usable."""
    from sleepecg import detect_heartbeats

    by_second = _qrs_band(ecg_mv)
    band, sizes = by_second.ravel(), np.sort(np.abs(by_second), axis=1)
    noise, heights = sizes[:, LEAD_HZ // 2], np.sort(sizes[:, -1])
    if heights[-1] < rules.min_qrs_mv / 2:
        return np.empty(0)
    # One large artefact would lift the detector's thresholds above the beats that follow it.
    limit = max(2 * heights[heights.size * 3 // 4], rules.min_qrs_mv)
    # The detector's C code reads two seconds, however short its input is.
    peaks = detect_heartbeats(np.pad(band.clip(-limit, limit), (0, 2 * LEAD_HZ)), LEAD_HZ)
    peaks = peaks[peaks < band.size]
    if not peaks.size:
        return np.empty(0)

    peaks = _summits(band, peaks)
    # A beat is a column, because numpy reduces many short rows slowly.
    qrs_mv = np.ptp(np.pad(band, QRS_REACH)[peaks + np.arange(2 * QRS_REACH + 1)[:, None]], axis=0)
    usual_mv = _running_median(qrs_mv, 7)
    # In a pause, and in a lead with no heart in it, the detector settles for noise.
    is_beat = qrs_mv >= np.maximum(rules.min_qrs_mv, rules.min_qrs_fraction * usual_mv)
    least_mv = rules.min_qrs_to_noise * _running_median(noise, 5)[peaks // LEAD_HZ]
    # Fast, wide beats leave no quiet between them, but unlike noise they keep time.
    is_beat &= usual_mv >= np.where(_is_regular(peaks), least_mv / 2, least_mv)
    peaks = peaks[is_beat]
    peaks = peaks[(peaks > 0) & (peaks < band.size - 1)]

    # The vertex of the parabola through the three highest samples.
    before, at, after = band[peaks - 1], band[peaks], band[peaks + 1]
    shift = (after - before) / (2 * np.maximum(2 * at - before - after, 1e-12))
    return (peaks + shift.clip(-0.5, 0.5)) / LEAD_HZ


def _summits(band: NDArray[np.float32], peaks: NDArray[np.intp]) -> NDArray[np.intp]:
    """The highest sample near each detection, or a far higher one in its refractory period.

    In an irregular rhythm the detector fires on P waves, and is then blind to their QRS.
    """
    offsets = np.arange(-QRS_REACH, round(REFRACTORY_S * LEAD_HZ) + 1)
    padded = np.pad(band, (QRS_REACH, offsets[-1]), constant_values=-np.inf)
    heights = sliding_window_view(padded, offsets.size)[peaks]
    near = peaks + offsets[heights[:, : 2 * QRS_REACH + 1].argmax(axis=1)]
    highest = peaks + offsets[heights.argmax(axis=1)]
    return np.unique(np.where(band[highest] > 2 * band[near], highest, near))


def _is_regular(peaks: NDArray[np.intp]) -> Mask:
    if peaks.size < LEAST_REGULAR_BEATS:
        return np.zeros(peaks.size, np.bool_)
    rr = np.diff(peaks)
    # In noise the detector fires as soon as it may, and so keeps time too.
    change = np.where(rr[1:] > 1.5 * REFRACTORY_S * LEAD_HZ, abs(np.diff(rr)) / rr[1:], 1)
    return np.pad(_running_median(change, 7), 1, "edge") <= REGULAR_CHANGE


def _running_median(values: NDArray[np.floating], reach: int) -> NDArray[np.floating]:
    if values.size <= reach:
        return np.full(values.size, np.median(values))
    windows = sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1)
    return np.sort(windows, axis=1)[:, reach]


def median_shapes(
    ecg_mv: NDArray[np.float32], usable: Mask, times_s: NDArray[np.float64]
) -> NDArray[np.float16]:
    shapes = np.full((math.ceil(usable.size / EPOCH_S), SHAPE_SAMPLES), np.nan, np.float32)
    # Cubic interpolation reads one sample before the shape, and two after it.
    width = SHAPE_SAMPLES + 3
    peaks, fractions = np.divmod(times_s * LEAD_HZ, 1)
    starts = peaks.astype(np.intp) - SHAPE_BEFORE - 1
    in_reach = np.append(usable, False)  # serves the second before the first, too
    whole = in_reach[starts // LEAD_HZ] & in_reach[(starts + width - 1) // LEAD_HZ]
    starts, weights = starts[whole], _cubic_weights(fractions[whole])
    epochs = (times_s[whole] // EPOCH_S).astype(np.intp)
    windows = sliding_window_view(ecg_mv, width)
    for group in np.unique(epochs // EPOCHS_AT_ONCE):
        at = slice(*np.searchsorted(epochs, EPOCHS_AT_ONCE * np.array([group, group + 1])))
        rows = windows[starts[at]]
        rows -= rows.mean(axis=1, keepdims=True)
        beats = np.einsum("tb,bts->bs", weights[:, at], sliding_window_view(rows, SHAPE_SAMPLES, 1))
        shapes[np.unique(epochs[at])] = _medians(beats, epochs[at])
    shapes -= np.median(shapes, axis=1, keepdims=True)
    # A wrong unit can put a lead beyond float16.
    largest = np.finfo(np.float16).max
    return shapes.clip(-largest, largest).astype(np.float16)


def _medians(rows: NDArray[np.float32], labels: NDArray[np.intp]) -> NDArray[np.float32]:
    """The median of the rows that share each label. The labels are in order."""
    _, firsts, group, counts = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    ranked = np.full((counts.size, rows.shape[1], counts.max()), np.inf, np.float32)
    ranked[group, :, np.arange(labels.size) - firsts[group]] = rows
    ranked.sort()
    each = np.arange(counts.size)
    return (ranked[each, :, (counts - 1) // 2] + ranked[each, :, counts // 2]) / 2


def _cubic_weights(fractions: NDArray[np.float64]) -> NDArray[np.float32]:
    """Lagrange's weights, (4, points), of samples -1 to 2 for points between samples 0 and 1."""
    inverse = np.linalg.inv(np.vander(np.arange(-1.0, 3)))
    return (np.vander(fractions, 4) @ inverse).T.astype(np.float32)


def normal_intervals(times_s: NDArray[np.float64]) -> Intervals:
    """The intervals between beats, and which of them join two normal beats.

    A valid interval is of a possible length and near the median of those around it, which rules
    out missed and extra beats. Nor does it follow a short one, whose last beat was premature.
    """
    rr_s = np.diff(times_s)
    if not rr_s.size:
        return Intervals(times_s[1:], rr_s, np.zeros(0, np.bool_))
    deviation = rr_s / _running_median(rr_s, 5) - 1
    valid = (rr_s >= SHORTEST_RR_S) & (rr_s <= LONGEST_RR_S) & (abs(deviation) <= MOST_DEVIATION)
    valid[1:] &= deviation[:-1] >= -MOST_DEVIATION
    return Intervals(times_s[1:], rr_s, valid)


def heart_rate(beats: Beats, usable: Mask) -> tuple[NDArray[np.float32], Mask]:
    """Beats a minute at the middle of each second, and whether it is in a normal interval.

    Both are (seconds,). The rate is interpolated between normal intervals, so it is finite.
    """
    end_s, rr_s, valid = normal_intervals(beats.times_s)
    if not valid.any():
        return np.zeros(usable.size, np.float32), np.zeros(usable.size, np.bool_)
    middles_s = np.arange(usable.size) + 0.5
    bpm = np.interp(middles_s, (end_s - rr_s / 2)[valid], 60 / rr_s[valid])
    is_normal = np.pad(valid, 1)[np.searchsorted(beats.times_s, middles_s)]
    return bpm.astype(np.float32), is_normal & usable
