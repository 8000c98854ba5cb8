"""Train a stack of TGGMs, each on its own rows of one table, and predict in the table's units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from sominfer.errors import SominferError
from sominfer.models.bin.factors.base import Moments
from sominfer.native import reuse_freed_memory
from sominfer.tggm.networks import Backprop

Scale = Literal["each", "shared", "whiten"]
MAX_WHITENED_COLUMNS = 4096
_PREDICTION_ROWS = 1024
# Whitening stretches no direction by more than 1 / sqrt of this, so repeated columns are safe.
_LEAST_VARIANCE = 1e-4


class Scaling(NamedTuple):
    """Each model's column centres and spreads, both (G, 1, D), and any whitening (G, D, D)."""

    centre: Tensor
    spread: Tensor
    whitening: Tensor | None = None

    @classmethod
    def fit(cls, table: Tensor, rows: Tensor, scale: Scale = "each") -> "Scaling":
        """From each model's rows (G, n) of the table (N, D)."""
        pairs = [torch.var_mean(table[own], 0, correction=0, keepdim=True) for own in rows]
        var, centre = map(torch.stack, zip(*pairs, strict=True))
        if scale == "shared":
            var = var.mean(-1, keepdim=True).expand_as(var)
        spread = var.sqrt()
        # A column that varies by rounding alone is constant, and its noise must not be amplified.
        varies = spread > 4 * torch.finfo(table.dtype).eps * centre.abs()
        scaling = cls(centre, torch.where(varies, spread, math.inf))
        return scaling._whitened(table, rows) if scale == "whiten" else scaling

    def _whitened(self, table: Tensor, rows: Tensor) -> "Scaling":
        if table.shape[1] > MAX_WHITENED_COLUMNS:
            raise SominferError(
                f'scale="whiten" takes at most {MAX_WHITENED_COLUMNS} columns, and there are '
                f'{table.shape[1]}. Use "each" or "shared", or fewer columns.'
            )
        z = self.apply(table, rows)
        var, axes = torch.linalg.eigh(z @ z.mT / rows.shape[1])
        stretch = var.clamp(min=_LEAST_VARIANCE).rsqrt().unsqueeze(1)
        return self._replace(whitening=axes * stretch @ axes.mT)

    def apply(self, table: Tensor, rows: Tensor) -> Tensor:
        """Rows (G, B) of the table, standardised, as (G, D, B). A constant column becomes 0."""
        picked = table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        z = picked.sub_(self.centre).div_(self.spread).mT
        return z if self.whitening is None else self.whitening @ z


@dataclass(frozen=True)
class Schedule:
    """Adam, with a rate that falls to zero along a cosine."""

    steps: int
    batch_size: int
    learning_rate: float
    scale: Scale = "each"


@dataclass(frozen=True)
class Trained:
    """A trained stack. Classes have no `y_scaling`."""

    network: Backprop
    x_scaling: Scaling
    y_scaling: Scaling | None

    @torch.no_grad()
    def predict(self, x: Tensor, rows: Tensor) -> Moments:
        """Moments (G, O, n) of y, or of the class scores, for each model's rows (G, n) of x."""
        blocks = rows.split(_PREDICTION_ROWS, 1)
        parts = [self.network(self.x_scaling.apply(x, block).double()) for block in blocks]
        mean, var = (torch.cat(part, -1) for part in zip(*parts, strict=True))
        if self.y_scaling is None:
            return Moments(mean, var)
        spread = self.y_scaling.spread.mT.nan_to_num(posinf=0)
        return Moments(mean * spread + self.y_scaling.centre.mT, var * spread**2)

    def variance_ratio(self, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        """The factor (G, O, 1) on the predicted variance under which these rows are likeliest."""
        mean, var = self.predict(x, rows)
        return ((y[rows].mT - mean).square() / var).nan_to_num(1, 1).mean(-1, keepdim=True)


def hold_out(rows: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Deal each model's rows (G, n) at random into four fifths and one fifth."""
    shuffled = rows[:, torch.randperm(rows.shape[1], generator=random)]
    held = math.ceil(rows.shape[1] / 5)
    return shuffled[:, held:], shuffled[:, :held]


def train(
    network: Backprop,
    x: Tensor,
    y: Tensor,
    rows: Tensor,
    decay: Tensor,
    schedule: Schedule,
    random: torch.Generator,
) -> Trained:
    """Fit model g to rows[g] of x (N, D) and y (N, O), with decoupled weight decay decay[g]."""
    reuse_freed_memory()
    x_scaling = Scaling.fit(x, rows, schedule.scale)
    y_scaling = None if network.probit else Scaling.fit(y, rows)
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    batches = _batches(rows, schedule.batch_size, random)
    for step, batch in zip(range(schedule.steps), batches, strict=False):
        rate = schedule.learning_rate * (1 + math.cos(math.pi * step / schedule.steps)) / 2
        optimiser.param_groups[0]["lr"] = rate
        targets = y[batch].mT if y_scaling is None else y_scaling.apply(y, batch)
        optimiser.zero_grad()
        network.loss(x_scaling.apply(x, batch).float(), targets.float()).backward()
        optimiser.step()
        network.shrink((-rate * decay).exp().view(-1, 1, 1))
    optimiser.zero_grad()
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise SominferError("Training diverged. Lower learning_rate, or raise hidden_sd.")
    # In float32 a row's prediction would depend, by rounding, on the rows beside it.
    return Trained(network.double(), x_scaling, y_scaling)


def _batches(rows: Tensor, size: int, random: torch.Generator) -> Iterator[Tensor]:
    """Batches (G, size) without end. Each pass is shuffled anew and leaves its remainder out."""
    count = rows.shape[1]
    size = min(size, count)
    while True:
        order = torch.randperm(count, generator=random)
        yield from rows[:, order[: count - count % size]].split(size, 1)
