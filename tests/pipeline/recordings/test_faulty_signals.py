"""A faulty signal gives the clean night's measures, or empty ones with the reason in `flags`."""

import edfio
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import signal

import sominfer as si
from sominfer.featurize.detectors import reasons

pytestmark = pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
RATE, SECONDS = 256, 600
TIMES_S = np.arange(RATE * SECONDS) / RATE
BANDS = ("delta", "theta", "alpha", "sigma", "beta")
SPINDLES, SLOW_WAVES = "eeg_spindles_n2_per_min", "eeg_slow_waves_n2_per_min"
BEATS_S = np.cumsum(np.random.default_rng(1).normal(0.9, 0.02, 660))


def bumps(times_s, width_s):
    nearest = times_s[np.searchsorted((times_s[1:] + times_s[:-1]) / 2, TIMES_S)]
    return np.exp(-0.5 * ((TIMES_S - nearest) / width_s) ** 2)


def tone(hz):
    return np.sin(2 * np.pi * hz * TIMES_S)


def sleeping_eeg(seed=0):
    """Three spindles and two slow waves a minute, over a falling spectrum."""
    white = np.random.default_rng(seed).normal(0, 4, TIMES_S.size)
    spindles = 25 * tone(13) * bumps(np.arange(5, SECONDS, 20.0), 0.3)
    since_s = (TIMES_S - 15) % 30
    slow_waves = -80 * np.sin(2 * np.pi * since_s / 1.2) * (since_s < 1.2)
    return signal.lfilter([1], [1, -0.95], white) + spindles + slow_waves


EEG = sleeping_eeg()
ECG = bumps(BEATS_S, 0.011) + 0.2 * bumps(BEATS_S + 0.28, 0.05) + EEG[::-1] / 4000


def channel(label, values, unit="uV", limits=None):
    reach = np.ceil(2 * np.abs(values).max())
    return edfio.EdfSignal(
        values,
        values.size // SECONDS,
        label=label,
        physical_dimension=unit,
        physical_range=limits or (-reach, reach),
    )


@pytest.fixture
def measure(tmp_path):
    """The measures of a night of N2 with these channels."""

    def run(*channels, settings="", edit=None):
        (tmp_path / "edf").mkdir(exist_ok=True)
        content = edfio.Edf(channels).to_bytes()
        (tmp_path / "edf/night.edf").write_bytes(edit(content) if edit else content)
        (tmp_path / "edf/night.eannot").write_text("N2\n" * (SECONDS // 30))
        (tmp_path / "cohort.yaml").write_text(f"source: edf\n{settings}")
        si.ingest(tmp_path / "cohort.yaml", tmp_path / "store.zarr")
        row = si.measures(tmp_path / "store.zarr").iloc[0].copy()
        row["flags"] = "" if pd.isna(row["flags"]) else row["flags"]
        return row

    return run


def powers(row, lead="eeg", kind="uv2"):
    return np.array([row[f"{lead}_{band}_n2_{kind}"] for band in BANDS])


def test_a_clean_night_has_its_planted_waves_and_no_flag(measure):
    row = measure(channel("C4-M1", EEG), channel("ECG", ECG, "mV"))
    assert row["flags"] == ""
    assert row[SPINDLES] == pytest.approx(3, abs=0.2)
    assert row[SLOW_WAVES] == pytest.approx(2, abs=0.1)
    assert row["ecg_rmssd_all_ms"] == pytest.approx(1000 * np.diff(BEATS_S, 2).std(), rel=0.05)


def test_inverting_the_leads_moves_no_measure(measure):
    upright, inverted = (
        measure(channel("C4-M1", sign * EEG), channel("ECG", sign * ECG, "mV")) for sign in (1, -1)
    )
    pd.testing.assert_series_equal(inverted, upright, rtol=1e-3)


def test_a_faint_burst_on_large_delta_waves_is_no_spindle(measure):
    assert measure(channel("C4-M1", EEG + 45 * tone(1.3)))[SPINDLES] == 0


@pytest.mark.parametrize(("hz", "from_s"), [(18, 0), (22.2, 0), (26.75, 300), (29, 0)])
def test_a_line_in_beta_is_bridged(measure, hz, from_s):
    clean = measure(channel("C4-M1", EEG))
    row = measure(channel("C4-M1", EEG + 4 * tone(hz) * (from_s <= TIMES_S)))
    np.testing.assert_allclose(powers(row), powers(clean), rtol=0.03)
    assert row[SPINDLES] == pytest.approx(3, abs=0.2)
    assert row["flags"] == f"eeg: {reasons.LINE}"


@pytest.mark.parametrize(("hz", "band"), [(6, "theta"), (10.2, "alpha"), (14, "sigma")])
def test_a_line_among_the_brains_rhythms_empties_its_band_in_any_lead(measure, hz, band):
    leads = channel("C4-M1", EEG), channel("O1", EEG + 12 * tone(hz))
    row = measure(*leads, settings="channels: {eeg2: O1}")
    expected = np.where(np.array(BANDS) == band, np.nan, powers(row))
    np.testing.assert_allclose(powers(row, "eeg2"), expected, rtol=0.01)
    assert np.isnan(row["eeg2_spindles_n2_per_min"])
    assert row["flags"] == f"eeg2: {reasons.LINE}"


def test_a_test_tone_keeps_its_power(measure):
    row = measure(channel("C4-M1", EEG / 10 + 20 * tone(10)))
    assert row["eeg_alpha_n2_uv2"] == pytest.approx(200, rel=0.02)


def test_an_alpha_rhythm_is_no_line(measure):
    narrow = signal.butter(2, (9.8, 10.2), "bandpass", fs=RATE, output="sos")
    alpha = signal.sosfilt(narrow, np.random.default_rng(2).normal(size=EEG.size))
    assert measure(channel("C4-M1", EEG + 15 * alpha / alpha.std()))["flags"] == ""


@pytest.mark.parametrize(("uv", "has_ecg"), [(30, True), (-60, True), (60, False), (-90, False)])
def test_each_band_is_right_or_empty_under_the_heartbeat(measure, uv, has_ecg):
    clean = powers(measure(channel("C4-M1", EEG)))
    row = measure(channel("C4-M1", EEG + uv * ECG), *[channel("ECG", ECG, "mV")] * has_ecg)
    known = ~np.isnan(powers(row))
    assert known[0] and not known[-1]
    np.testing.assert_allclose(powers(row)[known], clean[known], rtol=0.3)
    assert f"eeg: {reasons.HEARTBEAT.format('beta')}" in row["flags"]


@pytest.mark.parametrize("gain", [30, 15, 1 / 10, 1 / 30])
def test_a_wrong_scale_empties_what_is_in_microvolts_and_keeps_the_fractions(measure, gain):
    clean, row = (measure(channel("C4-M1", factor * EEG)) for factor in (1, gain))
    assert np.isnan([*powers(row), row[SLOW_WAVES]]).all()
    np.testing.assert_allclose(powers(row, kind="relative"), powers(clean, kind="relative"), 0.02)
    assert np.isnan(row[SPINDLES]) if gain < 1 else row[SPINDLES] == clean[SPINDLES]
    assert row["flags"] == f"eeg: {reasons.TOO_LARGE if gain > 1 else reasons.TOO_SMALL}"


def saturation(nadir=90):
    percent = np.full(SECONDS, 96.0)
    percent[200:280] -= (96 - nadir) * np.sin(np.pi * np.arange(80) / 80)
    return percent.round()


@pytest.mark.parametrize("off", [slice(0, 20), slice(350, 470), slice(500, None)], ids=str)
@pytest.mark.parametrize(
    ("code", "limits"), [(50, (50, 100)), (70, (70, 100)), (50, (0, 100)), (100, (0, 100))]
)
def test_an_oximeter_that_is_off_at_either_end_of_its_range_is_masked(measure, off, code, limits):
    percent = saturation()
    worn = np.delete(percent, off)
    percent[off] = code
    row = measure(channel("SpO2", percent, "%", limits))
    assert (row["spo2_lowest_pct"], row["t90_min"], row["flags"]) == (90, 0, "")
    assert row["spo2_valid_min"] == pytest.approx(worn.size / 60)
    assert row["spo2_mean_pct"] == pytest.approx(worn.mean(), abs=0.02)


def test_an_oximeter_that_was_never_on_gives_no_saturation(measure):
    row = measure(channel("C4-M1", EEG), channel("SpO2", np.full(SECONDS, 50.0), "%", (50, 100)))
    assert np.isnan(row["spo2_mean_pct"]) and row["flags"] == f"spo2: {reasons.MOSTLY_MASKED}"


def test_true_readings_at_either_end_of_the_range_count(measure):
    percent = saturation(nadir=68).clip(70)
    percent[300:] = np.arange(96, 396).clip(max=100)
    row = measure(channel("SpO2", percent, "%", (70, 100)))
    assert (row["spo2_valid_min"], row["t90_min"]) == (10, (percent < 90).sum() / 60)
    assert np.isnan(row["spo2_lowest_pct"]) and row["flags"] == f"spo2: {reasons.AT_FLOOR}"


@pytest.mark.parametrize("mv", [2, -4, 10])
@pytest.mark.parametrize(
    "leads_s", [[0.18], [0.22], [0.3], [0.05], [0.25, 0.05]], ids=lambda times: f"{times} s early"
)
def test_a_paced_heart_has_its_rate_and_no_variability(measure, leads_s, mv):
    ecg = ECG.copy()
    for lead_s in leads_s:
        ecg[np.round(RATE * (BEATS_S - lead_s)).astype(int)] += mv
    row = measure(channel("ECG", ecg, "mV"))
    assert row["ecg_hr_all_bpm"] == pytest.approx(60 / np.diff(BEATS_S).mean(), abs=0.3)
    assert np.isnan(row["ecg_rmssd_all_ms"]) and row["flags"] == f"ecg: {reasons.PACED}"


def split_night(label):
    breaths, on_cpap = 300 * tone(0.25), TIMES_S >= 350
    machine = 8.0 * on_cpap if "Press" in label else breaths * on_cpap
    return channel("Airflow", breaths * ~on_cpap), channel(label, machine, "")


@pytest.mark.parametrize("label", ["CFlow", "CPAP Flow", "CPress"])
def test_a_split_night_is_flagged(measure, label):
    assert measure(*split_night(label))["flags"] == f"recording: {reasons.SPLIT_NIGHT}"


@pytest.mark.parametrize("flow", [0, 300], ids=["never", "all night"])
def test_a_night_with_or_without_cpap_throughout_is_not_split(measure, flow):
    machine = channel("CFlow", flow * tone(0.25), "", (-500, 500))
    assert measure(channel("Airflow", 300 * tone(0.25)), machine)["flags"] == ""


@pytest.mark.parametrize(("rate", "bands"), [(20, 2), (32, 4), (50, 4)])
def test_a_slow_eeg_gives_the_bands_that_it_has(measure, tmp_path, rate, bands):
    clean = measure(channel("C4-M1", EEG))
    row = measure(channel("C4-M1", signal.resample(EEG, rate * SECONDS)))
    np.testing.assert_allclose(powers(row)[:bands], powers(clean)[:bands], rtol=0.03)
    assert np.isnan([*powers(row)[bands:], *powers(row, kind="relative"), row[SPINDLES]]).all()
    assert row["flags"] == f"eeg: {reasons.TOO_SLOW}"
    stored = zarr.open_group(tmp_path / "store.zarr", mode="r")["night/eeg"][:]
    assert np.isfinite(stored[:rate]).all() and np.isnan(stored[rate:]).all()


def test_a_lead_with_every_bin_comes_before_a_slower_one(measure):
    assert measure(channel("C4-M1", EEG[::8]), channel("C3-M2", EEG))["flags"] == ""


def with_field(at, text):
    return lambda content: content[:at] + text.ljust(8).encode() + content[at + 8 :]


@pytest.mark.parametrize(
    ("channels", "edit", "flag"),
    [
        ([channel("C4-M1", EEG, "")], None, f"eeg: {reasons.GUESSED_UNIT}"),
        ([channel("C4-M1", EEG), channel("ECG", ECG, "mm")], None, f"ecg: {reasons.REFUSED}"),
        ([channel("C4-M1", EEG * (TIMES_S < 200))], None, f"eeg: {reasons.MOSTLY_MASKED}"),
        (
            [channel("C4-M1", 0 * EEG, limits=(-1, 1)), channel("C3-M2", EEG)],
            None,
            f"eeg: {reasons.STAND_IN}",
        ),
        ([channel("C4-M1", EEG)], with_field(384, "9000"), f"eeg: {reasons.BEYOND_RANGE}"),
        (
            [channel("C4-M1", EEG)],
            with_field(236, "540"),
            f"recording: {reasons.UNCOUNTED_RECORDS}",
        ),
    ],
)
def test_what_is_assumed_or_lost_in_reading_is_flagged(measure, channels, edit, flag):
    assert measure(*channels, edit=edit)["flags"].startswith(flag)


def test_a_wfdb_lead_without_a_gain_is_flagged(tmp_path):
    (tmp_path / "a.hea").write_text(f"a 1 {RATE} {ECG.size}\na.dat 16 0 16 0 0 0 0 ECG\n")
    (200 * ECG).astype("<i2").tofile(tmp_path / "a.dat")
    si.ingest(tmp_path / "a.hea", tmp_path / "store.zarr")
    assert si.measures(tmp_path / "store.zarr")["flags"][0] == f"ecg: {reasons.DEFAULT_GAIN}"


def test_no_name_or_date_of_a_header_reaches_the_store(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    content = bytearray(edfio.Edf([channel("C4-M1", EEG, "")]).to_bytes())
    content[8:176] = b"Zebedee".ljust(80) + b"Startdate 17-MAR-1993 Zebedee".ljust(80) + b"17.03.93"
    (folder / "sound.edf").write_bytes(content)
    (folder / "version.edf").write_bytes(b"1" + content[1:])
    for extra in (16, 68, 76, 84, 176, 228, 236, 244):
        (folder / f"slipped{extra}.edf").write_bytes(content[:8] + b" " * extra + content[8:])
    (folder / "date.hea").write_text("date one 250 1000 22:00:00 17/03/1993\n")
    (folder / "comment.hea").write_text("comment 1 250 1000\nseen by Zebedee\n")
    (folder / "vision.vhdr").write_text("Zebedee 17.03.93\nZebedee\n")
    done = si.ingest({path.stem: path for path in folder.iterdir()}, tmp_path / "store.zarr")
    assert done.new == ["sound"] and len(done.set_aside) == 12
    stored = "".join(path.read_text() for path in (tmp_path / "store.zarr").rglob("zarr.json"))
    stored = stored.replace(str(tmp_path), "")
    assert not [text for text in ("Zebe", "17.03", "17/03", "03-17", "MAR") if text in stored]
