"""The demo study under the real DVC."""

import json
import subprocess

import pytest
from demo_study import PEOPLE, demo_study, dvc, edit_yaml, own_study  # noqa: F401

# ruff: noqa: F811

# On one worker, so that the other does not wait while the study is built.
pytestmark = pytest.mark.xdist_group("demo")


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
    assert stale(own_study) == {"train-simulated"}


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
