"""The scripts behind the published tables, on small planted data."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "experiments" / "tggm"
QUICK = "--hidden 6 --steps 40 --batch-size 32 --sweeps 1"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        importlib.import_module(name).main()

    yield run
    for file in FOLDER.glob("*.py"):
        sys.modules.pop(file.stem, None)


# The first candidate's decay leaves it no weights.
def measure(script, name, data, candidates=("0.1/1000/0.1/each", "0.1/0/0.1/each")):
    out = data.with_suffix(".json")
    script(name, data, *QUICK.split(), "--candidates", *candidates, "--out", out)
    return json.loads(out.read_text())["methods"]


def test_test_rows_reach_neither_the_scaling_nor_the_choice_of_settings(script, tmp_path, capsys):
    x = np.random.default_rng(0).normal(size=(120, 2))
    y = 10 * x[:, 0]
    splits = {"train_index": [np.arange(100)] * 2, "test_index": np.arange(100, 120).reshape(2, 10)}
    # Anything that touched the second split's test rows would spoil the first split too.
    x[110:], y[110:] = 1e6, -1e9
    np.savez(tmp_path / "yacht.npz", x=x, y=y, **splits)
    for result in measure(script, "regression", tmp_path / "yacht.npz").values():
        assert result["choice"] == [1, 1]
        assert result["rmse"][0] < 2
        assert result["rmse"][1] > 1e8
    script("tables", tmp_path / "yacht.json")
    assert "| 0.84 ± 0.20 |" in capsys.readouterr().out


def test_each_split_picks_its_own_scaling_and_is_tested_with_its_own_model(script, tmp_path):
    base, gap, noise = np.random.default_rng(0).normal(size=(3, 3, 200))
    x, y = np.stack([base, base + 0.02 * gap], -1), gap.copy()
    # The middle split's target needs no whitening, and has units of its own.
    x[1, :, 1], y[1] = noise[1], 1000 + base[1]
    rows = np.arange(600).reshape(3, 200)
    splits = {"train_index": rows[:, :150], "test_index": rows[:, 150:]}
    np.savez(tmp_path / "own.npz", x=x.reshape(600, 2), y=y.ravel(), **splits)
    candidates = "0.1/0/0.1/each", "0.1/0/0.05/whiten"
    for result in measure(script, "regression", tmp_path / "own.npz", candidates).values():
        assert result["choice"] == [1, 0, 1]
        assert max(result["rmse"]) < 0.5


@pytest.mark.slow
def test_any_csv_with_the_class_last_is_cross_validated(script, tmp_path, capsys):
    names = np.repeat(["ash", "elm", "oak"], 34)
    x = 8 * np.eye(3).repeat(34, 0) + np.random.default_rng(0).normal(size=(102, 3))
    pd.DataFrame(x).assign(name=names).to_csv(tmp_path / "trees.csv.gz", header=False, index=False)
    for result in measure(script, "classification", tmp_path / "trees.csv.gz").values():
        assert result["accuracy"] == [100] * 5
    script("tables", tmp_path / "trees.csv.json")
    assert "| trees | 6 | 100.00 ± 0.00 |" in capsys.readouterr().out
