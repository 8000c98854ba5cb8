from functools import partial

import pandas as pd
import pytest
from torch.testing import assert_close
from training_tools import SMALL

import sominfer as si
from sominfer.training import trainer


@pytest.mark.slow
def test_a_compiled_step_is_one_graph_and_trains_alike(study, monkeypatch):
    data = si.Dataset(pd.read_csv(study / "labels.csv"), study / "store.zarr", "id")
    settings = {"training": {"epochs": 2, "batch_rows": 4}, "split": {"validation": 0}}

    def weights():
        model = si.fit(data, ["energy", "sex"], modalities=["eeg"], model=SMALL, **settings)
        return model._model.network.state_dict()

    graphs, eager = [], weights()

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(trainer, "compiled", partial(trainer.compiled, backend=backend))
    monkeypatch.setenv("SOMINFER_COMPILE", "yes")
    assert_close(weights(), eager)
    assert 1 <= len(graphs) <= 2  # nights of up to two minutes are a case of their own
