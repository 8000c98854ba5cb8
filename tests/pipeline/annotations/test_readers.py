"""Each format, from small files written here."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from annotation_files import (
    EPOCHS,
    EVENTS,
    NAMES,
    SECONDS,
    START,
    WRITERS,
    clock_table,
    edf_plus,
    epochs_of,
    events_of,
    nsrr,
    read,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from sominfer.featurize.measures.events import event_measures
from sominfer.pipeline.annotations.read import NightHeader, read_scoring

PLANTED = [event[:3] for event in EVENTS]
STAGES = [NAMES[stage] for stage in EPOCHS]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_planted_stages_and_events(tmp_path, writer):
    result = read(file := writer(tmp_path))
    assert (epochs_of(result), events_of(result), result.warnings) == (EPOCHS, PLANTED, [])
    assert result.sources == [file.name] and not result.scoring.automatic


@given(
    st.sampled_from(WRITERS),
    st.lists(st.integers(0, 4), min_size=4, max_size=40),
    st.dictionaries(st.integers(0, 5), st.tuples(st.sampled_from(EVENTS), st.integers(3, 20))),
)
def test_any_night_comes_back_from_any_format(tmp_path_factory, writer, epochs, drawn):
    events = [(e[0], 20 * slot, lasts, e[3]) for slot, (e, lasts) in sorted(drawn.items())]
    file = writer(tmp_path_factory.mktemp("night"), epochs, events)
    result = read(file, seconds=30 * len(epochs))
    assert (epochs_of(result), result.warnings) == (epochs, [])
    assert events_of(result) == [event[:3] for event in events]


@given(st.sampled_from(WRITERS), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_a_damaged_file_never_raises(tmp_path_factory, writer, where, junk, cut):
    file = writer(tmp_path_factory.mktemp("night"))
    content = file.read_bytes()
    at = int(where * len(content))
    file.write_bytes(content[:at] + junk + (b"" if cut else content[at + len(junk) :]))
    result = read(file)
    assert result.scoring.stages is not None or result.scoring.flags
    assert all(warning.startswith(f"{file.name}: ") for warning in result.warnings)


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2030, 1, 1)),
    st.integers(1, SECONDS - 1),
    st.sampled_from(
        ["%H:%M:%S", "%I:%M:%S %p", "%H.%M.%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p",
         "%Y-%m-%dT%H:%M:%S", "%d-%b-%Y %H:%M:%S"]
    ),
)  # fmt: skip
def test_clock_times_cross_midnight_on_any_day(tmp_path_factory, day, to_midnight, form):
    start = datetime(day.year, day.month, day.day) - timedelta(seconds=to_midnight)
    result = read(clock_table(tmp_path_factory.mktemp("n"), start=start, form=form), start=start)
    assert (epochs_of(result), events_of(result), result.warnings) == (EPOCHS, PLANTED, [])


def test_times_that_fit_as_clock_and_as_elapsed_are_not_guessed(tmp_path):
    file = write(tmp_path / "a.csv", ["time,duration,event", "00:10:00,20,Hypopnea"])
    result = read(file)
    assert events_of(result) == [] and '"times: clock" or "times: elapsed"' in result.warnings[0]
    assert events_of(read(file, times="clock")) == [("hypopnoea", 1200, 20)]
    assert events_of(read(file, times="elapsed")) == [("hypopnoea", 600, 20)]


def test_clock_times_need_the_recordings_start_and_its_date(tmp_path):
    assert "does not say when it starts" in read(clock_table(tmp_path), start=None).warnings[0]
    dated = clock_table(tmp_path, form="%Y-%m-%d %H:%M:%S")
    anonymised = START.replace(year=1985)
    assert "nothing in it lies in the recording" in read(dated, start=anonymised).warnings[0]
    assert epochs_of(read(dated, start=anonymised, times="clock")) == EPOCHS


def test_a_time_of_day_comes_round_again_in_two_days(tmp_path):
    hours = ["23:55:00", "11:00:00", "23:55:00", "11:00:00"]
    file = write(tmp_path / "a.csv", ["time,duration,event", *(f"{h},20,Hypopnea" for h in hours)])
    onsets = [event[1] for event in events_of(read(file, seconds=172_800, times="clock"))]
    assert onsets == [300, 40_200, 86_700, 126_600]


def test_annotations_inside_the_recording_are_read(tmp_path):
    result = read(own=[(edf_plus(tmp_path, name="night.edf"), 0)])
    assert (epochs_of(result), events_of(result), result.warnings) == (EPOCHS, PLANTED, [])


def test_an_mne_raws_notes_are_read_and_a_technicians_remarks_are_no_scoring():
    notes = [(5, 0, "Lights off"), (100, 0, "awake"), (200, 0, "no apnea seen"), (700, 0, "REM")]
    result = read_scoring([], NightHeader("night", SECONDS, notes=notes))
    assert (result.scoring.lights_off_s, epochs_of(result), result.warnings) == (5, None, [])
    assert not result.scoring.sought


def test_an_edf_of_annotations_is_placed_by_its_own_start(tmp_path):
    file = edf_plus(tmp_path, EPOCHS[:-4], start=START + timedelta(seconds=120))
    assert epochs_of(read(file)) == [-1] * 4 + EPOCHS[:-4]
    elsewhen = read(edf_plus(tmp_path, EPOCHS[:-4], start=START + timedelta(hours=5)))
    assert epochs_of(elsewhen) is None and "do not meet" in elsewhen.warnings[0]


def test_an_edf_of_just_the_recordings_length_starts_with_it_in_any_time_zone(tmp_path):
    result = read(edf_plus(tmp_path, start=START + timedelta(hours=5)))
    assert epochs_of(result) == EPOCHS and "taken to start with the recording" in result.warnings[0]


def test_a_file_over_the_limit_of_size_is_not_read(tmp_path):
    with (tmp_path / "a.eannot").open("wb") as file:
        file.truncate(2**25 + 1)
    assert "32 MiB" in read(tmp_path / "a.eannot").warnings[0]


def test_nsrr_xml_of_a_longer_recording_is_placed_by_its_clock_time(tmp_path):
    result = read(nsrr(tmp_path, [0] * 10 + EPOCHS, [], clock="23.45.00"))
    assert epochs_of(result) == EPOCHS and "moved it by -300 s" in result.warnings[0]


def test_the_simulators_xml_gives_an_ahi_even_with_no_apnoea(tmp_path):
    from types import SimpleNamespace

    from sominfer.simulation.scorer import write_nsrr_xml
    from sominfer.simulation.signals import LIGHT, WAKE

    stages = np.repeat([WAKE, LIGHT], [300, 1800])
    for apnoeas, ahi in (([(400, 420), (900, 915), (1000, 1005)], 4), ([], 0)):
        night = SimpleNamespace(stages=stages, lights_off_s=60, apnoeas=apnoeas)
        write_nsrr_xml(tmp_path / "a-nsrr.xml", night)
        result = read(tmp_path / "a-nsrr.xml", seconds=2100)
        assert (result.scoring.lights_off_s, result.warnings) == (60, [])
        assert event_measures(result.scoring, np.ones(2100, bool))["ahi"] == ahi


def test_xml_entities_and_other_programs_xml_are_refused(tmp_path):
    entity = '<!DOCTYPE a [<!ENTITY b "c">]><PSGAnnotation>&b;</PSGAnnotation>'
    assert "XML entities" in read(write(tmp_path / "a.xml", [entity])).warnings[0]
    assert "<settings>" in read(write(tmp_path / "a.xml", ["<settings/>"])).warnings[0]


def test_slpdb_notes_join_a_stage_and_its_events(tmp_path):
    import wfdb

    notes = ["W", "2 OA", "4 HA LA", "R"]
    samples = np.array([1, 7500, 15_000, 22_500])
    wfdb.wrann("a", "st", samples, ['"'] * 4, aux_note=notes, write_dir=str(tmp_path))
    assert "a.hea" in read(tmp_path / "a.st", seconds=120).warnings[0]
    write(tmp_path / "a.hea", ["a 1 250 30000", "a.dat 16 200 12 0 0 0 0 ECG"])
    result = read(tmp_path / "a.st", seconds=120)
    assert epochs_of(result) == [0, 2, 3, 4] and tmp_path / "a.hea" in result.files
    assert sorted(event[:2] for event in events_of(result)) == [
        ("arousal", 60), ("arousal", 60), ("hypopnoea", 60), ("limb_movement", 60),
        ("obstructive_apnoea", 30),
    ]  # fmt: skip


def test_wfdb_stages_last_until_the_next_and_events_are_bracketed(tmp_path):
    import wfdb

    notes = {0: "W", 60: "N1", 90: "N2", 100: "(resp_hypopnea", 115: "resp_hypopnea)", 210: "R"}
    samples, texts = 200 * np.array(list(notes)), list(notes.values())
    wfdb.wrann("a", "arousal", samples, ['"'] * 6, aux_note=texts, fs=200, write_dir=str(tmp_path))
    result = read(tmp_path / "a.arousal", seconds=270)
    assert epochs_of(result) == [0, 0, 1, 2, 2, 2, 2, 4, 4]
    assert events_of(result) == [("hypopnoea", 100, 15)]


def test_annot_takes_lunas_ways_of_writing_a_time(tmp_path):
    lines = [
        "# hypopnea | a description",
        "start_hms\t23.50.00\t.\t.\t.\t.",
        "W e:1 e:2",
        "N1\t60\t+30",
        "N2\t23:51:30\t...",
        "R\t00:00:00\t00:01:00",
        "apnea:central\t.\t0+00:02:00\t0+00:02:10",
    ]
    result = read(write(tmp_path / "a.annot", lines), seconds=660)
    assert epochs_of(result) == [0, 0, 1] + [2] * 17 + [4, 4]
    assert (events_of(result), result.warnings) == ([("central_apnoea", 120, 10)], [])


@pytest.mark.parametrize("line", ["N2\t1,020\t1,050", "Obstructive\tApnea\t.\t.\t100\t112\t."])
def test_an_annot_line_that_could_be_misread_is_named(tmp_path, line):
    result = read(write(tmp_path / "a.annot", ["W\t0\t30", line]))
    assert epochs_of(result) is None and "line 2" in result.warnings[0]


def test_lunas_lit_epochs_give_the_lights(tmp_path):
    result = read(write(tmp_path / "a.eannot", ["L", "L", *STAGES[2:-1], "L"]))
    assert (epochs_of(result), result.warnings) == ([-1, -1, *EPOCHS[2:-1], -1], [])
    assert (result.scoring.lights_off_s, result.scoring.lights_on_s) == (60, SECONDS - 30)


@pytest.mark.parametrize(
    ("lines", "expected", "warned"),
    [
        (["Sleep stage", *STAGES], EPOCHS, ""),
        (["# scored twice", *STAGES, ""], EPOCHS, ""),
        (["Report", "", *STAGES], EPOCHS, ""),
        (["X", *STAGES[1:]], None, "unknown stage codes: X"),
        ([*STAGES[:9], "#N/A", *STAGES[10:]], [*EPOCHS[:9], -1, *EPOCHS[10:]], ""),
        ([*STAGES[:9], "", *STAGES[10:]], [*EPOCHS[:9], -1, *EPOCHS[10:]], ""),
        ([*STAGES[:9], "", *STAGES[9:]], EPOCHS, ""),
        ([*STAGES[:9], "", *STAGES[12:]], None, "may or may not be an epoch"),
    ],
)
def test_no_odd_line_of_a_list_moves_the_epochs_after_it(tmp_path, lines, expected, warned):
    result = read(write(tmp_path / "a.eannot", lines))
    assert epochs_of(result) == expected
    assert [warned in warning for warning in result.warnings] == [True] * bool(warned)


def test_a_bids_sidecar_at_the_root_gives_the_codes_their_meaning(tmp_path):
    levels = {"7": "Wake", "1": "N1", "2": "N2", "3": "N3", "0": {"Description": "REM sleep"}}
    write(tmp_path / "dataset_description.json", ["{}"])
    sidecar = write(
        tmp_path / "task-sleep_events.json", [json.dumps({"value": {"Levels": levels}})]
    )
    lines = [
        "onset\tduration\tvalue",
        *(f"{30 * i}\t30\t{'71230'[s]}" for i, s in enumerate(EPOCHS)),
    ]
    result = read(write(tmp_path / "sub-1/eeg/sub-1_task-sleep_events.tsv", lines))
    assert (epochs_of(result), result.warnings) == (EPOCHS, [])
    assert sidecar in result.files


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        (["Onset (s),Duration (s),Event", "100.5,12,Hypopnea"], {}),
        (["Study 7", "", "Event;Start;End", "Hypopnea;100,5;112,5", "Total;;"], {}),
        (["onset,duration,event", "s,s,-", "# checked, twice", "100.5,12,HYPOPNEA"], {}),
        (["onset_ms,duration_ms,type", "100500,12000,Hypopnoea"], {}),
        (["onset,duration,event", "1.675,0.2,Hypopnea"], {"time_unit": "min"}),
        (["start,duration,stage,event", "100.5,12,N2,Hypopnea"], {}),
        (
            ["t,d,what", "100.5,12,H3", "200,12,cough"],
            {
                "columns": {"onset": "t", "duration": "d", "event": "what"},
                "events": {"H3": "hypopnea", "cough": "ignore"},
            },
        ),
    ],
)
def test_a_table_of_events_is_read_as_people_write_it(tmp_path, lines, settings):
    result = read(write(tmp_path / "a.csv", lines), **settings)
    assert (events_of(result), result.warnings) == ([("hypopnoea", 100.5, 12)], [])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["onset,duration,event", "9,9,Arousal", "#DIV/0!,12,Hypopnea"], 'row 3: "onset" is "#DIV'),
        (["onset,duration,event", ",12,Hypopnea"], "Give every row its time"),
        (["onset;duration;event", "1.020;12;Hypopnea"], "thousands mark"),
        (["onset,duration,event", "100,5,12,Hypopnea"], "row 2 has 4 cells"),
        (["onset,duration,event", "100,-12,Hypopnea"], "which cannot be"),
        (["onset,duration,stage", "0,30,", "30,30,"], "every epoch in it is unscored"),
        (["onset,stage_a,stage_b", "0,W,W"], "could be stage_a, stage_b"),
        (["epoch,stage", "5,W", "6,W"], "may count from 0 or from 1"),
        (["onset,stage", *(f"{i / 2},W" for i in range(9))], '"time_unit: min"'),
        (["time,event", "0.9941,Apnea", "0.9972,Apnea", "0.0013,Apnea"], "are not seconds"),
        (["a,b", "1,2"], "no column of stages or events"),
    ],
)
def test_a_table_that_could_be_misread_is_named_with_the_cause(tmp_path, lines, cause):
    result = read(write(tmp_path / "a.csv", lines))
    assert (epochs_of(result), events_of(result)) == (None, [])
    assert cause in result.warnings[0]


def test_one_workbook_may_hold_every_recordings_stages(tmp_path):
    import pandas as pd

    nights = {"other": ["W"] * len(STAGES), "Night": STAGES}
    rows = [(name, i, stage) for name in nights for i, stage in enumerate(nights[name], 1)]
    pd.DataFrame(rows, columns=["who", "epoch", "stage"]).to_excel(tmp_path / "a.xlsx", index=False)
    result = read(tmp_path / "a.xlsx", pattern="a.xlsx", columns={"id": "who"})
    assert (epochs_of(result), result.warnings) == (EPOCHS, [])
