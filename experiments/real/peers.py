"""What a careful researcher would write instead: hand-made features and scikit-learn."""

from itertools import pairwise
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import wfdb
from numpy.typing import NDArray
from scipy import signal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

Floats = NDArray[np.float64]

ECG_HZ, BEFORE, AFTER = 200, 60, 100
ECG_BAND = signal.butter(2, [0.5, 40], "band", fs=ECG_HZ, output="sos")
QRS_BAND = signal.butter(2, [8, 20], "band", fs=ECG_HZ, output="sos")
RHYTHM_EDGES_HZ = (0.004, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.4)
EEG_EDGES_HZ = (1, 4, 8, 13, 30, 45)
TREES = {"max_iter": 200, "learning_rate": 0.05, "max_depth": 4, "max_features": 0.3}


def ecg_features(record: Path) -> Floats:
    """Lead II's median beat at 100 Hz, and five statistics of the beat intervals."""
    samples, header = wfdb.rdsamp(str(record))
    lead = np.nan_to_num(samples[:, header["sig_name"].index("II")])
    ecg = signal.resample_poly(lead, ECG_HZ, int(header["fs"]))
    ecg = signal.sosfiltfilt(ECG_BAND, ecg)
    energy = np.convolve(signal.sosfiltfilt(QRS_BAND, ecg) ** 2, np.ones(ECG_HZ // 10), "same")
    height = 0.3 * np.percentile(energy, 98)
    peaks, _ = signal.find_peaks(energy, distance=0.3 * ECG_HZ, height=height)
    beats = [ecg[at - BEFORE : at + AFTER] for at in peaks if BEFORE <= at < len(ecg) - AFTER]
    if len(beats) < 3:
        return np.full((BEFORE + AFTER) // 2 + 5, np.nan)
    gaps = np.diff(peaks) / ECG_HZ
    rhythm = np.median(gaps), gaps.std(), np.median(abs(np.diff(gaps))), gaps.min(), gaps.max()
    return np.r_[np.median(beats, 0)[::2], rhythm]


def boosted_trees(features: Floats, label: pd.Series, new: Floats) -> Floats:
    """A label with two values gets the probability of the greater one."""
    known = label.notna().to_numpy()
    if label.nunique() == 2:
        classifier = HistGradientBoostingClassifier(**TREES, random_state=0)
        return classifier.fit(features[known], label[known]).predict_proba(new)[:, 1]
    regressor = HistGradientBoostingRegressor(**TREES, random_state=0)
    return regressor.fit(features[known], label[known]).predict(new)


def rhythm_features(record: Path) -> Floats:
    """Quantiles, over five-minute stretches, of each band's share of the beat intervals' power."""
    beats = wfdb.rdann(str(record), "qrs").sample / 100
    gaps = signal.medfilt(np.diff(beats).clip(0.4, 2), 5)
    at_2_hz = np.interp(np.arange(beats[1], beats[-1], 0.5), beats[1:], gaps)
    hz, _, power = signal.spectrogram(at_2_hz, 2, nperseg=600)
    bands = [power[(hz >= low) & (hz < high)].sum(0) for low, high in pairwise(RHYTHM_EDGES_HZ)]
    logs = np.log(np.array(bands) + 1e-7)
    shares = np.percentile(logs - logs.mean(0), [20, 50, 80], axis=1)
    return np.r_[shares.ravel(), gaps.mean(), np.log(gaps.std())]


def band_powers(file: Path) -> Floats:
    """Each lead's log power in five bands, as the median over 4 s pieces."""
    found = []
    for lead in edfio.read_edf(file).signals:
        rate = lead.sampling_frequency
        hz, power = signal.welch(lead.data, rate, nperseg=int(4 * rate), average="median")
        found += [power[(hz >= low) & (hz < high)].sum() for low, high in pairwise(EEG_EDGES_HZ)]
    return np.log(found)
