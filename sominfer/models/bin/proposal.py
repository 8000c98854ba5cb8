"""Where to draw a row's unknowns: Gaussians over the noise that `sweep` turns into values."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.quasirandom import SobolEngine

from sominfer.models.bin.factors.base import Prepared
from sominfer.models.bin.network import Network

LINEARISATIONS = 2
# A proposal's variance over that of the posterior which it was fitted to.
GUIDE_WIDENING, REFIT_WIDENING = 1.1, 1.2


class Proposal(NamedTuple):
    """mean: (B, 1, D). root: (B, U, D), by which U standard normal numbers become noise."""

    mean: Tensor
    root: Tensor

    def noise(self, points: Tensor) -> Tensor:
        """(P, U or more) -> (B, P, D)."""
        return self.mean + points[:, : self.root.shape[1]] @ self.root


def normal_points(count: int, dimensions: int, seed: int) -> Tensor:
    """(count, dimensions) of standard normal quasi-random points, in opposite pairs."""
    uniform = SobolEngine(dimensions, scramble=True, seed=seed).draw(count // 2)
    points = torch.special.ndtri(uniform.clamp(1e-4, 1 - 1e-4))
    return torch.cat([points, -points])


@lru_cache(maxsize=32)
def balanced_points(count: int, dimensions: int, seed: int) -> Tensor:
    """`normal_points` with a variance of exactly one, and no correlation in the first dimensions.

    So few points would otherwise make every row's interval too wide, or every row's too narrow.
    """
    points = normal_points(count, dimensions, seed).double()
    first = points[:, : count // 4]
    root = torch.linalg.cholesky(first.T @ first / count)
    first.copy_(torch.linalg.solve_triangular(root, first.T, upper=False).T)
    sd = points.square().mean(0).sqrt()
    return (points / sd).float()


def effective_size(weights: Tensor) -> Tensor:
    return 1 / weights.square().sum(-1)


@torch.no_grad()
def guide(network: Network, prepared: Prepared, values: Tensor) -> Proposal:
    """The posterior of the noise if the known nodes were linear in it: Gauss-Newton's.

    It is exact for a linear Gaussian network. A row's nth unknown takes the nth number.
    """
    unknown = values.isnan()
    moving = network.unknown_ancestors(values)
    # Those that a known node depends on come first, and only they need a slope.
    priority = moving.int() + unknown.int()
    places = priority.argsort(descending=True, stable=True)[:, : int(unknown.sum(1).max())]
    axes = torch.eye(values.shape[1], device=values.device)[places] * unknown[:, None]  # (B, U, D)
    mean = torch.zeros_like(values)[:, None]
    count = int(moving.sum(1).max())
    if count == 0:
        return Proposal(mean, axes)

    directions = axes[:, :count] * moving[:, None]
    eye = torch.eye(count, device=values.device, dtype=torch.float64)
    step = values.new_ones(len(values), count, 1)
    for _ in range(LINEARISATIONS):
        noise = torch.cat([mean, mean + step * directions], 1)
        residuals = _residuals(network, prepared, values, noise).double()
        at_mean = residuals[:, :1]
        slopes = (residuals[:, 1:] - at_mean) / step  # (B, count, F)
        at_zero = at_mean - (mean @ directions.mT).double() @ slopes
        upper = torch.linalg.cholesky_ex(eye + slopes @ slopes.mT, upper=True).L
        root = torch.linalg.solve_triangular(upper, eye, upper=True)  # of the covariance
        mode = -(at_zero @ slopes.mT @ root @ root.mT).float()
        mean = mode.nan_to_num(0).clamp(-20, 20) @ directions
        step = root.square().sum(-1, keepdim=True).sqrt().float().clamp_min(0.01)
    axes[:, :count] = root.mT.float() @ axes[:, :count]
    widening = torch.where(moving, GUIDE_WIDENING**0.5, 1)[:, None]
    return Proposal(mean, axes * widening)


def _residuals(network: Network, prepared: Prepared, values: Tensor, noise: Tensor) -> Tensor:
    """(B, P, F): how many deviations each known feature lies from its mean, given this noise."""
    known = ~values.isnan()[:, None]
    x = network.embed(values)[:, None].repeat(1, noise.shape[1], 1)
    residuals = torch.zeros_like(x)
    for (groups, step), d in zip(network.steps(prepared), network.order.places, strict=True):
        [(group, out)] = network.conditionals(groups, step, x)
        span = network.spans[d]
        given = known[..., d, None]
        mean, var = group.head.moments(out)
        inverse_sd = var.squeeze(2).clamp_min(1e-6).rsqrt()
        residuals[..., span] = (x[..., span] - mean.squeeze(2)) * inverse_sd * given
        drawn = group.head.embed(group.head.draw(out, noise[..., d, None])).squeeze(2)
        x[..., span] = torch.where(given, x[..., span], drawn)
    return residuals.masked_fill(network.censored(x), 0)


def refit(noise: Tensor, log_weights: Tensor, moving: Tensor) -> Proposal:
    """The mean and covariance of the weighted noise, over all D dimensions.

    The weights are flattened until enough draws share them to estimate a covariance.
    """
    powers = pad(0.5 ** torch.arange(16.0, device=noise.device), (0, 1))
    tempered = (log_weights.nan_to_num(-1e30)[:, None] * powers[:, None]).softmax(-1)
    is_enough = effective_size(tempered) >= 0.25 * noise.shape[1]  # (B, powers)
    first_enough = is_enough.float().argmax(1)
    weights = tempered[torch.arange(len(noise)), first_enough, :, None].double()  # (B, P, 1)

    mean = (weights * noise).sum(1, keepdim=True) * moving[:, None]
    centred = (noise - mean) * moving[:, None]
    covariance = REFIT_WIDENING * (weights * centred).mT @ centred
    prior = (~moving).float() + 1e-6
    root = torch.linalg.cholesky(covariance + prior.diag_embed())
    return Proposal(mean.float(), root.mT.float())
