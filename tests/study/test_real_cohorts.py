"""The shipped YAMLs of the real cohorts, from ingest to infer, with training cut short."""

import json

import pandas as pd
import pytest
from demo_study import edit_yaml

from sominfer.cli import main

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "recordings", "recording", "known", "unknown"),
    [
        ("eegmat", 72, "edf/Subject00_1.edf", "Gender=F", {"Age", "Number of subtractions"}),
        ("bidmc", 53, "bidmc01.hea", "age=90+", {"sex"}),
    ],
)
def test_a_real_cohort_runs_from_ingest_to_infer(
    shared, tmp_path, monkeypatch, capsys, name, recordings, recording, known, unknown
):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "."]) == 0
    (tmp_path / "params.yaml").write_text(json.dumps({"data": str(shared / "data")}))
    experiment = tmp_path / f"configs/experiments/{name}.yaml"
    edit_yaml(experiment, training={"epochs": 1}, evaluation={"folds": 2, "repeats": 1})
    assert main(["ingest", f"configs/cohorts/{name}.yaml"]) == 0
    assert main(["check", str(experiment)]) == 0
    assert "\n0 warnings" in capsys.readouterr().out
    assert main(["train", str(experiment), "--out", "model"]) == 0
    assert main(["evaluate", "model", "--out", "report", "--workers=1"]) == 0
    report = json.loads((tmp_path / "report/report.json").read_text())
    scored = pd.read_csv("report/predictions.csv")["id"].nunique()
    excluded = len(pd.read_csv("report/tables/excluded.csv"))
    assert scored + excluded == recordings and not report["simulated"]
    capsys.readouterr()
    night = str(shared / "data" / name / recording)
    assert main(["infer", "model", night, "--known", known, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["answers"].keys() == unknown
