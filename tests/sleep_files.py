"""Short simulated nights with every signal, and their hypnograms."""

from datetime import time

import edfio
import numpy as np

STAGES = ["N1"] * 2 + ["N2"] * 6 + ["N3"] * 4 + ["R"] * 4


def _stretch(seconds, seed, bpm, slow_uv, spo2, breath):
    rng = np.random.default_rng(seed)
    t, slow_t = np.arange(100 * seconds) / 100, np.arange(10 * seconds) / 10
    from_beat = (t * bpm / 60 % 1 - 0.5) * 60 / bpm
    return {
        "C4-M1": slow_uv * np.sin(2 * np.pi * t) + rng.normal(0, 10, t.size),
        "ECG": 1000 * np.exp(-((from_beat / 0.015) ** 2)) + rng.normal(0, 5, t.size),
        "E1-M2": rng.normal(0, 15, t.size),
        "Chin": rng.normal(0, 10, t.size),
        "Airflow": breath * np.sin(2 * np.pi * 0.25 * slow_t) + rng.normal(0, 3, slow_t.size),
        "SpO2": np.full(seconds, float(spo2)),
    }


def write_night(file, seed=0, bpm=60, slow_uv=60, spo2=95, wake_s=0, hypnogram=True):
    """Eight minutes of sleep from 22:00 on, after `wake_s` of a wake that is quite unlike it."""
    channels = _stretch(30 * len(STAGES), seed, bpm, slow_uv, spo2, 50)
    # The last epoch of wake is the same however many come before it.
    for seconds in filter(None, (min(wake_s, 30), max(wake_s - 30, 0))):
        wake = _stretch(seconds, 99, 90, 0, 99, 120)
        channels = {label: np.r_[wake[label], values] for label, values in channels.items()}
    seconds = channels["SpO2"].size
    signals = [
        edfio.EdfSignal(
            values,
            values.size // seconds,
            label=label,
            physical_dimension="%" if label == "SpO2" else "uV",
            physical_range=(0, 100) if label == "SpO2" else (-2000, 2000),
        )
        for label, values in channels.items()
    ]
    file.parent.mkdir(exist_ok=True)
    edfio.Edf(signals, starttime=time(22)).write(file)
    if hypnogram:
        file.with_suffix(".eannot").write_text("\n".join(["W"] * (wake_s // 30) + STAGES) + "\n")
    return file
