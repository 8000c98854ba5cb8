"""Pairing files with recordings by name, and the YAML block that steers it."""

from typing import get_args

import pytest
from annotation_files import write

from sominfer.errors import SominferError
from sominfer.featurize.scoring import EventKind
from sominfer.pipeline.annotations.find import find_annotations
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.settings import load_settings


def find(folder, recordings, others, **settings):
    """Each id's files, from the folder. `recordings` maps ids to names."""
    for name in [*recordings.values(), *others]:
        write(folder / name, [])
    if "source" in settings:
        settings["source"] = str(folder / settings["source"])
    paths = {id_: [folder / name] for id_, name in recordings.items()}
    located = find_annotations(paths, Annotations(**settings))
    files = {id_: [str(f.relative_to(folder)) for f in fs] for id_, fs in located.files.items()}
    return files, located.warnings


@pytest.mark.parametrize(
    ("recording", "annotation"),
    [
        *(("a1.edf", f"a1{ending}") for ending in (".eannot", ".annot", ".xml", "-nsrr.xml")),
        ("a1.edf", "A1.EDF.XML"),
        ("a1.rec", "a1_stage.txt"),
        ("a1.hea", "a1.st"),
        ("SC4001E0-PSG.edf", "SC4001EC-Hypnogram.edf"),
        ("SC4001E0-PSG.edf", "SC4001E0-PSG.edf.hyp"),
        ("sub-1_task-sleep_eeg.edf", "sub-1_task-sleep_events.tsv"),
        ("20260310_000159_BRP.edf", "20260310_000154_EVE.edf"),
    ],
)
def test_a_file_named_after_its_recording_is_found(tmp_path, recording, annotation):
    found = find(tmp_path, {"x": recording, "a10": "a10.edf"}, [annotation, "notes.xml"])
    assert found == ({"x": [annotation], "a10": []}, [])


def test_a_file_with_no_recording_is_named_unless_that_was_left_out(tmp_path):
    _, (warning,) = find(tmp_path, {"a": "a.edf"}, ["b.edf", "b.eannot", "c.eannot"])
    assert "1 annotation file: c.eannot" in warning


def test_a_pattern_finds_files_in_another_folder_and_names_who_lacks_one(tmp_path):
    recordings = {name: f"edf/{name}.edf" for name in ("s1", "s12", "s3")}
    others = ["xml/v1/scored_s1_jo.txt", "xml/v2/scored_s12_al.txt"]
    files, (warning,) = find(tmp_path, recordings, others, source="xml", pattern="scored_{id}*.txt")
    assert files == {"s1": others[:1], "s12": others[1:], "s3": []}
    assert "1 recording: s3" in warning
    _, warnings = find(tmp_path, recordings, [], source="xml", pattern="{id}.annot")
    assert "matches no file" in warnings[0]


def test_two_visits_of_one_name_are_told_apart_by_their_folders_or_not_at_all(tmp_path):
    recordings = {"v1--a": "edf/v1/a.edf", "v2--a": "edf/v2/a.edf"}
    files, _ = find(tmp_path, recordings, ["xml/v1/a.xml", "xml/v2/a.xml"], source="xml")
    assert files == {"v1--a": ["xml/v1/a.xml"], "v2--a": ["xml/v2/a.xml"]}
    files, warnings = find(tmp_path, recordings, ["flat/a.xml"], source="flat")
    assert files == {"v1--a": [], "v2--a": []} and "do not say whose" in warnings[0]


def test_one_table_goes_to_every_recording_only_if_it_has_an_id_column(tmp_path):
    recordings = {"a": "a.edf", "b": "b.edf"}
    files, _ = find(tmp_path, recordings, ["all.csv"], pattern="all.csv", columns={"id": "who"})
    assert files == {"a": ["all.csv"], "b": ["all.csv"]}
    assert find(tmp_path, recordings, [], pattern="all.csv")[0] == {"a": [], "b": []}


def test_a_source_that_is_absent_is_an_error(tmp_path):
    with pytest.raises(SominferError, match=r"annotations\.source must name folders"):
        find(tmp_path, {"a": "a.edf"}, [], source="absent")


def test_the_yaml_takes_every_kind_of_event_and_usual_spellings(tmp_path):
    kinds = get_args(EventKind)
    lines = ["stages: {0: W, 5: REM, -2: '?'}", "events: {H: Hypopnea}", f"scored: {list(kinds)}"]
    settings = load_settings(Annotations, write(tmp_path / "a.yaml", lines))
    assert settings.stages == {"0": "wake", "5": "rem", "-2": "unscored"}
    assert (settings.events, settings.scored) == ({"H": "hypopnoea"}, kinds)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stages: {wake: 0}", '"0" is not known'),
        ("stages: {1: n1, '01': rem}", "read as one code"),
        ("events: {OA: apnia}", 'Did you mean "apnoea"'),
        ("pattern: '{name}.xml'", "no other braces"),
        ("pattern: 'xml/{id}.xml'", 'under "source"'),
        ("columns: {id: who}", "needs the table's name"),
        ("encoding: unicode", "not an encoding"),
        ("stage: {0: wake}", 'Did you mean "stages"'),
    ],
)
def test_a_mistake_in_the_yaml_is_named(tmp_path, line, cause):
    with pytest.raises(SominferError, match=cause):
        load_settings(Annotations, write(tmp_path / "a.yaml", [line]))
