"""Power density, one column a second: scipy's `spectrogram` with a Hann window, but faster.

Only a few low bins are wanted, so they come from a matrix product instead of an FFT. In float32
that is accurate only near zero, so each stretch is first shifted by one of its own samples.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.recording import Samples

FLOOR_UV2_PER_HZ = 1e-10  # -100 dB, so that silence stays finite


def window_length(rate_hz: float, form: Spectrogram) -> int:
    return max(2, round(form.window_s * rate_hz))


def window_starts(
    start_s: int, stop_s: int, rate_hz: float, form: Spectrogram
) -> NDArray[np.int64]:
    """The first sample of each second's window, which is centred on the second's middle."""
    centres = (np.arange(start_s, stop_s) + 0.5) * rate_hz
    return np.floor(centres - window_length(rate_hz, form) / 2 + 0.5).astype(np.int64)


def power_db(
    samples: Samples,
    starts: NDArray[np.int64],
    rate_hz: float,
    uv_per_unit: float,
    form: Spectrogram,
) -> NDArray[np.float32]:
    """Return dB re 1 µV²/Hz, shaped (bins, windows), with each window's mean removed.

    `starts` index `samples`. A window that overhangs either end sees the samples mirrored.
    """
    length = window_length(rate_hz, form)
    first, last = int(starts[0]), int(starts[-1]) + length
    if first < 0 or last > samples.size:
        samples = np.pad(samples, (max(0, -first), max(0, last - samples.size)), "reflect")
    samples = samples[max(first, 0) :][: last - first]
    rows = frames(samples, starts - first, length)
    parts = (_windowed_basis(rate_hz, form) @ rows.T).reshape(form.bins, 2, -1)
    parts *= np.float32(uv_per_unit * math.sqrt(2 / (rate_hz * length * 3 / 8)))
    parts *= parts
    power = parts[:, 0] + parts[:, 1]
    if 2 * form.high_hz == rate_hz:
        power[-1] /= 2  # the Nyquist bin has no mirror image to count twice
    power += FLOOR_UV2_PER_HZ
    np.log(power, out=power)  # several times as fast as log10
    power *= 10 / math.log(10)
    return power


def frames(samples: Samples, starts: Samples, width: int) -> NDArray[np.float32]:
    """(starts, width) samples, each row less its first, so that an offset costs no precision."""
    windows, steps = sliding_window_view(samples, width), np.diff(starts)
    # A slice is a view, which saves a pass over the samples.
    is_even = steps.size and (steps == steps[0]).all()
    rows = windows[starts[0] : starts[-1] + 1 : steps[0]] if is_even else windows[starts]
    # Integers are exact in float32; float64 is not.
    shifted: Samples = rows.astype(np.float64 if rows.dtype == np.float64 else np.float32, "C")
    shifted -= shifted[:, :1].copy()
    return shifted.astype(np.float32, copy=False)


@lru_cache(maxsize=8)
def _windowed_basis(rate_hz: float, form: Spectrogram) -> Samples:
    """Mean removal, the window and the DFT at the band's frequencies, as (2 bins, length)."""
    length = window_length(rate_hz, form)
    hann = np.sin(np.pi * np.arange(length) / length) ** 2
    angles = np.outer(form.frequencies_hz, 2 * np.pi * np.arange(length) / rate_hz)
    basis = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, length) * hann
    return (basis - basis.mean(axis=1, keepdims=True)).astype(np.float32)
