"""The paper's inference: forward prediction, MAP by gradient, and the propagated marginal.

`x` is (B, P, F) and `known` is (B, P, D), so every row and candidate has its own pattern.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from sominfer.models.network import Network
from sominfer.models.posterior import best_values

Mode = Literal["map", "joint", "forward"]

RATE, MAX_STEPS = 0.1, 500
# A row's rate halves after PATIENCE steps without a gain of TOLERANCE, and it ends at HALVINGS.
PATIENCE, TOLERANCE, HALVINGS = 4, 1e-6, 4


class Estimate(NamedTuple):
    """Features (B, F), and the number of gradient steps that each row took."""

    features: Tensor
    steps: Tensor


@torch.no_grad()
def forward_fill(network: Network, prepared: Tensor, x: Tensor, known: Tensor) -> Tensor:
    """Predict each unknown from its parents, in order."""
    x = x.clone()
    for d in network.order:
        span, guess = network.spans[d], network.head(d).point(network.conditional(prepared, x, d))
        x[..., span] = torch.where(known[..., d, None], x[..., span], guess[:, :, 0])
    return x


def marginal_nll(network: Network, prepared: Tensor, x: Tensor, known: Tensor) -> Tensor:
    """(B, P): minus the log-likelihood of the known nodes, with the others' moments passed on.

    It ignores the covariance between unknown parents, and a known node never updates an
    earlier unknown one.
    """
    var, total = torch.zeros_like(x), x.new_zeros(x.shape[:2])
    for d in network.order:
        head, span = network.head(d), network.spans[d]
        out = network.conditional(prepared, x, d, var)
        total = total + torch.where(known[..., d], head.nll(out, x[:, :, None, span])[..., 0], 0)
        passed, given = head.spread(out), known[..., d, None]
        place = {"dim": -1, "start": span.start, "end": span.stop}
        x = x.slice_scatter(torch.where(given, x[..., span], passed.mean[:, :, 0]), **place)
        var = var.slice_scatter(torch.where(given, 0, passed.var[:, :, 0]), **place)
    return total


class Descent:
    """Adam on the `free` nodes, minimising the `counted` factors, and keeping the best iterate.

    No step reads a tensor on the host, and none leaves a gradient on the weights.
    """

    def __init__(
        self, network: Network, prepared: Tensor, x: Tensor, free: Tensor, counted: Tensor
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
            loss = torch.where(self.counted, self.network.nll(self.prepared, x), 0).sum(-1)
            (gradient,) = torch.autograd.grad(loss.sum(), x)
        loss = loss.detach()
        better = loss < self.best_loss
        self.best = torch.where(better[..., None], self.x, self.best)
        self.best_loss = torch.where(better, loss, self.best_loss)
        self.count += 1
        self.momentum = self.momentum.lerp(gradient, 0.2)
        self.energy = self.energy.lerp(gradient.square(), 0.01)
        size = (self.energy / (1 - 0.99**self.count)).sqrt() + 1e-8
        moved = self.x - rate * self.momentum / (1 - 0.8**self.count) / size
        self.x = torch.where(self.free, self.network.project(moved), self.x)
        return loss

    def restart(self, rows: Tensor) -> None:
        """Put these rows back at their best iterate, at rest."""
        self.x = torch.where(rows[:, None, None], self.best, self.x)
        self.momentum = self.momentum * ~rows[:, None, None]

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only."""
        self.prepared = self.prepared[:, rows]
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
        values[rows] = best_values(network, prepared[:, rows], values[rows], counted[rows])
        free, held = free & ~network.exact_levels, ~values.isnan()
    x = forward_fill(network, prepared, network.embed(values)[:, None], held[:, None])
    steps = torch.zeros(len(x), dtype=torch.long, device=x.device)
    if (rows := free.any(1)).any():
        descent = Descent(
            network, prepared[:, rows], x[rows], free[rows, None], counted[rows, None]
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
