"""The linear part of each conditional beside a wide context. The factor learns the rest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sominfer.models.bin.factors.base import Moments, Prepared
from sominfer.models.bin.spec import Node

# The noise parameter is multiplied by this, so that it moves as fast as the fit improves.
NOISE_PACE = 5.0


class Skip(nn.Module):
    """A node's score, moved by how far its parents lie from theirs, and the score's variance.

    sees: (conditionals, F), the features of each one's parents.
    learnt: the width of an encoder's learnt output. It adds to the scores directly, since the
        factors start silent, and would pass it no gradient.

    slopes: (conditionals, F, width), of a node's residual on its parents'. They are fitted
        beforehand, as the scores are, because the penalty that holds an encoder in check would
        also keep the factors from learning them.
    """

    sees: Tensor
    places: Tensor
    unit: Tensor
    slopes: Tensor

    def __init__(self, nodes: Sequence[Node], sees: Tensor, learnt: int) -> None:
        super().__init__()
        width, graphs = max(node.width for node in nodes), len(sees) // len(nodes)
        places = torch.zeros(len(nodes), width, dtype=torch.long)
        unit, start = torch.ones(len(nodes), width), 0
        for d, node in enumerate(nodes):
            places[d, : node.width] = start + torch.arange(node.width)
            start += node.width
            if node.family == "categorical":
                # A score is a change in probability, and the output is half a logit.
                shares = torch.tensor(node.shares)
                unit[d, : len(shares)] = (0.5 / (shares * (1 - shares))).clamp_max(6)
            # With censored times filled in, a regression finds about this fraction of an effect.
            unit[d] /= max(node.events, 0.03) ** 0.5
        self.register_buffer("sees", sees, persistent=False)
        self.register_buffer("places", places.repeat(graphs, 1), persistent=False)
        self.register_buffer("unit", unit.repeat(graphs, 1), persistent=False)
        self.register_buffer("slopes", torch.zeros(*sees.shape, width))
        self.gain = nn.Parameter(torch.zeros(len(sees), 1))
        self.bias = nn.Parameter(torch.zeros(len(sees), width))
        self.readout = nn.Parameter(torch.zeros(learnt, start))

    @torch.no_grad()
    def fit(self, covariance: Tensor) -> Tensor:
        """Set the slopes from the (F, F) covariance of the residuals, which must be invertible.

        The result is the fraction of each conditional's residual variance that they leave.
        """
        left = torch.ones(len(self.sees))
        for g, (parents, own) in enumerate(zip(self.sees, self.places, strict=True)):
            among, towards = covariance[parents][:, parents], covariance[parents][:, own]
            slopes = torch.linalg.solve(among, towards)
            self.slopes[g, parents] = slopes.float() * self.unit[g]
            left[g] -= slopes[:, 0] @ towards[:, 0] / covariance[own[0], own[0]]
        return left

    def prepare(self, scores: Moments, context: Tensor, noise: Tensor) -> Prepared:
        """From scores (B, F). The rows are a mean and a variance, (conditionals, B, 1, width)."""
        gain = self.unit.addcmul(self.unit, self.gain)
        mean = scores.mean.addmm(context[:, : len(self.readout)], self.readout)
        mean = (gain * mean[:, self.places]).add(self.bias, alpha=NOISE_PACE).transpose(0, 1)
        mean = mean.baddbmm(scores.mean.expand(len(mean), -1, -1), self.slopes, alpha=-1)
        var = (gain * gain * scores.var[:, self.places]).transpose(0, 1)
        rows = mean[:, :, None], var[:, :, None] + noise
        return Prepared(rows, (self.slopes, self.slopes.square()))

    def forward(self, prepared: Prepared, out: Moments, x: Tensor, var: Tensor | None) -> Moments:
        """Add it to the factor's output. `x` and `var` are as the factor takes them."""
        (score, noise), (slopes, squares) = prepared
        mean, spread = (out.mean + score).flatten(1, 2), (out.var + noise).flatten(1, 2)
        mean = mean.baddbmm(x.flatten(1, 2), slopes)
        if var is not None:
            spread = spread.baddbmm(var.flatten(1, 2), squares)
        return Moments(mean.view_as(out.mean), spread.view_as(out.var))
