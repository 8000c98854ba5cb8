"""The posterior of each row's unknowns, as weighted particles.

Discrete unknowns with few combinations are enumerated, which is exact. Otherwise the unknowns
are drawn in order and weighted by the known nodes. Every row uses the same quasi-random noise,
so its answer does not depend on the rows beside it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sominfer.models.bin.factors.base import Prepared
from sominfer.models.bin.network import Network
from sominfer.models.bin.proposal import (
    balanced_points,
    effective_size,
    guide,
    normal_points,
    refit,
)

MAX_COMBINATIONS = 1024
DRAWS = 256
# Continuous unknowns are drawn where the known nodes point, so this many times fewer draws do.
GUIDED_SAVING = 4
ADAPTATIONS = 8
# The fraction of the draws that must carry weight, or the row is drawn again.
ENOUGH, ENOUGH_GUIDED = 0.6, 0.25
# With fewer draws than this for each unknown, a refitted proposal is worse than a guided one.
DRAWS_TO_REFIT = 24
# With more variables than this, refitting takes seconds a row.
MOST_NODES_TO_REFIT = 32
# Particles times nodes in one pass. Small passes stay in the CPU's cache.
PASS_SIZE = 8192
GUIDED_ROWS, PREPARED_ROWS = 512, 1024


class Particles(NamedTuple):
    """Complete values (B, P, D), and weights (B, P) that sum to one in each row."""

    values: Tensor
    weights: Tensor


@torch.no_grad()
def posterior(
    members: Sequence[Network],
    context: Tensor,
    values: Tensor,
    draws: int = DRAWS,
    guided: bool = True,
) -> Iterator[tuple[Tensor, Particles]]:
    """The ensemble's mixture, a few rows at a time: their positions, and their particles.

    guided: whether rows whose unknowns are all continuous first try a fitted proposal.
    """
    free, left = values.isnan(), torch.ones(len(values), dtype=torch.bool, device=values.device)
    suited = free.any(1) & ~(free & (members[0].levels > 0)).any(1) & guided
    few = draws // GUIDED_SAVING
    size = max(1, GUIDED_ROWS * DRAWS * 8 // (draws * max(8, free.shape[1])))
    # Rows with as many unknowns go together, since a pass costs what its dearest row does.
    in_turn = suited.nonzero()[:, 0]
    for rows in in_turn[free[in_turn].sum(1).argsort()].split(size) if len(in_turn) else ():
        parts = [
            _guided(network, network.prepare(context[rows]), values[rows], few, seed)
            for seed, network in enumerate(members)
        ]
        worst = torch.stack([effective_size(part.weights) for part in parts]).amin(0)
        done = (worst >= ENOUGH_GUIDED * few) | (free[rows].sum(1) * DRAWS_TO_REFIT > draws)
        done |= free.shape[1] > MOST_NODES_TO_REFIT
        left[rows[done]] = False
        if done.any():
            yield rows[done], Particles(*(part[done] for part in _mixture(parts)))

    others = left.nonzero()[:, 0]
    for rows in others.split(PREPARED_ROWS) if len(others) else ():
        for places, particles in _unguided(members, context[rows], values[rows], draws):
            yield rows[places], particles


def _unguided(
    members: Sequence[Network], context: Tensor, values: Tensor, draws: int
) -> Iterator[tuple[Tensor, Particles]]:
    # A pass may be of only a few rows, and a wide context costs about as much for many.
    for_all = [network.prepare(context) for network in members]
    for rows, combinations in _passes(members[0], values.isnan(), draws):
        parts = []
        for seed, network in enumerate(members):
            prepared, own = for_all[seed].take(rows), values[rows]
            if combinations:
                found = _combine(network, own, own.isnan(), combinations)
                parts.append(Particles(found, network.log_weight(prepared, found).softmax(1)))
            else:
                points = normal_points(draws, values.shape[1], seed).to(values.device)
                parts.append(_adapt(network, prepared, own, points))
        yield rows, _mixture(parts)


def _mixture(parts: Sequence[Particles]) -> Particles:
    found, weights = (torch.cat(part, 1) for part in zip(*parts, strict=True))
    return Particles(found, weights / len(parts))


@torch.no_grad()
def best_values(network: Network, prepared: Prepared, values: Tensor, counted: Tensor) -> Tensor:
    """The candidate that minimises the `counted` factors. Nodes outside them stay NaN."""
    best, free = values.clone(), values.isnan() & counted
    for rows, combinations in _passes(network, free, DRAWS):
        if combinations:
            found = _combine(network, values[rows], free[rows], combinations)
        else:
            points = normal_points(DRAWS, values.shape[1], 0).to(values.device)
            found = _adapt(network, prepared.take(rows), values[rows], points).values
        terms = network.nll(prepared.take(rows), network.embed(found))
        winner = torch.where(counted[rows, None], terms, 0).sum(-1).argmin(1)
        best[rows] = found[torch.arange(len(rows)), winner]
    return torch.where(counted, best, torch.nan)


@torch.no_grad()
def sweep(
    network: Network, prepared: Prepared, values: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw the unknowns in order from `noise`, (B, P, D).

    Returns the values, and the log-likelihood (B, P, graphs) of the known nodes.
    """
    known = ~values.isnan()[:, None]
    x = network.embed(values)[:, None].repeat(1, noise.shape[1], 1)
    inputs = [network.by_step.of(part) for part in (noise, values.nan_to_num(0)[:, None], known)]
    drawn, terms, start = [], [], 0
    for step in network.steps(prepared):
        for group, out in network.conditionals(step, x):
            end = start + len(group.nodes.index)
            value, term = group.head.fill(out, *(part[..., start:end] for part in inputs))
            x.index_copy_(-1, group.features.index, group.head.embed(value).flatten(-2))
            drawn.append(value)
            terms.append(term)
            start = end
    found, log_weights = (network.from_steps.of(torch.cat(own, -1)) for own in (drawn, terms))
    return found, torch.where(known, log_weights, 0).unflatten(-1, (network.graphs, -1)).sum(-1)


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


def _weighed(
    network: Network, prepared: Prepared, values: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """`sweep` for one graph, with the noise's own log-density added to the weights."""
    drawn, log_weights = sweep(network, prepared, values, noise)
    return drawn, log_weights[..., 0] - 0.5 * noise.square().sum(-1)


def _guided(
    network: Network, prepared: Prepared, values: Tensor, draws: int, seed: int
) -> Particles:
    points = balanced_points(draws, values.shape[1], seed).to(values.device)
    noise, parts = guide(network, prepared, values).noise(points), []
    for rows in torch.arange(len(values), device=values.device).split(max(1, PASS_SIZE // draws)):
        parts.append(_weighed(network, prepared.take(rows), values[rows], noise[rows]))
    drawn, log_weights = (torch.cat(part) for part in zip(*parts, strict=True))
    of_points = 0.5 * points.square().cumsum(1).T[values.isnan().sum(1) - 1]
    return Particles(drawn, (log_weights + of_points).softmax(1))


def _adapt(network: Network, prepared: Prepared, values: Tensor, points: Tensor) -> Particles:
    """Importance sampling, with a Gaussian proposal for the noise that is refitted where needed.

    When known descendants pin an unknown down, few draws from its prior carry weight. Those
    rows are drawn again from a proposal fitted to the last round, and keep their best round.
    """
    noise, of_points = points.expand(len(values), -1, -1), 0.5 * points.square().sum(-1)
    drawn, log_weights = _weighed(network, prepared, values, noise)
    best = Particles(drawn, (log_weights + of_points).softmax(1))
    moving = network.informed(~values.isnan()) & values.isnan()
    rows = torch.arange(len(values), device=values.device)
    for _ in range(ADAPTATIONS):
        poor = effective_size(best.weights[rows]) < ENOUGH * len(points)
        if not poor.any():
            break
        rows = rows[poor]
        noise = refit(noise[poor], log_weights[poor] + of_points, moving[rows]).noise(points)
        drawn, log_weights = _weighed(network, prepared.take(rows), values[rows], noise)
        weights = (log_weights + of_points).softmax(1)
        better = effective_size(weights) > effective_size(best.weights[rows])
        best.values[rows[better]], best.weights[rows[better]] = drawn[better], weights[better]
    return best
