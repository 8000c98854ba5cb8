"""The paper's inference: forward prediction, MAP by gradient, and the propagated marginal.

`x` is (B, P, F) and `known` is (B, P, D), so every row and candidate has its own pattern.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sominfer.models.bin.factors.base import Moments, Prepared
from sominfer.models.bin.network import Network
from sominfer.models.bin.posterior import best_values

Mode = Literal["map", "joint", "forward"]

RATE, MAX_STEPS = 0.1, 500
# A row's rate halves after PATIENCE steps without a gain of TOLERANCE, and it ends at HALVINGS.
PATIENCE, TOLERANCE, HALVINGS = 4, 1e-6, 4


class Estimate(NamedTuple):
    """Features (B, F), and the number of gradient steps that each row took."""

    features: Tensor
    steps: Tensor


@torch.no_grad()
def forward_fill(network: Network, prepared: Prepared, x: Tensor, known: Tensor) -> Tensor:
    """Predict each unknown from its parents, in order."""
    x, given = x.clone(), known[..., network.owner]
    for step in network.steps(prepared):
        for group, out in network.conditionals(step, x):
            places, guess = group.features, group.head.point(out).flatten(-2)
            x[..., places.index] = torch.where(places.of(given), places.of(x), guess)
    return x


def propagate(network: Network, prepared: Prepared, x: Tensor, known: Tensor) -> Moments:
    """The features of one graph, with each unknown's mean and variance given its parents'.

    It ignores the covariance between unknown parents, and a known node never updates an
    earlier unknown one.
    """
    x, var = x * known[..., network.owner], torch.zeros_like(x)
    opens = (~known).float().diag_embed()[..., network.owner]
    for step, d in zip(network.steps(prepared), network.order, strict=True):
        # The last node is nobody's parent, so no gradient comes back through it.
        with torch.set_grad_enabled(torch.is_grad_enabled() and d != network.order[-1]):
            [(group, out)] = network.conditionals(step, x, var)
            passed, span = group.head.spread(out), network.spans[d]
        edges = (span.start, x.shape[-1] - span.stop)
        mean, spread = (
            part.squeeze(2) if group.width == 1 else pad(part.squeeze(2), edges) for part in passed
        )
        x, var = x.addcmul(opens[:, :, d], mean), var.addcmul(opens[:, :, d], spread)
    return Moments(x, var)


class Descent:
    """Adam on the `free` nodes, minimising the `counted` factors, and keeping the best iterate.

    No step reads a tensor on the host, and none leaves a gradient on the weights.
    """

    def __init__(
        self, network: Network, prepared: Prepared, x: Tensor, free: Tensor, counted: Tensor
    ) -> None:
        self.network, self.prepared, self.counted = network, prepared.detach(), counted
        self.free = free[..., network.owner]
        self.x = self.best = x.detach()
        self.best_loss = x.new_full(x.shape[:2], torch.inf)
        self.momentum, self.energy = torch.zeros_like(x), torch.zeros_like(x)
        self.count = 0

    @torch.no_grad()
    def step(self, rate: Tensor | float) -> Tensor:
        """Return the loss (B, P) of the current iterate, and move on."""
        with torch.enable_grad():
            x = self.x.detach().requires_grad_()
            terms = self.network.nll(self.prepared, x)
        (gradient,) = torch.autograd.grad(terms, x, self.counted.to(terms.dtype))
        loss = torch.where(self.counted, terms, 0).sum(-1)
        better = loss < self.best_loss
        self.best = torch.where(better[..., None], self.x, self.best)
        self.best_loss = torch.where(better, loss, self.best_loss)
        self._move(gradient, rate)
        return loss

    @torch.no_grad()
    def hurry(self, steps: int, rate: float) -> Tensor:
        """The iterate after these steps, with no look at the loss and no best one kept."""
        weights = self.counted.to(self.x.dtype)
        for _ in range(steps):
            with torch.enable_grad():
                x = self.x.detach().requires_grad_()
                terms = self.network.nll(self.prepared, x)
            self._move(torch.autograd.grad(terms, x, weights)[0], rate)
        return self.x

    def _move(self, gradient: Tensor, rate: Tensor | float) -> None:
        self.count += 1
        self.momentum = self.momentum.lerp(gradient, 0.2)
        self.energy = self.energy.lerp(gradient * gradient, 0.01)
        pace = rate * math.sqrt(1 - 0.99**self.count) / (1 - 0.8**self.count)
        moved = self.x.addcdiv(-pace * self.momentum, self.energy.sqrt().add_(1e-8))
        self.x = torch.where(self.free, self.network.project(moved), self.x)

    def restart(self, rows: Tensor) -> None:
        """Put these rows back at their best iterate, at rest."""
        self.x = torch.where(rows[:, None, None], self.best, self.x)
        self.momentum = self.momentum * ~rows[:, None, None]

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only."""
        self.prepared = self.prepared.take(rows)
        for name in ("counted", "free", "x", "best", "best_loss", "momentum", "energy"):
            setattr(self, name, getattr(self, name)[rows])


@torch.no_grad()
def estimate(
    network: Network,
    context: Tensor,
    values: Tensor,
    mode: Mode = "map",
    start: Tensor | None = None,
) -> Estimate:
    """A point estimate of the NaNs in `values`, (B, D).

    forward: each unknown from its parents.
    joint: the minimum of the whole loss.
    map: the minimum over the unknown ancestors of known nodes, and forward for the rest. That is
        forward prediction, hybrid inference or joint MAP, as each row's pattern requires.

    The descent begins at the forward prediction, or at the values `start`. Without `start`,
    nodes with a discrete likelihood are searched over their levels and not relaxed.
    """
    prepared, known = network.prepare(context), ~values.isnan()
    counted = {"forward": known, "map": network.informed(known), "joint": known | True}[mode]
    free, held = counted & ~known, known
    if start is not None:
        values, held = torch.where(free, start, values), counted
    elif (rows := (free & network.exact_levels).any(1)).any():
        values = values.clone()
        values[rows] = best_values(network, prepared.take(rows), values[rows], counted[rows])
        free, held = free & ~network.exact_levels, ~values.isnan()
    x = forward_fill(network, prepared, network.embed(values)[:, None], held[:, None])
    steps = torch.zeros(len(x), dtype=torch.long, device=x.device)
    if (rows := free.any(1)).any():
        descent = Descent(
            network, prepared.take(rows), x[rows], free[rows, None], counted[rows, None]
        )
        x[rows], steps[rows] = _converge(descent)
        x = forward_fill(network, prepared, x, counted[:, None])
    return Estimate(x[:, 0], steps)


def _converge(descent: Descent) -> tuple[Tensor, Tensor]:
    """Step until each row stops gaining. A finished row leaves, so it costs nothing more."""
    result = descent.x.clone()
    rows = torch.arange(len(result), device=result.device)
    steps, stalled, halvings = (
        torch.zeros_like(rows),
        torch.zeros_like(rows),
        torch.zeros_like(rows),
    )
    while len(rows):
        before = descent.best_loss[:, 0]
        loss = descent.step(RATE * 0.5 ** halvings[:, None, None])[:, 0]
        stalled = torch.where(loss < before - TOLERANCE, 0, stalled + 1)
        descent.restart(stalled == PATIENCE)
        halvings, stalled = halvings + (stalled == PATIENCE), stalled % PATIENCE
        done = (halvings == HALVINGS) | (descent.count == MAX_STEPS)
        if done.any():
            result[rows[done]], steps[rows[done]] = descent.best[done], descent.count
            descent.keep(~done)
            rows, stalled, halvings = rows[~done], stalled[~done], halvings[~done]
    return result, steps
