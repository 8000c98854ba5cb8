"""What does not line up with the recording, or with another file, is named and never guessed."""

from datetime import timedelta

import pytest
from annotation_files import (
    EPOCHS,
    EVENTS,
    NAMES,
    SECONDS,
    START,
    WRITERS,
    annot,
    bids,
    eannot,
    edf_plus,
    epochs_of,
    events_of,
    nsrr,
    profusion,
    read,
    write,
)

from sominfer.featurize.scoring import RESPIRATORY


@pytest.mark.parametrize("writer", [*WRITERS, eannot])
@pytest.mark.parametrize(("seconds", "fault"), [(1200, "too long"), (2400, "too short")])
def test_a_hypnogram_of_another_length_is_named(tmp_path, writer, seconds, fault):
    epochs = [*EPOCHS[:-8], *[2] * 8]
    file = writer(tmp_path, epochs)
    result = read(file, seconds=seconds)
    (warning,) = [warning for warning in result.warnings if fault in warning]
    assert warning.startswith(file.name) and "1,800 s" in warning and f"{seconds:,} s" in warning
    has_times = writer not in (profusion, eannot)
    assert epochs_of(result) == ((epochs + [-1] * 20)[: seconds // 30] if has_times else None)
    assert result.scoring.flags


def test_scoring_that_ends_in_wake_before_the_recording_does_is_no_fault(tmp_path):
    result = read(annot(tmp_path), seconds=4000)
    assert (epochs_of(result)[:60], result.warnings) == (EPOCHS, [])


def test_a_last_partial_epoch_is_no_fault(tmp_path):
    for seconds in (SECONDS - 14, SECONDS + 14):
        result = read(eannot(tmp_path), seconds=seconds)
        assert (epochs_of(result), result.warnings) == (EPOCHS, [])


def test_epochs_of_another_length_are_suggested_and_not_assumed(tmp_path):
    file = eannot(tmp_path)
    result = read(file, seconds=20 * len(EPOCHS))
    assert epochs_of(result) is None and "epoch_s: 20" in result.warnings[0]
    assert read(file, seconds=20 * len(EPOCHS), epoch_s=20).scoring.stages[::20].tolist() == EPOCHS


@pytest.mark.parametrize("codes", ["01234", "01235", "02341", "W123R", "WLLDR"])
@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.eannot", [], "{2}"),
        ("a_stage.txt", [], "{2}"),
        ("a.annot", [], "{2}\t{0}\t{1}"),
        ("a.csv", ["onset,end,stage"], "{0},{1},{2}"),
        ("a_events.tsv", ["onset\tend\ttrial_type"], "{0}\t{1}\t{2}"),
    ],
)
def test_stage_codes_are_never_guessed(tmp_path, codes, name, header, row):
    lines = [row.format(30 * i, 30 * i + 30, codes[stage]) for i, stage in enumerate(EPOCHS)]
    file = write(tmp_path / name, header + lines)
    result = read(file)
    assert epochs_of(result) is None
    assert "unknown stage codes" in result.warnings[0] and f"{codes[3]} (15" in result.warnings[0]
    mapping = dict(zip(codes, NAMES, strict=True))
    mapped = read(file, stages=mapping)
    assert epochs_of(mapped) == [NAMES.index(mapping[codes[stage]]) for stage in EPOCHS]
    assert mapped.warnings == []


def test_a_long_note_before_the_scoring_does_not_cost_the_hypnogram(tmp_path):
    lines = ["Calibration\t0\t600", "W\t600\t900", "N2\t900\t1800"]
    assert epochs_of(read(write(tmp_path / "a.annot", lines))) == [-1] * 20 + [0] * 10 + [2] * 30


def test_two_stages_for_one_time_cost_the_hypnogram(tmp_path):
    result = read(write(tmp_path / "a.annot", ["N2\t0\t1800", "R\t0\t60"]))
    assert epochs_of(result) is None and "two different stages" in result.warnings[0]


def test_a_kind_is_zero_only_where_it_was_sought(tmp_path):
    assert read(nsrr(tmp_path, events=[])).scoring.sought == set()
    assert read(nsrr(tmp_path, events=EVENTS[:1])).scoring.sought == set(RESPIRATORY)
    assert read(nsrr(tmp_path, events=[]), scored="arousal").scoring.sought == {"arousal"}
    assert read(eannot(tmp_path), scored="arousal").scoring.sought == set()


@pytest.mark.parametrize("writer", [nsrr, annot, bids, edf_plus])
def test_an_unknown_event_is_named_and_may_be_the_missing_kind(tmp_path, writer):
    result = read(writer(tmp_path, events=[EVENTS[0], ("", 400, 17, "OH")]))
    assert "unknown events: OH" in result.warnings[0]
    assert result.scoring.sought == set()


def test_unknown_events_are_named_in_a_table_without_durations(tmp_path):
    result = read(write(tmp_path / "a.csv", ["onset,event", "10,OA", "95,OA", "200,OA"]))
    assert "unknown events: OA (3 times)" in result.warnings[0]


def test_events_outside_the_recording_are_named_and_repeated_ones_count_once(tmp_path):
    result = read(bids(tmp_path, events=[EVENTS[0], EVENTS[0], ("", 5000, 20, "Hypopnea")]))
    assert events_of(result) == [EVENTS[0][:3]]
    assert "outside the recording" in result.warnings[0]


def test_two_files_of_one_scoring_count_each_event_once(tmp_path):
    result = read(nsrr(tmp_path), profusion(tmp_path), eannot(tmp_path))
    assert (epochs_of(result), len(events_of(result)), result.warnings) == (EPOCHS, 4, [])


def test_of_two_hypnograms_that_differ_the_first_is_used_and_the_other_named(tmp_path):
    result = read(eannot(tmp_path), nsrr(tmp_path, EPOCHS[::-1]))
    assert epochs_of(result) == EPOCHS and len(events_of(result)) == 4
    assert result.warnings[0].startswith("night-nsrr.xml: its stages differ from those of night.e")


def test_an_unusable_file_does_not_cost_the_others(tmp_path):
    result = read(write(tmp_path / "a.xml", ["<PSG"]), tmp_path / "absent.annot", eannot(tmp_path))
    assert (epochs_of(result), result.sources) == (EPOCHS, ["night.eannot"])
    assert [warning.split(": ")[:2] for warning in result.warnings] == [
        ["a.xml", "not used"],
        ["absent.annot", "not used"],
    ]


def test_a_file_named_after_a_later_part_counts_from_that_part(tmp_path):
    own = [
        (edf_plus(tmp_path, [0] * 2, [], name=f"{n}.edf"), at) for n, at in (("a", 0), ("b", 90))
    ]
    result = read(write(tmp_path / "b.annot", ["N2\t0\t60", "hypopnea\t5\t20"]), own=own)
    assert epochs_of(result)[3:6] == [2, 2, -1] and events_of(result) == [("hypopnoea", 95, 15)]


@pytest.mark.parametrize(
    ("notes", "lights", "warnings"),
    [
        ([(20, "Lights Off"), (90, "Lights On"), (99, "lights out"), (1700, "Lights on")],
         (20, 1700), 0),
        ([(0, "Lights On")], (None, None), 0),
        ([(-50, "Lights Off"), (5000, "Lights On")], (0, SECONDS), 0),
        ([(1790, "Lights Off")], (None, None), 1),
    ],
)  # fmt: skip
def test_the_lights_are_the_first_off_and_the_last_on(tmp_path, notes, lights, warnings):
    result = read(bids(tmp_path, events=[("", at, 0, text) for at, text in notes]))
    assert (result.scoring.lights_off_s, result.scoring.lights_on_s) == lights
    assert len(result.warnings) == warnings


def test_an_edf_of_annotations_starts_when_a_recording_with_its_header_would(tmp_path):
    file = edf_plus(tmp_path, start=START + timedelta(minutes=1))
    content = file.read_bytes()
    file.write_bytes(content[:168] + b"04.03.yy" + content[176:])  # only Startdate has the year
    assert epochs_of(read(file, seconds=SECONDS + 120))[2:62] == EPOCHS
