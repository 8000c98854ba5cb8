"""The Trainer and its checkpoints, with a module that knows nothing of nights."""

import signal

import pytest
import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch.testing import assert_close
from torch.utils.data import DataLoader

from sominfer.training.checkpoint import resumable_run
from sominfer.training.cluster.machine import Machine
from sominfer.training.cluster.preemption import Preempted, heeding_warnings
from sominfer.training.trainer import Job, Tracking


class Line(LightningModule):
    def __init__(self, stop_at):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.stop_at, self.steps = stop_at, 0

    def training_step(self, x, _):
        self.steps += 1
        if self.global_step == self.stop_at:
            signal.raise_signal(signal.SIGTERM)
        return (self.slope * x - 2 * x).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        warm_up = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)
        return [optimizer], [{"scheduler": warm_up, "interval": "step"}]


class Ones(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(torch.ones(4))


def trained(folder, stop_at=None):
    module = Line(stop_at)
    job = Job(module, Ones(), Machine(checkpoints=folder), 3, 4, None, [], False, "")
    with heeding_warnings(is_first_rank=True), resumable_run(job, Tracking(), {"seed": 0}):
        return module


@pytest.mark.parametrize("stop_at", [2, 3, 4], ids=["last", "first", "second step of an epoch"])
def test_any_module_resumes_with_its_own_optimiser_and_schedule(tmp_path, stop_at):
    with pytest.raises(Preempted):
        trained(tmp_path, stop_at)
    resumed = trained(tmp_path)
    assert resumed.steps == 12 - (stop_at + 1)
    assert_close(resumed.slope, trained(None).slope, rtol=0, atol=0)
