"""The LightningModule of pretraining. It needs only torch, Lightning and numpy."""

from dataclasses import replace

from sominfer.models.bin.loss import RowLoss
from sominfer.models.encoders.base import Signals
from sominfer.models.pretext import Pretext
from sominfer.training.feed.datamodule import NightsDataModule, Piece
from sominfer.training.loop import NightsModule
from sominfer.training.settings import Training

# Nothing but the summaries is there to be memorised, so the changes are stronger than in training,
# and the weights freer.
STRENGTH, DROPOUT, PENALTY = 2.0, 0.2, 0.001


def with_defaults(training: Training) -> Training:
    defaults = {"modality_dropout": DROPOUT, "penalty": PENALTY}
    unset = {name: value for name, value in defaults.items() if getattr(training, name) is None}
    return replace(training, **unset)  # type: ignore[arg-type]


class PretrainingModule(NightsModule):
    model: Pretext

    def __init__(self, model: Pretext, data: NightsDataModule) -> None:
        super().__init__(model, data)
        model.encoder.extractor.strength = STRENGTH

    def phase(self, epoch: int) -> str:
        return "pretraining"

    def row_loss(self, piece: Piece, seed: int | None) -> RowLoss:
        return self.batch_loss(piece.batch.signals)

    def batch_loss(self, signals: Signals) -> RowLoss:
        return self.model(signals)
