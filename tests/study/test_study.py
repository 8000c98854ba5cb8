import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from sominfer.cli import main
from sominfer.settings import read_yaml
from sominfer.study.locks import keeping_locks

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def new_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "study"
    assert main(["init", str(folder)]) == 0
    return folder


@pytest.fixture
def study(new_study, tmp_path):
    return shutil.copytree(new_study, tmp_path / "study")


def add(file, *options):
    return main(["add", str(file), *options])


def stages_in(study):
    return read_yaml(study / "dvc.yaml")["stages"]


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "params.yaml").write_text("mine: 1\n")
    assert main(["init", str(tmp_path)]) == 2
    assert "already has params.yaml" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["params.yaml"]


@pytest.mark.parametrize(("ignored", "tracked"), [("*.log", True), ("study/", False)])
@pytest.mark.slow
def test_dvc_uses_git_only_where_git_can_track_the_study(tmp_path, ignored, tracked):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text(ignored)
    (tmp_path / "study").mkdir()
    (tmp_path / "study/.gitignore").write_text("notes")
    assert main(["init", str(tmp_path / "study")]) == 0
    assert (tmp_path / "study/.dvc/config.local").exists() != tracked
    assert "analytics = false" in (tmp_path / "study/.dvc/config").read_text()
    assert {"notes", "/out/"} <= set((tmp_path / "study/.gitignore").read_text().split())


def test_an_experiment_brings_its_cohorts_and_the_data_folder_stays_a_parameter(study):
    assert add(study / "configs/experiments/bidmc.yaml") == 0
    written = stages_in(study)
    steps = ("link", "ingest", "qc", "settings", "train", "evaluate")
    assert list(written) == [f"{step}-bidmc" for step in steps]
    assert written["ingest-bidmc"]["deps"][0] == "${data}/bidmc"
    assert "requirements-sominfer.txt" in written["ingest-bidmc"]["deps"]
    assert {"configs/features.yaml": None} in written["ingest-bidmc"]["params"]
    assert "${data}/bidmc/subjects.csv" in written["train-bidmc"]["deps"]


def test_adding_again_changes_nothing_and_keeps_the_users_own_stages(study):
    (study / "dvc.yaml").write_text("stages:\n  # mine\n  hello:\n    cmd: echo hello\n")
    add(study / "configs/experiments/bidmc.yaml")
    first = (study / "dvc.yaml").read_text()
    add(study / "configs/experiments/bidmc.yaml")
    assert (study / "dvc.yaml").read_text() == first
    assert first.startswith("stages:\n  # mine\n  hello:\n    cmd: echo hello\n")


def test_only_a_cohort_added_with_fetch_is_downloaded_and_its_folder_is_never_deleted(study):
    assert add(study / "configs/cohorts/eegmat.yaml", "--fetch") == 0
    outs = stages_in(study)["fetch-eegmat"]["outs"]
    assert outs == [{"${data}/eegmat": {"persist": True, "cache": False}}]
    assert add(study / "configs/cohorts/shhs2.yaml", "--fetch") == 2


def test_a_file_name_stays_one_word_of_the_command(study):
    file = study / "configs/cohorts/St. Mary's (2); $HOME.yaml"
    file.write_text("source: edf\n")
    assert add(file) == 0
    words = shlex.split(stages_in(study)["ingest-St_Mary_s_2_HOME"]["cmd"][1])
    assert words[2] == f"configs/cohorts/{file.name}"


def test_a_stage_that_no_longer_watches_the_right_folder_stops_the_run(study, capsys):
    file = study / "configs/cohorts/clinic.yaml"
    file.write_text("source: old\n")
    add(file)
    assert add(file, "--check") == 0
    file.write_text("source: new\n")
    assert add(file, "--check") == 2
    assert "does not follow new" in capsys.readouterr().err


def test_the_studys_seed_never_overrides_an_experiments_own(study):
    file = study / "configs/experiments/plain.yaml"
    file.write_text("table: t.csv\nvariables: [a, b]\n")
    add(file)
    assert "--seed ${seed}" in stages_in(study)["train-plain"]["cmd"][1]
    file.write_text("table: t.csv\nvariables: [a, b]\nseed: 3\n")
    assert add(file, "--check") == 2
    add(file)
    assert "--seed" not in stages_in(study)["train-plain"]["cmd"][1]


def test_two_files_of_one_name_or_a_faulty_one_leave_the_stages_alone(study, capsys):
    add(study / "configs/cohorts/bidmc.yaml")
    before = (study / "dvc.yaml").read_text()
    (study / "bidmc.yaml").write_text("source: other\n")
    (study / "typo.yaml").write_text("sorce: edf\n")
    assert add(study / "bidmc.yaml") == add(study / "typo.yaml") == 2
    assert 'Did you mean "source"' in capsys.readouterr().err
    assert (study / "dvc.yaml").read_text() == before


def test_the_checkout_is_the_demo_study_plus_its_code(tmp_path):
    assert main(["init", str(tmp_path), "--demo"]) == 0
    own = stages_in(ROOT)
    for name, stage in stages_in(tmp_path).items():
        data = [path for path in stage.pop("deps", []) if path != "requirements-sominfer.txt"]
        assert own[name].get("deps", [])[: len(data)] == data
        assert {key: own[name][key] for key in own[name].keys() - {"deps"}} == stage
    assert "featurize" in own["ingest-simulated"]["deps"]
    assert "training" not in own["ingest-simulated"]["deps"]


def test_a_stage_puts_back_the_locks_that_another_machine_dropped(study):
    ours, theirs = {"pid": os.getppid(), "cmd": "dvc repro"}, {"pid": 2**30, "cmd": "dvc status"}
    file = study / ".dvc/tmp/rwlock"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"read": {"store": [ours]}, "write": {"model": ours}}))
    with keeping_locks(study):
        file.write_text(json.dumps({"read": {"store": [theirs]}}))
    locks = json.loads(file.read_text())
    assert locks == {"read": {"store": [theirs, ours]}, "write": {"model": ours}}
