import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ingest_tools import night_of, noise, save_edf, scipy_db
from ruamel.yaml import YAML

from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.spectrogram import power_db, window_starts


def as_raw(rate, **microvolts):
    info = mne.create_info(list(microvolts), rate, "eeg")
    return mne.io.RawArray(np.stack(list(microvolts.values())) * 1e-6, info, verbose="error")


def test_a_new_studys_features_file_states_every_default():
    written = YAML(typ="safe").load(Recipe().as_yaml())
    assert written == Recipe().blocks()
    assert (written["eeg"]["high_hz"], written["ecg"]["high_hz"]) == (32, 11)


@given(
    rate=st.sampled_from([64, 100, 125, 128, 200, 250, 500, 512]),
    offset=st.sampled_from([0, 300, -30_000]),
    seconds=st.integers(2, 9),
    seed=st.integers(0, 99),
)
def test_power_matches_scipy_at_any_rate_and_offset(rate, offset, seconds, seed):
    samples = (noise(seconds, rate, seed, size=200) + offset).round().astype(np.int16)
    starts = window_starts(0, seconds, rate, Spectrogram())
    found = power_db(samples, starts, rate, 0.1, Spectrogram())
    np.testing.assert_allclose(found, scipy_db(0.1 * samples, rate, 64), atol=0.02)


def test_another_recipe_matches_scipy():
    from scipy.signal import periodogram

    band = Spectrogram(low_hz=1, high_hz=20, step_hz=0.25, window_s=4)
    samples = noise(12, 100)
    found = power_db(samples, window_starts(0, 12, 100, band), 100, 1, band)
    expected = periodogram(samples[350:750], 100, "hann")[1][4:81]
    np.testing.assert_allclose(found[:, 5], 10 * np.log10(expected), atol=0.02)


def test_blocks_leave_no_seam(tmp_path):
    file = save_edf(tmp_path / "long.edf", 128, EEG=noise(2100))
    volts = mne.io.read_raw_edf(file, verbose="error").get_data()[0]
    found = night_of(file)[0].signals["eeg"]
    np.testing.assert_allclose(found, scipy_db(1e6 * volts, 128, 64), atol=0.1)


@pytest.mark.parametrize(
    ("file", "role", "label"),
    [
        ("psg-samples/Osas2002.edf", "eeg", "EEG C4-M1"),
        ("psg-samples/Osas2002.edf", "ecg", "ECG"),
        ("psg-samples/nox_a1.edf", "eeg", "C4-M1"),
        ("psg-samples/nox_a1.edf", "ecg", "ECG"),
        ("psg-samples/sleepedf_SC4001E0_5min.edf", "eeg", "EEG Fpz-Cz"),
        ("psg-samples/openbci_cosleep.bdf", "eeg", "C4"),
        ("eegmat/edf/Subject00_1.edf", "eeg", "EEG C4"),
        ("eegmat/edf/Subject00_1.edf", "ecg", "ECG ECG"),
    ],
)
def test_real_spectrograms_match_scipy_on_mnes_samples(shared, file, role, label):
    raw = mne.io.read_raw(shared / "data" / file, include=[label], verbose="error")
    found = night_of(shared / "data" / file, **{role: label})[0].signals[role]
    expected = scipy_db(1e6 * raw.get_data()[0], round(raw.info["sfreq"]), len(found))
    np.testing.assert_allclose(found, expected, atol=0.1)


@pytest.mark.parametrize(
    "rates",
    ["shhs", "modern", (64, 100, 8), (100, 125, 25), (199, 333, 13), (1000, 2048, 200)],
    ids=str,
)
def test_planted_truths_land_in_the_right_bin_row_and_second(bench, tmp_path, monkeypatch, rates):
    maker = bench("make_night")
    if isinstance(rates, tuple):
        roles = {"eeg": rates[0], "decoy": rates[0], "ecg": rates[1]}
        montage = [
            maker.Channel(**vars(c) | {"rate": roles.get(c.role, rates[2])})
            for c in maker.MONTAGES["modern"]
        ]
        monkeypatch.setitem(maker.MONTAGES, rates, montage)
    truth = maker.write_night(tmp_path / "night.edf", 200, 0, rates)
    night, warnings = night_of(tmp_path / "night.edf", spo2=[], eog=[], emg=[])
    eeg, ecg, breathing = (night.signals[n].astype(float) for n in ("eeg", "ecg", "breathing"))
    assert (eeg.shape, ecg.shape, breathing.shape) == ((64, 200), (22, 200), (3, 2000))
    assert not warnings and all(mask.all() for mask in night.masks.values())

    def row(hz):
        return round(2 * hz) - 1

    power, event = (10 ** (eeg / 10)).mean(1), truth["event"]
    tone = row(truth["eeg"]["hz"])
    assert power.argmax() == tone
    assert 0.5 * power[tone - 1 : tone + 2].sum() == pytest.approx(20**2 / 2, rel=0.05)
    assert eeg[row(event["eeg_hz"])].argmax() == event["second"]
    assert ecg[row(event["ecg_hz"])].argmax() == event["second"]
    for trace, name in zip(breathing, ("airflow", "abdomen", "thorax"), strict=True):
        spectrum = np.fft.rfft(trace - trace.mean())
        peak = np.abs(spectrum).argmax()
        assert peak / 200 == truth["breathing_hz"][name]
        spectrum[peak] = 0
        assert np.fft.irfft(spectrum).argmax() == 10 * event["second"] + 5


@pytest.mark.parametrize("rate", [99.5, 249.89])
def test_a_fractional_rate_keeps_frequency_and_time(rate):
    t = np.arange(round(1500 * rate)) / rate
    burst = 80 * np.sin(2 * np.pi * 25 * t) * (np.abs(t - 1400.5) < 0.3)
    samples = 20 * np.sin(2 * np.pi * 10 * t) + burst + noise(len(t), 1, size=1)
    eeg = night_of(as_raw(rate, EEG=samples))[0].signals["eeg"]
    assert (eeg[:, 5].argmax(), eeg[49].argmax()) == (19, 1400)


def test_breathing_is_not_aliased():
    t = np.arange(60 * 100) / 100
    trace = np.sin(2 * np.pi * 0.25 * t) + np.sin(2 * np.pi * 9.5 * t)
    airflow = night_of(as_raw(100, Airflow=trace))[0].signals["breathing"][0].astype(float)
    spectrum = np.abs(np.fft.rfft(airflow))
    assert spectrum[30] < 0.01 * spectrum[15]


def test_a_derivation_is_the_difference_of_its_electrodes():
    c4, m1 = noise(10), noise(10, seed=1)
    found = night_of(as_raw(128, M1=m1, C4=c4))[0].signals["eeg"]
    np.testing.assert_allclose(found, scipy_db(c4 - m1, 128, 64), atol=0.1)


def test_invert_flips_a_breathing_trace():
    raw = as_raw(10, Airflow=noise(31, 10)[:301])
    plain = night_of(raw)[0].signals["breathing"]
    flipped = night_of(raw, airflow={"label": "Airflow", "invert": True})[0].signals["breathing"]
    assert np.corrcoef(plain[0], flipped[0])[0, 1] < -0.999


@pytest.mark.parametrize(
    "fault",
    [np.zeros(1280), 500 * np.sign(noise(10, seed=1)), noise(10, seed=1, size=0.1)],
    ids=["flat", "clipped", "disconnected"],
)
def test_a_bad_stretch_is_masked_in_its_own_seconds_and_channel(tmp_path, fault):
    eeg = noise(60)
    eeg[20 * 128 : 30 * 128] = fault
    night, _ = night_of(save_edf(tmp_path / "n.edf", 128, EEG=eeg, ECG=noise(60, size=80)))
    assert np.flatnonzero(~night.masks["eeg"]).tolist() == list(range(20, 30))
    assert night.masks["ecg"].all()


def test_an_apnoea_is_kept_and_a_lost_sensor_is_masked():
    t = np.arange(9000) / 10
    trace = np.sin(2 * np.pi * 0.25 * t) * np.where((t // 60 == 1) | (t >= 600), 0.01, 1)
    mask = night_of(as_raw(10, Airflow=trace))[0].masks["breathing"]
    assert mask[0, :600].all() and not mask[0, 601:].any() and not mask[1:].any()


def test_a_dead_lead_gives_way_to_the_next_and_says_so(tmp_path):
    file = save_edf(tmp_path / "n.edf", 128, **{"C4-M1": np.zeros(2560), "C3-M2": noise(20)})
    night, [warning] = night_of(file)
    assert night.masks["eeg"].all()
    assert "flat" in warning and '"C3-M2" is used' in warning
