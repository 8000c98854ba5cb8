"""Train a neural baseline under several settings at once, and keep the best on validation rows.

Each setting is trained twice, side by side: once without the validation rows, to be scored, and
once with them, to be kept. So tuning costs a baseline none of its data. The networks are small,
and a stack of them takes little longer than one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sominfer.evaluation.baselines.task import Array, Flags, Task, squared_error

PENALTIES = (2e-4, 2e-3, 0.012, 0.05, 0.25)
MEMBERS = 2 * len(PENALTIES)
HIDDEN_UNITS = 50
UPDATES = 600
BATCH_ROWS = 64
RATE = 0.01


class Stack(nn.Module):
    """MEMBERS separate ReLU networks: (B, I) or (MEMBERS, B, I) -> (MEMBERS, B, O)."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            (2 * torch.rand(i, o) - 1).repeat(MEMBERS, 1, 1) * (6 / (i + o)) ** 0.5
            for i, o in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, o) for o in widths[1:])

    def forward(self, *inputs: Tensor) -> Tensor:
        x = torch.cat([part.expand(MEMBERS, -1, -1) for part in inputs], dim=-1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.relu() if depth else x, weight)
        return x

    def penalty(self) -> Tensor:
        return torch.stack([weight.square().sum() for weight in self.weights]).sum()


class Candidates(nn.Module, ABC):
    """MEMBERS copies of one method. Values are (B, F) from 0 to 1, NaN where unknown."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.width = task.context.shape[1]
        self.features = task.values.shape[1]
        self.variables = task.variables
        self.owner = torch.tensor(task.owner)
        self.indicator = torch.tensor(task.indicator)
        self.centre = torch.tensor(np.nanmean(task.values, axis=0))
        self.spread = torch.tensor(np.nanstd(task.values, axis=0)).clamp_min(0.05)

    @abstractmethod
    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        """(MEMBERS, B)."""

    @abstractmethod
    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        """(MEMBERS, B, F)."""

    def penalty(self) -> Tensor:
        return torch.stack([part.penalty() for part in self.children()]).sum()  # type: ignore[operator]

    def standard(self, values: Tensor) -> Tensor:
        """Standardised, with an unknown at the mean."""
        return ((values - self.centre) / self.spread).nan_to_num()

    def restore(self, standard: Tensor) -> Tensor:
        return self.centre + self.spread * standard

    def hide_at_random(self, values: Tensor) -> Tensor:
        """Hide from one to all of each row's variables, every count being equally likely."""
        ranks = torch.rand(len(values), self.variables).argsort(dim=1)
        hidden = ranks <= torch.randint(self.variables, (len(values), 1))
        return values.masked_fill(hidden[:, self.owner], torch.nan)


class Tuned(NamedTuple):
    """A stack, its best member, and that member's error on the validation rows."""

    model: Candidates
    member: int
    error: float

    def fill(self, context: Array, values: Array, hidden: Flags) -> Array:
        blocks = [slice(start, start + 1024) for start in range(0, len(values), 1024)]
        parts = [_predict(self.model, context[rows], values[rows])[self.member] for rows in blocks]
        return np.concatenate(parts)


@torch.no_grad()
def _predict(model: Candidates, context: Array, values: Array) -> Array:
    return model.predict(torch.tensor(context), torch.tensor(values)).numpy()


def tune(kind: type[Candidates], task: Task) -> Tuned:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(task.seed)
        model = kind(task)
        context, values, truth = task.trial()
        best = Tuned(model, len(PENALTIES), math.inf)
        for _ in _train(model, task):
            errors = squared_error(_predict(model, context, values)[: len(PENALTIES)], truth)
            if errors.min() < best.error:
                best = Tuned(deepcopy(model), len(PENALTIES) + int(errors.argmin()), errors.min())
        return best


def _train(model: Candidates, task: Task) -> Iterator[None]:
    """It pauses after each quarter of the updates. The first members leave validation rows out."""
    context = torch.tensor(task.context)
    values = torch.tensor(task.values)
    counted = torch.ones(MEMBERS, len(values))
    counted[: len(PENALTIES), torch.tensor(task.validation)] = 0
    # Adam ignores a gradient's scale, so dividing a member's loss sets that member's penalty.
    counted /= counted.mean(dim=1, keepdim=True) * torch.tensor(PENALTIES * 2)[:, None]

    optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)
    updates = max(UPDATES, 20 * len(values) // BATCH_ROWS)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for left in reversed(range(updates)):
        rows = torch.randint(len(values), (BATCH_ROWS,))
        losses = model.loss(context[rows], values[rows]) * counted[:, rows]
        optimiser.zero_grad()
        (losses.mean(dim=1).sum() + model.penalty()).backward()
        optimiser.step()
        schedule.step()
        if left % (updates // 4) == 0 and left < updates - 4:
            yield
