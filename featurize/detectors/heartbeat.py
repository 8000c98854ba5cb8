"""How much of an EEG's power is the heartbeat, which a mastoid reference picks up."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sominfer.featurize.detectors.heart import beat_times, normal_intervals
from sominfer.featurize.forms import Heart
from sominfer.featurize.masks import Mask
from sominfer.featurize.resampling import LEAD_HZ

LEAST_BEATS = 30
SPIKY = 5.0  # a second's largest step over its median step. In noise it is 4
LEAST_NORMAL = 0.8  # of the intervals between spikes, if they are to be a heart's


def beats_in_eeg(eeg_uv: NDArray[np.float32], usable: Mask) -> NDArray[np.float64]:
    """The times of spikes that keep time as a heart does, for a night that has no ECG."""
    steps = np.sort(np.abs(np.diff(eeg_uv.reshape(-1, LEAD_HZ))))
    if (steps[:, -1] > SPIKY * steps[:, LEAD_HZ // 2]).mean() < 0.5:
        return np.empty(0)
    times_s = beat_times(eeg_uv / np.float32(1000), usable, Heart(min_qrs_mv=0.01))
    if normal_intervals(times_s).valid.sum() < LEAST_NORMAL * times_s.size:
        return np.empty(0)
    return times_s


def heartbeat_shares(
    eeg_uv: NDArray[np.float32],
    usable: Mask,
    beats_s: NDArray[np.float64],
    bands_hz: Mapping[str, tuple[float, float]],
) -> NDArray[np.float64]:
    """The share of each band's power that repeats with each beat, (bands,), or 0 if beats are few.

    `eeg_uv` is (LEAD_HZ * seconds,), and `beats_s` count from its start.
    """
    beats_s = beats_s[(beats_s > 1) & (beats_s < usable.size - 3)]
    beats_s = beats_s[usable[beats_s.astype(int)] & usable[beats_s.astype(int) + 1]]
    if beats_s.size < LEAST_BEATS:
        return np.zeros(len(bands_hz))
    width = min(round(np.median(np.diff(beats_s)) * LEAD_HZ), 2 * LEAD_HZ)
    hz = np.fft.rfftfreq(width, 1 / LEAD_HZ)
    starts, lags = np.divmod(beats_s * LEAD_HZ - width // 2, 1)
    # Windows of one beat's length, a quarter of it apart, weigh every part of the beat alike.
    places = starts.astype(np.intp) + (np.arange(4) * width // 4)[:, None]
    windows = sliding_window_view(eeg_uv, width)[places]
    windows -= windows.mean(axis=2, keepdims=True)
    spectra = np.fft.rfft(windows * np.hanning(width).astype(np.float32))
    spectra *= np.exp(2j * np.pi * np.outer(lags / LEAD_HZ, hz))
    total = np.square(np.abs(spectra)).mean(axis=1)
    # The mean of n windows still holds an nth of the power that they do not share.
    shared = (beats_s.size * np.abs(spectra.mean(axis=1)) ** 2 - total) / (beats_s.size - 1)

    rows = np.array([(low <= hz) & (hz < high) for low, high in bands_hz.values()])
    by_band = rows @ shared.T
    # A tone that happens to keep time with the heart is as strong in every part of the beat.
    heart = by_band.mean(axis=1) - by_band.min(axis=1).clip(0)
    return heart / np.maximum(rows @ total.mean(axis=0), 1e-12)
