"""TGGM-BP and TGGM-ML (Su et al., 2016), as stacks of G independent models.

A network of 50 units spends its time on Python calls and not on arithmetic, so a stack of them
trains in little more time than one. Tensors are (G, width, B): model, unit, row.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sominfer.models.bin.factors import truncated
from sominfer.models.bin.factors.base import Moments
from sominfer.tggm import probit
from sominfer.tggm.mean_field import sweep

# Sweeps between two hidden layers converge at a rate of n^2 / (1 + n^2), where n is the spectral
# norm of the weights that join them. Left free, n passes 10 and the gradient goes wrong.
MAX_COUPLING = 0.7


class Backprop(nn.Module):
    """TGGM-BP: an ordinary network whose activation is the truncated normal's mean.

    widths: inputs, each hidden layer, outputs. hidden_sd: (G,), the s0 of each model.
    probit: the targets are one-hot classes, and not values.
    """

    def __init__(
        self, widths: Sequence[int], hidden_sd: Tensor, probit: bool, random: torch.Generator
    ) -> None:
        super().__init__()
        count = len(hidden_sd)
        self.probit = probit
        self.sd = nn.Buffer(hidden_sd.view(-1, 1, 1))
        self.weights = nn.ParameterList(
            torch.randn(count, b, a, generator=random) / math.sqrt(a + b)
            for a, b in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(count, width, 1) for width in widths[1:])

    def linear(self, layer: int, below: Tensor) -> Tensor:
        return torch.baddbmm(self.biases[layer], self.weights[layer], below)

    def activate(self, a: Tensor) -> Tensor:
        return truncated.moments(a, self.sd).mean

    def forward(self, x: Tensor) -> Moments:
        """Moments of y. Least squares learns no variance, so this one is 1 until calibrated."""
        for layer in range(len(self.weights) - 1):
            x = self.activate(self.linear(layer, x))
        mean = self.linear(-1, x)
        return Moments(mean, torch.ones_like(mean))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """A scalar whose gradient is that of each model's loss, summed over rows."""
        mean = self(x).mean
        if self.probit:
            return -probit.log_probability(mean, y).sum()
        return (y - mean).square().sum() / 2

    @torch.no_grad()
    def shrink(self, kept: Tensor) -> None:
        """Weight decay: keep this share, (G, 1, 1), of each model's weights."""
        for weight in self.weights:
            weight.mul_(kept)


class MaximumLikelihood(Backprop):
    """TGGM-ML: the hidden units are latent, and the likelihood is ascended by mean-field EM.

    Several hidden layers are normalised jointly, so that the prior needs mean field too.
    """

    def __init__(
        self,
        widths: Sequence[int],
        hidden_sd: Tensor,
        probit: bool,
        random: torch.Generator,
        sweeps: int = 2,
    ) -> None:
        super().__init__(widths, hidden_sd, probit, random)
        self.sweeps = sweeps
        # Under the probit link the scale of y is arbitrary, and is fixed by s1 = 1.
        self.log_noise = nn.Parameter(torch.zeros_like(self.biases[-1]), requires_grad=not probit)
        self._probes = [torch.ones_like(bias) for bias in self.biases[:-2]]
        self.shrink(torch.ones_like(self.sd))

    def forward(self, x: Tensor) -> Moments:
        a = self.linear(0, x)
        top = self.prior(a, self.start(a))[-1]
        var = self.weights[-1].square() @ top.var + (2 * self.log_noise).exp()
        return Moments(self.linear(-1, top.mean), var)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The expected energy given x and y, less that given x, with both expectations held."""
        a = self.linear(0, x)
        with torch.no_grad():
            # From one start, so that what is left unconverged largely cancels in the difference.
            start = self.start(a)
            prior = self.prior(a, start)
            posterior = self.posterior(a, start, y)
            y = self._scores(posterior[-1], y)
            by_a = (prior[0].mean - posterior[0].mean) / self.sd**2
        loss = (a * by_a).sum() + self.log_noise.sum() * x.shape[-1]
        for layer in range(1, len(start)):
            for sign, units in (1, posterior), (-1, prior):
                energy = self._energy(layer, units[layer - 1], units[layer].mean, self.sd)
                loss = loss + sign * energy
        return loss + self._energy(-1, posterior[-1], y, self.log_noise.exp())

    @torch.no_grad()
    def shrink(self, kept: Tensor) -> None:
        """Also cap each coupling's spectral norm, tracked by power iteration across steps."""
        super().shrink(kept)
        for layer, probe in enumerate(self._probes, 1):
            weight = self.weights[layer]
            probe.copy_(nn.functional.normalize(weight.mT @ (weight @ probe), dim=1))
            norm = (weight @ probe).norm(dim=1, keepdim=True)
            weight.div_((norm / MAX_COUPLING).clamp(min=1))

    def start(self, a: Tensor) -> list[Moments]:
        """Each hidden layer's moments by a forward pass, from the first layer's input `a`."""
        units = [truncated.moments(a, self.sd)]
        for layer in range(1, len(self.weights) - 1):
            units.append(truncated.moments(self.linear(layer, units[-1].mean), self.sd))
        return units

    @torch.no_grad()
    def prior(self, a: Tensor, start: list[Moments]) -> list[Moments]:
        """Mean field for p(h | x). For one hidden layer, the start is exact."""
        if len(start) == 1:
            return start
        units = list(start)
        for _ in range(self.sweeps):
            self._sweep_lower(a, units)
            units[-1] = truncated.moments(self._input(a, units, len(units) - 1), self.sd)
        return units

    @torch.no_grad()
    def posterior(self, a: Tensor, start: list[Moments], y: Tensor) -> list[Moments]:
        """Mean field for p(h | x, y)."""
        units = list(start)
        noise = self.log_noise.exp()
        # With more layers, one more visit to the top lets y reach as many sweeps of the lower.
        visits = self.sweeps if len(units) == 1 else self.sweeps + 1
        for visit in range(visits):
            if visit > 0:
                self._sweep_lower(a, units)
            target = (self._scores(units[-1], y) - self.biases[-1]) / noise
            below = self._input(a, units, len(units) - 1)
            units[-1] = sweep(units[-1].mean, below, self.sd, self.weights[-1] / noise, target)
        return units

    def _sweep_lower(self, a: Tensor, units: list[Moments]) -> None:
        for layer in reversed(range(len(units) - 1)):
            target = (units[layer + 1].mean - self.biases[layer + 1]) / self.sd
            coupling = self.weights[layer + 1] / self.sd
            below = self._input(a, units, layer)
            units[layer] = sweep(units[layer].mean, below, self.sd, coupling, target)

    def _input(self, a: Tensor, units: list[Moments], layer: int) -> Tensor:
        return self.linear(layer, units[layer - 1].mean) if layer else a

    def _scores(self, top: Moments, y: Tensor) -> Tensor:
        return probit.expected_scores(self.linear(-1, top.mean), y) if self.probit else y

    def _energy(self, layer: int, below: Moments, above: Tensor, sd: Tensor) -> Tensor:
        """E |above - W below - b|^2 / (2 sd^2), without the variance of `above`."""
        miss = (above - self.linear(layer, below.mean)).square().sum(-1, keepdim=True)
        spread = self.weights[layer].square() @ below.var.sum(-1, keepdim=True)
        return ((miss + spread) / (2 * sd**2)).sum()
