"""`factor: tggm` from the command line to the answers, with signals, CBIN and two ranks."""

import socket

import numpy as np
import pandas as pd
from torch.testing import assert_close
from training_tools import SMALL, experiment, finish, start, weights

import sominfer as si
from sominfer.cli import main
from sominfer.models.factors.tggm import TGGM


def test_tggm_trains_alike_on_two_ranks_and_answers_in_every_mode(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = SMALL | {"factor": "tggm", "hidden": [6, 4]}
    file = experiment(tmp_path, study, model=model, cbin={"warmup_epochs": 1, "inner_steps": 2})
    command = ["train", file, "--accelerator", "cpu", "--out"]
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    statuses, output = finish(start("-m", "sominfer", *command, "two", "--devices", 2, **loopback))
    assert statuses == [0], output
    assert main([*command, "one"]) == 0
    assert_close(weights("two"), weights("one"), atol=2e-5, rtol=1e-4)

    table = pd.read_csv(study / "labels.csv").head(6)
    data = si.Dataset(table, signals=study / "store.zarr", id="id")
    one, two = si.load("one")._model, si.load("two")._model
    assert isinstance(two.network.factor, TGGM)
    for method in "posterior", "map", "joint", "forward":
        first, second, unheard = (
            m.answer(m.prepare(rows), ["energy", "pain"], method)["pain"].mean
            for m, rows in [(one, data), (two, data), (two, data.without_signals())]
        )
        np.testing.assert_allclose(second, first, atol=0.1, equal_nan=False)
        assert not np.allclose(second, unheard)
