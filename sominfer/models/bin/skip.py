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

    places, unit: (conditionals, width), each one's own features, and its output for a score of 1.
    slopes: (conditionals, F, width), of a node's residual on its parents'. They are fitted
        beforehand, as the scores are, because the penalty that holds an encoder in check would
        also keep the factors from learning them.
    """

    def __init__(self, nodes: Sequence[Node], sees: Tensor, learnt: int) -> None:
        super().__init__()
        width = max(node.width for node in nodes)
        places = torch.zeros(len(nodes), width, dtype=torch.long)
        unit = torch.ones(len(nodes), width)
        start = 0
        for d, node in enumerate(nodes):
            places[d, : node.width] = start + torch.arange(node.width)
            start += node.width
            if node.family == "categorical":
                # A score is a change in probability, and the output is half a logit.
                shares = torch.tensor(node.shares)
                unit[d, : node.width] = (0.5 / (shares * (1 - shares))).clamp_max(6)
            # With censored times filled in, a regression finds about this fraction of an effect.
            unit[d] /= max(node.events, 0.03) ** 0.5

        graphs = len(sees) // len(nodes)
        self.sees = nn.Buffer(sees, persistent=False)
        self.places = nn.Buffer(places.repeat(graphs, 1), persistent=False)
        self.unit = nn.Buffer(unit.repeat(graphs, 1), persistent=False)
        self.slopes = nn.Buffer(torch.zeros(*sees.shape, width))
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
            of_parents = covariance[parents]
            with_own = of_parents[:, own]
            slopes = torch.linalg.solve(of_parents[:, parents], with_own)
            self.slopes[g, parents] = slopes.float() * self.unit[g]
            left[g] -= slopes[:, 0] @ with_own[:, 0] / covariance[own[0], own[0]]
        return left

    def prepare(self, scores: Moments, context: Tensor, noise: Tensor) -> Prepared:
        """From scores (B, F). The rows are a mean and a variance, (conditionals, B, 1, width)."""
        gain = self.unit.addcmul(self.unit, self.gain)
        learnt = context[:, : len(self.readout)]
        own_scores = scores.mean.addmm(learnt, self.readout)[:, self.places]
        mean = (gain * own_scores).add(self.bias, alpha=NOISE_PACE).transpose(0, 1)
        # With the parents' scores taken off here, `forward` need only add the parents themselves.
        mean = mean.baddbmm(scores.mean.expand(len(mean), -1, -1), self.slopes, alpha=-1)
        var = (gain * gain * scores.var[:, self.places]).transpose(0, 1)
        return Prepared(
            rows={"score": mean[:, :, None], "score var": var[:, :, None] + noise},
            weights={"slopes": self.slopes, "squared slopes": self.slopes.square()},
        )

    def forward(self, prepared: Prepared, out: Moments, x: Tensor, var: Tensor | None) -> Moments:
        """Add it to the factor's output. `x` and `var` are as the factor takes them."""
        mean = (out.mean + prepared.rows["score"]).flatten(1, 2)  # (conditionals, B * P, width)
        out_var = (out.var + prepared.rows["score var"]).flatten(1, 2)
        mean = mean.baddbmm(x.flatten(1, 2), prepared.weights["slopes"])
        if var is not None:
            out_var = out_var.baddbmm(var.flatten(1, 2), prepared.weights["squared slopes"])
        return Moments(mean.view_as(out.mean), out_var.view_as(out.var))
