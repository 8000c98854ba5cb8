import pytest
from annotation_files import EPOCHS, NAMES, SECONDS, nsrr, write
from cohort_files import write_edf

from sominfer.cli import main
from sominfer.pipeline.recordings.edf import EdfRecording


@pytest.fixture
def folder(tmp_path):
    for name in ("night", "b", "c", "d", "e"):
        write_edf(tmp_path / f"{name}.edf", {"Airflow": ""}, seconds=SECONDS)
    return tmp_path


def check(source, capsys):
    assert main(["check", str(source)]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_check_says_when_there_are_no_annotations(folder, capsys):
    assert "Annotations: none." in check(folder, capsys)


def test_check_totals_what_it_found_and_groups_the_faults_without_reading_samples(
    folder, capsys, monkeypatch
):
    monkeypatch.setattr(EdfRecording, "read", lambda *_: pytest.fail("read samples"))
    nsrr(folder)
    write(folder / "b.eannot", EPOCHS)
    write(folder / "c.eannot", [*EPOCHS[:-9], *[1] * 9])
    write(folder / "d.eannot", [NAMES[stage] for stage in EPOCHS * 2])
    write(folder / "nobody.eannot", ["W"])
    text = check(folder, capsys)
    for expected in (
        "5 recordings would be stored",
        "Annotations: night-nsrr.xml",
        "stages 1 recording: wake 6 min, n1 60 s, n2 10 min, n3 8 min, rem 6 min",
        "events 1 recording: obstructive_apnoea 1, hypopnoea 1, central_apnoea 1, arousal 1",
        "lights 0 recordings",
        "no hypnogram: 4: b, c, d, e",
        "No recording was found for 1 annotation file: nobody.eannot",
        "b.eannot: unknown stage codes: 0 (11 times)",
        "Likewise in 1 other file: c.eannot",
        "d.eannot: not used: too long: its 120 epochs",
    ):
        assert expected in text


def test_check_takes_the_cohorts_mapping_and_marks_automatic_stages(folder, capsys):
    write(folder / "scores/b.txt", EPOCHS)
    block = ["source: scores", "pattern: '{id}.txt'", "automatic: true"]
    block.append("stages: {0: wake, 1: n1, 2: n2, 3: n3, 4: rem}")
    lines = ["source: .", "annotations:", *(f"  {line}" for line in block)]
    text = check(write(folder / "cohort.yaml", lines), capsys)
    assert "stages 1 recording (1 automatic): wake 6 min" in text and "unknown" not in text
