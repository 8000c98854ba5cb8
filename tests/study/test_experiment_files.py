"""Experiment YAMLs: SHHS2 on simulated files laid out like the download, and every baseline."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sominfer.cli import main
from sominfer.evaluation.baselines import NAMES, classical, tuning
from sominfer.prediction.saved.saving import load_model
from sominfer.simulation.people import SCORES
from sominfer.simulation.write import simulate
from sominfer.training.settings import Training

pytestmark = pytest.mark.slow

COLUMNS = ["pf_s2", "rp_s2", "gh_s2", "re_s2", "vt_s2", "mh_s2", "sf_s2", "bp_s2"]
PAPERS_SEVEN = ["13", "45", "1367", "267", "358", "456", "467"]
PAPERS_BASELINES = {"spen", "espen", "svae", "dnade", "prior_only", "random_start", "retrain"}


def download(data, scratch):
    labels = simulate(scratch, people=30, minutes=2)
    edfs, tables = data / "shhs/polysomnography/edfs/shhs2", data / "shhs/datasets"
    edfs.mkdir(parents=True)
    tables.mkdir()
    ids = labels.id.str[-6:]
    for number, (name, nsrrid) in enumerate(zip(labels.id, ids, strict=True)):
        label = [b"AIRFLOW", b"NEW AIR", b"New A/F"][number % 3]
        content = (scratch / "edf" / f"{name}.edf").read_bytes().replace(b"AIRFLOW", label, 1)
        if number:  # the table lists more people than were recorded
            (edfs / f"shhs2-{nsrrid}.edf").write_bytes(content)
    table = labels[list(SCORES)].set_axis([name[:2].upper() + "_s2" for name in COLUMNS], axis=1)
    table.iloc[3, :2] = table.iloc[4] = np.nan
    facts = {"nsrrid": ids, "gender": labels.sex.map({"M": 1, "F": 2}), "comm": "gain in µV"}
    table.assign(**facts).to_csv(tables / "shhs2-dataset-0.21.0.csv", index=False, encoding="latin")


def hurry(monkeypatch):
    """Shorten the training, and leave the files as they are."""
    settled = Training.settled
    monkeypatch.setattr(Training, "settled", lambda *given: replace(settled(*given), epochs=11))
    monkeypatch.setattr(tuning, "UPDATES", 8)
    monkeypatch.setattr(classical, "BOOSTING_ROUNDS", 2)


def test_the_shipped_yamls_run_unchanged_and_give_the_papers_table(tmp_path, monkeypatch):
    study = tmp_path / "study"
    assert main(["init", str(study)]) == 0
    download(study / "data", tmp_path / "simulated")
    monkeypatch.chdir(study)
    hurry(monkeypatch)
    for command in (
        "add configs/experiments/shhs2.yaml",
        "ingest configs/cohorts/shhs2.yaml --workers 1",
        "train configs/experiments/shhs2.yaml --out model",
        "evaluate model --out report --workers 1 --folds 1",
    ):
        assert main(command.split()) == 0, command

    model = load_model(Path("model"))
    assert model.schema.names == COLUMNS
    assert model.modalities == ["eeg", "ecg", "breathing"]
    assert model.record.history[-1]["phase"] == "cbin"
    table = pd.read_csv("report/tables/subsets.csv").dropna(subset="subset")
    figures = table.pivot(index="subset", columns="method", values="value")
    subsets = {", ".join(COLUMNS[int(v) - 1] for v in subset) for subset in PAPERS_SEVEN}
    assert set(figures.index) == subsets
    assert figures[["model", "map", *PAPERS_BASELINES]].notna().all(axis=None)


def test_every_baseline_can_be_named_in_an_experiment(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    table = pd.DataFrame({"x": x, "a": x + rng.normal(size=60), "b": x - rng.normal(size=60)})
    table.to_csv(tmp_path / "table.csv", index=False)
    names = [name for name in NAMES if name != "best_possible"]
    evaluation = {"baselines": names, "subsets": [["a"]], "training_shares": [], "bootstrap": 200}
    experiment = {"table": "table.csv", "variables": ["a", "b"], "covariates": ["x"]}
    (tmp_path / "run.yaml").write_text(json.dumps(experiment | {"evaluation": evaluation}))
    monkeypatch.chdir(tmp_path)
    hurry(monkeypatch)
    assert main(["train", "run.yaml", "--out", "model"]) == 0
    assert main(["evaluate", "model", "--out", "report", "--workers", "1"]) == 0
    figures = pd.read_csv("report/tables/subsets.csv").set_index("method").value
    assert figures[names].notna().all()
    assert figures[names].nunique() >= len(names) - 1  # a random start may find the same optimum
