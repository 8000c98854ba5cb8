"""What training writes for a search never depends on a test row."""

import json
from pathlib import Path

import pandas as pd
from sklearn.metrics import r2_score
from training_tools import facts, linear_table

import sominfer as si
from sominfer.cli import main
from sominfer.prediction.recognition import recognise


def test_validation_metrics_are_those_of_the_validation_rows_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = linear_table(120).assign(id=range(120))
    settings = {"table": "t.csv", "id": "id", "variables": ["a"], "covariates": ["x"]}
    settings |= {"split": {"validation": 0.25}, "training": {"epochs": 5}}
    Path("e.yaml").write_text(json.dumps(settings))

    def figures(rows):
        rows.to_csv("t.csv", index=False)
        assert main(["train", "e.yaml", "--out", "m", "--overwrite"]) == 0
        return json.loads(Path("m/validation.json").read_text())["validation"]

    first, model = figures(table), si.load("m")
    splits = recognise(model._model.record, model._model.schema, si.Dataset(table, id="id")).splits
    rows = table[splits == "validation"]
    explained = r2_score(rows.a, model.infer(rows, ["a"]).a)
    assert first["rows"] == len(rows) == facts("m")["rows"]["validation"]
    assert abs(first["r2"]["a"] - explained) < 0.001
    assert figures(table.assign(a=table.a.mask(pd.Series(splits == "test"), -table.a))) == first
