"""The LightningModule that teaches an encoder of waveforms the stages and the events."""

import math

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from sominfer.models.scorer import ScoringNetwork
from sominfer.models.windows import Window
from sominfer.training.encoder_settings import EncoderTraining, Schedule


class ScoringModule(LightningModule):
    def __init__(
        self, network: ScoringNetwork, settings: EncoderTraining, schedule: Schedule, seed: int
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.schedule = schedule
        self.seed = seed

    def forward(self, windows: Window) -> Tensor:
        """Each window's mean loss."""
        return self.network.loss(windows).mean(1)

    def training_step(self, windows: Window, batch_idx: int) -> Tensor:
        torch.manual_seed(self.seed * 2**24 + self.global_step)
        losses = self(windows)
        self._log("train_loss", losses)
        # Lightning takes the mean over the step's pieces, which may differ in size.
        pieces = self.trainer.world_size * self.trainer.accumulate_grad_batches
        return losses.sum() * pieces / self.schedule.batch_windows

    def validation_step(self, windows: Window, batch_idx: int) -> None:
        self._log("validation_loss", self(windows))

    def _log(self, name: str, losses: Tensor) -> None:
        self.log(
            name,
            losses.mean(),
            on_step=False,
            on_epoch=True,
            prog_bar=True,
            sync_dist=True,
            batch_size=len(losses),
        )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        weights = [one for one in self.parameters() if one.requires_grad]
        groups = [
            {"params": [one for one in weights if one.dim() > 1]},
            {"params": [one for one in weights if one.dim() <= 1], "weight_decay": 0.0},
        ]
        optimiser = getattr(torch.optim, self.settings.optimiser)(
            groups, lr=self.schedule.learning_rate, weight_decay=self.settings.weight_decay
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, self._rate_factor)
        return {
            "optimizer": optimiser,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def _rate_factor(self, step: int) -> float:
        """A straight rise, then half a cosine down to nothing."""
        done = (step + 0.5) / self.schedule.steps
        warmup = self.settings.warmup
        if done < warmup:
            return done / warmup
        return (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2
