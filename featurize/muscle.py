"""Chin EMG as one amplitude a second."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.detectors.artefacts import MAINS_HZ
from sominfer.featurize.recording import Samples
from sominfer.featurize.spectrogram import frames

ENVELOPE_BELOW_HZ = 20
FRAMES = 5  # a second. A cubic follows a frame of 0.2 s up to about 10 Hz


def emg_amplitude(
    samples: Samples, edges: Samples, rate_hz: float, uv_per_unit: float, offset_uv: float = 0.0
) -> NDArray[np.float32]:
    """RMS in µV above about 10 Hz and without mains hum, (seconds,).

    Second i is samples[edges[i]:edges[i + 1]]. A channel slower than ENVELOPE_BELOW_HZ is an
    envelope already, and gives its plain RMS. Only there does `offset_uv`, a raw zero, matter.
    """
    if rate_hz < ENVELOPE_BELOW_HZ:
        return _envelope(samples.astype(np.float64) * uv_per_unit + offset_uv, edges)
    width = int(rate_hz) // FRAMES
    rows = frames(samples, edges[:-1], FRAMES * width).reshape(-1, width)
    other = rows @ _not_muscle(width, rate_hz)
    energy = np.vecdot(rows, rows) - np.einsum("ij,ij->i", other, other)
    mean_square = np.maximum(energy, 0).reshape(-1, FRAMES).mean(axis=1) / width
    return np.sqrt(mean_square) * np.float32(abs(uv_per_unit))


@lru_cache(maxsize=8)
def _not_muscle(width: int, rate_hz: float) -> NDArray[np.float32]:
    """Orthonormal columns that span the cubics and the hum, or less in a frame that they fill."""
    rows = list(np.vander(np.linspace(-1, 1, width), min(4, width // 2)).T)
    for mains_hz in MAINS_HZ:
        if 2 * mains_hz < rate_hz:
            angles = 2 * np.pi * mains_hz / rate_hz * np.arange(width)
            rows += [np.cos(angles), np.sin(angles)]
    return np.linalg.qr(np.transpose(rows)).Q.astype(np.float32)


def _envelope(uv: NDArray[np.float64], edges: Samples) -> NDArray[np.float32]:
    """A second with no sample of its own holds the one before it."""
    if not uv.size:
        return np.full(edges.size - 1, np.nan, np.float32)
    lengths = np.diff(edges)
    seconds = np.repeat(np.arange(lengths.size), lengths)
    sums = np.bincount(seconds, uv[edges[0] : edges[-1]] ** 2, lengths.size)
    held = abs(uv[np.maximum(edges[:-1] - 1, 0)])
    return np.where(lengths > 0, np.sqrt(sums / np.maximum(lengths, 1)), held).astype(np.float32)
