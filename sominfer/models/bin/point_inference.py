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
    x = x.clone()
    given = known[..., network.owner]
    for groups, step in network.steps(prepared):
        for group, out in network.conditionals(groups, step, x):
            places = group.features
            guess = group.head.point(out).flatten(-2)
            x[..., places.index] = torch.where(places.of(given), places.of(x), guess)
    return x


def propagate(network: Network, prepared: Prepared, x: Tensor, known: Tensor) -> Moments:
    """The features of one graph, with each unknown's mean and variance given its parents'.

    It ignores the covariance between unknown parents, and a known node never updates an
    earlier unknown one.
    """
    x = x * known[..., network.owner]
    var = torch.zeros_like(x)
    is_open = (~known).float().diag_embed()[..., network.owner]  # (B, P, D, F)
    order = network.order.places
    for (groups, step), d in zip(network.steps(prepared), order, strict=True):
        # The last node is nobody's parent, so no gradient comes back through it.
        with torch.set_grad_enabled(torch.is_grad_enabled() and d != order[-1]):
            [(group, out)] = network.conditionals(groups, step, x, var)
            moments = group.head.moments(out)
        own_mean = moments.mean.squeeze(2)  # (B, P, width)
        own_var = moments.var.squeeze(2)
        if group.width > 1:
            edges = (network.spans[d].start, x.shape[-1] - network.spans[d].stop)
            own_mean = pad(own_mean, edges)
            own_var = pad(own_var, edges)
        x = x.addcmul(is_open[:, :, d], own_mean)
        var = var.addcmul(is_open[:, :, d], own_var)
    return Moments(x, var)


class Descent:
    """Adam on the `free` nodes, minimising the `counted` factors, and keeping the best iterate.

    No step reads a tensor on the host, and none leaves a gradient on the weights.
    """

    def __init__(
        self, network: Network, prepared: Prepared, x: Tensor, free: Tensor, counted: Tensor
    ) -> None:
        self.network = network
        self.prepared = prepared.detach()
        self.counted = counted
        self.free = free[..., network.owner]
        self.x = self.best = x.detach()
        self.best_loss = x.new_full(x.shape[:2], torch.inf)
        self.momentum = self.mean_square = torch.zeros_like(x)
        self.count = 0

    @torch.no_grad()
    def step(self, rate: Tensor | float) -> Tensor:
        """Return the loss (B, P) of the current iterate, and move on."""
        x = self.x
        loss = torch.where(self.counted, self.move(rate), 0).sum(-1)
        better = loss < self.best_loss
        self.best = torch.where(better[..., None], x, self.best)
        self.best_loss = torch.where(better, loss, self.best_loss)
        return loss

    @torch.no_grad()
    def move(self, rate: Tensor | float) -> Tensor:
        """A step that keeps no best iterate. It returns each factor's term from before it."""
        with torch.enable_grad():
            x = self.x.detach().requires_grad_()
            terms = self.network.nll(self.prepared, x)
        [gradient] = torch.autograd.grad(terms, x, self.counted.float())

        self.count += 1
        self.momentum = self.momentum.lerp(gradient, 0.2)
        self.mean_square = self.mean_square.lerp(gradient * gradient, 0.01)
        pace = rate * math.sqrt(1 - 0.99**self.count) / (1 - 0.8**self.count)
        moved = self.x.addcdiv(-pace * self.momentum, self.mean_square.sqrt().add_(1e-8))
        self.x = torch.where(self.free, self.network.project(moved), self.x)
        return terms

    def restart(self, rows: Tensor) -> None:
        """Put these rows back at their best iterate, at rest."""
        rows = rows[:, None, None]
        self.x = torch.where(rows, self.best, self.x)
        self.momentum = self.momentum.masked_fill(rows, 0)

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only."""
        self.prepared = self.prepared.take(rows)
        for name in ("counted", "free", "x", "best", "best_loss", "momentum", "mean_square"):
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
    prepared = network.prepare(context)
    known = ~values.isnan()
    if mode == "forward":
        counted = known
    elif mode == "map":
        counted = network.informed(known)
    else:
        counted = torch.ones_like(known)
    free = counted & ~known

    searched = (free & network.exact_levels).any(1)
    if start is not None:
        values = torch.where(free, start, values)
    elif searched.any():
        best = best_values(network, prepared.take(searched), values[searched], counted[searched])
        values = values.index_put((searched,), best)
        free = free & ~network.exact_levels
    x = forward_fill(network, prepared, network.embed(values)[:, None], ~values.isnan()[:, None])

    steps = torch.zeros(len(x), dtype=torch.long, device=x.device)
    rows = free.any(1)
    if rows.any():
        descent = Descent(
            network, prepared.take(rows), x[rows], free[rows, None], counted[rows, None]
        )
        x[rows], steps[rows] = _converge(descent)
        x = forward_fill(network, prepared, x, counted[:, None])
    return Estimate(x[:, 0], steps)


def _converge(descent: Descent) -> Estimate:
    """Step until each row stops gaining. A finished row leaves, so it costs nothing more."""
    result = descent.x.clone()
    rows = torch.arange(len(result), device=result.device)
    steps, stalled, halvings = rows.new_zeros(3, len(rows))
    while len(rows):
        before = descent.best_loss[:, 0]
        loss = descent.step(RATE * 0.5 ** halvings[:, None, None])[:, 0]
        stalled = torch.where(loss < before - TOLERANCE, 0, stalled + 1)
        is_stuck = stalled == PATIENCE
        descent.restart(is_stuck)
        halvings = torch.where(is_stuck, halvings + 1, halvings)
        stalled = stalled % PATIENCE

        done = (halvings == HALVINGS) | (descent.count == MAX_STEPS)
        if done.any():
            result[rows[done]] = descent.best[done]
            steps[rows[done]] = descent.count
            left = ~done
            descent.keep(left)
            rows, stalled, halvings = rows[left], stalled[left], halvings[left]
    return Estimate(result, steps)
