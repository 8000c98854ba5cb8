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
    """slope * x + intercept, in one operation."""
    return torch.rsub(x, intercept, alpha=-slope)


class _Rectify(torch.autograd.Function):
    """The mean and variance of max(0, x), and the square of that mean for the next layer.

    Its closed-form gradient takes a quarter of the operations that autograd's would.
    """

    @staticmethod
    def forward(ctx: Any, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        width = _affine(var, 2, 2e-12).sqrt_()
        z = mean / width
        cdf = _affine(z.erf(), 0.5, 0.5)
        # The clamp keeps the density out of the denormal range, where a CPU is many times slower.
        inverse_pdf = z.square_().clamp_max_(30).exp_()
        out_mean = (mean * cdf).addcdiv_(width, inverse_pdf, value=_PEAK)
        # This form of E[y²] - mean² does not cancel when the unit is far into its linear range.
        out_var = (var * cdf).addcmul_(out_mean, mean - out_mean).clamp_min_(0)
        ctx.save_for_backward(out_mean, cdf, inverse_pdf, width)
        return out_mean, out_var, out_mean * out_mean

    @staticmethod
    def backward(
        ctx: Any, by_mean: Tensor, by_var: Tensor, by_square: Tensor
    ) -> tuple[Tensor, Tensor]:
        out_mean, cdf, inverse_pdf, width = ctx.saved_tensors
        by_mean = by_mean.addcmul(by_square, out_mean, value=2)
        net = by_mean.addcmul(by_var, out_mean, value=-2)
        to_var = (by_var * cdf).addcdiv_(net, inverse_pdf * width, value=_PEAK)
        to_mean = by_mean.addcmul(net, cdf - 1)
        return to_mean, to_var


def relu_moments(x: Moments) -> Moments:
    """The exact mean and variance of max(0, x). Both parts have one shape."""
    mean, var, _ = _Rectify.apply(*x)
    return Moments(mean, var)


class Linear(nn.Module):
    """G affine maps with Gaussian weights. Map g reads the inputs where `sees[g]` is True."""

    def __init__(self, sees: Tensor, outputs: int, fan_in: Tensor, bias: bool = True) -> None:
        super().__init__()
        shape = (*sees.shape, outputs)
        bound = (6 / (fan_in + outputs)).sqrt().view(-1, 1, 1)
        self.dense = bool(sees.all())
        self.sees = nn.Buffer(sees[..., None].float(), persistent=False)
        self.weight = nn.Parameter((2 * torch.rand(shape) - 1) * bound * self.sees)
        first_var = (0.01 * bound * torch.rand(shape)).clamp_min(1e-8)
        self.weight_spread = nn.Parameter(first_var.expm1().log())  # the inverse of softplus
        if bias:
            self.bias = nn.Parameter(torch.zeros(len(sees), 1, outputs))
            self.bias_spread = nn.Parameter(torch.full_like(self.bias, -10.0))

    def weights(self) -> Moments:
        var = softplus(self.weight_spread)
        if self.dense:
            return Moments(self.weight, var)
        return Moments(self.weight * self.sees, var * self.sees)


class NPN(Factor):
    """Linear and ReLU layers that pass a mean and a variance from input to output."""

    def __init__(self, context: int, sees: Tensor, outputs: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        widths = (*hidden, outputs)

        def dense(inputs: int, width: int, fan_in: Tensor) -> Linear:
            return Linear(torch.ones(len(sees), inputs, dtype=torch.bool), width, fan_in)

        fan_in = context + sees.sum(1)
        self.from_context = dense(context, widths[0], fan_in)
        self.from_parents = Linear(sees, widths[0], fan_in, bias=False)
        layers = [dense(inputs, width, torch.tensor(inputs)) for inputs, width in pairwise(widths)]
        self.layers = cast(list[Linear], nn.ModuleList(layers))

    def prepare(self, context: Tensor) -> Prepared:
        first = self.from_context
        weight = first.weights()
        size = (len(weight.mean), -1, -1)
        mean = first.bias.baddbmm(context.expand(size), weight.mean)  # (G, B, units)
        var = softplus(first.bias_spread).baddbmm(context.square().expand(size), weight.var)

        weights = {}
        for depth, layer in enumerate([self.from_parents, *self.layers]):
            weight = layer.weights()
            weights[f"mean {depth}"] = weight.mean
            weights[f"var {depth}"] = weight.var
            weights[f"square {depth}"] = weight.var.addcmul(weight.mean, weight.mean)
            if depth > 0:
                weights[f"bias {depth}"] = layer.bias
                weights[f"bias var {depth}"] = softplus(layer.bias_spread)
        return Prepared({"mean": mean[:, :, None], "var": var[:, :, None]}, weights)

    def forward(self, prepared: Prepared, mean: Tensor, var: Tensor | None = None) -> Moments:
        weights = prepared.weights
        size = mean.shape[1:3]
        inputs = mean.flatten(1, 2)  # (G, B * P, F)
        out_mean = prepared.rows["mean"].expand(-1, *size, -1).flatten(1, 2)
        out_var = prepared.rows["var"].expand(-1, *size, -1).flatten(1, 2)
        out_var = out_var.baddbmm(inputs * inputs, weights["var 0"])
        if var is not None:
            out_var = out_var.baddbmm(var.flatten(1, 2), weights["square 0"])
        out_mean = out_mean.baddbmm(inputs, weights["mean 0"])

        for depth in range(1, len(self.layers) + 1):
            unit_mean, unit_var, unit_square = _Rectify.apply(out_mean, out_var)
            out_var = weights[f"bias var {depth}"].baddbmm(unit_square, weights[f"var {depth}"])
            out_var = out_var.baddbmm(unit_var, weights[f"square {depth}"])
            out_mean = weights[f"bias {depth}"].baddbmm(unit_mean, weights[f"mean {depth}"])
        return Moments(out_mean.unflatten(1, size), out_var.unflatten(1, size))

    def silence(self) -> None:
        for layer in self.layers[-1:] or (self.from_context, self.from_parents):
            nn.init.zeros_(layer.weight)

    def penalty(self) -> Tensor:
        layers = (self.from_context, self.from_parents, *self.layers)
        return sum_of_squares([layer.weight for layer in layers])
