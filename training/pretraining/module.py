"""The LightningModule of pretraining. It needs only torch, Lightning and numpy."""

from dataclasses import replace

from torch import Tensor

from sominfer.models.bin.loss import RowLoss
from sominfer.models.encoders.base import Signals
from sominfer.models.pretext import Pretext
from sominfer.training.base_module import NightsModule
from sominfer.training.feed.datamodule import NightsDataModule
from sominfer.training.feed.dataset import Piece
from sominfer.training.settings import Training

# Nothing but the summaries is there to be memorised, so the changes are stronger than in training,
# and the weights freer.
STRENGTH, DROPOUT, PENALTY = 2.0, 0.2, 0.001


def with_defaults(training: Training) -> Training:
    if training.modality_dropout is None:
        training = replace(training, modality_dropout=DROPOUT)
    if training.penalty is None:
        training = replace(training, penalty=PENALTY)
    return training


class PretrainingModule(NightsModule):
    model: Pretext

    def __init__(self, model: Pretext, data: NightsDataModule) -> None:
        super().__init__(model, data)
        model.encoder.extractor.strength = STRENGTH

    def training_step(self, piece: Piece, batch_idx: int) -> Tensor:
        return self.objective(piece, self(piece.batch.signals))

    def validation_step(self, piece: Piece, batch_idx: int) -> None:
        self.count(piece, self(piece.batch.signals))

    def forward(self, signals: Signals) -> RowLoss:
        return self.model(signals)

    def phase(self, epoch: int) -> str:
        return "pretraining"
