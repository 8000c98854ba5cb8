import numpy as np
import pytest

from sominfer.featurize.detectors.artefacts import gross_movement, mains_hum
from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.spectrogram import power_db, window_starts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def eeg_uv(seconds, rate_hz):
    white = np.fft.rfft(np.random.default_rng(0).normal(size=rate_hz * seconds))
    hz = np.fft.rfftfreq(rate_hz * seconds, 1 / rate_hz)
    brown = np.fft.irfft(white / np.maximum(hz, 1))
    return 15 * brown / brown.std()


def hum_uv(seconds, rate_hz, hz, uv):
    angle = 2 * np.pi * hz * np.arange(seconds * rate_hz) / rate_hz + 1
    return uv * (np.sin(angle) + 0.1 * np.sin(3 * angle))


def hum_s(samples, rate_hz, min_fraction=0.999):
    edges = np.arange(0, samples.size + 1, rate_hz)
    return np.flatnonzero(mains_hum(samples, edges, rate_hz, min_fraction, 1.0)).tolist()


def movement(samples, rate_hz, usable=None):
    amplitude = np.ptp(samples.reshape(-1, rate_hz), axis=1)
    starts = window_starts(0, amplitude.size, rate_hz, Spectrogram())
    power = power_db(samples, starts, rate_hz, 1.0, Spectrogram())
    usable = np.ones(amplitude.size, bool) if usable is None else usable
    return gross_movement(amplitude, power, usable, Spectrogram().movement_ratio)


@pytest.mark.parametrize("rate_hz", [100, 125, 200, 512])
@pytest.mark.parametrize(("hz", "uv", "noise_uv"), [(50, 300, 3), (49.9, 30, 1), (60.05, 1000, 1)])
def test_the_seconds_in_which_a_lead_holds_only_hum_are_masked(rate_hz, hz, uv, noise_uv):
    lead = eeg_uv(60, rate_hz)
    noise = np.random.default_rng(1).normal(0, noise_uv, 20 * rate_hz)
    lead[20 * rate_hz : 40 * rate_hz] = hum_uv(20, rate_hz, hz, uv) + noise
    assert hum_s(lead + 4000, rate_hz) == list(range(20, 40))
    assert hum_s(lead, rate_hz, min_fraction=1) == []


@pytest.mark.parametrize("rate_hz", [64, 100, 128, 256])
def test_hum_on_top_of_an_eeg_is_kept_and_so_is_a_pure_rhythm(rate_hz):
    assert hum_s(eeg_uv(60, rate_hz) + hum_uv(60, rate_hz, 50, 150), rate_hz) == []
    assert hum_s(hum_uv(60, rate_hz, 10, 50), rate_hz) == []
    assert hum_s(np.zeros(60 * rate_hz), rate_hz) == []


def test_a_movement_is_masked_but_not_a_k_complex_a_slow_wave_or_an_arousal():
    lead, noise = eeg_uv(900, 100).reshape(900, 100), np.random.default_rng(1).normal
    lead[100:106] += noise(0, 1, (6, 100)) * np.array([[30, 30, 100, 100, 100, 30]]).T
    lead[300:302] -= 200 * np.sin(np.linspace(0, 2 * np.pi, 200)).reshape(2, 100)
    lead[500:530] += 150 * np.sin(2 * np.pi * np.arange(100) / 100)
    lead[700:710] += noise(0, 15, (10, 100))
    assert np.flatnonzero(movement(lead.ravel(), 100)).tolist() == list(range(100, 106))


def test_a_long_flat_stretch_does_not_make_the_eeg_beside_it_a_movement():
    lead, usable = eeg_uv(600, 100), np.arange(600) >= 560
    lead[:56_000] = 0
    assert not movement(lead, 100, usable).any()
    assert not movement(lead[-100:], 100).any()


def test_on_a_real_night_movement_is_masked_in_wake_and_never_in_n2_n3_or_rem(shared):
    import edfio

    folder = shared / "data/ucddb-eeg"
    lead = 100 * edfio.read_edf(folder / "whole-night/ucddb018.edf").signals[0].data
    codes = np.loadtxt(folder / "stages/ucddb018_stage.txt").repeat(30)
    moving = movement(lead, 128)
    assert 0.01 < moving[codes == 0].mean() < 0.03
    assert not moving[np.isin(codes, (1, 3, 4, 5))].any()
    assert hum_s(lead, 128) == []
