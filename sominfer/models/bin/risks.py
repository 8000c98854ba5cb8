"""The risk of an event by some horizons, from the posterior's particles."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from sominfer.censoring import CENSORED
from sominfer.models.bin.likelihood import Survival, is_censored
from sominfer.models.bin.network import Network, Step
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
    shares = zip(members, *(part.chunk(len(members), 1) for part in particles), strict=True)
    for network, drawn, weights in shares:
        step = Step(network.groups, network.prepare(context))
        group, out = next(
            pair
            for pair in network.conditionals(step, network.embed(drawn))
            if node in pair[0].nodes.index
        )
        place, head = group.nodes.index.tolist().index(node), cast(Survival, group.head)
        own = type(out)(*(part[..., place, :] for part in out))
        time = drawn[..., node, None]
        survived = head.hazard(own, time - CENSORED) * is_censored(time)
        exact = -torch.expm1(-(head.hazard(own, horizons) - survived).clamp_min(0))
        counted = (network.informed(~values.isnan()) & values.isnan())[:, node, None, None]
        total += (weights[..., None] * torch.where(counted, time <= horizons, exact)).sum(1)
    return total.clamp(0, 1)
