"""Sleep spindles and slow waves in one EEG lead, counted by the second.

No threshold comes from the whole night, so wake elsewhere in the recording changes no count.
Spindles are judged as by Lacourse's A7, on relative sigma power and a local baseline. Slow waves
are judged as by Massimini, on zero crossings and amplitudes, with YASA's band and limits.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.detectors.artefacts import local_median, runs
from sominfer.featurize.masks import Mask
from sominfer.featurize.rules import WaveRules

RATE_HZ = 100
ROWS = ("spindles", "slow_waves")
FRAME_HZ = 10  # spindles are judged this often, on the three frames around
SLOW_RATE_HZ = 20
BASELINE_S = 30
CHUNK_S = 570  # with its margins it pads to 640 s, a fast length for the FFT
MARGIN_S = 20  # covers half the baseline, and the filters' ringing
MIN_SIGMA_UV = 0.5  # RMS. Rounding errors in a flat lead have a spectrum too
MAX_CREST_S = 1.0
EDGE_HZ = 1.5  # the width of the spindle filters' flanks


def count_waves(eeg_uv: NDArray[np.float32], usable: Mask, rules: WaveRules) -> NDArray[np.uint8]:
    """Counts, (2, seconds), of spindles by their peak and of slow waves by their trough.

    `eeg_uv` is (RATE_HZ * seconds,). A wave that touches a masked second is not counted.
    """
    counts = np.zeros((len(ROWS), usable.size), np.uint8)
    by_second = eeg_uv.reshape(usable.size, RATE_HZ)
    for start in range(0, usable.size, CHUNK_S):
        stop = min(start + CHUNK_S, usable.size)
        if not usable[start:stop].any():
            continue
        first, last = max(0, start - MARGIN_S), min(usable.size, stop + MARGIN_S)
        valid = usable[first:last]
        spectrum = _spectrum(_bridged(by_second[first:last], valid))
        for row, find in enumerate((_spindles, _slow_waves)):
            found = np.bincount(find(spectrum, valid, rules), minlength=valid.size)
            counts[row, start:stop] = found[start - first : stop - first]
    return counts


def _bridged(by_second: NDArray[np.float32], valid: Mask) -> NDArray[np.float32]:
    """The samples with a line through masked seconds, which would ring into their neighbours."""
    chunk = by_second.flatten()
    for start, stop in RATE_HZ * np.transpose(runs(~valid)):
        ends = [chunk[at] for at in (start - 1, stop) if 0 <= at < chunk.size]
        chunk[start:stop] = np.linspace(ends[0], ends[-1], stop - start)
    return chunk


def _spectrum(chunk: NDArray[np.float32]) -> NDArray[np.complexfloating]:
    """The chunk's Fourier transform, padded with a line from its last sample back to its first."""
    padded_s = 64 * (1 + (chunk.size // RATE_HZ + MARGIN_S) // 64)
    line = np.linspace(chunk[-1], chunk[0], padded_s * RATE_HZ - chunk.size, dtype=np.float32)
    return np.fft.rfft(np.append(chunk, line) - chunk[0], norm="forward")


def _band(
    spectrum: NDArray[np.complex64], low_hz: float, high_hz: float, edge_hz: float
) -> tuple[NDArray[np.complex64], int]:
    """The spectrum up to the band's end and zero below it, and the seconds that it spans."""
    padded_s = 2 * (spectrum.size - 1) // RATE_HZ
    gain = _gain(padded_s, low_hz, high_hz, edge_hz)
    return spectrum[: gain.size] * gain, padded_s


@lru_cache(maxsize=12)
def _gain(seconds: int, low_hz: float, high_hz: float, edge_hz: float) -> NDArray[np.float32]:
    """A half at each limit, on a raised cosine that is `edge_hz` wide."""
    hz = np.arange(round((high_hz + edge_hz / 2) * seconds)) / seconds
    inside = np.clip(np.minimum(hz - low_hz, high_hz - hz) / edge_hz + 0.5, 0, 1)
    return (np.sin(np.pi / 2 * inside) ** 2).astype(np.float32)


def _frame_power(
    spectrum: NDArray[np.complex64], low_hz: float, high_hz: float, seconds: int
) -> NDArray[np.float32]:
    """A band's mean square. Moved down to 0 Hz, it has the same envelope in far fewer samples."""
    band, padded_s = _band(spectrum, low_hz, high_hz, EDGE_HZ)
    band = band[int((low_hz - EDGE_HZ / 2) * padded_s) :]
    in_frame = math.ceil(band.size / padded_s / FRAME_HZ)
    analytic = np.fft.ifft(band, padded_s * FRAME_HZ * in_frame, norm="forward")
    rows = analytic.view(np.float32).reshape(-1, 2 * in_frame)[: seconds * FRAME_HZ]
    power = np.einsum("ij,ij->i", rows, rows) * np.float32(2 / in_frame)
    return np.convolve(power, np.full(3, 1 / 3, np.float32), "same")


def _spindles(spectrum: NDArray[np.complex64], valid: Mask, rules: WaveRules) -> NDArray[np.intp]:
    """The second of each spindle's peak."""
    sigma = _frame_power(spectrum, rules.spindle_low_hz, rules.spindle_high_hz, valid.size)
    broad = _frame_power(spectrum, 4.5, 30, valid.size)
    valid_frames = np.repeat(valid, FRAME_HZ)
    inside = (sigma > rules.spindle_fraction * broad) & (sigma > MIN_SIGMA_UV**2)
    usual = local_median(sigma, valid_frames, inside, BASELINE_S * FRAME_HZ, every=FRAME_HZ)
    inside &= sigma > rules.spindle_ratio**2 * usual
    # A spindle that wanes for a frame or two is still one spindle.
    starts, stops = runs(inside)
    apart = starts[1:] - stops[:-1] > 2
    starts = np.append(starts[:1], starts[1:][apart])
    stops = np.append(stops[:-1][apart], stops[-1:])
    lengths_s = (stops - starts) / FRAME_HZ
    kept = (lengths_s >= rules.spindle_min_s) & (lengths_s <= rules.spindle_max_s)
    kept &= _all_valid(valid_frames, starts, stops)
    peaks = [a + sigma[a:b].argmax() for a, b in zip(starts[kept], stops[kept], strict=True)]
    return np.array(peaks, np.intp) // FRAME_HZ


def _slow_waves(spectrum: NDArray[np.complex64], valid: Mask, rules: WaveRules) -> NDArray[np.intp]:
    """The second of each slow wave's trough. A wave is a negative half-wave and the next crest."""
    band, padded_s = _band(spectrum, 0.2, 1.6, 0.2)
    slow = np.fft.irfft(band, padded_s * SLOW_RATE_HZ, norm="forward")[: valid.size * SLOW_RATE_HZ]
    falls, rises = runs(slow < 0)
    starts, middles, stops = falls[:-1], rises[:-1], falls[1:]
    troughs = np.minimum.reduceat(slow, falls)[:-1]
    amplitudes = np.maximum.reduceat(slow, falls)[:-1] - troughs
    negative_s = (middles - starts) / SLOW_RATE_HZ
    kept = (troughs <= -rules.slow_trough_uv) & (stops - middles <= MAX_CREST_S * SLOW_RATE_HZ)
    kept &= (amplitudes >= rules.slow_min_uv) & (amplitudes <= rules.slow_max_uv)
    kept &= (negative_s >= rules.slow_min_s) & (negative_s <= rules.slow_max_s)
    kept &= _all_valid(np.repeat(valid, SLOW_RATE_HZ), starts, stops)
    lowest = [a + slow[a:b].argmin() for a, b in zip(starts[kept], middles[kept], strict=True)]
    return np.array(lowest, np.intp) // SLOW_RATE_HZ


def _all_valid(valid: Mask, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> Mask:
    masked = np.flatnonzero(~valid)
    return np.searchsorted(masked, starts) == np.searchsorted(masked, stops)
