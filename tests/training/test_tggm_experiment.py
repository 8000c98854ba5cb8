"""`factor: tggm` from the command line to the answers, with signals and CBIN."""

import numpy as np
import pandas as pd
import pytest
from training_tools import SMALL, experiment

import sominfer as si
from sominfer.cli import main
from sominfer.models.bin.factors.tggm import TGGM

pytestmark = pytest.mark.slow


def test_tggm_trains_and_answers_in_every_mode(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = SMALL | {"factor": "tggm", "hidden": [6, 4]}
    file = experiment(tmp_path, study, model=model, cbin={"warmup_epochs": 1, "inner_steps": 2})
    assert main(["train", file, "--out", "model"]) == 0

    table = pd.read_csv(study / "labels.csv").head(6)
    data = si.Dataset(table, signals=study / "store.zarr", id="id")
    model = si.load("model")._model
    assert isinstance(model.network.factor, TGGM)
    for method in "posterior", "map", "joint", "forward":
        heard, unheard = (
            model.answer(model.prepare(rows), ["energy", "pain"], method)["pain"].mean
            for rows in (data, data.without_signals())
        )
        assert np.isfinite(heard).all() and not np.allclose(heard, unheard)
