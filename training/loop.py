"""What training and pretraining share: steps, early stopping, and the state that a resume needs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from sominfer.errors import SominferError, listing
from sominfer.models.bin.ensemble import BIN
from sominfer.models.bin.loss import RowLoss
from sominfer.models.pretext import Pretext
from sominfer.training.feed.datamodule import NightsDataModule, Piece, Place
from sominfer.training.feed.sampler import Positions

MAX_GRADIENT_NORM = 10.0


@dataclass
class Progress:
    """What a run has seen so far. It is the same on every rank.

    history: a record for each round. Losses are the mean negative log-likelihood of a row.
    loss_sum, rows: the training loss of the current round.
    """

    history: list[dict[str, Any]] = field(default_factory=list)
    updates: int = 0
    loss_sum: float = 0.0
    rows: float = 0.0
    best_loss: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None


class NightsModule(LightningModule, ABC):
    """Each row's loss is weighted by the sampler, so any split of a step gives one gradient."""

    def __init__(self, model: BIN | Pretext, data: NightsDataModule) -> None:
        super().__init__()
        self.model, self.data = model, data
        self.progress = Progress()
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._unsteady = model.encoder is not None and not model.encoder.steady
        self._done: list[tuple[Positions, RowLoss]] = []
        self._gradient_norm = torch.zeros(())
        self._checked: dict[str, Any] = {"validation_loss": None}

    @abstractmethod
    def phase(self, epoch: int) -> str:
        """What the history calls an epoch's loss."""

    @abstractmethod
    def row_loss(self, piece: Piece, seed: int | None) -> RowLoss:
        """`seed` is that of the epoch, or None in validation."""

    @abstractmethod
    def batch_loss(self, *arguments: Any, **named: Any) -> RowLoss:
        """All of `row_loss` that works on the model. This is what `--compile` compiles."""

    def end_round(self, record: dict[str, Any]) -> bool:
        """Keep the best weights, and say whether patience has run out."""
        progress, epoch = self.progress, record["epoch"]
        if record["validation_loss"] is None:
            return False
        if record["validation_loss"] < progress.best_loss:
            progress.best_loss, progress.best_epoch = record["validation_loss"], epoch
            progress.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
        return epoch - progress.best_epoch >= (self.data.training.patience or 0)

    def outcome(self) -> dict[str, Any]:
        """For the record of a finished run."""
        kept_epoch = self.progress.best_epoch or self.data.place.epoch
        return {"history": self.progress.history, "kept_epoch": kept_epoch}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # The fused step unscales float16 gradients itself, which is too late to clip them.
        fused = self.data.machine.precision != "16"
        return torch.optim.Adam(self._weights, self.data.training.learning_rate, fused=fused)

    def transfer_batch_to_device(self, batch: Piece, device: torch.device, _: int) -> Piece:
        return batch._replace(batch=batch.batch.to(device))

    def training_step(self, piece: Piece, _: int) -> Tensor:
        seed = (self.data.seed * 100_003 + piece.place.epoch + 1) % 2**31
        if self._unsteady and piece.opens:
            # Dropout draws from torch's generator, which a resumed run must find the same.
            torch.manual_seed(hash((seed, piece.place.step, self.data.rank)) % 2**63)
        loss = self._counted_loss(piece, seed)
        self.data.place = piece.place
        # DDP averages over ranks and Lightning over pieces, where we want the sum.
        parts = self.data.ranks * self.data.machine.accumulate
        total = loss.sum() * (piece.weight * parts)
        if self._unsteady:
            # An encoder may skip an absent modality, but DDP waits for every weight's gradient.
            total = total + 0 * sum(weight.sum() for weight in self._weights)
        squares = self.model.penalty()
        if self.model.encoder is not None:
            squares = squares + self.model.encoder.penalty()
        return total + (self.data.training.penalty or 0.0) * squares

    def _counted_loss(self, piece: Piece, seed: int | None) -> Tensor:
        total, nll = (part[: len(piece.rows)] for part in self.row_loss(piece, seed))
        self._done.append((piece.rows, RowLoss(total.detach(), nll)))
        return total

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        epoch, step, steps = self.data.place
        share_done = (epoch + step / steps) / self.data.epochs
        for group in optimizer.param_groups:
            group["lr"] = self.data.training.learning_rate * math.cos(share_done * math.pi / 2) ** 2
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM, foreach=True)
        # float16's loss scaling overflows now and then by design, and skips that step.
        self._gradient_norm = norm.nan_to_num(0, 0) if self.data.machine.precision == "16" else norm

    def on_train_batch_end(self, _: Any, piece: Piece, __: int) -> None:
        if not piece.closes:
            return
        nll = torch.cat([loss.nll for _, loss in self._done])
        sums = [nll.sum(), nll.new_full((), len(nll)), self._gradient_norm]
        loss_sum, rows, norm = self.summed(torch.stack(sums))
        if not math.isfinite(loss_sum + norm):
            self._refuse(f"in epoch {piece.place.epoch + 1}")
        self._done.clear()
        self.progress.loss_sum += loss_sum
        self.progress.rows += rows
        self.progress.updates += 1
        self.data.place = piece.place.following()

    def validation_step(self, piece: Piece, _: int) -> None:
        self._counted_loss(piece, None)

    def on_validation_epoch_end(self) -> None:
        nll = torch.cat([loss.nll for _, loss in self._done]).double()
        loss_sum, rows = self.summed(torch.stack([nll.sum(), nll.new_full((), len(nll))]))
        if not math.isfinite(loss_sum):
            self._refuse("in validation")
        self._done.clear()
        self._checked = {"validation_loss": loss_sum / rows, "validation_rows": round(rows)}

    def on_train_epoch_end(self) -> None:
        progress, epoch = self.progress, self.data.place.epoch
        record = {
            "epoch": epoch,
            "phase": self.phase(epoch - 1),
            "updates": progress.updates,
            "train_loss": progress.loss_sum / progress.rows,
            **self._checked,
        }
        progress.history.append(record)
        progress.loss_sum = progress.rows = 0.0
        self.trainer.should_stop = self.end_round(record) or epoch >= self.data.epochs

    def on_train_end(self) -> None:
        self._restore_best()

    def _restore_best(self) -> None:
        if self.progress.best_weights is not None:
            self.model.load_state_dict(self.progress.best_weights)

    def summed(self, values: Tensor) -> list[float]:
        """The sums over all ranks. This is where the host waits for the device, once a step."""
        if self.data.ranks > 1:
            torch.distributed.all_reduce(values)
        return values.tolist()

    def _refuse(self, when: str) -> None:
        """Stop every rank, naming the rows at fault, or all of the step's if none stands out."""
        rows = {
            row: math.isfinite(value)
            for positions, loss in self._done
            for row, value in zip(positions.tolist(), loss.total.tolist(), strict=True)
        }
        if self.data.ranks > 1:
            everyone: list[Any] = [None] * self.data.ranks
            torch.distributed.all_gather_object(everyone, rows)
            rows = {row: fine for part in everyone for row, fine in part.items()}
        faulty = [row for row, fine in rows.items() if not fine]
        names = listing(self.data.source.name(row) for row in sorted(faulty or rows))
        raise SominferError(
            f"The {'loss' if faulty else 'gradient'} is not finite {when}, for {names}. "
            "Check their recordings and labels, and exclude what is broken. If they look valid, "
            "lower training.learning_rate or use --precision 32."
        )

    def snapshot(self) -> dict[str, Any]:
        """All that a resume needs. Every random draw follows from the seed and the place."""
        return {
            "weights": self.model.state_dict(),
            "optimizer": self.trainer.optimizers[0].state_dict()["state"],
            "loss_scale": self.trainer.precision_plugin.state_dict(),
            "place": tuple(self.data.place),
            "seed": self.data.seed,
            "phase": self.phase(self.data.place.epoch),
            "progress": vars(self.progress),
        }

    def resume(self, snapshot: dict[str, Any]) -> None:
        self.model.load_state_dict(snapshot["weights"])
        optimizer = self.trainer.optimizers[0]
        optimizer.load_state_dict({**optimizer.state_dict(), "state": snapshot["optimizer"]})
        if snapshot["loss_scale"]:
            self.trainer.precision_plugin.load_state_dict(snapshot["loss_scale"])
        self.data.place = Place(*snapshot["place"])
        self.progress = Progress(**snapshot["progress"])
