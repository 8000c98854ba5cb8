"""Gaussian natural-parameter networks (Wang, Shi and Yeung, 2016).

Every weight and activation is an independent Gaussian, held as a mean and a variance.
"""

import math
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sominfer.models.factors.base import ALL, Factor, Moments


def relu_moments(x: Moments) -> Moments:
    """The exact mean and variance of max(0, x)."""
    var = x.var.clamp_min(1e-12)
    sd = var.sqrt()
    t = x.mean / sd
    cdf = torch.special.ndtr(t)
    # The clamp keeps exp out of the denormal range, where a CPU is many times slower.
    pdf = torch.exp((t * t).clamp_max(60) * -0.5 - 0.5 * math.log(2 * math.pi))
    mean = torch.addcmul(x.mean * cdf, sd, pdf)
    # This form of E[y²] - mean² does not cancel when the unit is far into its linear range.
    return Moments(mean, torch.addcmul(var * cdf, mean, x.mean - mean).clamp_min(0))


class Linear(nn.Module):
    """G affine maps with Gaussian weights. Map g reads the inputs where `sees[g]` is True."""

    sees: Tensor

    def __init__(self, sees: Tensor, outputs: int, fan_in: Tensor, bias: bool = True) -> None:
        super().__init__()
        shape = (*sees.shape, outputs)
        bound = (6 / (fan_in + outputs)).sqrt().view(-1, 1, 1)
        self.register_buffer("sees", sees[..., None].float(), persistent=False)
        self.weight = nn.Parameter((2 * torch.rand(shape) - 1) * bound * self.sees)
        start = (0.01 * bound * torch.rand(shape)).clamp_min(1e-8)
        self.weight_spread = nn.Parameter(start.expm1().log())
        self.bias = nn.Parameter(torch.zeros(len(sees), 1, outputs)) if bias else None
        self.bias_spread = (
            nn.Parameter(torch.full((len(sees), 1, outputs), -10.0)) if bias else None
        )

    def forward(self, mean: Tensor, var: Tensor | None, which: slice = ALL) -> Moments:
        """(G' or 1, rows, inputs) -> (G', rows, outputs). No `var` means a certain input."""
        sees = self.sees[which]
        w_mean, w_var = self.weight[which] * sees, softplus(self.weight_spread[which]) * sees
        out_mean, out_var = mean @ w_mean, (mean * mean) @ w_var
        if var is not None:
            out_var = out_var + var @ torch.addcmul(w_var, w_mean, w_mean)
        if self.bias is None or self.bias_spread is None:
            return Moments(out_mean, out_var)
        return Moments(out_mean + self.bias[which], out_var + softplus(self.bias_spread[which]))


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

    def prepare(self, context: Tensor) -> Tensor:
        return torch.cat(self.from_context(context[None], None), dim=-1)

    def forward(
        self, prepared: Tensor, mean: Tensor, var: Tensor | None = None, which: slice = ALL
    ) -> Moments:
        rows = mean.shape[:2]
        flat_var = None if var is None else var.flatten(0, 1)[None]
        parents = self.from_parents(mean.flatten(0, 1)[None], flat_var, which)
        shared = prepared[which, :, None].chunk(2, dim=-1)
        x = Moments(
            *(
                (p.unflatten(1, rows) + s).flatten(1, 2)
                for p, s in zip(parents, shared, strict=True)
            )
        )
        for layer in self.layers:
            x = layer(*relu_moments(x), which)
        return Moments(x.mean.unflatten(1, rows), x.var.unflatten(1, rows))

    def silence(self) -> None:
        for layer in self.layers[-1:] or (self.from_context, self.from_parents):
            nn.init.zeros_(cast(Linear, layer).weight)

    def penalty(self) -> Tensor:
        layers = (module for module in self.modules() if isinstance(module, Linear))
        return torch.stack([layer.weight.square().sum() for layer in layers]).sum()
