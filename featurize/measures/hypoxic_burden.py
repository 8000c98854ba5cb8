"""The area of desaturation that follows scored apnoeas and hypopnoeas (Azarbarzin et al., 2019)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import Event

Array = NDArray[np.float64]

BASELINE_S = 100
MAX_RESPONSE_S = 90
SMOOTHING_S = 15
PEAK_FRACTION = 0.75
USUAL_WINDOW_S = (-5, 45)  # that of the mean response in SHHS, as de Chazal's calcHB gives it


def event_area_pct_min(spo2_pct: Array, events: Sequence[Event]) -> float:
    """The area under each event's baseline, summed. spo2_pct: (seconds,), NaN in a drop-out."""
    if not events:
        return 0.0
    ends_s = np.sort([round(event.end_s) for event in events])
    duration_s = round(np.mean([event.duration_s for event in events]))
    start_s, stop_s = _search_window(spo2_pct, ends_s, min(max(duration_s, 0), BASELINE_S))
    baselines = np.fmax.reduce(_around(spo2_pct, ends_s, -BASELINE_S, 0), axis=1)
    depths = baselines[:, None] - _around(spo2_pct, ends_s, start_s, stop_s)
    # Where two windows overlap, the seconds are the earlier event's.
    apart_s = np.diff(ends_s, prepend=-np.inf)
    fresh = np.arange(start_s, stop_s + 1) + apart_s[:, None] > stop_s
    return float(depths[fresh & (depths > 0)].sum()) / 60


def _around(spo2_pct: Array, ends_s: NDArray[np.intp], start_s: int, stop_s: int) -> Array:
    """(events, lags) from `start_s` to `stop_s` inclusive, NaN outside the recording."""
    at = ends_s[:, None] + np.arange(start_s, stop_s + 1)
    return np.where((at >= 0) & (at < spo2_pct.size), spo2_pct.take(at, mode="clip"), np.nan)


def _search_window(spo2_pct: Array, ends_s: NDArray[np.intp], duration_s: int) -> tuple[int, int]:
    """The peaks on either side of the mean response's nadir, in seconds from an event's end."""
    after_s = MAX_RESPONSE_S
    if ends_s.size > 1:
        after_s = min(after_s, round(np.diff(ends_s).mean()))
    margin = SMOOTHING_S // 2
    responses = _around(spo2_pct, ends_s, -duration_s - margin, after_s + margin)
    if np.isnan(responses).all(axis=0).any():
        return USUAL_WINDOW_S
    kernel = np.hanning(SMOOTHING_S)
    # Rounded, so that a level stretch is level and its first second is a peak.
    mean = np.convolve(np.nanmean(responses, axis=0), kernel / kernel.sum(), "valid").round(6)
    troughs = 1 + np.flatnonzero((mean[1:-1] < mean[:-2]) & (mean[1:-1] <= mean[2:]))
    if not troughs.size:
        return USUAL_WINDOW_S
    nadir = int(troughs[mean[troughs].argmin()])
    start, stop = nadir - _first_peak(mean[nadir::-1]), nadir + _first_peak(mean[nadir:])
    return start - duration_s, stop - duration_s


def _first_peak(from_nadir: Array) -> int:
    rise = from_nadir - from_nadir[0]
    stops_rising = np.append(rise[1:] <= rise[:-1], True)
    return int((stops_rising & (rise >= PEAK_FRACTION * rise.max())).argmax())
