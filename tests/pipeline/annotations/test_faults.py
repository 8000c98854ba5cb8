"""Scoring as laboratories export it gives the right measure, or an empty one with its reason."""

import unicodedata
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scored_nights as nights
from scored_nights import HYPOPNOEA, OFF, ON, Row, joined, write

import sominfer as si
from sominfer.cli import main
from sominfer.pipeline.annotations.vocabulary import is_remark

pytestmark = pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
NIGHT = replace(nights.random_night(np.random.default_rng(0), 70), start=datetime(2021, 2, 9, 22))
TRUTH = nights.true_measures(NIGHT)
BASE = Path("edf/p1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights.write_recording(Path("edf/p1.edf"), NIGHT)


def measure(settings=""):
    Path("cohort.yaml").write_text(f"source: edf\n{settings}\n")
    return si.measures(si.ingest("cohort.yaml", "store", workers=1)).iloc[0]


def events_beside_stages(header, rows):
    write(Path("edf/p1.eannot"), ["L", "L", *NIGHT.epochs[2:-3], "L", "L", "L"])
    write(Path("edf/p1_events.csv"), [header, *map(joined, rows)])


@pytest.mark.parametrize(
    ("marks", "flagged"),
    [
        ([(60, OFF), (6000, ON), (6200, OFF)], False),
        ([(60, OFF), (6000, ON)], True),
        ([(6000, ON), (6200, OFF)], True),
    ],
)
def test_a_break_with_the_lights_on_costs_no_sleep(marks, flagged):
    nights.bids(BASE, replace(NIGHT, lights=[Row(onset, 0, label) for onset, label in marks]))
    night = measure()
    assert night.tst_min == TRUTH["tst_min"] and night.window_min > TRUTH["tst_min"]
    assert pd.notna(night["flags"]) == flagged


@pytest.mark.parametrize(
    ("off", "on", "flagged"),
    [("10:01", "", False), ("22:01", "23:30", True), ("03:00", "", True), ("16:00", "15:00", True)],
)
def test_a_label_tables_lights_cost_no_sleep_either(off, on, flagged):
    nights.bids(BASE, NIGHT)
    write(Path("labels.csv"), ["id,out,up", f"p1,{off},{on}"])
    measure("store: store\nlabels: {table: labels.csv, id: id, lights_off: out, lights_on: up}")
    night = si.measures("cohort.yaml").iloc[0]
    assert (night.tst_min, pd.notna(night["flags"])) == (TRUTH["tst_min"], flagged)


def test_without_a_hypnogram_a_break_does_not_end_the_night():
    write(Path("edf/p1_events.csv"), ["onset,event", f"60,{OFF}", f"3000,{ON}"])
    night = measure()
    assert night.window_min == NIGHT.seconds / 60 - 1 and "lights" in night["flags"]


def test_lunas_intervals_with_the_lights_on_end_where_the_night_begins():
    lit = [Row(0, 150, "lights_on"), Row(NIGHT.seconds - 120, 120, "lights_on")]
    nights.luna_annot(BASE, replace(NIGHT, lights=lit))
    assert measure().tib_min == NIGHT.seconds / 60 - 4.5


@pytest.mark.parametrize("writer", [nights.luna_annot, nights.luna_eannot])
def test_lunas_codes_between_stages_cost_only_their_epochs(writer):
    at = NIGHT.epochs.index("N3")
    epochs = [*NIGHT.epochs[:at], "M", "U", "L", *NIGHT.epochs[at + 3 :]]
    writer(BASE, replace(NIGHT, epochs=epochs))
    night = measure()
    assert (night.n3_min, night.unscored_min) == (TRUTH["n3_min"] - 1.5, 1.5)
    assert night.tib_min == TRUTH["tib_min"] and pd.isna(night["flags"])


def test_profusions_stage_10_is_unscored():
    nights.profusion(BASE, NIGHT)
    file = Path("edf/p1.xml")
    file.write_text(file.read_text().replace("<SleepStage>3<", "<SleepStage>10<", 1))
    assert measure().n3_min == TRUTH["n3_min"] - 0.5


@pytest.mark.parametrize(
    ("preset", "index"),
    [("mesa", "hypopnoea_index"), ("mros", "hypopnoea_index"), ("chat", "mixed_apnoea_index")],
)
def test_unsure_means_what_it_does_in_each_cohort_and_nothing_elsewhere(preset, index):
    events = [row._replace(label=row.label.replace(HYPOPNOEA, "Unsure")) for row in NIGHT.events]
    nights.nsrr(BASE, replace(NIGHT, events=events))
    unknown = measure()
    assert np.isnan(unknown.ahi) and unknown["flags"] == "events: unknown labels"
    night = measure(f"preset: {preset}\nchannels: {{airflow: Airflow}}")
    assert night.ahi_scored == pytest.approx(TRUTH["ahi_scored"])
    unsure = sum(row.label == "Unsure" for row in events)
    assert night[index] == pytest.approx(60 * unsure / TRUTH["tst_min"])


def test_one_row_past_the_end_does_not_turn_elapsed_times_into_clock_times():
    midnight = replace(NIGHT, start=datetime(2021, 2, 9))
    rows = [*NIGHT.events, Row(NIGHT.seconds + 600, 15, HYPOPNOEA)]
    events_beside_stages("time,duration,event", [(midnight.clock(r[0]), *r[1:3]) for r in rows])
    assert measure().ahi == pytest.approx(TRUTH["ahi_scored"])


@pytest.mark.parametrize(
    "rows",
    [
        [(row.onset, 1000 * row.duration, row.label) for row in NIGHT.events],
        [(1000 * row.onset, row.duration, row.label) for row in NIGHT.events],
        [(at, "", row.label) for row in NIGHT.events[::3] for at in (row.onset, sum(row[:2]))],
    ],
    ids=["durations in ms", "onsets in ms", "starts and ends alike"],
)
def test_events_whose_times_are_unclear_give_no_index(rows):
    events_beside_stages("onset,duration,event", rows)
    night = measure()
    assert night.tst_min == TRUTH["tst_min"] and night[["ahi", "arousal_index"]].isna().all()
    assert "not understood" in night["flags"]


@pytest.mark.parametrize("shift_s", [3600, -3600])
@pytest.mark.parametrize("listed", ["every_epoch", "bouts"])
def test_a_change_of_the_clocks_gives_no_hypnogram(shift_s, listed):
    change_s = 4 * 3600 if shift_s > 0 else 5 * 3600
    rows = [
        joined([NIGHT.clock(row.onset + (shift_s if row.onset >= change_s else 0)), row.label])
        for row in getattr(NIGHT, listed)
    ]
    write(Path("edf/p1_stages.csv"), ["time,stage", *rows])
    with pytest.warns(si.SominferWarning, match="the clocks change"):
        night = measure()
    assert np.isnan(night.tst_min) and pd.notna(night["flags"])


def test_changes_of_stage_in_an_unknown_language_are_named():
    names = {"W": "Vaken", "N1": "Lätt", "N2": "Mellan", "N3": "Djup", "R": "Dröm"}
    changes = [Row(row.onset, 0, names[row.label]) for row in NIGHT.bouts]
    nights.write_recording(Path("edf/p1.edf"), NIGHT, NIGHT.rows(changes))
    with pytest.warns(si.SominferWarning, match="unknown stage codes: Djup"):
        assert measure()["flags"] == "stages: unknown codes"


def test_a_hypnogram_that_was_cut_off_gives_no_totals():
    rows = [joined(row[:3]) for row in NIGHT.every_epoch[: NIGHT.epochs.index("N2", 400) + 1]]
    write(Path("edf/p1_stages.csv"), ["onset,duration,stage", *rows])
    night = measure()
    assert np.isnan(night.tst_min) and "stop during sleep" in night["flags"]


def test_waso_is_given_without_the_final_wake_and_with_it():
    nights.bids(BASE, NIGHT)
    final_epochs = NIGHT.epochs[::-1].index("N2") - 3
    night = measure()
    assert night.waso_min == TRUTH["waso_min"]
    assert night.waso_with_final_wake_min == TRUTH["waso_min"] + final_epochs / 2


def test_the_store_keeps_no_note_and_no_date():
    note = "Rang Mrs Quillfeather on 555 0143"
    rows = [Row(onset, lasts, note) for onset, lasts in ((100, 0), (200, 20), (900, 9), (990, 9))]
    nights.edf_plus(BASE, replace(NIGHT, events=[*NIGHT.events, *rows]))
    write(Path("edf/p1_stages.csv"), ["time,stage", "04/07/2019 22:00:00,W"])
    with pytest.warns(si.SominferWarning, match="Quillfeather"):
        measure()
    stored = "".join(file.read_text() for file in Path("store").rglob("*.json"))
    assert "22:00:00" in stored
    assert not any(word in stored for word in ("Quillfeather", "0143", "2021-", "Feb", "/2019"))


@pytest.mark.parametrize("name", ["p1_scored.txt", "hypnogram.csv", "Export p1 (2).txt"])
def test_scoring_under_another_name_is_named(name, capsys):
    write(Path("edf", name), NIGHT.epochs)
    assert main(["check", "edf"]) == 0
    assert name in capsys.readouterr().out
    with pytest.warns(si.SominferWarning, match="may hold scoring, and are not read"):
        measure()


def test_other_files_beside_a_recording_are_left_in_peace(recwarn):
    write(Path("edf/p1.txt"), ["Slept badly. No apnea seen.", "Awake at five."])
    write(Path("edf/p1.json"), ['{"SamplingFrequency": 1}'])
    write(Path("edf/p1.xml"), ["<settings/>"])
    write(Path("edf/results.csv"), ["id,N1,N2,N3,REM,apnea", "p1,5,50,20,25,3"])
    assert pd.isna(measure()["flags"]) and not recwarn.list


def test_check_shows_minutes_with_apnoea(capsys):
    import wfdb

    wfdb.wrann("p1", "apn", np.array([0, 6000, 12_000]), list("NAA"), fs=100, write_dir="edf")
    assert main(["check", "edf"]) == 0
    assert "apnoea_minute 2" in capsys.readouterr().out


def test_a_table_of_events_past_the_limit_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr("sominfer.tables.file_types.stream_rows", lambda *_: pytest.fail("parsed"))
    Path("edf/p1_events.csv").write_text("onset,duration,event\n" + "1,9,Arousal\n" * 500_001)
    with pytest.warns(si.SominferWarning, match="500,000 entries"):
        measure()


@pytest.mark.slow
def test_the_cases_from_public_reports_come_out_right(bench, tmp_path, monkeypatch, capsys):
    cases = bench("scoring_cases")

    def in_this_process(command, cwd, **_):
        monkeypatch.chdir(cwd)
        status = main(command[1:])
        return CompletedProcess(command, status, *capsys.readouterr())

    monkeypatch.setattr(cases, "subprocess", SimpleNamespace(run=in_this_process))
    wrong = [case.__name__ for case in cases.CASES if not case(tmp_path / case.__name__)]
    assert wrong == []


def test_an_accent_that_is_saved_apart_does_not_make_a_label_a_sentence():
    assert not is_remark(unicodedata.normalize("NFD", "Sommeil très léger"))
