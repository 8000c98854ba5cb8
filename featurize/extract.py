"""Features and masks of chosen channels, computed block by block in bounded memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize import masks
from sominfer.featurize.masks import Extremes, Flags
from sominfer.featurize.recipe import Breathing, Recipe, Spectrogram
from sominfer.featurize.recording import Recording, Samples, sample_at
from sominfer.featurize.spectrogram import power_db, window_starts
from sominfer.featurize.waveform import Resampler, robust_scale
from sominfer.memory import reuse_freed_memory

BLOCK_SAMPLES = 2**18


class Mix(Protocol):
    """A signal as a weighted sum of channels' raw values. They share one rate."""

    @property
    def indices(self) -> tuple[int, ...]: ...
    @property
    def weights(self) -> tuple[float, ...]: ...


@dataclass(frozen=True)
class Trace:
    values: NDArray[np.float16]  # (bins, seconds), or (rate * seconds,) for a breathing row
    usable: Flags
    masked_s: dict[str, int]  # by cause; each second counts once
    swing: float  # the median swing in a usable second, in µV or else the channel's unit


def extract(recording: Recording, mixes: Mapping[str, Mix], recipe: Recipe) -> dict[str, Trace]:
    """One pass over the recording for all roles: "eeg", "ecg" and any breathing rows."""
    reuse_freed_memory()
    builders = {
        role: _Spectral(recording, mix, getattr(recipe, role))
        if role in ("eeg", "ecg")
        else _Breathing(recording, mix, recipe.breathing)
        for role, mix in mixes.items()
    }
    indices = sorted({index for mix in mixes.values() for index in mix.indices})
    window_s = math.ceil(max(recipe.eeg.window_s, recipe.ecg.window_s))
    fastest_hz = max(recording.channels[index].rate_hz for index in indices)
    block_s = min(1024, max(1, int(BLOCK_SAMPLES * 2 / window_s / fastest_hz)))
    for start_s in range(0, recording.seconds, block_s):
        stop_s = min(start_s + block_s, recording.seconds)
        from_s = max(0, start_s - window_s)
        raw = dict(zip(indices, recording.read(indices, from_s, stop_s + window_s), strict=True))
        for builder in builders.values():
            builder.add(raw, from_s, start_s, stop_s)
    return {role: builder.finish() for role, builder in builders.items()}


class _Builder:
    """What all roles share: mixing the channels, and judging each second."""

    def __init__(self, recording: Recording, mix: Mix) -> None:
        self.mix, self.seconds = mix, recording.seconds
        self.channels = [recording.channels[index] for index in mix.indices]
        self.rate_hz, self.step = self.channels[0].rate_hz, self.channels[0].step
        # One for each electrode, and in a derivation one more for their difference.
        count = 1 if len(self.channels) == 1 else len(self.channels) + 1
        self.extremes = [Extremes.empty(self.seconds) for _ in range(count)]

    def add(self, raw: Mapping[int, Samples], from_s: int, start_s: int, stop_s: int) -> None:
        origin = sample_at(from_s, self.rate_hz)
        edges = sample_at(np.arange(start_s, stop_s + 1), self.rate_hz) - origin
        parts = [raw[index] for index in self.mix.indices]
        for part, channel, extremes in zip(parts, self.channels, self.extremes, strict=False):
            extremes.measure(slice(start_s, stop_s), part, edges, channel.rails)
        signal = parts[0]
        if len(parts) > 1:
            ratio = self.mix.weights[1] / self.mix.weights[0]
            exact = ratio == -1 and signal.itemsize < 8
            signal = signal + parts[1] * (np.float32(ratio) if exact else np.float64(ratio))
            self.extremes[-1].measure(slice(start_s, stop_s), signal, edges, None)
        self.transform(masks.bridge_gaps(signal), origin, edges, slice(start_s, stop_s))

    def transform(self, signal: Samples, origin: int, edges: Samples, at: slice) -> None:
        raise NotImplementedError

    def faults(self, extremes: Extremes) -> dict[str, Flags]:
        raise NotImplementedError

    def judge(self) -> tuple[Flags, dict[str, int], float]:
        faults = self.faults(self.extremes[-1])
        if len(self.extremes) > 1:
            # A flat reference is normal: it may be the one that everything was recorded against.
            active, reference = map(self.faults, self.extremes[:2])
            faults["clipped"] = active["clipped"] | reference["clipped"]
            faults["flat"] = faults["flat"] | active["flat"]
        usable, masked_s = np.ones(self.seconds, np.bool_), {}
        for cause, flags in faults.items():
            if count := int(np.count_nonzero(flags & usable)):
                masked_s[cause] = count
                usable &= ~flags
        swings = np.sort((self.extremes[-1].high - self.extremes[-1].low)[usable])
        swing = swings[swings.size // 2] * abs(self.mix.weights[0]) if swings.size else 0
        return usable, masked_s, float(swing)


class _Spectral(_Builder):
    def __init__(self, recording: Recording, mix: Mix, band: Spectrogram) -> None:
        super().__init__(recording, mix)
        self.band = band
        self.values = np.empty((band.bins, self.seconds), np.float16)

    def transform(self, signal: Samples, origin: int, edges: Samples, at: slice) -> None:
        rate_hz = float(self.rate_hz)
        starts = window_starts(at.start, at.stop, rate_hz, self.band) - origin
        self.values[:, at] = power_db(signal, starts, rate_hz, self.mix.weights[0], self.band)

    def faults(self, extremes: Extremes) -> dict[str, Flags]:
        return masks.electrical_faults(extremes, self.mix.weights[0], self.step, self.band)

    def finish(self) -> Trace:
        return Trace(self.values, *self.judge())


class _Breathing(_Builder):
    def __init__(self, recording: Recording, mix: Mix, rules: Breathing) -> None:
        super().__init__(recording, mix)
        self.rules = rules
        self.resampler = Resampler(float(self.rate_hz), rules.rate_hz)

    def transform(self, signal: Samples, origin: int, edges: Samples, at: slice) -> None:
        self.resampler.add(signal[edges[0] : edges[-1]])

    def faults(self, extremes: Extremes) -> dict[str, Flags]:
        return masks.breathing_faults(extremes, self.step, self.rules)

    def finish(self) -> Trace:
        usable, masked_s, swing = self.judge()
        trace = self.resampler.finish(self.rules.rate_hz * self.seconds)
        if self.mix.weights[0] < 0:
            np.negative(trace, out=trace)
        scaled = robust_scale(trace, usable, self.rules.limit)
        if "missing" in masked_s:
            scaled.reshape(self.seconds, -1)[np.isnan(self.extremes[-1].low)] = 0
        return Trace(scaled.astype(np.float16), usable, masked_s, swing)
