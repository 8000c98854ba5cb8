"""The posterior of each row's unknowns, as weighted particles.

Discrete unknowns with few combinations are enumerated, which is exact. Otherwise the unknowns
are drawn in order and weighted by the known nodes. Every row uses the same quasi-random noise,
so its answer does not depend on the rows beside it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sominfer.models.bin.factors.base import Moments, Prepared
from sominfer.models.bin.likelihood import hazard, is_censored
from sominfer.models.bin.network import Network
from sominfer.models.bin.proposal import (
    balanced_points,
    effective_size,
    guide,
    normal_points,
    refit,
)
from sominfer.variables import CENSORED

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
    free = values.isnan()
    unknowns = free.sum(1)
    nodes = free.shape[1]
    is_left = torch.ones_like(free[:, 0])
    if guided:
        has_discrete = (free & (members[0].levels > 0)).any(1)
        suited = _positions((unknowns > 0) & ~has_discrete)
        few = draws // GUIDED_SAVING
        size = GUIDED_ROWS * DRAWS * 8 // (draws * max(8, nodes))
        # Rows with as many unknowns go together, since a pass costs what its dearest row does.
        for rows in _chunks(suited[unknowns[suited].argsort()], size):
            parts = [
                _guided(network, network.prepare(context[rows]), values[rows], few, seed)
                for seed, network in enumerate(members)
            ]
            worst = torch.stack([effective_size(part.weights) for part in parts]).amin(0)
            can_refit = (unknowns[rows] * DRAWS_TO_REFIT <= draws) & (nodes <= MOST_NODES_TO_REFIT)
            done = (worst >= ENOUGH_GUIDED * few) | ~can_refit
            is_left[rows[done]] = False
            if done.any():
                mixture = _mixture(parts)
                yield rows[done], Particles(mixture.values[done], mixture.weights[done])

    # A pass may be of only a few rows, and a wide context costs about as much for many.
    for block in _chunks(_positions(is_left), PREPARED_ROWS):
        prepared = [network.prepare(context[block]) for network in members]
        for places, combinations in _passes(members[0], free[block], draws):
            rows = block[places]
            parts = []
            for seed, network in enumerate(members):
                own = prepared[seed].take(places)
                if combinations:
                    found = _combine(network, values[rows], free[rows], combinations)
                    parts.append(Particles(found, network.log_weight(own, found).softmax(1)))
                else:
                    parts.append(_adapt(network, own, values[rows], draws, seed))
            yield rows, _mixture(parts)


@torch.no_grad()
def risks(
    members: Sequence[Network],
    context: Tensor,
    values: Tensor,
    particles: Particles,
    node: int,
    horizons: Tensor,
) -> Tensor:
    """The risk of an event by standardised times, (B, horizons), given survival to any censoring.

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


@torch.no_grad()
def best_values(network: Network, prepared: Prepared, values: Tensor, counted: Tensor) -> Tensor:
    """The candidate that minimises the `counted` factors. Nodes outside them stay NaN."""
    best = values.clone()
    free = values.isnan() & counted
    for rows, combinations in _passes(network, free, DRAWS):
        own = prepared.take(rows)
        if combinations:
            found = _combine(network, values[rows], free[rows], combinations)
        else:
            found = _adapt(network, own, values[rows], DRAWS, 0).values
        terms = network.nll(own, network.embed(found))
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
    x = network.embed(values)[:, None].repeat(1, noise.shape[1], 1)
    known = ~values.isnan()[:, None]
    # In the order of the steps, each group's nodes are a slice, which costs no operation.
    inputs = [network.by_step.of(part) for part in (noise, values.nan_to_num(0)[:, None], known)]
    drawn, terms = [], []
    start = 0
    for groups, step in network.steps(prepared):
        for group, out in network.conditionals(groups, step, x):
            end = start + len(group.nodes.places)
            value, term = group.head.fill(out, *(part[..., start:end] for part in inputs))
            x.index_copy_(-1, group.features.index, group.head.embed(value).flatten(-2))
            drawn.append(value)
            terms.append(term)
            start = end
    of_known = torch.where(known, network.from_steps.join(terms), 0)
    return network.from_steps.join(drawn), of_known.unflatten(-1, (network.graphs, -1)).sum(-1)


def _positions(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]


def _chunks(rows: Tensor, size: int) -> Sequence[Tensor]:
    """Unlike `split`, it gives no chunk for no rows."""
    if len(rows) == 0:
        return ()
    return rows.split(max(1, size))


def _mixture(parts: Sequence[Particles]) -> Particles:
    values = torch.cat([part.values for part in parts], 1)
    weights = torch.cat([part.weights for part in parts], 1)
    return Particles(values, weights / len(parts))


def _passes(network: Network, free: Tensor, draws: int) -> Iterator[tuple[Tensor, int]]:
    """Rows with the same number of combinations, or with 0 if they must be sampled."""
    counts = torch.where(free, network.levels, 1).double().prod(1).nan_to_num(0)
    counts = torch.where(counts > MAX_COMBINATIONS, 0, counts).long()
    for count in counts.unique().tolist():
        cost = count * free.shape[1] or draws
        for rows in _chunks(_positions(counts == count), PASS_SIZE // cost):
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
    noise = guide(network, prepared, values).noise(points)
    drawn = torch.empty_like(noise)
    log_weights = torch.empty_like(noise[..., 0])
    size = max(1, PASS_SIZE // draws)
    for start in range(0, len(values), size):
        rows = slice(start, start + size)
        own = prepared.take(rows)
        drawn[rows], log_weights[rows] = _weighed(network, own, values[rows], noise[rows])
    # A row with n unknowns has used the first n numbers of each point.
    unknowns = values.isnan().sum(1)
    proposal_nll = 0.5 * points.square().cumsum(1).T[unknowns - 1]
    return Particles(drawn, (log_weights + proposal_nll).softmax(1))


def _adapt(
    network: Network, prepared: Prepared, values: Tensor, draws: int, seed: int
) -> Particles:
    """Importance sampling, with a Gaussian proposal for the noise that is refitted where needed.

    When known descendants pin an unknown down, few draws from its prior carry weight. Those
    rows are drawn again from a proposal fitted to the last round, and keep their best round.
    """
    points = normal_points(draws, values.shape[1], seed).to(values.device)
    proposal_nll = 0.5 * points.square().sum(-1)
    noise = points.expand(len(values), -1, -1)
    drawn, log_weights = _weighed(network, prepared, values, noise)
    best = Particles(drawn, (log_weights + proposal_nll).softmax(1))

    moving = network.unknown_ancestors(values)
    rows = torch.arange(len(values), device=values.device)
    for _ in range(ADAPTATIONS):
        poor = effective_size(best.weights[rows]) < ENOUGH * len(points)
        if not poor.any():
            break
        rows = rows[poor]
        noise = refit(noise[poor], log_weights[poor] + proposal_nll, moving[rows]).noise(points)
        drawn, log_weights = _weighed(network, prepared.take(rows), values[rows], noise)
        weights = (log_weights + proposal_nll).softmax(1)
        better = effective_size(weights) > effective_size(best.weights[rows])
        best.values[rows[better]] = drawn[better]
        best.weights[rows[better]] = weights[better]
    return best
