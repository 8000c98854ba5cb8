"""The posterior of each row's unknowns, as weighted particles.

Discrete unknowns with few combinations are enumerated, which is exact. Otherwise the unknowns
are drawn in order and weighted by the known nodes. Every row uses the same quasi-random noise,
so its answer does not depend on the rows beside it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from sominfer.models.network import Network

MAX_COMBINATIONS = 1024
DRAWS = 256
ADAPTATIONS = 8
# Particles times nodes in one pass. Small passes stay in the CPU's cache.
PASS_SIZE = 8192


class Particles(NamedTuple):
    """Complete values (B, P, D), and weights (B, P) that sum to one in each row."""

    values: Tensor
    weights: Tensor


def posterior(
    members: Sequence[Network], context: Tensor, values: Tensor, draws: int = DRAWS
) -> Iterator[tuple[Tensor, Particles]]:
    """The ensemble's mixture, a few rows at a time: their positions, and their particles."""
    for rows, combinations in _passes(members[0], values.isnan(), draws):
        parts = []
        for seed, network in enumerate(members):
            with torch.no_grad():
                prepared = network.prepare(context[rows])
                if combinations:
                    found = _combine(network, values[rows], values[rows].isnan(), combinations)
                    weights = network.log_weight(prepared, found).softmax(1)
                    parts.append(Particles(found, weights))
                else:
                    noise = normal_points(draws, values.shape[1], seed).to(values.device)
                    parts.append(_adapt(network, prepared, values[rows], noise))
        found, weights = (torch.cat(part, 1) for part in zip(*parts, strict=True))
        yield rows, Particles(found, weights / len(members))


@torch.no_grad()
def best_values(network: Network, prepared: Tensor, values: Tensor, counted: Tensor) -> Tensor:
    """The candidate that minimises the `counted` factors. Nodes outside them stay NaN."""
    best, free = values.clone(), values.isnan() & counted
    for rows, combinations in _passes(network, free, DRAWS):
        if combinations:
            found = _combine(network, values[rows], free[rows], combinations)
        else:
            noise = normal_points(DRAWS, values.shape[1], 0).to(values.device)
            found = _adapt(network, prepared[:, rows], values[rows], noise).values
        terms = network.nll(prepared[:, rows], network.embed(found))
        winner = torch.where(counted[rows, None], terms, 0).sum(-1).argmin(1)
        best[rows] = found[torch.arange(len(rows)), winner]
    return torch.where(counted, best, torch.nan)


def normal_points(count: int, dimensions: int, seed: int) -> Tensor:
    """(count, dimensions) of standard normal quasi-random points, in opposite pairs."""
    uniform = SobolEngine(dimensions, scramble=True, seed=seed).draw(count // 2)
    points = torch.special.ndtri(uniform.clamp(1e-4, 1 - 1e-4))
    return torch.cat([points, -points])


@torch.no_grad()
def sweep(
    network: Network, prepared: Tensor, values: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw the unknowns in order from `noise`, (B, P, D).

    Returns the values, and the log-likelihood (B, P) of the known nodes.
    """
    known = ~values.isnan()[:, None]
    drawn = values.nan_to_num(0)[:, None].repeat(1, noise.shape[1], 1)
    x, log_weights = network.embed(drawn), drawn.new_zeros(drawn.shape[:2])
    for d in network.order:
        head, here = network.head(d), slice(d, d + 1)
        out = network.conditional(prepared, x, d)
        value = torch.where(known[..., here], drawn[..., here], head.draw(out, noise[..., here]))
        log_weights += torch.where(known[..., d], head.log_weight(out, value)[..., 0], 0)
        drawn[..., here], x[..., network.spans[d]] = value, head.embed(value)[:, :, 0]
    return drawn, log_weights


def effective_size(weights: Tensor) -> Tensor:
    return 1 / weights.square().sum(-1)


def _passes(network: Network, free: Tensor, draws: int) -> Iterator[tuple[Tensor, int]]:
    """Rows with the same number of combinations, or with 0 if they must be sampled."""
    counts = torch.where(free, network.levels, 1).double().prod(1).nan_to_num(0)
    counts = torch.where(counts > MAX_COMBINATIONS, 0, counts).long()
    for count in counts.unique().tolist():
        size = max(1, PASS_SIZE // (count * free.shape[1] or draws))
        for rows in (counts == count).nonzero()[:, 0].split(size):
            yield rows, count


def _combine(network: Network, values: Tensor, free: Tensor, count: int) -> Tensor:
    """(B, count, D): every combination of the levels of each row's `free` nodes."""
    radix = torch.where(free, network.levels, 1)[:, None]
    stride = radix.cumprod(-1) // radix
    digits = torch.arange(count, device=values.device)[:, None] // stride % radix
    return torch.where(free[:, None], digits, values[:, None])


def _adapt(network: Network, prepared: Tensor, values: Tensor, points: Tensor) -> Particles:
    """Importance sampling, with a Gaussian proposal for the noise that is refitted where needed.

    When known descendants pin an unknown down, few draws from its prior carry weight. Those
    rows are drawn again from a proposal fitted to the last round, and keep their best round.
    """
    count = len(points)
    noise = points.expand(len(values), -1, -1)
    drawn, log_weights = sweep(network, prepared, values, noise)
    best = Particles(drawn, log_weights.softmax(1))
    moving = network.informed(~values.isnan()) & values.isnan()
    rows = torch.arange(len(values), device=values.device)
    for _ in range(ADAPTATIONS):
        poor = effective_size(best.weights[rows]) < 0.6 * count
        if not poor.any():
            break
        rows = rows[poor]
        mean, root = _fit_proposal(noise[poor], log_weights[poor], moving[rows])
        noise = mean + points @ root.mT
        drawn, log_weights = sweep(network, prepared[:, rows], values[rows], noise)
        log_weights += 0.5 * (points.square() - noise.square()).sum(-1)
        weights = log_weights.softmax(1)
        better = effective_size(weights) > effective_size(best.weights[rows])
        best.values[rows[better]], best.weights[rows[better]] = drawn[better], weights[better]
    return best


def _fit_proposal(noise: Tensor, log_weights: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (B, 1, D) and Cholesky root (B, D, D) of the weighted noise, slightly widened.

    The weights are flattened until enough draws share them to estimate a covariance.
    """
    powers = torch.cat([0.5 ** torch.arange(16.0), torch.zeros(1)]).to(noise.device)
    tempered = (log_weights.nan_to_num(-1e30)[:, None] * powers[:, None]).softmax(-1)
    enough = (effective_size(tempered) >= 0.25 * noise.shape[1]).float().argmax(1)
    weights = tempered[torch.arange(len(noise)), enough, :, None].double()
    mean = (weights * noise).sum(1, keepdim=True) * moving[:, None]
    centred = (noise - mean) * moving[:, None]
    covariance = 1.2 * (weights * centred).mT @ centred + torch.diag_embed(~moving + 1e-6)
    return mean.float(), torch.linalg.cholesky(covariance).float()
