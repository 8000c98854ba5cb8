import logging
import os
import random
import shutil
import signal
from dataclasses import replace

import fsspec
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from training_tools import SMALL, linear_table, signalling

import sominfer as si
from sominfer.prediction.recognition import recognise
from sominfer.training.module import BINModule

QUICK = {"model": SMALL, "training": {"epochs": 2}}
pytestmark = pytest.mark.filterwarnings("ignore:.*have no recording")


def split_of(fitted, data):
    return recognise(fitted._model.record, fitted._model.schema, data).splits


def nights(study, store=None):
    return si.Dataset(pd.read_csv(study / "labels.csv"), store or study / "store.zarr", "id")


@pytest.mark.slow
def test_the_defaults_learn_a_linear_gaussian_chain():
    model = si.fit(linear_table(600), ["a", "b"], ["x"], model={"orders": 1})
    new = linear_table(300, seed=1)
    assert (model.infer(new, ["a"])["a"] - (new.x + new.b) / 2).pow(2).mean() < 0.03
    assert model._model.record.rows == {"train": 600, "validation": 0, "test": 0}


def test_fit_leaves_no_file_no_output_and_no_changed_state(tmp_path, monkeypatch, capfd, recwarn):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            random.getstate(),
            torch.get_num_threads(),
            [signal.getsignal(one) for one in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)],
            logging.getLogger("pytorch_lightning").level,
            dict(os.environ),
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    si.fit(linear_table(40), ["a", "b"], **QUICK)
    before = state()
    si.fit(linear_table(40), ["a", "b"], seed=3, split={"validation": 0.2}, **QUICK)
    assert state() == before
    assert not list(tmp_path.iterdir()) and not recwarn.list and capfd.readouterr() == ("", "")


def test_the_seed_alone_decides_the_weights():
    def fitted(seed):
        torch.rand(1)
        return si.fit(linear_table(40), ["a", "b"], seed=seed, **QUICK)._model.network.state_dict()

    assert_close(fitted(1), fitted(1), rtol=0, atol=0)
    with pytest.raises(AssertionError):
        assert_close(fitted(1), fitted(2))


def test_ctrl_c_reaches_the_caller_as_ctrl_c(monkeypatch):
    monkeypatch.setattr(BINModule, "on_train_batch_end", signalling("SIGINT", 1))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        si.fit(linear_table(40), ["a", "b"], **QUICK)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.slow
def test_training_stops_early_and_keeps_the_best_weights():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 31))).add_prefix("c")
    training = {"epochs": 400, "patience": 20, "penalty": 0}
    model = si.fit(table, ["c0"], list(table)[1:], model={"orders": 1}, training=training)
    history = model._model.record.history
    best = min(history, key=lambda past: past["validation_loss"])
    assert best["epoch"] == model._model.record.kept_epoch <= history[-1]["epoch"] - 20 < 380

    held = table[split_of(model, si.Dataset(table)) == "validation"]
    rows, network = model._model.prepare(held), model._model.network.members[0]
    loss = network.nll(network.prepare(rows.context), model._model.values(rows)[:, None]).mean()
    assert loss.item() == pytest.approx(best["validation_loss"], rel=1e-4)


def test_cbin_follows_its_warm_up_and_the_kept_weights_are_its_own():
    cbin = {"warmup_epochs": 3, "subsets": [["a"]]}
    settings = {"model": SMALL, "training": {"epochs": 6}, "split": {"validation": 0.2}}
    model = si.fit(linear_table(50), ["a", "b"], cbin=cbin, **settings)
    assert [past["phase"] for past in model._model.record.history] == 3 * ["bin"] + 3 * ["cbin"]
    assert model._model.record.kept_epoch > 3
    plain = si.fit(linear_table(50), ["a", "b"], **settings)._model.record.history
    assert plain[:3] == model._model.record.history[:3]
    assert plain[-1]["train_loss"] != model._model.record.history[-1]["train_loss"]


def test_a_collapsing_cbin_is_stopped_with_the_setting_to_lower():
    cbin = {"weight": 20, "warmup_epochs": 5, "inner_steps": 1}
    with pytest.raises(si.SominferError, match=r"Lower cbin\.weight"):
        si.fit(linear_table(200), ["x", "a", "b"], cbin=cbin, model=SMALL)


def test_rows_with_gaps_are_used_and_rows_with_no_label_are_not():
    table = linear_table(40)
    table.loc[:9, "a"] = table.loc[7:19, "b"] = np.nan
    assert si.fit(table, ["a", "b"], ["x"], **QUICK)._model.record.rows["train"] == 37


def test_the_rows_that_a_model_saw_are_recognised_in_any_order_and_others_are_not():
    model = si.fit(linear_table(30), ["a", "b"], **QUICK)
    mixed = pd.concat([linear_table(5, seed=1), linear_table(30).astype(str)[::-7]])
    assert list(split_of(model, si.Dataset(mixed))) == 5 * [""] + 5 * ["train"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": {"epoch": 3}}, 'training.epoch: unknown key. Did you mean "epochs"'),
        ({"training": {"epochs": 0}}, "epochs is 0, but must be from 1"),
        ({"training": {"epochs": 5}, "cbin": True}, "leaves none of training.epochs"),
        ({"cbin": {"subsets": [["c"]]}}, 'cbin.subsets: "c" is not a variable'),
        ({"split": {"test": 0.2}}, "sets no test rows aside"),
        ({"seed": -1}, "seed: "),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(si.SominferError, match=message):
        si.fit(linear_table(20), ["a", "b"], **settings)


@pytest.mark.slow
def test_a_store_at_a_url_trains_the_same_model(study):
    memory = fsspec.filesystem("memory")
    memory.put(str(study / "store.zarr"), "/training/store.zarr", recursive=True)
    try:
        stores = (None, "memory://training/store.zarr")
        models = [si.fit(nights(study, store), ["energy", "pain"], **QUICK) for store in stores]
    finally:
        memory.rm("/training", recursive=True)
    assert_close(*(model._model.network.state_dict() for model in models), rtol=0, atol=0)


@pytest.mark.slow
def test_a_frozen_encoder_stays_as_it_was_trained(study, tmp_path):
    pretrained = si.fit(nights(study), ["energy"], **QUICK)
    pretrained.save(tmp_path / "pretrained")
    frozen = {"frozen_encoder": str(tmp_path / "pretrained"), "training": {"epochs": 2}}
    model = si.fit(nights(study).take(range(12)), ["pain"], seed=1, **frozen)
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "pretrained")
    kept = si.load(tmp_path / "model")._model.network.encoder
    given = pretrained._model.network.encoder.learnt.state_dict()
    for path in (kept.learnt, kept.fixed):
        assert_close(path.state_dict(), given, rtol=0, atol=0)


@pytest.mark.parametrize("encoder", ["fine", "training_tools:Dropping", "training_tools:Tied"])
@pytest.mark.slow
def test_other_encoders_train_save_and_load(study, tmp_path, encoder):
    model = si.fit(nights(study), ["energy"], **QUICK | {"model": SMALL | {"encoder": encoder}})
    model.save(tmp_path / "model")
    few = nights(study).take(range(4))
    answers = si.load(tmp_path / "model").infer(few, ["energy"])
    pd.testing.assert_frame_equal(answers, model.infer(few, ["energy"]))
    assert answers["energy"].nunique() == 4
    assert model._model.modalities == list(nights(study).modalities)


def test_a_modality_can_be_left_out_but_not_made_up(study):
    assert si.fit(nights(study), ["energy"], modalities="eeg", **QUICK)._model.modalities == ["eeg"]
    with pytest.raises(si.SominferError, match="no training recording has ecg"):
        si.fit(nights(study).take(range(5, 20)), ["energy"], modalities=["ecg"], **QUICK)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("Misshapen", r"must return \(nights, self.width\)"),
        ("Stateful", "is not a dense tensor, so it could not be saved"),
        ("Greedy", "Out of memory. Lower training.batch_hours from 256, .* --accumulate 2"),
    ],
)
def test_an_encoders_fault_gets_its_remedy(study, encoder, message):
    with pytest.raises(si.SominferError, match=message):
        si.fit(nights(study), ["energy"], model={"encoder": f"training_tools:{encoder}"})


def test_a_loss_that_is_not_finite_names_the_recording_and_no_other(study, monkeypatch):
    data, load = nights(study), si.Dataset.night

    def damaged(self, row, *how, **named):
        night = load(self, row, *how, **named)
        if self.ids[row] != data.ids[7]:
            return night
        return replace(
            night, signals={k: np.full_like(v, np.inf) for k, v in night.signals.items()}
        )

    monkeypatch.setattr(si.Dataset, "night", damaged)
    with pytest.raises(si.SominferError, match=rf"not finite in epoch 1, for {data.ids[7]}\. "):
        si.fit(data, ["energy"], model={"encoder": "training_tools:Means"}, split={"validation": 0})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*training range", "error:.*unlikely")
def test_many_variables_on_few_rows_keep_honest_intervals():
    random = np.random.default_rng(0)
    causes = random.normal(size=(260, 3)) @ random.normal(size=(3, 30)) / 2
    table = pd.DataFrame(causes + random.normal(size=(260, 30))).add_prefix("v")
    model = si.fit(table[:200], list(table), model={"orders": 1}, progress=False)
    new, names = table[200:], list(table)[::2]
    answers = model.infer(new, names)
    inside = [new[name].between(answers[f"{name}_low"], answers[f"{name}_high"]) for name in names]
    assert 0.85 < np.mean(inside) < 0.95
    assert ((answers[names] - new[names]) ** 2).mean().mean() < 0.95 * new[names].var().mean()
