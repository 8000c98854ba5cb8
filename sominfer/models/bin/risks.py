"""The risk of an event by some horizons, from the posterior's particles."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sominfer.censoring import CENSORED
from sominfer.models.bin.factors.base import Moments
from sominfer.models.bin.likelihood import hazard, is_censored
from sominfer.models.bin.network import Network
from sominfer.models.bin.posterior import Particles


@torch.no_grad()
def risks(
    members: Sequence[Network],
    context: Tensor,
    values: Tensor,
    particles: Particles,
    node: int,
    horizons: Tensor,
) -> Tensor:
    """(B, horizons), for the node's standardised times. Survival until a censoring is given.

    Each particle gives its exact risk, so that a rare event's is no count of a few draws. Where
    something known depends on the time itself, only the count is right.
    """
    total = context.new_zeros(len(values), len(horizons))
    each_drawn = particles.values.chunk(len(members), 1)
    each_weights = particles.weights.chunk(len(members), 1)
    for network, drawn, weights in zip(members, each_drawn, each_weights, strict=True):
        prepared = network.prepare(context).pick(slice(node, node + 1))
        parents = network.uncensored(network.embed(drawn))[None]
        mean, var = network.evaluate(prepared, parents, None)
        out = Moments(mean[0, ..., :1], var[0, ..., :1])
        time = drawn[..., node, None]  # (B, P, 1)
        survived = torch.where(is_censored(time), hazard(out, time - CENSORED), 0)
        hazard_left = (hazard(out, horizons) - survived).clamp_min(0)
        exact = -torch.expm1(-hazard_left)
        counted = network.unknown_ancestors(values)[:, node, None, None]
        by_particle = torch.where(counted, time <= horizons, exact)
        total += (weights[..., None] * by_particle).sum(1)
    return total.clamp(0, 1)
