"""The training objectives: BIN's likelihood, and CBIN's composite likelihood on top of it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sominfer.errors import SominferError
from sominfer.models.bin.ensemble import BIN
from sominfer.models.bin.factors.base import Prepared
from sominfer.models.bin.network import Network
from sominfer.models.bin.point_inference import Descent, propagate
from sominfer.models.bin.posterior import sweep
from sominfer.models.bin.proposal import normal_points
from sominfer.models.bin.spec import Composite

# The default weight times the number of subsets. Near 1, the subtracted marginal takes over.
TOTAL_WEIGHT = 0.2
# How far the loss may rise above its level after warm-up, in nats for each variable.
COLLAPSE_NATS = 0.5
GAP_DRAWS, GAP_KEPT = 16, 2


class RowLoss(NamedTuple):
    """For each row, the loss to minimise and, detached, its likelihood term alone."""

    total: Tensor
    nll: Tensor


class GapDraws(NamedTuple):
    """The noise of each draw of missing labels, and the quantiles at which draws are kept."""

    noise: Tensor
    quantiles: Tensor


def row_loss(
    model: BIN,
    context: Tensor,
    values: Tensor,
    seed: int = 0,
    composite: Composite | None = None,
    subsets: Tensor | None = None,
) -> RowLoss:
    """`loss_given`, with the draws made from `seed` if any label is missing."""
    draws = None
    if values.isnan().any():
        draws = gap_draws(model, seed, values.device)
    return loss_given(model, context, values, draws, composite, subsets, None)


def loss_given(
    model: BIN,
    context: Tensor,
    values: Tensor,
    draws: GapDraws | None,
    composite: Composite | None,
    subsets: Tensor | None,
    folds: Tensor | None,
) -> RowLoss:
    """The mean over the ensemble, in float32. A row's loss depends on that row and `draws` alone.

    It reads no tensor on the host, so it can be compiled.

    values: (B, D), NaN where a label is missing. `draws` are then needed.
    composite: shapes the loss for MAP inference, so it is added for the member that MAP uses.
    subsets: (J, D) from `subset_masks`; by default the first j nodes.
    folds: (B,), for rows that the linear path was fitted on: the fold that held each out.
    """
    network = model.together
    with torch.autocast(context.device.type, enabled=False):
        prepared = model.prepare(context.float(), folds)
        repeated = values.repeat(1, network.graphs)
        if draws is None:
            total = nll = network.nll(prepared, network.embed(repeated)[:, None]).sum((1, 2))
        else:
            total, nll = _with_gaps(network, prepared, repeated, draws)
        if composite is not None and (subsets is not None or model.nodes > 1):
            first = model.of_member(0, prepared)
            total = total + _composite(model.members[0], first, values, composite, subsets)
    return RowLoss(total / network.graphs, nll.detach() / network.graphs)


def subset_masks(subsets: Sequence[Sequence[int]], nodes: int) -> Tensor:
    """(J, D) from each subset's positions, as `Schema.positions` gives them."""
    return torch.tensor([[d in subset for d in range(nodes)] for subset in subsets])


def composite_weight(composite: Composite, nodes: int) -> float:
    if composite.weight is not None:
        return composite.weight
    if composite.subsets:
        return TOTAL_WEIGHT / len(composite.subsets)
    return TOTAL_WEIGHT / max(1, nodes - 1)


def check_stable(
    nll: float, after_warmup: float, nodes: int, composite: Composite, members: int = 1
) -> None:
    """Stop a run whose mean training `RowLoss.nll` has climbed since the warm-up ended."""
    if not nll <= after_warmup + COLLAPSE_NATS * nodes / members:
        weight = composite_weight(composite, nodes)
        raise SominferError(
            f"CBIN training collapsed: the loss rose from {after_warmup:.2f} to {nll:.2f}, because "
            "the marginal term rewards making the known values unlikely. "
            f"Lower cbin.weight from {weight:.3g}: times the number of subsets, it should stay "
            "well under 1."
        )


def _with_gaps(network: Network, prepared: Prepared, values: Tensor, draws: GapDraws) -> RowLoss:
    """Monte Carlo EM: the loss at draws from the posterior of the missing labels.

    Its gradient estimates that of the known labels' likelihood, which is returned beside it.
    Both are sums over the network's graphs.
    """
    noise = draws.noise.expand(len(values), -1, -1)
    drawn, log_weights = sweep(network, prepared.detach().repeated(GAP_DRAWS), values, noise)

    # Systematic resampling, for each graph apart.
    cumulative = log_weights.softmax(1).cumsum(1)[:, None, :-1]
    picks = (cumulative < draws.quantiles[:, None, None]).sum(2)  # (B, GAP_KEPT, graphs)
    by_graph = drawn.unflatten(2, (network.graphs, -1))
    kept = by_graph.take_along_dim(picks[..., None], dim=1).flatten(2)  # (B, GAP_KEPT, D)

    terms = network.nll(prepared, network.embed(kept))
    counted = network.informed(~values.isnan())[:, None]
    expected = torch.where(counted, terms, 0).sum((1, 2)) / GAP_KEPT
    nll = math.log(GAP_DRAWS) - log_weights.logsumexp(1)
    return RowLoss(expected, nll.sum(1))


def gap_draws(model: BIN, seed: int, device: torch.device) -> GapDraws:
    return _draws(model.nodes, len(model.members), seed, device)


@lru_cache(maxsize=4)
def _draws(nodes: int, graphs: int, seed: int, device: torch.device) -> GapDraws:
    """Kept, because an epoch has one seed."""
    noise = normal_points(GAP_DRAWS, nodes, seed).repeat(1, graphs)
    offset = torch.special.ndtr(normal_points(2, 1, seed + 1)[0, 0])
    quantiles = (torch.arange(GAP_KEPT) + offset) / GAP_KEPT
    return GapDraws(noise.to(device, non_blocking=True), quantiles.to(device, non_blocking=True))


def _composite(
    network: Network,
    prepared: Prepared,
    values: Tensor,
    composite: Composite,
    subsets: Tensor | None,
) -> Tensor:
    """The weighted sum over subsets of L(estimate, known) - L(known).

    The estimate is a constant, found by descent from the propagated means. A missing label counts
    as part of every subset.
    """
    nodes = values.shape[1]
    if subsets is None:
        subsets = torch.ones(nodes - 1, nodes, dtype=torch.bool, device=values.device).tril()
    unknown = values.isnan()[:, None] | subsets.to(values.device, non_blocking=True)  # (B, J, D)
    x = network.embed(values)[:, None].expand(-1, len(subsets), -1)
    repeated = prepared.repeated(len(subsets))
    passed = propagate(network, repeated, x, ~unknown)

    descent = Descent(network, repeated, passed.mean, unknown, torch.ones_like(unknown))
    for _ in range(composite.inner_steps):
        descent.move(composite.inner_rate)

    # One pass serves both terms: the estimates, which are certain, and then the propagated means.
    means = torch.cat([descent.x, passed.mean], 1)
    variances = pad(passed.var, (0, 0, len(subsets), 0))
    joint, marginal = network.nll(prepared, means, variances).chunk(2, 1)
    terms = joint - marginal.masked_fill(unknown, 0)
    return composite_weight(composite, nodes) * terms.sum((1, 2))
