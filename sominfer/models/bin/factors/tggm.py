"""The truncated Gaussian graphical model (Su et al., 2016) as the conditional of a BIN."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sominfer.models.bin.factors import truncated
from sominfer.models.bin.factors.base import Factor, Moments, Prepared, sum_of_squares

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

    def prepare(self, context: Tensor) -> Prepared:
        shared = context @ self.context_weight + self.biases[0]
        weights = [self.feature_weight * self.sees, (2 * self.log_sds[-1]).exp()]
        for layer, weight in enumerate(self.weights):
            weights += [self.log_sds[layer].exp(), weight, self.biases[layer + 1]]
        return Prepared((shared[:, :, None],), tuple(weights))

    def forward(self, prepared: Prepared, mean: Tensor, var: Tensor | None = None) -> Moments:
        rows, (weight, noise, *later) = mean.shape[1:3], prepared.weights
        mean = (mean.flatten(1, 2).bmm(weight).unflatten(1, rows) + prepared.rows[0]).flatten(1, 2)
        var = None if var is None else var.flatten(1, 2).bmm(weight.square())
        while later:
            sd, weight, bias, *later = later
            units = self._units(mean, var, sd)
            mean, var = bias.baddbmm(units.mean, weight), units.var.bmm(weight.square())
        var = noise.expand_as(mean) if var is None else var + noise
        return Moments(mean.unflatten(1, rows), var.unflatten(1, rows))

    def silence(self) -> None:
        for weight in list(self.weights)[-1:] or (self.context_weight, self.feature_weight):
            nn.init.zeros_(weight)

    def penalty(self) -> Tensor:
        return sum_of_squares([self.context_weight, self.feature_weight * self.sees, *self.weights])

    def _units(self, mean: Tensor, var: Tensor | None, sd: Tensor) -> Moments:
        """Moments (G, N, K) of h ~ N+(a, sd^2) when a ~ N(mean, var)."""
        if var is None:
            return truncated.moments(mean, sd)
        # The root's slope is infinite at zero, which is the variance of every known input.
        given = truncated.moments(mean + self.nodes * var.clamp(min=1e-12).sqrt(), sd)
        mean = (self.node_weights * given.mean).sum(0)
        spread = given.var + (given.mean - mean).square()
        return Moments(mean, (self.node_weights * spread).sum(0))
