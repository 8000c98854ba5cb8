"""The LightningModule of BIN and CBIN."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sominfer.errors import SominferError
from sominfer.models.batch import Batch
from sominfer.models.bin.ensemble import BIN
from sominfer.models.bin.linear_path import FOLDS, number_people
from sominfer.models.bin.loss import GapDraws, RowLoss, check_stable, gap_draws, loss_given
from sominfer.models.bin.spec import Composite
from sominfer.training.feed.datamodule import NightsDataModule, Piece
from sominfer.training.loop import NightsModule

# The chance that a training row loses a run of its wide covariates, as a new row might.
COVARIATE_DROPOUT = 0.1


class BINModule(NightsModule):
    model: BIN
    subsets: Tensor | None
    folds: Tensor

    def __init__(
        self,
        model: BIN,
        data: NightsDataModule,
        composite: Composite | None = None,
        subsets: Tensor | None = None,
        people: NDArray[np.str_] | None = None,
    ) -> None:
        """`people` names each row's person. By default every row is its own."""
        super().__init__(model, data)
        self.composite = composite
        self.register_buffer("subsets", subsets, persistent=False)
        people = np.arange(len(data.source.values)).astype(str) if people is None else people
        self._people = _numbered(people, data)
        self.register_buffer("folds", self._people % FOLDS, persistent=False)

    def phase(self, epoch: int) -> str:
        return "cbin" if self.composite and epoch >= self.composite.warmup_epochs else "bin"

    @torch.no_grad()
    def setup(self, stage: str) -> None:
        """Fit the linear path. Validation rows take part, since each row's score is held out."""
        path, source = self.model.path, self.data.source
        if path is None:
            return
        # Here, so that a model with no path trains where only torch and Lightning are installed.
        from sominfer.training.linear_fit import fit_path, residual_covariance

        rows = np.r_[self.data.train.rows, self.data.validation.rows]
        context = torch.zeros(len(source.values), self.model.width)
        if self.model.has_summaries:
            for batch in self.data.whole_batches(rows):
                context[batch.rows] = self.model.fixed_context(batch)
        else:
            context[:, -source.covariates.shape[1] :] = torch.from_numpy(source.covariates)
        values, network = torch.from_numpy(source.values[rows]), self.model.members[0]
        features = network.uncensored(network.embed(values))
        targets = torch.where(values.isnan()[:, network.owner], torch.nan, features)
        fit_path(path, context[rows], targets, self._people[rows])
        # Nodes with unlike processors could round, and so choose, differently.
        for name, fitted in self.trainer.strategy.broadcast(dict(path.named_buffers())).items():
            setattr(path, name, fitted)
        residuals = targets - path(context[rows], self.folds[rows])[1].mean
        self.model.start_from(residuals, residual_covariance(residuals, self._people[rows]))

    def _drop_covariates(self, piece: Piece) -> Piece:
        """Some rows with a run of their wide covariates absent. It follows from epoch and row."""
        if not self.model.wide_covariates:
            return piece
        covariates, rows = piece.batch.covariates, piece.batch.rows
        random = np.random.default_rng([self.data.seed, piece.place.epoch, 2])
        draws = torch.from_numpy(random.random((3, len(self.folds)), np.float32))
        chance, middle, reach = draws.to(rows.device)[:, rows, None]
        places = torch.linspace(0, 1, covariates.shape[1], device=rows.device)
        lost = (chance < COVARIATE_DROPOUT) & ((places - middle).abs() < reach.square())
        return piece._replace(batch=piece.batch._replace(covariates=covariates * ~lost))

    def row_loss(self, piece: Piece, seed: int | None) -> RowLoss:
        composite = None
        if seed is not None:
            piece = self._drop_covariates(piece)
            composite = self.composite if self.phase(piece.place.epoch) == "cbin" else None
        draws = gap_draws(self.model, seed or 0, self.device) if piece.gaps else None
        return self.batch_loss(piece.batch, draws, composite)

    def batch_loss(
        self, batch: Batch, draws: GapDraws | None, composite: Composite | None
    ) -> RowLoss:
        context = self.model.context(batch)
        if context.shape != (expected := (len(batch.values), self.model.width)):
            raise SominferError(
                f"model.encoder: with the covariates, its output has shape {tuple(context.shape)}, "
                f"not {expected}. It must return (nights, self.width)."
            )
        folds = None if self.model.path is None else self.folds[batch.rows]
        return loss_given(self.model, context, batch.values, draws, composite, self.subsets, folds)

    def end_round(self, record: dict[str, Any]) -> bool:
        tired, progress = super().end_round(record), self.progress
        if self.composite is None:
            return tired
        if record["phase"] == "bin":
            if self.phase(record["epoch"]) == "cbin":
                # CBIN starts from the warm-up's best, and the result must be one of its own epochs.
                self._restore_best()
                progress.best_loss = math.inf
            return False
        warm = [past for past in progress.history if past["phase"] == "bin"][-1:]
        before, nodes = (warm or progress.history)[0]["train_loss"], self.model.nodes
        check_stable(record["train_loss"], before, nodes, self.composite, len(self.model.members))
        return tired


def _numbered(people: NDArray[np.str_], data: NightsDataModule) -> Tensor:
    """A number for each row's person. Those who take part count from 0, in a random order."""
    rows = np.r_[data.train.rows, data.validation.rows]
    numbers = torch.zeros(len(people), dtype=torch.int64)
    numbers[rows] = number_people(people[rows], data.seed)
    return numbers
