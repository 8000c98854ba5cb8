"""Seconds of an electrical lead that hold only mains hum, or gross movement.

Both masks are narrow on purpose. Slow waves, K-complexes, spindles, eye movements, arousals and
QRS complexes stay, and so does hum on top of a good signal.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sominfer.featurize.masks import Mask, in_runs
from sominfer.featurize.recording import Samples
from sominfer.featurize.spectrogram import frames

MAINS_HZ = (50, 60)
MIN_HUM_RATE_HZ = 32  # a slower lead has too few samples in a second to tell hum from signal
MIN_ALIAS_HZ = 3  # hum that is aliased to less than this looks like drift, or like a slow wave
MOSTLY_HUM = 0.9  # of the variance
FAINT_UV = 2.0  # RMS. No brain or heart gives so little

MOVEMENT_RISE_DB = 15.0  # of the spectrogram's upper half, above its local median
LEAST_MOVEMENT_S = 2
BASELINE_S = 300  # the span of the local medians


def mains_hum(
    samples: Samples, edges: Samples, rate_hz: float, least_fraction: float, uv_per_unit: float
) -> Mask:
    """Mask, (seconds,), where 50 or 60 Hz and two harmonics explain `least_fraction` of variance.

    Second i is samples[edges[i]:edges[i + 1]], without NaN. Weaker hum counts too, if what
    is left is too faint to come from a brain or a heart.
    """
    starts = edges[:-1]
    hum = np.zeros(starts.size, np.bool_)
    if rate_hz < MIN_HUM_RATE_HZ or least_fraction == 1:
        return hum
    # A glance at the start of each second clears nearly all, at a tenth of the cost.
    glances = frames(samples, starts, max(16, round(rate_hz / 12)))
    least_energy = (min(least_fraction, MOSTLY_HUM) - 0.02) * _energy(glances)
    for mains_hz in MAINS_HZ:
        if abs(mains_hz - rate_hz * round(mains_hz / rate_hz)) < MIN_ALIAS_HZ:
            continue
        fitted = _hum_energy(glances, mains_hz / rate_hz, harmonics=3, degree=0)
        suspects = np.flatnonzero(fitted > least_energy)
        if suspects.size:
            rows = frames(samples, starts[suspects], int(rate_hz))
            energy = _energy(rows)
            fitted = _hum_energy(rows, mains_hz / rate_hz, harmonics=3, degree=2)
            # An aliased harmonic can fall on a rhythm of the body, so it is not enough alone.
            fundamental = _hum_energy(rows, mains_hz / rate_hz, harmonics=1, degree=2)
            is_hum = fitted > least_fraction * energy
            faint = (energy - fitted) * uv_per_unit**2 < rows.shape[1] * FAINT_UV**2
            is_hum |= faint & (fitted > MOSTLY_HUM * energy)
            hum[suspects] |= is_hum & (fundamental > energy / 2)
    return hum


def _energy(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row's sum of squares about its mean."""
    sums = rows @ np.ones(rows.shape[1], np.float32)
    return np.einsum("ij,ij->i", rows, rows) - sums**2 / rows.shape[1]


def _hum_energy(
    rows: NDArray[np.float32], cycles_per_sample: float, harmonics: int, degree: int
) -> NDArray[np.float32]:
    parts = _hum_basis(rows.shape[1], cycles_per_sample, harmonics, degree) @ rows.T
    return np.einsum("ij,ij->j", parts, parts)


@lru_cache(maxsize=64)
def _hum_basis(
    width: int, cycles_per_sample: float, harmonics: int, degree: int
) -> NDArray[np.float32]:
    """Orthonormal rows of zero mean that span the hum.

    Each sinusoid is scaled by a polynomial of `degree`, as the grid's frequency is never exact.
    """
    angles = 2 * np.pi * cycles_per_sample * np.outer(np.arange(1, harmonics + 1), range(width))
    sinusoids = np.concatenate([np.cos(angles), np.sin(angles)])
    powers = np.vander(np.linspace(-1, 1, width), degree + 1).T
    waves = (sinusoids[:, None] * powers).reshape(-1, width)
    # Aliases can coincide or vanish, as 50 Hz's sine does at 100 Hz.
    _, strengths, basis = np.linalg.svd(waves - waves.mean(1, keepdims=True), full_matrices=False)
    return basis[strengths > 1e-6 * strengths[0]].astype(np.float32)


def gross_movement(
    amplitude: NDArray[np.floating], power_db: NDArray[np.floating], usable: Mask, ratio: float
) -> Mask:
    """Mask, (seconds,), where a lead is far faster, and `ratio` times larger, than around it.

    amplitude: (seconds,) peak to peak, in any unit. power_db: (bins, seconds).
    Slow waves and eye movements are large but not fast, and arousals are fast but not large.
    """
    least = amplitude.min(where=usable, initial=np.inf)
    if not (amplitude > ratio * least).any():
        return np.zeros_like(usable)
    usual = local_median(amplitude.astype(np.float32), usable, amplitude > least, BASELINE_S)
    large = usable & (amplitude > ratio * usual)
    if not (large := in_runs(large, LEAST_MOVEMENT_S)).any():
        return large
    # Neighbouring bins overlap, so every other one says as much.
    fast_db = power_db[len(power_db) // 2 :: 2].astype(np.float32).mean(axis=0)
    raised = amplitude > np.sqrt(ratio) * usual
    rise_db = fast_db - local_median(fast_db, usable, raised, BASELINE_S)
    peak = in_runs(large & (rise_db > MOVEMENT_RISE_DB), LEAST_MOVEMENT_S)
    # A movement builds up and dies away, so it lasts while it stands out half as far.
    moving = raised & (rise_db > MOVEMENT_RISE_DB / 2)
    stretch = np.cumsum(np.diff(moving, prepend=False))
    return usable & np.isin(stretch, stretch[peak])


def local_median(
    values: NDArray[np.float32], valid: Mask, wanted: Mask, span: int, every: int = 10
) -> NDArray[np.float32]:
    """The median of every third valid value in the `span` around, renewed after `every` values.

    It is infinite where there is none, and may be where it is not `wanted`.
    """
    pads = (span - every) // 2, span
    padded = np.pad(np.where(valid, values, np.inf), pads, constant_values=np.inf)
    rows = np.flatnonzero(np.logical_or.reduceat(wanted, np.arange(0, values.size, every)))
    ranked = np.sort(sliding_window_view(padded, span)[every * rows, ::3], axis=1)
    medians = np.full(values.size // every + 1, np.inf, np.float32)
    medians[rows] = ranked[np.arange(rows.size), np.isfinite(ranked).sum(axis=1) // 2]
    return np.repeat(medians, every)[: values.size]
