"""A pacemaker's spikes, which a detector of beats takes for beats, or which hide the beats."""

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.detectors import heart
from sominfer.featurize.forms import Heart
from sominfer.featurize.masks import Mask
from sominfer.featurize.night import Beats

# A spike's size is that of its part above about 35 Hz, where a QRS complex has little.
LEAST_SHARPNESS = 0.45  # over its size at 5 to 30 Hz. An impulse has 0.6, a QRS complex 0.2
LEAST_TO_NOISE = 10
LEAST_TO_QRS = 0.1
TALL_MV = 0.25  # a splintered QRS complex can be as sharp, but is smaller
LEAST_FRACTION, LEAST_SECONDS = 0.1, 3
MEDIAN_SAMPLES = 5


def past_spikes(
    ecg_mv: NDArray[np.float32], usable: Mask, beats: Beats, rules: Heart
) -> tuple[Beats, bool]:
    """These beats, or better ones from the lead without its spikes, and whether it is paced.

    It is paced if its spikes are tall, or if their removal makes its rhythm normal.
    """
    if usable.sum() < LEAST_SECONDS:
        return beats, False
    spikes_mv = _spikes_mv(*heart.some_seconds(ecg_mv, usable))
    enough = max(LEAST_SECONDS, LEAST_FRACTION * spikes_mv.size)
    if np.count_nonzero(spikes_mv) < enough:
        return beats, False
    from scipy.ndimage import median_filter

    times_s = heart.beat_times(median_filter(ecg_mv, MEDIAN_SAMPLES), usable, rules)
    gained_s = _normal_s(times_s) - _normal_s(beats.times_s)
    is_mended = gained_s >= max(LEAST_SECONDS, LEAST_FRACTION * usable.sum())
    is_paced = bool(is_mended or np.count_nonzero(spikes_mv > TALL_MV) >= enough)
    if is_paced and gained_s > -1:
        beats = Beats(times_s, heart.median_shapes(ecg_mv, usable, times_s))
    return beats, is_paced


def _spikes_mv(rows: NDArray[np.float32], band: NDArray[np.float32]) -> NDArray[np.float32]:
    """The size of each second's spike, or 0. Both arrays are (seconds, samples)."""
    sharp, band = np.abs(np.diff(rows, 4)) / 16, np.abs(band)
    places, ranked = sharp.argmax(axis=1), np.sort(sharp)
    sizes, noise = ranked[:, -1], ranked[:, ranked.shape[1] // 2]
    near = np.take_along_axis(band, places[:, None] + np.arange(5), axis=1).max(axis=1)
    is_spike = (sizes > LEAST_SHARPNESS * near) & (sizes > LEAST_TO_NOISE * noise)
    is_spike &= sizes > LEAST_TO_QRS * np.median(band.max(axis=1))
    return np.where(is_spike, sizes, 0)


def _normal_s(times_s: NDArray[np.float64]) -> float:
    intervals = heart.normal_intervals(times_s)
    return float(intervals.rr_s[intervals.valid].sum())
