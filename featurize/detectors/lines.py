"""Narrow lines in an EEG's spectrogram, as a machine or aliased mains hum makes them."""

import math

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.masks import Mask

STRETCH_S = 300  # a line may come and go
STRIDE_S = 5
LEAST_WINDOWS = 40
LEAST_RISE_DB = 6.0  # of the median, over that on either side
RHYTHMS_BELOW_HZ = 16  # a rhythm of the brain can be as narrow, but it waxes and wanes
MOST_DIP_DB = 3.0  # from the median to the 10% quantile. In noise of any bandwidth it is 8.2


def find_lines(power_db: NDArray[np.floating], usable: Mask, form: Spectrogram) -> Mask:
    """Mask, (bins,), of those that a line fills in any stretch of the night."""
    low_db, median_db = _quantiles_db(power_db, usable)
    reach = math.ceil(2 / form.window_s / form.step_hz)  # of the Hann window's main lobe
    flank = reach + 1
    padded = np.pad(median_db, ((flank, flank), (0, 0)), constant_values=np.nan)
    peaks = median_db - np.maximum(padded[: -2 * flank], padded[2 * flank :]) >= LEAST_RISE_DB
    peaks &= median_db >= np.maximum(np.roll(median_db, 1, 0), np.roll(median_db, -1, 0))
    peaks &= (median_db - low_db <= MOST_DIP_DB) | ~_among_rhythms(form)[:, None]
    lines = np.zeros(form.bins, np.bool_)
    for row in np.flatnonzero(peaks.any(axis=1)):
        lines[row - reach : row + reach + 1] = True
    return lines


def without_lines(
    power_db: NDArray[np.floating], usable: Mask, form: Spectrogram
) -> NDArray[np.floating]:
    """The spectrogram with each line bridged by the power on either side of it.

    Among the brain's rhythms a bridge would cut off a spindle's or alpha's peak, so those bins are
    NaN. But where tones there are most of the power, the lead is a test signal, and they stay.
    """
    lines, among_rhythms = find_lines(power_db, usable, form), _among_rhythms(form)
    power = 10 ** (power_db.astype(np.float32) / 10)
    typical = np.median(power[:, usable], axis=1)
    is_test_signal = typical[lines & among_rhythms].sum() > np.nansum(typical) / 2
    for below, last in np.flatnonzero(np.diff(lines)).reshape(-1, 2):
        if not among_rhythms[below + 1]:
            power[below : last + 2] = np.linspace(power[below], power[last + 1], last - below + 2)
        elif not is_test_signal:
            power[below + 1 : last + 1] = np.nan
    return 10 * np.log10(power)


def _among_rhythms(form: Spectrogram) -> Mask:
    return np.array(form.frequencies_hz) < RHYTHMS_BELOW_HZ


def _quantiles_db(power_db: NDArray[np.floating], usable: Mask) -> NDArray[np.float32]:
    """Each bin's 10% quantile and median in stretches of usable seconds, (2, bins, stretches)."""
    seconds = np.flatnonzero(usable)
    if seconds.size < LEAST_WINDOWS:
        return np.empty((2, len(power_db), 0), np.float32)
    stretches = max(1, seconds.size // STRETCH_S)
    stride = min(STRIDE_S, 1 + seconds.size // (2 * LEAST_WINDOWS))
    width = seconds.size // stretches // stride
    windows = power_db.take(seconds[::stride][: stretches * width], axis=1).astype(np.float32)
    ranked = np.sort(windows.reshape(len(power_db), stretches, width))
    return np.array([ranked[..., width // 10], ranked[..., width // 2]])
