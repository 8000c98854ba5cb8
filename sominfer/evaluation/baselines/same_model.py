"""Baselines that ask the trained model in another way."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from sominfer.models.bin.point_inference import estimate
from sominfer.prediction.answers import Answer
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows

METHODS = {"map": "map", "prior_only": "forward"}


@dataclass(frozen=True)
class OtherMethod:
    model: Model
    method: str

    def answer(self, rows: Rows, hidden: Sequence[str]) -> dict[str, Answer]:
        return self.model.answer(rows, hidden, self.method)


class RandomStart:
    """MAP inference from a start that is uniform over each variable's training range."""

    def __init__(self, model: Model, train: Rows, seed: int) -> None:
        self._model = model
        self._seed = seed
        values = model.values(train)
        self._low = values.nan_to_num(torch.inf).amin(dim=0)
        self._high = values.nan_to_num(-torch.inf).amax(dim=0)

    def answer(self, rows: Rows, hidden: Sequence[str]) -> dict[str, Answer]:
        model = self._model
        network = model.network.members[0]
        values = model.values(rows, hidden)
        shares = torch.rand(values.shape, generator=torch.Generator().manual_seed(self._seed))
        # A discrete start is cut down to a level, so the top level needs a step of its own.
        span = self._high - self._low + network.levels.clamp_max(1)
        start = torch.minimum(self._low + shares * span, self._high)
        parts = zip(rows.context.split(1024), values.split(1024), start.split(1024), strict=True)
        found = [estimate(network, c, v, "map", s).features for c, v, s in parts]
        return model.point_answers(torch.cat(found), model.schema.positions(hidden))
