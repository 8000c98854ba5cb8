"""The demo study under the real DVC."""

import json
import subprocess
import sys

import pytest
from demo_study import PEOPLE, demo_study, dvc, edit_yaml, own_study, repro_here  # noqa: F401
from ingest_tools import copy_of_sominfer, recordings

import sominfer as si
from sominfer.cli import main

# ruff: noqa: F811

# On one worker, so that the other does not wait while the study is built.
pytestmark = [pytest.mark.xdist_group("demo"), pytest.mark.slow]


def stale(study):
    return set(json.loads(dvc(study, "status", "--json")))


def test_the_demo_ends_with_metrics_and_plots_and_a_second_run_does_nothing(own_study):
    assert "Running stage" not in dvc(own_study, "repro")
    shown = json.loads(dvc(own_study, "metrics", "show", "--json"))
    metrics = shown[""]["data"]["out/reports/simulated/metrics.json"]["data"]
    assert metrics["simulated"] is True
    assert 0 < metrics["people"] < PEOPLE
    plots = json.loads(dvc(own_study, "plots", "show", "--json"))
    assert not plots.get("errors")
    assert {"simulated-history", "simulated-known", "simulated-calibration"} <= plots["data"].keys()


def test_a_training_setting_reingests_nothing_even_if_its_key_is_new(own_study):
    edit_yaml(own_study / "configs/experiments/simulated.yaml", model={"orders": 1})
    assert "'ingest-simulated' didn't change" in dvc(
        own_study, "repro", "settings-simulated", "qc-simulated"
    )
    assert stale(own_study) == {"train-simulated", "evaluate-simulated"}


def test_an_evaluation_setting_reaches_the_report_without_training_again(own_study):
    edit_yaml(own_study / "configs/experiments/simulated.yaml", evaluation={"bootstrap": 250})
    weights = own_study / "out/models/simulated/weights.safetensors"
    written = weights.stat().st_mtime_ns
    repro_here(own_study)
    assert weights.stat().st_mtime_ns == written
    report = json.loads((own_study / "out/reports/simulated/report.json").read_text())
    assert report["provenance"]["settings"]["evaluation"]["bootstrap"] == 250


def test_the_study_records_its_version_and_an_upgrade_outdates_every_result(own_study, tmp_path):
    record = own_study / "requirements-sominfer.txt"
    assert f"\nsominfer=={si.__version__} " in record.read_text()
    package = copy_of_sominfer(tmp_path / "upgraded")
    with (package / "__init__.py").open("a") as file:
        file.write('__version__ = "99.0"\n')
    check = ["add", "--check", own_study / "configs/experiments/simulated.yaml"]
    command = [sys.executable, "-m", "sominfer", *check]
    done = subprocess.run(command, cwd=package.parent, capture_output=True, text=True, check=True)
    assert "run `dvc repro`" in done.stderr
    assert "\nsominfer==99.0 " in record.read_text() and si.__version__ not in record.read_text()
    steps = ("ingest", "qc", "train", "evaluate")
    assert stale(own_study) >= {f"{step}-simulated" for step in steps}


def test_a_path_from_the_parameters_stays_text(own_study):
    data = "St. Mary's $(mkdir ran) `mkdir ran` \"it's\""
    (own_study / data).mkdir()
    recordings(own_study / data, 1)
    params = own_study / "params.yaml"
    params.write_text(params.read_text().replace("data: data", f"data: {json.dumps(data)}"))
    cohort = own_study / "configs/cohorts/it's $(mkdir ran).yaml"
    cohort.write_text("name: clinic\nsource: ${data}/n0.edf\nstore: ${data}/s.zarr\n")
    assert main(["add", str(cohort)]) == 0
    dvc(own_study, "repro", "qc-clinic")
    assert (own_study / data / "s.zarr/n0").is_dir()
    assert "n0" in (own_study / "out/qc/clinic/qc.csv").read_text()
    assert not (own_study / "ran").exists()


def test_a_changed_label_setting_reads_no_recording_and_leaves_the_store_as_it_was(own_study):
    edit_yaml(own_study / "configs/cohorts/simulated.yaml", labels={"missing": [-9]})
    output = dvc(own_study, "repro", "qc-simulated")
    assert f"0 new, {PEOPLE} reused" in output
    assert "'qc-simulated' didn't change" in output
    assert "train-simulated" in stale(own_study)


def test_dvc_exp_sets_a_parameter_and_reruns_training_alone(own_study):
    (own_study / ".dvc/config.local").unlink()  # it says that there is no git
    for step in (
        "init",
        "config user.name t",
        "config user.email t@localhost",
        "add .",
        "commit -mt",
    ):
        subprocess.run(["git", *step.split()], cwd=own_study, check=True, capture_output=True)
    setting = "configs/experiments/simulated.yaml:training.epochs=1"
    output = dvc(own_study, "exp", "run", "-S", setting, "train-simulated")
    assert "'ingest-simulated' didn't change" in output
    model = json.loads((own_study / "out/models/simulated/model.json").read_text())
    assert model["training"]["settings"]["epochs"] == 1
