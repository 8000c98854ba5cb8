"""Power density, one column a second: scipy's `spectrogram` with a Hann window, but faster.

Only a few low bins are wanted, so they come from a matrix product instead of an FFT. In float32
that is accurate only near zero, so each stretch is first shifted by one of its own samples.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sominfer.featurize.recipe import Spectrogram
from sominfer.featurize.recording import Samples

FLOOR_UV2_PER_HZ = 1e-10  # -100 dB, so that silence stays finite


def window_length(rate_hz: float, band: Spectrogram) -> int:
    return max(2, round(band.window_s * rate_hz))


def window_starts(
    start_s: int, stop_s: int, rate_hz: float, band: Spectrogram
) -> NDArray[np.int64]:
    """The first sample of each second's window, which is centred on the second's middle."""
    centres = (np.arange(start_s, stop_s) + 0.5) * rate_hz
    return np.floor(centres - window_length(rate_hz, band) / 2 + 0.5).astype(np.int64)


def power_db(
    samples: Samples,
    starts: NDArray[np.int64],
    rate_hz: float,
    uv_per_unit: float,
    band: Spectrogram,
) -> NDArray[np.float32]:
    """Return dB re 1 µV²/Hz, shaped (bins, windows), with each window's mean removed.

    `starts` index `samples`. A window that overhangs either end sees the samples mirrored.
    """
    length = window_length(rate_hz, band)
    first, last = int(starts[0]), int(starts[-1]) + length
    if first < 0 or last > samples.size:
        samples = np.pad(samples, (max(0, -first), max(0, last - samples.size)), "reflect")
    samples = samples[max(first, 0) :][: last - first]
    on_grid = band.step_hz == 0.5 and (2 * band.low_hz).is_integer()
    if on_grid and band.window_s == 2 and rate_hz % 1 == 0:
        parts = _by_halves(samples.reshape(-1, length // 2), round(2 * band.low_hz), band.bins)
    else:
        frames = _near_zero(sliding_window_view(samples, length)[starts - first])
        parts = (_windowed_basis(rate_hz, band) @ frames.T).reshape(band.bins, 2, -1)
    parts *= np.float32(uv_per_unit * math.sqrt(2 / (rate_hz * length * 3 / 8)))
    parts *= parts
    power = parts[:, 0] + parts[:, 1]
    if 2 * band.high_hz == rate_hz:
        power[-1] /= 2  # the Nyquist bin has no mirror image to count twice
    power += FLOOR_UV2_PER_HZ
    np.log(power, out=power)  # several times as fast as log10
    power *= 10 / math.log(10)
    return power


def _near_zero(rows: Samples) -> NDArray[np.float32]:
    """Each row minus its first sample. Integers are exact in float32; float64 is not."""
    shifted: Samples = rows.astype(np.float64 if rows.dtype == np.float64 else np.float32)
    shifted -= shifted[:, :1].copy()
    return shifted.astype(np.float32, copy=False)


def _by_halves(halves: Samples, first_bin: int, bins: int) -> NDArray[np.float32]:
    """Real and imaginary parts, (bins, 2, windows), when each window is two of `halves` in a row.

    Neighbouring windows share a half, so each half is transformed once, unwindowed. The Hann
    window is then three taps along frequency. That halves the arithmetic and copies no frames.
    """
    basis, of_ones = _plain_basis(halves.shape[1], first_bin - 1, bins + 2)
    each = (basis @ _near_zero(halves).T).reshape(bins + 2, 2, -1)
    even, odd = slice((first_bin - 1) % 2, None, 2), slice(first_bin % 2, None, 2)
    both = np.empty((bins + 2, 2, len(halves) - 1), np.float32)
    np.add(each[even, :, :-1], each[even, :, 1:], out=both[even])
    np.subtract(each[odd, :, :-1], each[odd, :, 1:], out=both[odd])
    # The halves were shifted by different amounts. The step between them has odd bins only.
    steps = np.diff(halves[:, 0].astype(np.float64)).astype(np.float32)
    both[odd] -= of_ones[odd] * steps
    if first_bin == 1:
        both[0] = 0  # removes the window's mean
    parts = both[1:-1] + both[1:-1]
    parts -= both[2:]
    parts -= both[:-2]
    return parts


@lru_cache(maxsize=8)
def _plain_basis(half: int, first_bin: int, bins: int) -> tuple[Samples, Samples]:
    """A quarter of the DFT of a window's first half, (2 bins, half), and that of a row of ones."""
    angles = np.outer(np.arange(first_bin, first_bin + bins), np.arange(half) * np.pi / half)
    basis = np.stack([np.cos(angles), np.sin(angles)], axis=1) / 4
    of_ones = basis.sum(axis=2, keepdims=True)
    return basis.reshape(-1, half).astype(np.float32), of_ones.astype(np.float32)


@lru_cache(maxsize=8)
def _windowed_basis(rate_hz: float, band: Spectrogram) -> Samples:
    """Mean removal, the window and the DFT at the band's frequencies, as (2 bins, length)."""
    length = window_length(rate_hz, band)
    hann = np.sin(np.pi * np.arange(length) / length) ** 2
    angles = np.outer(band.frequencies_hz, 2 * np.pi * np.arange(length) / rate_hz)
    basis = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, length) * hann
    return (basis - basis.mean(axis=1, keepdims=True)).astype(np.float32)
