"""Each signal as a few series of one value a second. NaN marks a masked second."""

import math
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from sominfer.models.bin.spec import SignalInput

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

BAND_EDGES_HZ = (0, 2, 4, 8, 11, 16, 24, 48, math.inf)
SPECTRUM_BINS = 32
ENVELOPE_S = 5
RATE_S = 31
USUAL_EXPONENT = 1.7  # a sleeping EEG's power falls about as 1/f to this
NEPERS_PER_DB = math.log(10) / 10


def bands(input: SignalInput) -> dict[str, slice]:
    """A spectrogram's rows by band, for the bands that it reaches."""
    hz = input.frequencies_hz
    edges = np.searchsorted(hz, BAND_EDGES_HZ).tolist()
    return {
        f"{hz[start]:g}-{hz[end - 1]:g} Hz": slice(start, end)
        for start, end in pairwise(edges)
        if start < end
    }


def series_names(input: SignalInput) -> list[str]:
    if input.view == "spectrogram":
        return list(bands(input))
    parts = ("amplitude", "rate") if input.view == "waveform" else ("level",)
    return [f"{part} {row + 1}" for part in parts for row in range(input.shape.rows)]


def spectrum_rows(input: SignalInput) -> list[slice]:
    """A spectrogram's rows in at most SPECTRUM_BINS runs."""
    step = math.ceil(input.shape.rows / SPECTRUM_BINS)
    return [slice(row, row + step) for row in range(0, input.shape.rows, step)]


def gain_of(spectrum: Floats, input: SignalInput) -> np.float32:
    """The mean of a log spectrum, (bins,), which an amplifier's gain shifts.

    A slow lead has only the low, strong bins. Its mean is corrected by the usual slope, so that
    its bands stay comparable with those of other nights.
    """
    known = ~np.isnan(spectrum)
    usual = -USUAL_EXPONENT * np.log(input.frequencies_hz)
    return spectrum[known].mean() + np.float32(usual.mean() - usual[known].mean())


def as_float32(values: NDArray[np.float16]) -> Floats:
    # torch converts float16 ten times as fast as numpy does.
    return torch.tensor(values).float().numpy()


def series_of(values: Floats, usable: Flags, input: SignalInput) -> Floats:
    """(series, seconds), in the order of `series_names`. Power and amplitude are logarithms."""
    if input.view == "spectrogram":
        power = np.exp(NEPERS_PER_DB * values.clip(-120, 300))
        found = np.log([power[rows].mean(0) for rows in bands(input).values()])
    elif input.view == "waveform":
        found = _amplitude_and_rate(values, usable, input.shape.rate)
        usable = np.tile(usable, (2, 1))
    else:
        found = values
    return np.where(usable, found, np.nan)


def _amplitude_and_rate(values: Floats, usable: Flags, rate: int) -> Floats:
    """Each row's log variance over ENVELOPE_S, then its crossings of the local mean a second."""
    samples = np.where(usable[..., None], values.reshape(len(values), -1, rate), 0)
    average = np.full(rate, 1 / rate, np.float32)
    seconds = samples @ average
    mean = moving_mean(seconds, usable, ENVELOPE_S)
    variance = moving_mean(samples**2 @ average, usable, ENVELOPE_S) - mean**2
    above = seconds > mean
    crossings = np.diff(above, prepend=above[:, :1]).astype(np.float32)
    return np.r_[np.log(variance.clip(0) + 1e-2), moving_mean(crossings, usable, RATE_S)]


def moving_mean(values: Floats, usable: Flags, width: int) -> Floats:
    """The mean of the usable values in an odd `width` around each, along the last axis."""

    def sums(part: NDArray[np.generic]) -> NDArray[np.float64]:
        padded = np.pad(part, ((0, 0), (width // 2 + 1, width // 2)))
        running = padded.cumsum(1, dtype=np.float64)
        return running[:, width:] - running[:, :-width]

    return (sums(np.where(usable, values, 0)) / sums(usable).clip(1)).astype(np.float32)


def in_blocks(series: Floats, seconds: int) -> Floats:
    """(series, blocks, seconds), with the last block filled up by NaN."""
    padded = np.pad(series, ((0, 0), (0, -series.shape[1] % seconds)), constant_values=np.nan)
    return padded.reshape(len(series), -1, seconds)


def mean_of(values: Floats, least: int = 1) -> Floats:
    """The mean along the last axis, or NaN where fewer than `least` values are known."""
    known = ~np.isnan(values)
    count = known.sum(-1, dtype=np.float32)
    total = np.where(known, values, 0).sum(-1)
    return total / np.where(count >= least, count, np.nan)


def quantiles_of(values: Floats, levels: tuple[float, ...], least: int = 1) -> Floats:
    """(levels, rows) of the known values in each row, many times as fast as np.nanquantile."""
    if values.shape[1] == 0:
        return np.full((len(levels), len(values)), np.nan, np.float32)
    count = (~np.isnan(values)).sum(1)
    places = np.multiply.outer(levels, (count - 1).clip(0))
    ranked = np.sort(values, axis=1)  # NaN comes last
    rows = np.arange(len(values))
    low = ranked[rows, places.astype(np.intp)]
    high = ranked[rows, np.ceil(places).astype(np.intp)]
    found = low + places % 1 * (high - low)
    return np.where(count >= least, found, np.nan).astype(np.float32)
