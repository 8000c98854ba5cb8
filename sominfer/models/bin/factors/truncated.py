"""The normal distribution truncated to h >= 0, accurate far into both tails in float32.

With t = mu / sd and r = phi(t) / Phi(t), the mean is sd (t + r) and the variance is
sd^2 (1 - r (t + r)). Both cancel badly for negative t, so below a seam they come from Laplace's
continued fraction, which has no such difference. Gradients are the next cumulant in closed form.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sominfer.models.bin.factors.base import Moments

# Where the rounding of the direct form meets the truncation error of the fraction.
_SEAM = {torch.float32: 2.5, torch.float64: 9.0}
_FRACTION_DEPTH = 9
# Above this, r is lost in rounding, and would soon be a denormal number, which is slow.
_FLAT = 10.0
# Beyond this, a square overflows in float32.
_HUGE = 1e18


def moments(mu: Tensor, sd: Tensor | float) -> Moments:
    """Mean and variance of N(mu, sd^2) restricted to h >= 0. The mean is a smooth ReLU."""
    mean, var = _StandardMoments.apply(mu / sd)
    return Moments(mean * sd, var * sd**2)


def log_normaliser(mu: Tensor, sd: Tensor | float) -> Tensor:
    """ln Phi(mu / sd): the logarithm of the share of N(mu, sd^2) that lies above zero."""
    return _LogPhi.apply(mu / sd)


def _direct(t: Tensor, slope: bool) -> list[Tensor]:
    capped = t.clamp(max=_FLAT)
    z = capped * -math.sqrt(0.5)
    density = (z * z).neg_().exp_()
    r = density.div_(z.erfc_()).mul_(math.sqrt(2 / math.pi))
    capped_mean = capped.add_(r)
    var = torch.ones_like(t).addcmul_(r, capped_mean, value=-1)
    if not slope:
        return [t + r, var]
    return [t + r, var, r * (capped_mean.square() - var)]


def _fraction(u: Tensor, slope: bool) -> list[Tensor]:
    """The same at t = -u, from d_n = u + n / d_(n+1), of which the mean is 1 / d_2."""
    # torch vectorises addcdiv and addcmul only when no operand is broadcast.
    one = torch.ones_like(u)
    # What is left of the fraction is close to the fixed point of d = u + (n - 1/2) / d.
    d4 = (u * u).add_(4 * _FRACTION_DEPTH + 2).sqrt_().lerp_(u, 0.5)
    for n in range(_FRACTION_DEPTH, 3, -1):
        torch.addcdiv(u, one, d4, value=n, out=d4)
    d3 = torch.addcdiv(u, one, d4, value=3)
    mean = torch.addcdiv(u, one, d3, value=2).reciprocal_()
    var = mean.neg().addcdiv_(one, d3, value=2).mul_(mean)
    if not slope:
        return [mean, var]
    return [mean, var, (u + mean) * mean * mean * 2 / d3 * (3 / d4 - 2 / d3)]


def _cumulants(t: Tensor, slope: bool) -> list[Tensor]:
    """Mean, variance and, if `slope`, the variance's derivative, for sd = 1."""
    exact = t if t.dtype in _SEAM else t.float()
    seam = _SEAM[exact.dtype]
    near = _direct(exact.clamp(min=-seam), slope)
    far = _fraction(exact.clamp(-_HUGE, -seam).neg_(), slope)
    # A weight of 0 or 1 picks one side exactly, several times as fast as `where` on a CPU.
    is_far = torch.lt(exact, -seam, out=torch.empty_like(exact))
    return [a.lerp_(b, is_far).to(t.dtype) for a, b in zip(near, far, strict=True)]


class _StandardMoments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, t: Tensor) -> tuple[Tensor, Tensor]:
        mean, var = _cumulants(t, slope=False)
        ctx.save_for_backward(t, var)
        ctx.set_materialize_grads(False)
        return mean, var

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_mean: Tensor | None, by_var: Tensor | None) -> Tensor:
        t, var = ctx.saved_tensors
        grad = torch.zeros_like(t)
        if by_mean is not None:
            grad.addcmul_(by_mean, var)
        if by_var is not None:
            grad += by_var * _cumulants(t, slope=True)[2]
        return grad


class _LogPhi(torch.autograd.Function):
    """torch's own gradient of log_ndtr subtracts t^2 / 2, and so loses every digit in the tail."""

    @staticmethod
    def forward(ctx: Any, t: Tensor) -> Tensor:
        ctx.save_for_backward(t)
        return torch.special.log_ndtr(t)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        [t] = ctx.saved_tensors
        r = math.sqrt(2 / math.pi) / torch.special.erfcx(t * -math.sqrt(0.5))
        return grad * r
