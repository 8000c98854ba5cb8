"""The bidirectional inference network (Wang et al., 2019): an encoder and a factor per node."""

import random
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import cast

import torch
from torch import Tensor, nn

from sominfer.models.batch import Batch
from sominfer.models.bin.factors.base import Factor, Moments, Prepared
from sominfer.models.bin.factors.npn import NPN
from sominfer.models.bin.linear_path import LinearPath, Reduced, mark_absent
from sominfer.models.bin.network import Graph, Network
from sominfer.models.bin.skip import NOISE_PACE, Skip
from sominfer.models.bin.spec import Architecture, Node
from sominfer.models.encoders.base import Encoder

# Wide covariates are cut into at most this many blocks of neighbours, which tend to be alike.
COVARIATE_BLOCKS = 8


def factor_type(name: str) -> type[Factor]:
    if name == "tggm":
        from sominfer.models.bin.factors.tggm import TGGM

        return TGGM
    return NPN


class BIN(nn.Module):
    """One encoder, shared by an ensemble of networks. The first has the order given.

    All their conditionals are in one `factor`. `together` is every member in one pass.
    gap_flags: the places of those covariates that only flag a gap in another.
    guided: whether its posterior uses a fitted proposal. Some older models answer without one.
    """

    floor: Tensor
    guided = True

    def __init__(
        self,
        nodes: Sequence[Node],
        covariates: int,
        architecture: Architecture,
        encoder: Encoder | None = None,
        gap_flags: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.nodes = encoder, len(nodes)
        self.width = covariates + (0 if encoder is None else encoder.width)
        self.wide_covariates = bool(architecture.wide_covariates and covariates)
        self.path = _linear_path(nodes, covariates, gap_flags, architecture, encoder)
        graphs = _graphs(nodes, architecture.orders)
        inputs = self.width if self.path is None else self.path.width
        widths = torch.tensor([node.width for node in nodes])
        sees = [graph.edges().repeat_interleave(widths, 1) for graph in graphs]
        self.factor = _factor(sees, inputs, int(widths.max()), architecture)
        # A variance of one gives a time to an event its baseline hazard.
        self.is_time = torch.tensor([node.family == "survival" for node in nodes] * len(graphs))
        log_var = torch.where(self.is_time, 0.0, -1.0)
        self.noise = nn.Parameter(log_var.view(-1, 1, 1, 1) / NOISE_PACE)
        learnt = encoder.width - sum(encoder.summary_blocks) if encoder else 0
        self.skip = None if self.path is None else Skip(nodes, torch.cat(sees), learnt)
        if self.path is not None:
            self.factor.silence()

        matched = architecture.likelihood == "matched"
        ordered = torch.tensor([matched and node.family == "ordered" for node in nodes])
        floor = architecture.variance_floor + ordered * (architecture.ordinal_floor or 0.0)
        self.register_buffer("floor", floor.repeat(len(graphs)).view(-1, 1, 1, 1), persistent=False)
        self.together = Network(nodes, graphs, matched, self.prepare, self.evaluate)
        self.networks = nn.ModuleList(
            Network(nodes, [graph], matched, partial(self._prepare_one, m), self.evaluate)
            for m, graph in enumerate(graphs)
        )

    @property
    def members(self) -> list[Network]:
        return cast(list[Network], list(self.networks))

    def prepare(self, context: Tensor, folds: Tensor | None = None) -> Prepared:
        """folds: (B,), for rows that the linear path was fitted on: the one that held each out."""
        reduced = Reduced(context) if self.path is None else self.path.reduce(context, folds)
        own = self.factor.prepare(reduced.inputs)
        noise = (NOISE_PACE * self.noise).exp() + self.floor
        if self.skip is None:
            return own._replace(weights=(*own.weights, noise))
        assert reduced.scores is not None
        linear = self.skip.prepare(reduced.scores, context, noise)
        return Prepared(own.rows + linear.rows, own.weights + linear.weights)

    def evaluate(self, prepared: Prepared, x: Tensor, var: Tensor | None) -> Moments:
        """The factor's output, with what `prepare` added to the factor's own."""
        if self.skip is None:
            out = self.factor(prepared._replace(weights=prepared.weights[:-1]), x, var)
            return Moments(out.mean, out.var + prepared.weights[-1])
        rows, weights = prepared
        out = self.factor(Prepared(rows[:-2], weights[:-2]), x, var)
        return self.skip(Prepared(rows[-2:], weights[-2:]), out, x, var)

    @torch.no_grad()
    def start_from(self, residuals: Tensor, covariance: Tensor) -> None:
        """Begin with what the linear scores leave: (rows, F), NaN where unknown, and (F, F)."""
        assert self.skip is not None
        var = residuals.square().nanmean(0).nan_to_num(1)[self.skip.places[:, 0]]
        var = (var * self.skip.fit(covariance)).clamp(0.05, 2)
        var[self.is_time] = 1
        self.noise.copy_((var.log() / NOISE_PACE).view_as(self.noise))

    @property
    def has_summaries(self) -> bool:
        return self.encoder is not None and bool(self.encoder.summary_blocks)

    def of_member(self, member: int, prepared: Prepared) -> Prepared:
        return prepared.pick(slice(member * self.nodes, (member + 1) * self.nodes))

    def _prepare_one(self, member: int, context: Tensor) -> Prepared:
        return self.of_member(member, self.prepare(context))

    def context(self, batch: Batch) -> Tensor:
        """(B, width), in float32 whatever precision the encoder ran in."""
        if self.encoder is None:
            return batch.covariates
        encoded = self.encoder(batch.signals).float()
        if not self.encoder.summary_blocks:
            return torch.cat([encoded, batch.covariates], dim=1)
        learnt = self.encoder.width - sum(self.encoder.summary_blocks)
        summaries = mark_absent(encoded[:, learnt:])
        return torch.cat([encoded[:, :learnt], summaries, batch.covariates], dim=1)

    def fixed_context(self, batch: Batch) -> Tensor:
        """The context with 0 for whatever the encoder learns. The linear path is fitted on it."""
        parts = [batch.covariates]
        if self.encoder is not None and self.encoder.summary_blocks:
            parts.insert(0, mark_absent(self.encoder.summaries(batch.signals).float()))
        fixed = torch.cat(parts, dim=1)
        return nn.functional.pad(fixed, (self.width - fixed.shape[1], 0))

    def penalty(self) -> Tensor:
        squares = self.factor.penalty()
        if self.skip is not None:
            squares = squares + self.skip.gain.square().sum()
        return squares / len(self.networks)


def stacked(members: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The weights of each member's conditionals, as those of one factor."""
    return {name: torch.cat([own[name] for own in members]) for name in members[0]}


def _factor(sees: list[Tensor], context: int, outputs: int, architecture: Architecture) -> Factor:
    """Each member draws its first weights in turn, so that adding one leaves the others'."""
    kind: type = factor_type(architecture.factor)
    sizes = outputs, architecture.hidden
    weights = stacked([kind(context, own, *sizes).state_dict() for own in sees])
    with torch.random.fork_rng(devices=[]):
        factor = kind(context, torch.cat(sees), *sizes)
    factor.load_state_dict(weights)
    return cast(Factor, factor)


def _linear_path(
    nodes: Sequence[Node],
    covariates: int,
    gap_flags: Sequence[int],
    architecture: Architecture,
    encoder: Encoder | None,
) -> LinearPath | None:
    """The path for an encoder's summaries and for wide covariates, if there are any."""
    encoded, sizes = (0, ()) if encoder is None else (encoder.width, encoder.summary_blocks)
    learnt = encoded - sum(sizes)
    blocks = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=learnt))]
    passed = list(range(learnt))
    if architecture.wide_covariates and covariates:
        # The path sees the gaps for itself.
        places = encoded + torch.tensor(sorted(set(range(covariates)) - set(gap_flags)))
        count = min(COVARIATE_BLOCKS, -(-len(places) // 16))
        blocks += [block.tolist() for block in places.tensor_split(count)]
    else:
        passed += range(encoded, encoded + covariates)
    if not blocks:
        return None
    features = sum(node.width for node in nodes)
    return LinearPath(blocks, passed, features, architecture.direct_inputs or 0)


def _graphs(nodes: Sequence[Node], count: int) -> list[Graph]:
    """Orders and parents for the ensemble.

    A chain asserts no independence, so any order serves: the given one, then seeded shuffles,
    each followed by its reverse. Times to an event come last in all of them, so that their risks
    are learnt directly and not from filled-in times.
    Any other DAG is kept, and the members differ by their start.
    Saved models depend on these orders, so the shuffle uses only `random()`, whose sequence
    Python promises not to change.
    """
    order = list(range(len(nodes)))
    if any(len(node.parents) != d for d, node in enumerate(nodes)):
        return [Graph(order, [node.parents for node in nodes])] * count
    rng = random.Random(0)
    graphs: list[Graph] = []
    for member in range(count):
        order = sorted(order, key=lambda d: nodes[d].family == "survival")
        graphs.append(Graph(order, [order[: order.index(d)] for d in range(len(nodes))]))
        order = sorted(order, key=lambda _: rng.random()) if member % 2 else order[::-1]
    return graphs
