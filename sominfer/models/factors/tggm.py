"""The truncated Gaussian graphical model (Su et al., 2016) as the conditional of a BIN."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sominfer.models.factors import truncated
from sominfer.models.factors.base import ALL, Factor, Moments

_NODES = 6
_HIDDEN_SD = 0.3
_OUTPUT_SD = 0.03


class TGGM(Factor):
    """h | x ~ N+(W0 x + b0, s0^2) and y | h ~ N(W1 h + b1, s1^2), with every s learned.

    The result is the mean and variance of y. With one hidden layer and certain inputs both are
    exact. Otherwise each unit's input is taken as Gaussian and integrated out by quadrature.
    """

    sees: Tensor
    nodes: Tensor
    node_weights: Tensor

    def __init__(self, context: int, sees: Tensor, outputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        count, features = sees.shape
        widths = [*hidden, outputs]
        fan_in = context + features

        def glorot(rows: int, columns: int, fan_in: int) -> nn.Parameter:
            bound = math.sqrt(6 / (fan_in + columns))
            return nn.Parameter(torch.empty(count, rows, columns).uniform_(-bound, bound))

        self.context_weight = glorot(context, widths[0], fan_in)
        self.feature_weight = glorot(features, widths[0], fan_in)
        self.weights = nn.ParameterList(glorot(a, b, a) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths)
        self.log_sds = nn.ParameterList(
            torch.full((count, 1, width), math.log(sd))
            for width, sd in zip(widths, [_HIDDEN_SD] * len(hidden) + [_OUTPUT_SD], strict=True)
        )
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        for name, values in ("nodes", nodes), ("node_weights", weights / weights.sum()):
            self.register_buffer(name, torch.tensor(values).float().view(-1, 1, 1, 1), False)
        self.register_buffer("sees", sees.float().unsqueeze(-1), persistent=False)

    def prepare(self, context: Tensor) -> Tensor:
        return context @ self.context_weight + self.biases[0]

    def forward(
        self, prepared: Tensor, mean: Tensor, var: Tensor | None = None, which: slice = ALL
    ) -> Moments:
        rows = mean.shape[:2]
        weight = self.feature_weight[which] * self.sees[which]
        mean = (mean.flatten(0, 1) @ weight).unflatten(1, rows) + prepared[which].unsqueeze(2)
        mean = mean.flatten(1, 2)
        var = None if var is None else var.flatten(0, 1) @ weight.square()
        for layer, weight in enumerate(self.weights):
            units = self._units(mean, var, self.log_sds[layer][which].exp())
            mean = torch.baddbmm(self.biases[layer + 1][which], units.mean, weight[which])
            var = units.var @ weight[which].square()
        noise = (2 * self.log_sds[-1][which]).exp()
        var = noise.expand_as(mean) if var is None else var + noise
        return Moments(mean.unflatten(1, rows), var.unflatten(1, rows))

    def silence(self) -> None:
        for weight in list(self.weights)[-1:] or (self.context_weight, self.feature_weight):
            nn.init.zeros_(weight)

    def penalty(self) -> Tensor:
        weights = [self.context_weight, self.feature_weight * self.sees, *self.weights]
        return torch.stack([weight.square().sum() for weight in weights]).sum()

    def _units(self, mean: Tensor, var: Tensor | None, sd: Tensor) -> Moments:
        """Moments (G, N, K) of h ~ N+(a, sd^2) when a ~ N(mean, var)."""
        if var is None:
            return truncated.moments(mean, sd)
        # The root's slope is infinite at zero, which is the variance of every known input.
        given = truncated.moments(mean + self.nodes * var.clamp(min=1e-12).sqrt(), sd)
        mean = (self.node_weights * given.mean).sum(0)
        spread = given.var + (given.mean - mean).square()
        return Moments(mean, (self.node_weights * spread).sum(0))
