"""No command replaces an input, a recording, an annotation, or a part of a model or store."""

import gzip
import json
import os
import random
import resource
import shutil
from pathlib import Path

import pandas as pd
import pytest
from training_tools import linear_table

import sominfer as si
from sominfer.cli import build_parser, main
from sominfer.simulation.write import simulate

NIGHT = "simulated0-200001"
COHORT = {
    "source": "${data}/edf",
    "store": "store",
    "features": "features.yaml",
    "labels": {"table": "${data}/labels.csv", "id": "id"},
}
EXPERIMENT = {
    "cohorts": ["cohort.yaml"],
    "variables": ["age", "sex"],
    "model": {"encoder": "patch", "orders": 1},
    "training": {"epochs": 1},
}
THEIRS = {
    "mine/notes.txt": "Ask about the second night.\n",
    "mine/README.md": "# Notes\n",
    "mine/qc.csv": "night,verdict\n1,good\n",
    "mine/labels.csv": "id,age\n1,50\n",
    "mine/report.html": "<p>mine</p>",
    "mine/tables/metrics.csv": "a,b\n1,2\n",
    "scoring/one.eannot": "W\nN1\nN2\n",
    "scoring/one.txt": "0\n1\n2\n",
    "scoring/two.csv": "epoch,stage\n1,0\n2,2\n",
    "scoring/three.csv": "clock,scored as\n22:00:00,Wake\n22:00:30,N2\n",
    "scoring/four.hea": "four 1 100 # a, b\nfour.dat 16 # c, d\n",
    f"data/edf/{NIGHT}_stages.csv": "a,b\n0,1\n",
}
# Nothing may be written over these, whichever command is run.
NEVER = [
    f"data/edf/{NIGHT}.edf",
    f"data/edf/{NIGHT}-nsrr.xml",
    *(name for name in THEIRS if name.startswith(("scoring", "data"))),
    "model/model.json",
    "model/weights.safetensors",
    "model/README.md",
    "store/zarr.json",
    f"store/{NIGHT}",
    f"store/{NIGHT}/eeg/c.0.0",
    "store/new.csv",
    "cohort.yaml",
    "experiment.yaml",
    "params.yaml",
    "features.yaml",
    "mine",
    "mine/notes.txt",
]
LABELS = "data/labels.csv"
# Each command up to its output, and its further inputs.
COMMANDS = {
    "infer model cohort.yaml --out": [LABELS, "model", "store"],
    f"infer model {LABELS} --signals store --out": [LABELS, "model", "store"],
    f"infer model data/edf --labels {LABELS} --out": [LABELS, "model", "store"],
    "infer model data --out": [LABELS],
    f"infer model data/edf/{NIGHT}.edf --plot": [LABELS, "model", "store"],
    "train experiment.yaml --out": [LABELS, "data", "data/edf", "store", "."],
    f"train {LABELS} --variables age,sex --out": [LABELS, "data", "store"],
    "evaluate model --out": [LABELS, "data", "model", "store", "."],
    f"evaluate model {LABELS} --signals store --out": [LABELS, "data", "model", "store"],
    "explain model --out": [LABELS, "data", "model", "store", "."],
    f"explain model {LABELS} --signals store --out": [LABELS, "data", "model", "store"],
    "embed model store --out": ["model", "store"],
    "embed model cohort.yaml --out": [LABELS, "model", "store"],
    "pretrain store --out": [LABELS, "data", "model", "store", "."],
    "pretrain cohort.yaml --out": [LABELS, "data", "data/edf", "model", "store"],
    "measures cohort.yaml --out": [LABELS, "model", "store"],
    "measures store --out": ["store"],
    "qc store --out": [LABELS, "store"],
    "qc cohort.yaml --out": [LABELS, "store"],
    "ingest data/edf --out": [LABELS, "data", "data/edf", "model", "."],
    "ingest cohort.yaml --out": [LABELS, "data", "data/edf", "model", "."],
    f"check data/edf --labels {LABELS} --out": [LABELS, "data/edf", "model", "store"],
    "simulate --people 1 --minutes 2 --out": [LABELS, "data/edf", "model", "store", "."],
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    study = tmp_path_factory.mktemp("one-rule")
    simulate(study / "data", people=12, minutes=2)
    files = {"cohort.yaml": COHORT, "experiment.yaml": EXPERIMENT, "params.yaml": {"data": "data"}}
    for name, content in (files | {"features.yaml": {}}).items():
        (study / name).write_text(json.dumps(content))
    assert main(["ingest", str(study / "cohort.yaml"), "--workers", "1"]) == 0
    assert main(["train", str(study / "experiment.yaml"), "--out", str(study / "model")]) == 0
    for name, text in THEIRS.items():
        (study / name).parent.mkdir(parents=True, exist_ok=True)
        (study / name).write_text(text)
    return study


@pytest.fixture
def study(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "study"))
    return Path.cwd()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def spelling(name, rng, links):
    """One of the ways in which a path can lead to the same place."""
    path, link = Path(name).absolute(), links / f"link{rng.getrandbits(32)}"
    way = rng.choice(["plain", "whole", "detour", "link", "linked folder"])
    if way == "link" and path.exists():
        link = link.with_suffix(rng.choice(["", ".csv", ".png"]))
        link.symlink_to(path)
        return link
    if way == "linked folder":
        link.symlink_to(path.parent)
        return link / path.name
    return {"plain": name, "detour": f"scoring/../{name}"}.get(way, path)


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_can_be_pointed_at_the_users_files(study, tmp_path, capsys, command):
    rng, before = random.Random(command), contents(study)
    for target in [*NEVER, *COMMANDS[command]]:
        out = spelling(target, rng, tmp_path)
        assert main([*command.split(), str(out)]) == 2, f"{target} as {out}"
        said = capsys.readouterr().err
        assert Path(out).name in said or Path(target).resolve().name in said
    assert contents(study) == before


def test_every_command_with_an_output_is_tried():
    [commands] = [action.choices for action in build_parser()._actions if action.choices]
    writing = {name for name, parser in commands.items() if "--out" in parser.format_usage()}
    assert writing == {command.split()[0] for command in COMMANDS}


@pytest.mark.slow
def test_a_write_that_fails_leaves_the_old_report_whole(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    linear_table(60).to_csv("t.csv", index=False)
    experiment = {"table": "t.csv", "variables": ["a"], "training": {"epochs": 1}}
    Path("e.yaml").write_text(json.dumps(experiment | {"evaluation": {"bootstrap": 200}}))
    evaluate = ["evaluate", "m", "--out", "report", "--workers", "1"]
    assert main(["train", "e.yaml", "--out", "m"]) == main(evaluate) == 0
    assert main(["train", "e.yaml", "--out", "m", "--seed", "1"]) == 0
    before, limits = contents(Path("report")), resource.getrlimit(resource.RLIMIT_FSIZE)
    *_, second, largest = sorted(map(len, before.values()))
    resource.setrlimit(resource.RLIMIT_FSIZE, ((second + largest) // 2, limits[1]))
    try:
        assert main(evaluate) == 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in capsys.readouterr().err
    assert contents(Path("report")) == before


def test_a_hard_link_or_a_pattern_does_not_hide_an_input(study, capsys):
    os.link(LABELS, "twin.csv")
    assert main(["infer", "model", "cohort.yaml", "--out", "twin.csv"]) == 2
    assert "is read by this command as" in capsys.readouterr().err
    scored = {**COHORT, "annotations": {"source": "mine", "pattern": "{id}.csv"}}
    Path("cohort.yaml").write_text(json.dumps(scored))
    assert main(["infer", "model", "cohort.yaml", "--out", "mine/qc.csv"]) == 2
    assert "is read by this command" in capsys.readouterr().err


def test_a_model_is_not_trained_over_the_one_whose_encoder_it_takes(study, capsys):
    Path("experiment.yaml").write_text(json.dumps(EXPERIMENT | {"frozen_encoder": "model"}))
    assert main(["train", "experiment.yaml", "--out", "model"]) == 2
    assert "is read by this command" in capsys.readouterr().err


def test_python_keeps_the_same_rule(study):
    before, model = contents(study), si.load("model")
    for target in ("mine", "store", "store/model", LABELS, "data/edf"):
        with pytest.raises(si.SominferError, match="left alone"):
            model.save(target)
    assert contents(study) == before


@pytest.mark.parametrize("out", ["mine/qc.csv", "answers", "answers.txt", "answers.csv.gz"])
def test_answers_replace_an_ordinary_csv_and_keep_it_private(study, out):
    old = b"a,b\n1,2\n"
    Path(out).write_bytes(gzip.compress(old) if out.endswith(".gz") else old)
    Path(out).chmod(0o600)
    assert main(["infer", "model", "cohort.yaml", "--targets", "age", "--out", out]) == 0
    assert len(pd.read_csv(out).age_inferred) == 12
    assert Path(out).stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_the_quality_page_goes_beside_other_files_and_is_rewritten(study):
    Path("mine/qc.csv").unlink()
    before = contents(study / "mine")
    assert main(["qc", "store", "--out", "mine", "--night", NIGHT]) == 0
    Path("mine/.sominfer.json").unlink()  # as release 0.1 left it
    assert main(["qc", "store", "--out", "mine", "--night", NIGHT]) == 0
    assert before.items() < contents(study / "mine").items()
    assert Path(f"mine/{NIGHT}.png").is_file()
