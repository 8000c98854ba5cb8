"""The E-step of TGGM-ML: coordinate ascent on a product of truncated normals.

Given its neighbours' means, every hidden layer has a density of the same form,

    exp(-|h - a|^2 / (2 sd^2) - |target - A h|^2 / 2)  on h >= 0,

where `a` comes from the layer below and `target` from the layer, or the output, above.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sominfer.models.bin.factors import truncated
from sominfer.models.bin.factors.base import Moments


def sweep(mean: Tensor, a: Tensor, sd: Tensor, coupling: Tensor, target: Tensor) -> Moments:
    """Update each unit of a layer once, in turn: updating them together can diverge.

    mean, a: (G, K, B), for G models, K units and B rows. sd: (G, 1, 1).
    coupling: A, (G, O, K). target: (G, O, B).
    """
    stiffness = coupling.square().sum(1).unsqueeze(-1)
    unit_sd = (stiffness + sd**-2).rsqrt()
    residual = torch.baddbmm(target, coupling, mean, alpha=-1)
    # The loop's cost is its number of calls. In units of -sqrt(2) unit_sd, the mean of a unit at
    # s is just s - 1 / (sqrt(pi) erfcx(s)), and all that can be is computed beforehand.
    scale = -math.sqrt(2) * unit_sd
    places = _by_unit(torch.addcmul(a / sd**2, stiffness, mean).mul_(scale / 2))
    olds = _by_unit(mean / scale)
    pulls = _by_unit(coupling.mT * scale / 2)
    add: Callable[[Tensor, Tensor, Tensor], Tensor]
    if coupling.shape[1] == 1:
        add, pushes = Tensor.addcmul_, pulls
    else:
        add, pushes = Tensor.baddbmm_, pulls.mT
    root = mean.new_full((), 1 / math.sqrt(math.pi))
    for place, old, pull, push in zip(places, olds, pulls, pushes, strict=True):
        add(place, pull, residual)
        fall = old.sub_(place).addcdiv_(root, torch.special.erfcx(place))
        add(residual, push, fall.add_(fall))
    # The short form is good to rounding in absolute terms only, so the result is taken afresh.
    return truncated.moments(places.squeeze(2).transpose(0, 1) * scale, unit_sd)


def _by_unit(values: Tensor) -> Tensor:
    """(G, K, N) -> (K, G, 1, N), each unit's share contiguous."""
    return values.transpose(0, 1).unsqueeze(2).contiguous()
