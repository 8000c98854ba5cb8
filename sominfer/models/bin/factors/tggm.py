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

    def __init__(self, context: int, sees: Tensor, outputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        count, features = sees.shape
        widths = [*hidden, outputs]

        def glorot(rows: int, columns: int, fan_in: int) -> nn.Parameter:
            bound = math.sqrt(6 / (fan_in + columns))
            return nn.Parameter(torch.empty(count, rows, columns).uniform_(-bound, bound))

        self.context_weight = glorot(context, widths[0], context + features)
        self.feature_weight = glorot(features, widths[0], context + features)
        self.weights = nn.ParameterList(glorot(a, b, a) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths)
        sds = [_HIDDEN_SD] * len(hidden) + [_OUTPUT_SD]
        self.log_sds = nn.ParameterList(
            torch.full_like(bias, math.log(sd)) for bias, sd in zip(self.biases, sds, strict=True)
        )
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        quadrature = torch.tensor(np.stack([nodes, weights / weights.sum()])).float()
        self.quadrature = nn.Buffer(quadrature.view(2, -1, 1, 1, 1), persistent=False)
        self.sees = nn.Buffer(sees[..., None].float(), persistent=False)

    def prepare(self, context: Tensor) -> Prepared:
        from_context = context @ self.context_weight + self.biases[0]  # (G, B, units)
        weights = {
            "parents": self.feature_weight * self.sees,
            "output var": (2 * self.log_sds[-1]).exp(),
        }
        for depth, weight in enumerate(self.weights):
            weights[f"sd {depth}"] = self.log_sds[depth].exp()
            weights[f"weight {depth}"] = weight
            weights[f"bias {depth}"] = self.biases[depth + 1]
        return Prepared({"mean": from_context[:, :, None]}, weights)

    def forward(self, prepared: Prepared, mean: Tensor, var: Tensor | None = None) -> Moments:
        weights = prepared.weights
        size = mean.shape[1:3]
        from_parents = mean.flatten(1, 2).bmm(weights["parents"]).unflatten(1, size)
        mean = (from_parents + prepared.rows["mean"]).flatten(1, 2)  # (G, B * P, units)
        if var is not None:
            var = var.flatten(1, 2).bmm(weights["parents"].square())

        for depth in range(len(self.weights)):
            weight = weights[f"weight {depth}"]
            units = self._units(mean, var, weights[f"sd {depth}"])
            mean = weights[f"bias {depth}"].baddbmm(units.mean, weight)
            var = units.var.bmm(weight.square())

        out_var = weights["output var"].expand_as(mean)
        if var is not None:
            out_var = var + out_var
        return Moments(mean.unflatten(1, size), out_var.unflatten(1, size))

    def silence(self) -> None:
        for weight in list(self.weights)[-1:] or (self.context_weight, self.feature_weight):
            nn.init.zeros_(weight)

    def penalty(self) -> Tensor:
        return sum_of_squares([self.context_weight, self.feature_weight * self.sees, *self.weights])

    def _units(self, mean: Tensor, var: Tensor | None, sd: Tensor) -> Moments:
        """Moments (G, N, K) of h ~ N+(a, sd^2) when a ~ N(mean, var)."""
        if var is None:
            return truncated.moments(mean, sd)
        nodes, weights = self.quadrature
        # The root's slope is infinite at zero, which is the variance of every known input.
        given = truncated.moments(mean + nodes * var.clamp(min=1e-12).sqrt(), sd)
        mean = (weights * given.mean).sum(0)
        spread = given.var + (given.mean - mean).square()
        return Moments(mean, (weights * spread).sum(0))
