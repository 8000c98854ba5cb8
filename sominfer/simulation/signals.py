"""One simulated night's waveforms, from a person's traits.

Each modality depends on its own traits alone, so that the oracle stays the best possible answer
when a model leaves a modality out. Shares of the night are exact rather than drawn, so that ten
minutes reveal the traits nearly as well as eight hours.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import expit

from sominfer.featurize.scoring import EPOCH_S

Wave = NDArray[np.floating]

WAKE, LIGHT, DEEP, REM = range(4)
CYCLE_SECONDS = 5400
APNOEA_SECONDS = 22
MIN_EPOCHS = 3
MAX_EVENING_FRACTION = 0.08
OXYGEN_LAG_S, OXYGEN_RECOVERY_S = 12, 10
DROP_OUTS_AN_HOUR = 2


class Rates(NamedTuple):
    eeg_hz: int
    ecg_hz: int
    breathing_hz: int


class SimulatedNight(NamedTuple):
    """signals: by SHHS label. EEG is in µV, ECG in mV and SaO2 in %; breathing has no unit.

    stages: (seconds,) the true stage, which changes at any second. It fills whole epochs.
    apnoeas: (events, 2) the first second of each, and the second after its last.
    """

    signals: dict[str, Wave]
    stages: NDArray[np.intp]
    apnoeas: NDArray[np.intp]
    lights_off_s: int


def simulate_night(
    traits: dict[str, float], in_bed_s: int, rates: Rates, rng: np.random.Generator
) -> SimulatedNight:
    """Some wake with the lights on, and then the whole epochs nearest to `in_bed_s`."""
    epochs = max(MIN_EPOCHS, round(in_bed_s / EPOCH_S))
    lights_off_s = EPOCH_S * int(rng.integers(1, 2 + int(MAX_EVENING_FRACTION * epochs)))
    in_bed = hypnogram(traits["slow_waves"], EPOCH_S * epochs, rng)
    stages = np.r_[np.full(lights_off_s, WAKE), in_bed]
    pulse_bpm = _pulse(traits["heart_rate"], stages, rng)
    apnoeic = _apnoeas(traits["apnoea"], stages, rng)
    apnoeas = np.flatnonzero(np.diff(apnoeic, prepend=0, append=0)).reshape(-1, 2)
    eeg = _eeg(traits["slow_waves"], traits["spindles"], stages, rates.eeg_hz, rng)
    signals = {
        "SaO2": _saturation(apnoeas, stages.size, rng),
        "H.R.": pulse_bpm,
        "EEG(sec)": 0.8 * eeg + 4 * rng.standard_normal(eeg.size, np.float32),
        "ECG": _ecg(traits["heart_rate"], pulse_bpm, rates.ecg_hz, rng),
        "EEG": eeg,
        **_breathing(traits["apnoea"], apnoeic, rates.breathing_hz, rng),
    }
    return SimulatedNight(signals, stages, apnoeas, lights_off_s)


def hypnogram(slow_waves: float, seconds: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Each second's stage. A night shorter than a sleep cycle holds one compressed cycle."""
    deep = 0.5 * expit(0.5 * slow_waves)
    cycles = max(1, round(seconds / CYCLE_SECONDS))
    shares = []
    for before in rng.uniform(0.3, 0.7, cycles):
        light = 0.72 - deep
        shares += [0.1, before * light, deep, (1 - before) * light, 0.18]
    ends = np.cumsum(shares) * seconds / cycles
    order = np.tile([WAKE, LIGHT, DEEP, LIGHT, REM], cycles)
    return order[np.searchsorted(ends, np.arange(seconds) + 0.5)]


def _ramp(by_second: NDArray[np.number] | NDArray[np.bool_], rate_hz: int) -> Wave:
    """Values at one a second, interpolated linearly to `rate_hz`."""
    start = by_second.astype(np.float32)
    rise = np.diff(start, append=start[-1])
    return (start[:, None] + rise[:, None] * np.arange(rate_hz, dtype=np.float32) / rate_hz).ravel()


def _noise(
    size: int, rate_hz: int, centre_hz: float, width_hz: float, rng: np.random.Generator
) -> Wave:
    """Noise of variance 1 whose power falls off as 1/f² on both sides of a peak."""
    padded = fft.next_fast_len(size, real=True)
    hz = fft.rfftfreq(padded, 1 / rate_hz).astype(np.float32)
    gain = hz / np.sqrt((hz**2 + 0.04) * (1 + ((hz - centre_hz) / width_hz) ** 2))
    white = rng.standard_normal(2 * hz.size, np.float32).view(np.complex64)
    wave = fft.irfft(white * gain, padded)[:size]
    return wave / wave.std()


def _eeg(
    slow_waves: float,
    spindles: float,
    stages: NDArray[np.intp],
    rate_hz: int,
    rng: np.random.Generator,
) -> Wave:
    size = stages.size * rate_hz
    delta_uv = np.array([3, 8, 17, 4]) * np.exp(0.2 * slow_waves)
    eeg = 9 * _noise(size, rate_hz, 0, 5, rng)
    eeg += _ramp(delta_uv[stages], rate_hz) * _noise(size, rate_hz, 1.2, 0.3, rng)
    eeg += _ramp(9 * (stages == WAKE), rate_hz) * _noise(size, rate_hz, 9.5, 0.3, rng)

    non_rem = np.flatnonzero(np.isin(stages, (LIGHT, DEEP)))
    count = round(non_rem.size / 60 * 14 * expit(0.5 * spindles))
    starts = non_rem[_spread(count, non_rem.size, rng)] * rate_hz + rng.integers(0, rate_hz, count)
    time = np.arange(int(1.5 * rate_hz)) / rate_hz
    burst = 20 * np.exp(0.25 * spindles) * np.hanning(time.size)
    waves = burst * np.sin(2 * np.pi * rng.normal(13, 0.5, (count, 1)) * time)
    return rng.normal(1, 0.03) * (eeg + _place(waves, starts, size))


def _spread(count: int, size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """`count` places below `size`, each early in a slot of its own, so that events stay apart."""
    return ((np.arange(count) + rng.uniform(0, 0.4, count)) * size / max(count, 1)).astype(np.intp)


def _place(waves: Wave, starts: NDArray[np.intp], size: int) -> Wave:
    """The sum of (events, samples) waves, each beginning at its own start."""
    places = starts[:, None] + np.arange(waves.shape[1])
    return np.bincount(places.ravel(), waves.ravel(), size)[:size].astype(np.float32)


def _pulse(heart_rate: float, stages: NDArray[np.intp], rng: np.random.Generator) -> Wave:
    by_stage = np.array([5, 0, 0, 3])[stages]
    return 63 * np.exp(0.11 * heart_rate) + by_stage + 2 * _noise(stages.size, 1, 0.1, 0.05, rng)


def _ecg(heart_rate: float, pulse_bpm: Wave, rate_hz: int, rng: np.random.Generator) -> Wave:
    beats_so_far = np.r_[0, np.cumsum(pulse_bpm / 60)]
    beats = np.arange(rng.uniform(), beats_so_far[-1])
    onsets_s = np.interp(beats, beats_so_far, np.arange(beats_so_far.size))
    time = np.arange(int(0.65 * rate_hz)) / rate_hz
    t_wave_mv = 0.22 * np.exp(-0.2 * heart_rate)
    # P, Q, R, S and T: height in mV, then centre and width in seconds.
    bumps = [
        (0.08, 0.06, 0.02),
        (-0.08, 0.19, 0.008),
        (0.85, 0.22, 0.011),
        (-0.15, 0.25, 0.009),
        (t_wave_mv, 0.48, 0.045),
    ]
    beat = np.sum([mv * np.exp(-0.5 * ((time - at) / width) ** 2) for mv, at, width in bumps], 0)
    size = pulse_bpm.size * rate_hz
    waves = rng.normal(1, 0.03, (beats.size, 1)) * beat
    ecg = _place(waves, (onsets_s * rate_hz).astype(np.intp), size)
    return rng.normal(1, 0.03) * ecg + 0.015 * rng.standard_normal(size, np.float32)


def _apnoeas(apnoea: float, stages: NDArray[np.intp], rng: np.random.Generator) -> Wave:
    """1 for each second without a breath."""
    asleep = np.flatnonzero(stages != WAKE)
    total_s = 0.45 * expit(0.7 * apnoea) * asleep.size
    count = max(1, round(total_s / APNOEA_SECONDS))
    starts = _spread(count, asleep.size, rng)
    lengths = np.diff(np.linspace(0, total_s, count + 1).round()).astype(int)
    apnoeic = np.zeros(stages.size)
    for start, length in zip(starts, lengths, strict=True):
        apnoeic[asleep[start : start + length]] = 1
    return apnoeic


def _saturation(apnoeas: NDArray[np.intp], seconds: int, rng: np.random.Generator) -> Wave:
    """Whole percents that fall for as long as each apnoea lasts, and 0 in a drop-out."""
    spo2 = rng.uniform(94.5, 98) + 0.25 * _noise(seconds, 1, 0, 0.01, rng).astype(float)
    for start, stop in apnoeas + OXYGEN_LAG_S:
        depth = 0.28 * (stop - start) * rng.lognormal(0, 0.12)
        at = np.arange(start, min(stop + OXYGEN_RECOVERY_S, seconds))
        spo2[at] -= np.interp(at, [start, stop, stop + OXYGEN_RECOVERY_S], [0, depth, 0])
    for start in rng.integers(0, seconds, rng.poisson(DROP_OUTS_AN_HOUR * seconds / 3600)):
        spo2[start : start + rng.integers(3, 15)] = 0
    return spo2.round()


def _breathing(
    apnoea: float, apnoeic: Wave, rate_hz: int, rng: np.random.Generator
) -> dict[str, Wave]:
    """In an obstructive apnoea the flow stops, while chest and belly pull against each other."""
    per_minute = 14.5 * np.exp(0.12 * apnoea) + 0.7 * _noise(apnoeic.size, 1, 0, 0.05, rng)
    turns = rng.uniform() + np.cumsum(_ramp(per_minute / 60, rate_hz), dtype=float) / rate_hz
    phase, blocked = 2 * np.pi * turns, _ramp(apnoeic, rate_hz)
    depth = 0.4 * (1 + 0.08 * _ramp(_noise(apnoeic.size, 1, 0, 0.05, rng), rate_hz))
    waves = {
        "THOR RES": (1 - 1.4 * blocked) * np.sin(phase),
        "ABDO RES": (1 - 0.5 * blocked) * np.sin(phase + 0.2),
        "AIRFLOW": (1 - 0.92 * blocked) * np.cos(phase),
    }
    return {
        label: rng.uniform(0.7, 1.3) * depth * wave + rng.normal(0, 0.015, wave.size)
        for label, wave in waves.items()
    }
