import tracemalloc
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import edfio
import mne
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ingest_tools import night_of, noise, physical

import sominfer as si
from sominfer.cli import main
from sominfer.errors import SominferError
from sominfer.pipeline.recordings.find import find_recordings
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.pipeline.store.read import FeatureStore

BEDTIME = datetime(2020, 3, 1, 23, 59)


def save(file, at_s=0, rate=128, reach=500, unit="uV", dated=True, **samples):
    start = BEDTIME + timedelta(seconds=at_s)
    samples = samples or {"EEG": noise(10, rate)}
    shape = {"physical_dimension": unit, "physical_range": (-reach, reach)}
    file.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(
        [edfio.EdfSignal(x, rate, label=label, **shape) for label, x in samples.items()],
        recording=edfio.Recording(startdate=start.date() if dated else None),
        starttime=start.time(),
        annotations=[] if start.microsecond else None,
    ).write(file)
    return file


@pytest.mark.parametrize("dated", [True, False])
def test_a_night_cut_into_pieces_and_channels_has_the_features_of_the_whole(tmp_path, dated):
    whole = {name: noise(200, seed=i) for i, name in enumerate(("EEG", "ECG", "Airflow"))}
    files = [
        save(tmp_path / f"{name}{a}.edf", a, dated=dated, **{name: x[128 * a : 128 * b]})
        for name, x in whole.items()
        for a, b in ((130, 200), (0, 50), (50, 120))
    ]
    expected, _ = night_of(save(tmp_path / "whole.edf", **whole))
    night, _ = night_of(files)
    recorded, away = np.r_[:120, 130:200], np.r_[:118, 132:200]
    for name in ("eeg", "ecg"):
        np.testing.assert_allclose(
            night.signals[name][:, away], expected.signals[name][:, away], atol=0.04
        )
    for name in ("eeg", "ecg", "breathing"):
        np.testing.assert_array_equal(np.flatnonzero(night.masks[name][0]), recorded)
    flows = [n.signals["breathing"][0].reshape(200, -1)[away].ravel() for n in (night, expected)]
    assert np.corrcoef(flows)[0, 1] > 0.9999


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(1, 900)), min_size=2), st.data())
def test_any_block_of_any_pieces_holds_their_samples_in_place(pieces, data):
    expected, raws = np.empty(0), []
    for gap, length in pieces:
        expected = np.r_[expected, np.full(gap if raws else 0, np.nan)]
        values = expected.size + np.arange(length, dtype=float)
        raw = mne.io.RawArray(values[None], mne.create_info(1, 12.5), verbose="error")
        raw.set_meas_date(BEDTIME.replace(tzinfo=UTC) + timedelta(seconds=expected.size / 12.5))
        expected, raws = np.r_[expected, values], [raw, *raws]
    recording = open_recording(raws)
    cuts = data.draw(st.sets(st.integers(0, recording.seconds), max_size=4))
    edges = sorted({0, *cuts, recording.seconds + 1})
    blocks = [recording.read([0], a, b)[0] for a, b in pairwise(edges)]
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


def test_gains_and_units_are_reconciled_and_an_absent_channel_is_missing(tmp_path):
    eeg = noise(20)
    first = save(tmp_path / "a.edf", EEG=eeg[:1280], ECG=eeg[:1280])
    second = save(tmp_path / "b.edf", 10.5, reach=2, unit="mV", eeg=eeg[1280:] / 1000)
    recording = open_recording([second, first])
    expected = np.r_[eeg[:1280], np.full(64, np.nan), eeg[1280:]]
    np.testing.assert_allclose(physical(recording, 0), expected, atol=0.04)
    np.testing.assert_array_equal(np.isnan(physical(recording, 1)), np.arange(2624) >= 1280)
    assert recording.start == BEDTIME and recording.annotated == ((second, 10.5),)


@pytest.mark.parametrize("reaches", [(200, 200), (200, 900), (900, 200)])
@pytest.mark.parametrize(("label", "unit"), [("EEG", "uV"), ("Airflow", "L/s")])
def test_clipping_is_masked_at_each_files_own_range(tmp_path, reaches, label, unit):
    files = []
    for number, reach in enumerate(reaches):
        samples = noise(40, seed=number)
        samples[128 * 5 : 128 * 17] *= 500
        samples[128 * 30] = reach
        content = {label: samples.clip(-reach, reach)}
        files.append(save(tmp_path / f"{number}.edf", 40 * number, 128, reach, unit, **content))
    [mask] = night_of(files)[0].masks.values()
    np.testing.assert_array_equal(np.flatnonzero(~mask[0]), np.r_[5:17, 45:57])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rate": 256}, "128 Hz in a.edf and at 256 Hz in b.edf"),
        ({"unit": "%"}, 'its unit is "uV" in a.edf and "%" in b.edf'),
    ],
)
def test_a_channel_that_changes_is_refused_and_the_others_are_used(tmp_path, change, reason):
    first = save(tmp_path / "a.edf", EEG=noise(10), ECG=noise(10))
    night, warnings = night_of([first, save(tmp_path / "b.edf", 10, **change)])
    assert list(night.signals) == ["ecg"] and reason in " ".join(warnings)


@pytest.mark.parametrize(
    ("starts_h", "reason"),
    [
        ((0, 4 / 3600), r'1\.edf: it and 0\.edf both hold "EEG" for the same 6 s'),
        ((0, 24), r"1\.edf: starts 24\.0 h after 0\.edf ends"),
        ((0, 11, 22, 33), r"3\.edf: ends 33\.0 h after 0\.edf starts"),
    ],
)
def test_files_that_cannot_be_one_night_are_refused(tmp_path, starts_h, reason):
    files = [save(tmp_path / f"{i}.edf", round(3600 * at)) for i, at in enumerate(starts_h)]
    with pytest.raises(SominferError, match=reason):
        open_recording(files)


def test_a_file_without_a_start_time_is_not_joined(tmp_path):
    first, second = save(tmp_path / "a.edf"), save(tmp_path / "b.edf", 10)
    second.write_bytes(second.read_bytes().replace(b"23.59.10", b"xx.xx.xx"))
    with pytest.raises(SominferError, match=r"b\.edf: its header gives no valid start time"):
        open_recording([first, second])


def test_a_long_gap_is_warned_of_and_takes_no_memory(tmp_path):
    recording = open_recording([save(tmp_path / "a.edf"), save(tmp_path / "b.edf", 40000)])
    tracemalloc.start()
    [samples] = recording.read([0], 39900, 40010)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isnan(samples).sum() == 100 * 128 and peak < 2**21
    assert "b.edf starts 11.1 h after a.edf ends" in recording.warnings[0]


def test_a_real_night_in_three_files_has_edfios_samples_at_their_clock_times(shared):
    found = find_recordings([shared / "data/cpap-nights"], join=["{id}/*"])
    assert list(found.recordings) == ["20260111", "20260207", "20260309"]
    events, *files = found.recordings["20260111"]
    recording = open_recording([*files, events])
    pieces = [edfio.read_edf(file) for file in files]
    starts = [datetime.combine(piece.startdate, piece.starttime) for piece in pieces]
    flow = physical(recording, 0)
    for piece, start in zip(pieces, starts, strict=True):
        first, expected = 25 * (start - starts[0]).seconds, piece.signals[0].data
        np.testing.assert_allclose(flow[first : first + expected.size], expected, atol=1e-9)
    assert recording.seconds == (starts[2] - starts[0]).seconds + pieces[2].duration
    assert np.count_nonzero(~np.isnan(flow)) == 25 * sum(piece.duration for piece in pieces)
    assert recording.annotated == ((events, -6),)


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        (["{id}_PART*"], {"a--N_1": 2, "b--N_1": 1, "other": 1}),
        (["{id}_part?.edf"], {"a--N_1": 2, "b--N_1": 1, "other": 1}),
        (["{id}/*"], {"a": 2, "b": 2}),
        (["*/{id}_*"], {"N_1": 3, "other": 1}),
    ],
)
def test_a_pattern_gives_the_id_and_other_files_keep_theirs(tmp_path, join, expected):
    for name in ("a/N_1_part1", "a/N_1_part2", "b/N_1_part1", "b/other"):
        save(tmp_path / f"{name}.edf")
    found = find_recordings([tmp_path], join=join)
    assert {id: np.size(files) for id, files in found.recordings.items()} == expected
    first, *rest = expected
    assert list(find_recordings([tmp_path], exclude=[first], join=join).recordings) == rest


def test_a_pattern_that_cannot_work_is_named(tmp_path):
    save(tmp_path / "P1.edf"), save(tmp_path / "P1_2.edf")
    assert find_recordings([tmp_path], join=["{id}-x"]).warnings == [
        'join: "{id}-x" matches no file.'
    ]
    with pytest.raises(SominferError, match='would both be "P1"'):
        find_recordings([tmp_path], join=["{id}_?"])
    with pytest.raises(SominferError, match=r"must hold \{id\} once"):
        si.ingest(tmp_path, tmp_path / "store", join="*_part")


@pytest.mark.parametrize(
    "files",
    [
        {"P1_1": (0, "EEG"), "P1_2": (10, "EEG")},
        {"P1": (0, "EEG"), "P1-part2": (600, "EEG")},
        {"P1_EEG_C4-M1": (0, "C4-M1"), "P1_ECG": (0, "ECG")},
        {"P1/a": (0, "EEG"), "P1/b": (3600, "EEG")},
    ],
)
def test_the_line_that_the_warning_gives_joins_the_parts(tmp_path, files):
    for name, (at_s, label) in files.items():
        save(tmp_path / f"{name}.edf", at_s, **{label: noise(10)})
    [warning] = find_recordings([tmp_path]).warnings
    join = yaml.safe_load(warning.split("`")[1])["join"]
    found = find_recordings([tmp_path], join=np.atleast_1d(join).tolist())
    assert list(found.recordings) == ["P1"] and not found.warnings


@pytest.mark.parametrize("second_at_s", [0, 5, 7200, 86400])
def test_two_recordings_of_one_person_raise_no_alarm(tmp_path, second_at_s):
    save(tmp_path / "P1_1.edf"), save(tmp_path / "P1_2.edf", second_at_s)
    assert not find_recordings([tmp_path]).warnings


def test_people_recorded_one_after_another_raise_no_alarm(tmp_path):
    for number in range(4):
        save(tmp_path / f"P{number}.edf", 1800 * number)
    assert not find_recordings([tmp_path]).warnings


def test_of_the_real_cohorts_only_the_night_in_three_files_is_warned_of(shared):
    for name in ("eegmat", "bidmc", "ptbxl", "epilepsy-guinea-bissau", "ucddb-eeg", "edf-zoo"):
        assert "one night" not in " ".join(find_recordings([shared / "data" / name]).warnings)
    [warning] = find_recordings([shared / "data/cpap-nights"]).warnings
    assert '`join: "{id}/*"`' in warning


def test_a_joined_night_is_read_again_only_when_its_files_change(tmp_path):
    files = [save(tmp_path / f"rec/P1_{i}.edf", 20 * i) for i in range(3)]
    store = tmp_path / "store"
    assert si.ingest({"P1": files}, store, workers=1).new == ["P1"]
    assert si.ingest(tmp_path / "rec", store, join="{id}_*").reused == ["P1"]
    save(files[1], 20, EEG=noise(10, seed=1))
    assert si.ingest(tmp_path / "rec", store, join="{id}_*").new == ["P1"]
    save(tmp_path / "rec/P1_3.edf", 50)
    assert main(["ingest", str(tmp_path / "rec"), "--out", str(store), "--join", "{id}_*"]) == 0
    assert FeatureStore(store).entries["P1"].seconds == 60


def test_check_writes_the_pattern_into_its_draft(tmp_path, capsys):
    save(tmp_path / "rec/P1_1.edf"), save(tmp_path / "rec/P1_2.edf", 10)
    draft = str(tmp_path / "cohort.yaml")
    assert main(["check", str(tmp_path / "rec"), "--join", "{id}_*", "--out", draft]) == 0
    capsys.readouterr()
    assert main(["check", draft]) == 0
    assert "1 recording of 20 s: P1" in capsys.readouterr().out


@pytest.mark.parametrize("day", [b"01.01.85", b"01.01.00"])
def test_files_with_an_anonymisers_date_are_joined_across_midnight(tmp_path, day):
    files = [save(tmp_path / f"{at_s}.edf", at_s, dated=False) for at_s in (55, 65)]
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"01.01.85", day))
    assert open_recording(files).duration_s == 20
