"""Published annotation files, against what other readers and their publishers say of them."""

import json
from collections import Counter
from xml.etree import ElementTree

import edfio
import numpy as np
import pandas as pd
import pytest
from annotation_files import epochs_of, events_of, read

from sominfer.pipeline.annotations.find import find_annotations
from sominfer.pipeline.recordings.formats import open_recording

RK = {"W": 0, "1": 1, "2": 2, "3": 3, "4": 3, "R": 4}
UCDDB = {0: "wake", 1: "rem", 2: "n1", 3: "n2", 4: "n3", 5: "n3", 8: "unscored"}


@pytest.fixture
def folder(shared):
    return shared / "data/sleep-annotations"


def kinds(result):
    return Counter(event.kind for event in result.scoring.events)


@pytest.mark.parametrize("name", ["SC4001EC-Hypnogram.edf", "SC4001E0-PSG.edf.hyp"])
def test_sleep_edf_gives_edfios_stages_and_its_unscored_tail_is_no_fault(folder, name):
    theirs = edfio.read_edf(folder / "sleep-edf/SC4001EC-Hypnogram.edf")
    *scored, tail = theirs.annotations
    expected = [RK[note.text[-1]] for note in scored for _ in range(int(note.duration // 30))]
    assert (tail.text, tail.onset + tail.duration) == ("Sleep stage ?", 86_400)
    result = read(folder / "sleep-edf" / name, seconds=int(tail.onset), start=theirs.startdatetime)
    assert (epochs_of(result), result.warnings) == (expected, [])


def test_sleep_edf_is_named_as_too_long_for_five_minutes_of_its_recording(shared, folder):
    recording = open_recording(shared / "data/psg-samples/sleepedf_SC4001E0_5min.edf")
    result = read(folder / "sleep-edf/SC4001EC-Hypnogram.edf", seconds=300, start=recording.start)
    assert epochs_of(result) == [0] * 10
    (warning,) = result.warnings
    assert warning.startswith("SC4001EC-Hypnogram.edf: too long") and "79,500 s" in warning


@pytest.mark.slow
def test_slpdb_gives_the_stages_and_events_that_wfdb_reads(folder):
    import wfdb

    total = 0
    for file in sorted(folder.glob("slpdb/*.st")):
        seconds = int(file.with_suffix(".hea").read_text().split()[3]) // 250
        notes = wfdb.rdann(str(file.with_suffix("")), "st")
        words = [note.strip("\0").split() for note in notes.aux_note]
        expected = np.full(seconds // 30, -1)
        expected[notes.sample // 7500] = [RK.get(stage, -1) for stage, *_ in words]
        codes = Counter(code for _, *events in words for code in events)
        result = read(file, seconds=seconds)
        assert epochs_of(result) == expected.tolist()
        found = kinds(result)
        assert found["hypopnoea"] == codes["H"] + codes["HA"]
        assert found["obstructive_apnoea"] == codes["OA"] + codes["X"]
        assert found["central_apnoea"] == codes["CA"] + codes["CAA"]
        assert found["arousal"] == sum(codes[code] for code in ("A", "HA", "X", "CAA", "LA"))
        assert result.warnings == []
        total += len(words)
    assert total == 10_197


@pytest.mark.parametrize(("number", "epochs"), [(1, 1364), (2, 1195), (3, 1364)])
def test_profusion_gives_every_epoch_and_event_of_the_xml(folder, number, epochs):
    meanings = {
        "Arousal ()": "arousal", "Central Apnea": "central_apnoea", "Hypopnea": "hypopnoea",
        "Obstructive Apnea": "obstructive_apnoea", "SpO2 artifact": "artefact",
        "SpO2 desaturation": "desaturation",
    }  # fmt: skip
    file = folder / f"profusion/learn-nsrr0{number}.xml"
    root = ElementTree.parse(file)
    result = read(file, seconds=30 * epochs)
    assert epochs_of(result) == [[0, 1, 2, 3, 3, 4][int(e.text)] for e in root.iter("SleepStage")]
    assert sorted(events_of(result)) == sorted(
        (meanings[e.findtext("Name")], float(e.findtext("Start")), float(e.findtext("Duration")))
        for e in root.iter("ScoredEvent")
    )
    assert result.warnings == []


def test_bids_integers_need_a_mapping_and_a_scorer_comes_before_the_classifier(folder):
    codes = {0: "wake", 1: "n1", 2: "n2", 3: "n3", 4: "rem", 8: "unscored", -2: "unscored"}
    files = sorted(folder.glob("bids/*/eeg/*_events.tsv"))
    assert len(files) == 3
    for file in files:
        table = pd.read_csv(file, sep="\t")
        about = file.with_name(file.name.replace("events.tsv", "eeg.json"))
        seconds = 30 * len(table)
        if about.exists():
            seconds = json.loads(about.read_text())["RecordingDuration"]
        unmapped = read(file, seconds=seconds)
        assert epochs_of(unmapped) is None and "unknown stage codes" in unmapped.warnings[0]
        result = read(file, seconds=seconds, stages=codes)
        column = table.get("stage_hum", table.stage_ai)
        assert epochs_of(result) == column.where(column.between(0, 4), -1).tolist()
        assert result.scoring.automatic == ("stage_hum" not in table)
        # The headband came off after two hours.
        assert bool(result.warnings) == ("sub-1_task-Sleep_acq-headband" in file.name)


@pytest.mark.parametrize("ending", ["", "_2", "_3"])
def test_noxturnal_crosses_midnight_in_french(folder, ending):
    stages = {"Éveil": 0, "N1": 1, "N2": 2, "N3": 3, "REM": 4}
    meanings = {
        "A. Obstructive": "obstructive_apnoea", "A. Centrale": "central_apnoea",
        "A. Mixte": "mixed_apnoea", "Hypopnée": "hypopnoea", "Micro-éveil": "arousal",
        "Désat": "desaturation", "MJ": "limb_movement",
        "Artefact": "artefact",
    }  # fmt: skip
    file = folder / f"noxturnal/noxturnal_events_example_unicode{ending}.csv"
    table = pd.read_csv(file, encoding="utf-16", skiprows=[1])
    begins, ends = (pd.to_datetime(table.iloc[:, at], dayfirst=True) for at in (0, 1))
    start, labels = begins.min().to_pydatetime(), table["Événement"]
    onsets = (begins - start).dt.total_seconds().astype(int)
    seconds = int((ends[labels.isin(stages)].max() - start).total_seconds())
    assert "encoding: utf-16" in read(file, seconds=seconds, start=start).warnings[0]

    result = read(file, seconds=seconds, start=start, encoding="utf-16")
    expected = np.full(seconds, -1)
    for onset, stage in zip(onsets, labels.map(stages), strict=True):
        if stage >= 0:
            expected[onset : onset + 30] = stage
    np.testing.assert_array_equal(result.scoring.stages, expected)
    scored = labels.isin(meanings)
    events = [(kind, onset, round(lasts, 3)) for kind, onset, lasts in events_of(result)]
    assert sorted(events) == sorted(
        zip(labels[scored].map(meanings), onsets[scored], table["Durée"][scored], strict=True)
    )
    # The first export has no stage for 70 minutes of the night.
    assert ["gaps" in warning for warning in result.warnings] == ([] if ending else [True])


def test_ucddb_gives_the_published_sleep_efficiency_of_all_25(shared):
    folder = shared / "data/ucddb-eeg"
    published = pd.read_csv(folder / "labels.csv", index_col="record")
    assert len(published) == 25
    for name, row in published.iterrows():
        file = folder / f"stages/{name}_stage.txt"
        codes = file.read_text().split()
        # One EDF data block is a second.
        result = read(file, seconds=int(row["No of data blocks in EDF"]), stages=UCDDB)
        epochs = epochs_of(result)[: len(codes)]
        assert epochs == [[0, 4, 1, 2, 3, 3, -1, -1, -1][int(code)] for code in codes]
        efficiency = 100 * np.mean(np.array(epochs) > 0)
        assert efficiency == pytest.approx(row["Sleep Efficiency (%)"], abs=2)
        assert result.warnings == []


def test_resmed_events_go_to_their_sessions_and_lie_where_the_airflow_stops(shared):
    counts = []
    for day in ("20260111", "20260309"):
        folder = shared / "data/cpap-nights/DATALOG" / day
        sessions = {file.stem: [file] for file in sorted(folder.glob("*_BRP.edf"))}
        located = find_annotations(sessions)
        for name, (file,) in sessions.items():
            edf = edfio.read_edf(file)
            result = read(*located.files[name], seconds=int(edf.duration), start=edf.startdatetime)
            assert result.warnings == [] and "hypopnoea" in result.scoring.sought
            flow = edf.signals[0].data
            for _, onset, lasts in events_of(result):
                first_half = flow[int(25 * onset) : int(25 * (onset + lasts / 2))]
                assert first_half.std() < flow.std() / 3
            counts.append(len(result.scoring.events))
    # edfio reads 5 and 10 entries, of which one is "Recording starts".
    assert counts == [0, 1, 3, 9]


def test_a_resmed_log_of_a_session_without_samples_is_still_read(shared):
    file = shared / "data/cpap-nights/DATALOG/20260207/20260207_211709_EVE.edf"
    edf = edfio.read_edf(file)
    result = read(file, seconds=30_000, start=edf.startdatetime)
    ends = [(kind, onset + lasts, lasts) for kind, onset, lasts in events_of(result)]
    assert ends == [("obstructive_apnoea", a.onset, a.duration) for a in edf.annotations[1:]]


def test_minutes_with_apnoea_are_never_counted_as_apnoeas(shared):
    import wfdb

    record = shared / "data/apnea-ecg-beats/records/a01"
    result = read(record.with_suffix(".apn"), seconds=29_570)
    minutes = wfdb.rdann(str(record), "apn").symbol.count("A")
    assert kinds(result) == {"apnoea_minute": minutes}
    assert result.scoring.sought == {"apnoea_minute"}


def test_the_benchmark_cohorts_hypnogram_is_read(bench, tmp_path):
    cohort = bench("make_cohort")
    _, stages = cohort.night(dict.fromkeys(cohort.TRAITS, 0.0), np.random.default_rng(0))
    (tmp_path / "a.eannot").write_text("\n".join(cohort.NAMES[stages]) + "\n")
    result = read(tmp_path / "a.eannot", seconds=30 * len(stages))
    assert (epochs_of(result), result.warnings) == (stages.tolist(), [])
