"""Simulated files, as MNE and scipy see them."""

from xml.etree import ElementTree

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.signal import find_peaks, welch

from sominfer.cli import main
from sominfer.featurize.measures.desaturations import find_desaturations
from sominfer.simulation.people import SCORES, TRAITS
from sominfer.simulation.signals import DEEP, WAKE, Rates, hypnogram, simulate_night
from sominfer.simulation.write import simulate


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    simulate(folder, people=24, seed=3)
    return folder


def channel(file, label):
    raw = mne.io.read_raw_edf(file, include=[label], verbose="error")
    return raw.get_data()[0], raw.info["sfreq"]


def measured(file):
    """What a sleep scorer would read off the night."""
    eeg, ecg, flow = (channel(file, label) for label in ("EEG", "ECG", "AIRFLOW"))
    hz, power = welch(*eeg, nperseg=512)
    beats = find_peaks(ecg[0], height=5e-4, distance=ecg[1] / 4)[0]
    breath = int(4 * flow[1])
    depth = flow[0][: len(flow[0]) // breath * breath].reshape(-1, breath).std(axis=1)
    return {
        "slow_waves": np.log(power[(hz > 0.5) & (hz < 2)].mean()),
        "spindles": np.log(power[(hz > 12) & (hz < 14)].mean()),
        "heart_rate": ecg[1] / np.diff(beats).mean(),
        "apnoea": (depth < 0.5 * np.percentile(depth, 90)).mean(),
    }


def test_each_trait_can_be_read_from_its_signal(cohort):
    truth = pd.read_csv(cohort / "truth.csv", index_col="id")
    found = pd.DataFrame([measured(cohort / "edf" / f"{name}.edf") for name in truth.index])
    correlations = found.set_axis(truth.index).corrwith(truth[found.columns])
    assert correlations.min() > 0.95, correlations


def test_nights_have_the_shhs_montage_at_both_sets_of_rates_and_vary_in_length(cohort):
    files = sorted(cohort.glob("edf/*.edf"))
    labels = ("EEG", "ECG", "AIRFLOW", "THOR RES", "ABDO RES")
    rates = {tuple(channel(file, label)[1] for label in labels) for file in files[:10]}
    assert rates == {(125, 250, 10, 10, 10), (128, 256, 8, 8, 8)}
    seconds = [len(channel(file, "SaO2")[0]) for file in files]
    assert 390 <= min(seconds) < 550 < 750 < max(seconds) <= 930
    assert b"Simulated" in files[0].read_bytes()[:256]


def scored(file):
    fields = ("EventConcept", "Start", "Duration")
    events = ElementTree.parse(file.with_name(f"{file.stem}-nsrr.xml")).iter("ScoredEvent")
    rows = [[event.findtext(field) for field in fields] for event in events]
    return [(concept, int(start), int(duration)) for concept, start, duration in rows]


def test_stages_fill_the_recording_in_whole_epochs_with_wake_until_lights_off(cohort):
    evenings, codes = set(), set()
    for file in cohort.glob("edf/*.edf"):
        events, seconds = scored(file), len(channel(file, "SaO2")[0])
        starts = {concept: start for concept, start, _ in events}
        stages = [event for event in events if event[0][-1].isdigit()]
        edges = np.cumsum([0] + [duration for *_, duration in stages])
        assert [*(start for _, start, _ in stages), seconds] == edges.tolist()
        assert not (edges % 30).any()
        assert stages[0][0] == "Wake|0"
        assert 0 < starts["Lights Off"] <= edges[1] < starts["Lights On"] == seconds
        evenings.add(starts["Lights Off"])
        codes |= {concept[-1] for concept, *_ in stages}
    assert len(evenings) > 1
    assert codes == set("01235")


def test_scored_apnoeas_are_where_the_airflow_stops(cohort):
    for file in sorted(cohort.glob("edf/*.edf"))[:5]:
        flow, rate_hz = channel(file, "AIRFLOW")
        flow = flow.reshape(-1, int(rate_hz))
        apnoeas = [(start, start + length) for name, start, length in scored(file) if "apn" in name]
        assert max(flow[start : stop - 1].std() for start, stop in apnoeas) < 0.25 * flow.std()


def test_each_apnoea_is_followed_by_a_desaturation_and_the_oximeter_drops_out_briefly():
    traits, rng = dict.fromkeys(TRAITS, 1.0), np.random.default_rng(0)
    night = simulate_night(traits, 3 * 3600, Rates(32, 64, 4), rng)
    spo2 = night.signals["SaO2"]
    nadirs_s = np.array([fall.nadir_s for fall in find_desaturations(spo2, spo2 > 0)])
    assert nadirs_s.size == pytest.approx(len(night.apnoeas), rel=0.03)
    lags_s = nadirs_s - night.apnoeas[np.searchsorted(night.apnoeas[:, 0], nadirs_s) - 1, 1]
    assert 5 < np.median(lags_s) < 15
    assert 0 < (spo2 == 0).mean() < 0.02


def test_the_sleep_window_does_not_depend_on_the_traits():
    low, high = (
        simulate_night(dict.fromkeys(TRAITS, z), 1800, Rates(32, 64, 4), np.random.default_rng(1))
        for z in (-2.0, 2.0)
    )
    assert low.lights_off_s == high.lights_off_s
    assert np.array_equal(low.stages == WAKE, high.stages == WAKE)


def test_a_seed_keeps_the_people_of_release_0_1_0(cohort):
    assert (cohort / "labels.csv").read_text().splitlines()[2] == (
        "simulated3-200002,M,61,A,53.7,56.3,55.8,68.1,44.9,63.2,42.7,44.6"
    )
    assert (cohort / "truth.csv").read_text().splitlines()[2] == (
        "simulated3-200002,M,61,-1.849335,0.687499,0.386307,-0.210587"
    )


def test_the_labels_do_not_give_the_traits_away(cohort):
    assert list(pd.read_csv(cohort / "labels.csv")) == ["id", "sex", "age", "site", *SCORES]


def test_a_whole_night_has_five_cycles_and_the_deep_sleep_of_a_short_one():
    rng = np.random.default_rng(0)
    whole, short = hypnogram(1.0, 7 * 3600, rng), hypnogram(1.0, 600, rng)
    assert (np.diff(whole == WAKE, prepend=False) & (whole == WAKE)).sum() == 5
    assert (whole == DEEP).mean() == pytest.approx((short == DEEP).mean(), abs=0.005)


def test_a_larger_cohort_begins_with_the_smaller_and_another_seed_shares_nobody(cohort, tmp_path):
    simulate(tmp_path, people=2, seed=3)
    for file in (tmp_path / "edf").iterdir():
        assert file.read_bytes() == (cohort / "edf" / file.name).read_bytes()
    ours = pd.read_csv(cohort / "labels.csv")
    theirs = simulate(tmp_path, 2, seed=4, minutes=2, overwrite=True)
    assert not set(ours.id) & set(theirs.id)
    assert not np.allclose(ours[list(SCORES)][:2], theirs[list(SCORES)])


def test_simulating_again_replaces_its_own_files_and_no_others(tmp_path):
    simulate(tmp_path, people=3, minutes=2)
    (tmp_path / "edf" / "mine.edf").write_text("keep")
    assert (
        main(["simulate", "--out", str(tmp_path), "--people=1", "--minutes=2", "--overwrite"]) == 0
    )
    names = sorted(file.name for file in (tmp_path / "edf").iterdir())
    assert names == ["mine.edf", "simulated0-200001-nsrr.xml", "simulated0-200001.edf"]


def test_a_folder_of_other_files_is_refused_untouched(tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("real")
    assert main(["simulate", "--out", str(tmp_path), "--people", "1"]) == 2
    assert "is not a simulated cohort" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["real"]


@pytest.mark.parametrize(
    "flag", ["--people=0", "--people=100001", "--minutes=1", "--minutes=nan", "--seed=-1"]
)
def test_a_number_out_of_range_is_refused_by_name(tmp_path, capsys, flag):
    assert main(["simulate", "--out", str(tmp_path / "new"), flag]) == 2
    assert f"error: {flag.split('=')[0]} is " in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_a_cohort_too_large_for_the_disk_is_refused_and_the_old_one_kept(
    tmp_path, capsys, monkeypatch
):
    simulate(tmp_path, people=1, minutes=2)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10**9}))
    assert (
        main(["simulate", "--out", str(tmp_path), "--people=100", "--minutes=480", "--overwrite"])
        == 2
    )
    assert "needs 3.2 GB, and 1.0 GB is free" in capsys.readouterr().err
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 1
