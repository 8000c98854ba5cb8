"""The training objectives: BIN's likelihood, and CBIN's composite likelihood on top of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sominfer.errors import SominferError
from sominfer.models.network import BIN, Network
from sominfer.models.point_inference import Descent, forward_fill, marginal_nll
from sominfer.models.posterior import normal_points, sweep
from sominfer.models.spec import Composite

# The default weight times the number of subsets. Near 1, the subtracted marginal takes over.
TOTAL_WEIGHT = 0.2
# How far the loss may rise above its level after warm-up, in nats for each variable.
COLLAPSE_NATS = 0.5
GAP_DRAWS, GAP_KEPT = 16, 2


class RowLoss(NamedTuple):
    """For each row, the loss to minimise and, detached, its likelihood term alone."""

    total: Tensor
    nll: Tensor


def row_loss(
    model: BIN,
    context: Tensor,
    values: Tensor,
    seed: int = 0,
    composite: Composite | None = None,
    subsets: Tensor | None = None,
    gaps: bool | None = None,
    folds: Tensor | None = None,
) -> RowLoss:
    """The mean over the ensemble, in float32. A row's loss depends on that row and `seed` alone.

    values: (B, D), NaN where a label is missing.
    composite: shapes the loss for MAP inference, so it is added for the member that MAP uses.
    subsets: (J, D) from `subset_masks`; by default the first j nodes.
    gaps: whether `values` has a NaN. A caller that knows saves the host a wait for the device.
    folds: (B,), for rows that the linear path was fitted on: the fold that held each out.
    """
    if gaps is None:
        gaps = bool(values.isnan().any())
    totals, nlls = [], []
    with torch.autocast(context.device.type, enabled=False):
        reduced = model.members[0].reduce(context.float(), folds)
        for network in model.members:
            prepared = network.prepare_reduced(reduced)
            if gaps:
                total, nll = _with_gaps(network, prepared, values, seed)
            else:
                total = nll = network.nll(prepared, network.embed(values)[:, None]).sum((1, 2))
            has_subsets = subsets is not None or values.shape[1] > 1
            if composite is not None and has_subsets and network is model.members[0]:
                total = total + _composite(network, prepared, values, composite, subsets)
            totals.append(total)
            nlls.append(nll.detach())
    return RowLoss(torch.stack(totals).mean(0), torch.stack(nlls).mean(0))


def subset_masks(subsets: Sequence[Sequence[int]], nodes: int) -> Tensor:
    """(J, D) from each subset's positions, as `Schema.positions` gives them."""
    return torch.tensor([[d in subset for d in range(nodes)] for subset in subsets])


def composite_weight(composite: Composite, nodes: int) -> float:
    if composite.weight is not None:
        return composite.weight
    return TOTAL_WEIGHT / max(1, len(composite.subsets or ()) or nodes - 1)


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


def _with_gaps(
    network: Network, prepared: Tensor, values: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Monte Carlo EM: the loss at draws from the posterior of the missing labels.

    Its gradient estimates that of the known labels' likelihood, which is returned beside it.
    """
    noise = normal_points(GAP_DRAWS, values.shape[1], seed).to(values.device, non_blocking=True)
    drawn, log_weights = sweep(network, prepared, values, noise.expand(len(values), -1, -1))
    offset = torch.special.ndtr(normal_points(2, 1, seed + 1)[0, 0])
    marks = ((torch.arange(GAP_KEPT) + offset) / GAP_KEPT).to(values.device, non_blocking=True)
    picks = (log_weights.softmax(1).cumsum(1)[:, None, :-1] < marks[:, None]).sum(-1)
    kept = drawn.take_along_dim(picks[..., None], dim=1)
    terms = network.nll(prepared, network.embed(kept))
    expected = torch.where(network.informed(~values.isnan())[:, None], terms, 0).sum(-1).mean(1)
    return expected, math.log(GAP_DRAWS) - log_weights.logsumexp(1)


def _composite(
    network: Network, prepared: Tensor, values: Tensor, composite: Composite, subsets: Tensor | None
) -> Tensor:
    """The weighted sum over subsets of L(estimate, known) - L(known).

    The estimate is a constant. A missing label counts as part of every subset.
    """
    nodes = values.shape[1]
    if subsets is None:
        subsets = subset_masks([network.order[:j] for j in range(1, nodes)], nodes)
    known = ~values.isnan()[:, None] & ~subsets.to(values.device, non_blocking=True)
    x = network.embed(values)[:, None].expand(-1, len(subsets), -1)
    start = forward_fill(network, prepared, x, known)
    descent = Descent(network, prepared, start, ~known, known | True)
    for _ in range(composite.inner_steps):
        descent.step(composite.inner_rate)
    terms = network.nll(prepared, descent.x).sum(-1) - marginal_nll(network, prepared, x, known)
    return composite_weight(composite, nodes) * terms.sum(1)
