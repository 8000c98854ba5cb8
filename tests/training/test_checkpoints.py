"""Resuming from every place in a run, and checkpoints that cannot be written."""

import errno
import json
from pathlib import Path

import pytest
from pytorch_lightning.loggers import CSVLogger
from torch.testing import assert_close
from training_tools import SMALL, facts, linear_table, signalling, weights

from sominfer.cli import main
from sominfer.training.module import BINModule

TRAIN = ["train", "e.yaml", "--out", "m"]


@pytest.fixture(autouse=True)
def experiment(tmp_path, monkeypatch):
    """Two steps in an epoch, and two epochs in a round, except where the warm-up ends."""
    monkeypatch.chdir(tmp_path)
    linear_table(40).to_csv("t.csv", index=False)
    settings = {
        "table": "t.csv",
        "variables": ["a", "b"],
        "model": SMALL,
        "split": {"test": 0, "validation": 0.2},
        "training": {"epochs": 21, "batch_rows": 16, "patience": 2, "learning_rate": 0.05},
        "cbin": {"warmup_epochs": 3, "inner_steps": 1},
    }
    Path("e.yaml").write_text(json.dumps(settings))


def stop_after(updates, *flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BINModule, "on_train_batch_end", signalling("SIGTERM", updates))
        assert main([*TRAIN, *flags]) == 143


@pytest.mark.slow
def test_a_run_that_is_stopped_after_every_step_ends_as_if_undisturbed():
    assert main(["train", "e.yaml", "--out", "calm"]) == 0
    history = facts("calm")["history"]
    assert [past["epoch"] for past in history[:4]] == [2, 3, 4, 6]
    assert facts("calm")["kept_epoch"] < history[-1]["epoch"] < 21
    for updates in range(1, history[-1]["updates"]):
        stop_after(updates)
    assert main(TRAIN) == 0
    assert_close(weights("m"), weights("calm"), rtol=0, atol=0)
    assert facts("m")["history"] == history


@pytest.mark.slow
def test_a_run_may_resume_in_mid_epoch_with_other_pieces():
    stop_after(3, "--accumulate", "2")
    assert main([*TRAIN, "--accumulate", "3"]) == main(["train", "e.yaml", "--out", "calm"]) == 0
    assert_close(weights("m"), weights("calm"), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("command", ["train", "pretrain"])
@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS])
def test_a_checkpoint_that_cannot_be_written_is_named_with_the_remedy(
    command, fault, request, monkeypatch, capsys
):
    source = "e.yaml" if command == "train" else request.getfixturevalue("study") / "store.zarr"
    write = Path.write_bytes

    def failing(file, content):
        if file.suffix == ".ckpt":
            raise OSError(fault, errno.errorcode[fault])
        return write(file, content)

    monkeypatch.setattr(Path, "write_bytes", failing)
    assert main([command, str(source), "--out", "m", "--checkpoint-seconds", "0"]) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert str(Path("m.run").absolute()) in error and "--checkpoints" in error
    assert f".ckpt: the checkpoint cannot be written: {errno.errorcode[fault]}" in error


def test_a_disk_that_the_logs_fill_is_named(monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(CSVLogger, "log_metrics", full)
    assert main(TRAIN) == 2
    assert "m.run: the logs cannot be written: No space" in capsys.readouterr().err
