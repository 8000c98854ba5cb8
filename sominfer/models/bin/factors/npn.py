"""Gaussian natural-parameter networks (Wang, Shi and Yeung, 2016).

Every weight and activation is an independent Gaussian, held as a mean and a variance.
"""

import math
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sominfer.models.bin.factors.base import Factor, Moments, Prepared, sum_of_squares

_PEAK = 0.5 / math.sqrt(math.pi)


def _affine(x: Tensor, slope: float, intercept: float) -> Tensor:
    """In one operation."""
    return torch.rsub(x, intercept, alpha=-slope)


class _Rectify(torch.autograd.Function):
    """The mean and variance of max(0, x), and the square of that mean for the next layer.

    Its closed-form gradient takes a quarter of the operations that autograd's would.
    """

    @staticmethod
    def forward(context: Any, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        width = _affine(var, 2, 2e-12).sqrt_()
        z = mean / width
        cdf = _affine(z.erf(), 0.5, 0.5)
        # The clamp keeps the density out of the denormal range, where a CPU is many times slower.
        rarity = z.square_().clamp_max_(30).exp_()
        out_mean = (mean * cdf).addcdiv_(width, rarity, value=_PEAK)
        # This form of E[y²] - mean² does not cancel when the unit is far into its linear range.
        out_var = (var * cdf).addcmul_(out_mean, mean - out_mean).clamp_min_(0)
        context.save_for_backward(out_mean, cdf, rarity, width)
        return out_mean, out_var, out_mean * out_mean

    @staticmethod
    def backward(
        context: Any, of_mean: Tensor, of_var: Tensor, of_square: Tensor
    ) -> tuple[Tensor, Tensor]:
        out_mean, cdf, rarity, width = context.saved_tensors
        of_mean = of_mean.addcmul(of_square, out_mean, value=2)
        net = of_mean.addcmul(of_var, out_mean, value=-2)
        to_var = (of_var * cdf).addcdiv_(net, rarity * width, value=_PEAK)
        return of_mean.addcmul(net, cdf - 1), to_var


def relu_moments(x: Moments) -> Moments:
    """The exact mean and variance of max(0, x). Both parts have one shape."""
    mean, var, _ = _Rectify.apply(*x)
    return Moments(mean, var)


class Linear(nn.Module):
    """G affine maps with Gaussian weights. Map g reads the inputs where `sees[g]` is True."""

    sees: Tensor

    def __init__(self, sees: Tensor, outputs: int, fan_in: Tensor, bias: bool = True) -> None:
        super().__init__()
        shape = (*sees.shape, outputs)
        bound = (6 / (fan_in + outputs)).sqrt().view(-1, 1, 1)
        self.dense = bool(sees.all())
        self.register_buffer("sees", sees[..., None].float(), persistent=False)
        self.weight = nn.Parameter((2 * torch.rand(shape) - 1) * bound * self.sees)
        start = (0.01 * bound * torch.rand(shape)).clamp_min(1e-8)
        self.weight_spread = nn.Parameter(start.expm1().log())
        if bias:
            self.bias = nn.Parameter(torch.zeros(len(sees), 1, outputs))
            self.bias_spread = nn.Parameter(torch.full((len(sees), 1, outputs), -10.0))

    def weights(self) -> Moments:
        mean, var = self.weight, softplus(self.weight_spread)
        return Moments(mean, var) if self.dense else Moments(mean * self.sees, var * self.sees)

    def biases(self) -> Moments:
        return Moments(self.bias, softplus(self.bias_spread))


class NPN(Factor):
    """Linear and ReLU layers that pass a mean and a variance from input to output."""

    def __init__(self, context: int, sees: Tensor, outputs: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        widths, groups = (*hidden, outputs), len(sees)

        def dense(inputs: int, width: int, fan_in: Tensor) -> Linear:
            return Linear(torch.ones(groups, inputs, dtype=torch.bool), width, fan_in)

        fan_in = context + sees.sum(1)
        self.from_context = dense(context, widths[0], fan_in)
        self.from_parents = Linear(sees, widths[0], fan_in, bias=False)
        self.layers = nn.ModuleList(
            dense(inputs, width, torch.full((groups,), inputs))
            for inputs, width in pairwise(widths)
        )

    def prepare(self, context: Tensor) -> Prepared:
        weight, bias = self.from_context.weights(), self.from_context.biases()
        size = (len(weight.mean), -1, -1)
        mean = bias.mean.baddbmm(context.expand(size), weight.mean)
        var = bias.var.baddbmm(context.square().expand(size), weight.var)
        weights = [*_with_second_moment(self.from_parents.weights())]
        for layer in cast(list[Linear], self.layers):
            weights += [*_with_second_moment(layer.weights()), *layer.biases()]
        return Prepared((mean[:, :, None], var[:, :, None]), tuple(weights))

    def forward(self, prepared: Prepared, mean: Tensor, var: Tensor | None = None) -> Moments:
        rows, inputs = mean.shape[1:3], mean.flatten(1, 2)
        w_mean, w_var, w_square, *later = prepared.weights
        shared = Moments(*(part.expand(-1, *rows, -1).flatten(1, 2) for part in prepared.rows))
        spread = shared.var.baddbmm(inputs * inputs, w_var)
        if var is not None:
            spread = spread.baddbmm(var.flatten(1, 2), w_square)
        x = Moments(shared.mean.baddbmm(inputs, w_mean), spread)
        while later:
            w_mean, w_var, w_square, b_mean, b_var, *later = later
            units, doubt, squares = _Rectify.apply(*x)
            spread = b_var.baddbmm(squares, w_var).baddbmm(doubt, w_square)
            x = Moments(b_mean.baddbmm(units, w_mean), spread)
        return Moments(x.mean.unflatten(1, rows), x.var.unflatten(1, rows))

    def silence(self) -> None:
        for layer in self.layers[-1:] or (self.from_context, self.from_parents):
            nn.init.zeros_(cast(Linear, layer).weight)

    def penalty(self) -> Tensor:
        return sum_of_squares([one.weight for one in self.modules() if isinstance(one, Linear)])


def _with_second_moment(weight: Moments) -> tuple[Tensor, Tensor, Tensor]:
    return *weight, weight.var.addcmul(weight.mean, weight.mean)
