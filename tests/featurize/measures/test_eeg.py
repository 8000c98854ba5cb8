"""Band power and wave rates against planted values."""

import numpy as np
import pytest
from scipy.signal import spectrogram

from sominfer.featurize.measures.eeg import band_power_measures, wave_measures
from sominfer.featurize.scoring import Scoring

STAGES = np.repeat(np.int8([2, 3, 4]), 100)
PLANTED = {"delta": (1.7, 40), "theta": (6, 10), "alpha": (10.2, 20), "sigma": (13.5, 6)}
PLANTED["beta"] = (22, 3)


@pytest.fixture(scope="module")
def planted():
    """One sinusoid in each band, at twice its amplitude in N3. The stages' seams are masked."""
    time = np.arange(301 * 100) / 100
    eeg = sum(uv * np.sin(2 * np.pi * hz * time) for hz, uv in PLANTED.values())
    eeg *= np.where((time >= 100) & (time < 200), 2, 1)
    hz, _, density = spectrogram(eeg, 100, "hann", 200, 100)
    usable = np.arange(300) % 100 < 98
    power_db = np.where(usable, 10 * np.log10(density[1:65] + 1e-10), 60_000)
    return power_db.astype(np.float16), hz[1:65], usable


def test_a_sinusoid_gives_half_its_squared_amplitude_in_its_band_and_stage(planted):
    found = band_power_measures(*planted, Scoring(STAGES), "c4")
    total = sum(uv**2 for _, uv in PLANTED.values())
    for band, (_, uv) in PLANTED.items():
        for period, gain in {"n2": 1, "n3": 4, "rem": 1, "nrem": 2.5, "all": 2}.items():
            assert found[f"c4_{band}_{period}_uv2"] == pytest.approx(gain * uv**2 / 2, rel=0.01)
            assert found[f"c4_{band}_{period}_relative"] == pytest.approx(uv**2 / total, rel=0.01)
    assert np.isnan(found["c4_delta_n1_uv2"])


def test_without_a_hypnogram_only_the_whole_window_has_power(planted):
    found = band_power_measures(*planted, Scoring(lights_off_s=200), "eeg")
    assert {name.split("_")[2] for name, value in found.items() if value > 0} == {"all"}
    assert found["eeg_delta_all_uv2"] == pytest.approx(800, rel=0.01)


@pytest.mark.parametrize(("rows", "lost"), [(slice(1, None), "delta"), (slice(58), "beta")])
def test_a_band_that_lacks_a_bin_is_unknown_and_so_is_relative_power(planted, rows, lost):
    power_db, hz, usable = planted
    found = band_power_measures(power_db[rows], hz[rows], usable, Scoring(), "eeg")
    known = {name for name, value in found.items() if not np.isnan(value)}
    assert known == {f"eeg_{band}_all_uv2" for band in PLANTED if band != lost}


def test_waves_are_counted_in_the_usable_minutes_of_their_stage():
    counts = np.zeros((2, 300), np.float16)
    counts[0, :100:10], counts[0, 200:], counts[1, 100:200] = 1, 1, 2
    found = wave_measures(counts, np.arange(300) >= 50, Scoring(STAGES), "eeg")
    assert found == {
        "eeg_spindles_n2_per_min": 6,
        "eeg_spindles_n3_per_min": 0,
        "eeg_spindles_n2n3_per_min": 2,
        "eeg_slow_waves_n2_per_min": 0,
        "eeg_slow_waves_n3_per_min": 120,
        "eeg_slow_waves_n2n3_per_min": 80,
    }
