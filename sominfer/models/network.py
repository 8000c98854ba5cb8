"""The bidirectional inference network (Wang et al., 2019): an encoder and a factor per node."""

import random
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import cast

import torch
from torch import Tensor, nn

from sominfer.models.batch import Batch
from sominfer.models.encoders.base import Encoder
from sominfer.models.factors.base import Factor, Moments
from sominfer.models.factors.npn import NPN
from sominfer.models.likelihood import Gaussian, Ordered, likelihood_type
from sominfer.models.linear_path import LinearPath, Reduced, mark_absent
from sominfer.models.spec import Architecture, Node

# The noise parameter is multiplied by this, so that it moves as fast as the fit improves.
NOISE_PACE = 5.0
# Wide covariates are cut into at most this many blocks of neighbours, which tend to be alike.
COVARIATE_BLOCKS = 8


def factor_type(name: str) -> type[Factor]:
    if name == "tggm":
        from sominfer.models.factors.tggm import TGGM

        return TGGM
    return NPN


class Group(nn.Module):
    """Nodes that share a likelihood and a number of levels, so that one call serves them all."""

    nodes: Tensor
    features: Tensor

    def __init__(self, head: Gaussian, nodes: list[int], spans: Sequence[slice]) -> None:
        super().__init__()
        self.head = head
        features = [list(range(spans[d].start, spans[d].stop)) for d in nodes]
        self.register_buffer("nodes", torch.tensor(nodes), persistent=False)
        self.register_buffer("features", torch.tensor(features), persistent=False)


class Skip(nn.Module):
    """Adds each node's linear score to its factor's output, and the score's variance too."""

    places: Tensor
    unit: Tensor

    def __init__(self, nodes: Sequence[Node], spans: Sequence[slice]) -> None:
        super().__init__()
        width = max(span.stop - span.start for span in spans)
        places, unit = (
            torch.zeros(len(nodes), width, dtype=torch.long),
            torch.ones(len(nodes), width),
        )
        for d, (node, span) in enumerate(zip(nodes, spans, strict=True)):
            places[d, : span.stop - span.start] = torch.arange(span.start, span.stop)
            if node.family == "categorical":
                # A score is a change in probability, and the output is half a logit.
                shares = torch.tensor(node.shares)
                unit[d, : len(shares)] = (0.5 / (shares * (1 - shares))).clamp_max(6)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("unit", unit, persistent=False)
        self.gain = nn.Parameter(torch.zeros(len(nodes), 1))
        self.bias = nn.Parameter(torch.zeros(len(nodes), width))

    def forward(self, scores: Moments) -> Tensor:
        """(B, F) each -> (D, B, 2 * width): the means, then the variances."""
        gain = self.unit * (1 + self.gain)
        mean = gain * scores.mean[:, self.places] + NOISE_PACE * self.bias
        return torch.cat([mean, gain.square() * scores.var[:, self.places]], -1).transpose(0, 1)


class Network(nn.Module):
    """The joint distribution of D nodes given a context, under one DAG.

    Its state is `x`, (B, P, F): P candidate sets of the nodes' F features for each of B rows.
    `parents[d]` and the topological `order` replace those of `nodes`.
    With a `path`, `context` is the width of what that leaves of the context.
    """

    floor: Tensor
    owner: Tensor
    ancestry: Tensor
    levels: Tensor
    exact_levels: Tensor
    node_order: Tensor
    feature_order: Tensor

    def __init__(
        self,
        nodes: Sequence[Node],
        order: Sequence[int],
        parents: Sequence[Sequence[int]],
        context: int,
        architecture: Architecture,
        path: LinearPath | None = None,
    ) -> None:
        super().__init__()
        self.order = list(order)
        # A method and not the module, whose weights the ensemble shares and saves once.
        self.reduce = _unreduced if path is None else path.reduce
        widths = [node.width for node in nodes]
        self.spans = [
            slice(end - w, end) for end, w in zip(accumulate(widths), widths, strict=True)
        ]
        owner = torch.repeat_interleave(torch.tensor(widths))
        edges = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        ancestry = torch.eye(len(nodes), dtype=torch.bool)
        for d in order:
            edges[d, list(parents[d])] = True
            ancestry[d] |= ancestry[edges[d]].any(0)
        kind: type = factor_type(architecture.factor)
        self.factor: Factor = kind(context, edges[:, owner], max(widths), architecture.hidden)
        self.noise = nn.Parameter(torch.full((len(nodes), 1, 1, 1), -1 / NOISE_PACE))
        self.skip = None if path is None else Skip(nodes, self.spans)
        if path is not None:
            self.factor.silence()

        types = [likelihood_type(node, architecture.likelihood == "matched") for node in nodes]
        self.heads = nn.ModuleList(head([node]) for head, node in zip(types, nodes, strict=True))
        alike: dict[tuple[type[Gaussian], int], list[int]] = {}
        for d, node in enumerate(nodes):
            alike.setdefault((types[d], len(node.shares)), []).append(d)
        self.groups = nn.ModuleList(
            Group(head([nodes[d] for d in members]), members, self.spans)
            for (head, _), members in alike.items()
        )
        ordered = torch.tensor([head is Ordered for head in types]).view(-1, 1, 1, 1)
        for name, value in {
            "floor": architecture.variance_floor + ordered * (architecture.ordinal_floor or 0.0),
            "owner": owner,
            "ancestry": ancestry.float(),
            "levels": torch.tensor([len(node.shares) for node in nodes]),
            "exact_levels": torch.tensor([head.exact_levels for head in types]),
            "node_order": torch.cat([g.nodes for g in self._groups]).argsort(),
            "feature_order": torch.cat([g.features.flatten() for g in self._groups]).argsort(),
        }.items():
            self.register_buffer(name, value, persistent=False)

    @property
    def _groups(self) -> list[Group]:
        return cast(list[Group], list(self.groups))

    def head(self, node: int) -> Gaussian:
        return cast(Gaussian, self.heads[node])

    def prepare(self, context: Tensor) -> Tensor:
        return self.prepare_reduced(self.reduce(context))

    def prepare_reduced(self, reduced: Reduced) -> Tensor:
        prepared = self.factor.prepare(reduced.inputs)
        if self.skip is None:
            return prepared
        return torch.cat([prepared, self.skip(reduced.scores)], -1)

    def penalty(self) -> Tensor:
        squares = self.factor.penalty()
        return squares if self.skip is None else squares + self.skip.gain.square().sum()

    def informed(self, known: Tensor) -> Tensor:
        """(..., D): the known nodes and their ancestors. Other factors integrate to one."""
        return known.float() @ self.ancestry > 0

    def embed(self, values: Tensor) -> Tensor:
        """Values (..., D) -> features (..., F). An unknown value gets a placeholder."""
        values = values.nan_to_num(0)
        parts = [g.head.embed(values[..., g.nodes]).flatten(-2) for g in self._groups]
        return torch.cat(parts, -1)[..., self.feature_order]

    def project(self, x: Tensor) -> Tensor:
        parts = [g.head.project(x[..., g.features]).flatten(-2) for g in self._groups]
        return torch.cat(parts, -1)[..., self.feature_order]

    def conditional(
        self, prepared: Tensor, x: Tensor, node: int, var: Tensor | None = None
    ) -> Moments:
        """One node's output moments, (B, P, 1, width), for its head."""
        width = self.spans[node].stop - self.spans[node].start
        out = self._outputs(prepared, x, var, slice(node, node + 1))
        return Moments(out.mean[..., :width], out.var[..., :width])

    def nll(self, prepared: Tensor, x: Tensor) -> Tensor:
        """(B, P, D): each factor's term of the loss."""
        terms = [g.head.nll(out, x[..., g.features]) for g, out in self._by_group(prepared, x)]
        return torch.cat(terms, -1)[..., self.node_order]

    def log_weight(self, prepared: Tensor, values: Tensor) -> Tensor:
        """(B, P): the joint log-probability of complete values, (B, P, D)."""
        pairs = self._by_group(prepared, self.embed(values))
        return torch.cat([g.head.log_weight(o, values[..., g.nodes]) for g, o in pairs], -1).sum(-1)

    def _by_group(self, prepared: Tensor, x: Tensor) -> list[tuple[Group, Moments]]:
        out = self._outputs(prepared, x, None, slice(None))
        return [
            (g, Moments(*(part[:, :, g.nodes, : g.features.shape[1]] for part in out)))
            for g in self._groups
        ]

    def _outputs(self, prepared: Tensor, x: Tensor, var: Tensor | None, which: slice) -> Moments:
        if self.skip is None:
            out = self.factor(prepared, x, var, which)
        else:
            own = prepared.shape[-1] - 2 * self.skip.unit.shape[1]
            out = self.factor(prepared[..., :own], x, var, which)
            score_mean, score_var = prepared[which, :, None, own:].chunk(2, -1)
            out = Moments(out.mean + score_mean, out.var + score_var)
        noise = (NOISE_PACE * self.noise[which]).exp() + self.floor[which]
        return Moments(out.mean.permute(1, 2, 0, 3), (out.var + noise).permute(1, 2, 0, 3))


class BIN(nn.Module):
    """One encoder, shared by an ensemble of networks. The first has the order given.

    gap_flags: the places of those covariates that only flag a gap in another.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        covariates: int,
        architecture: Architecture,
        encoder: Encoder | None = None,
        gap_flags: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.width = covariates + (0 if encoder is None else encoder.width)
        self.wide_covariates = bool(architecture.wide_covariates and covariates)
        self.path = _linear_path(nodes, covariates, gap_flags, architecture, encoder)
        inputs = self.width if self.path is None else self.path.width
        self.networks = nn.ModuleList(
            Network(nodes, order, parents, inputs, architecture, self.path)
            for order, parents in _graphs(nodes, architecture.orders)
        )

    @property
    def members(self) -> list[Network]:
        return cast(list[Network], list(self.networks))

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
        return torch.stack([member.penalty() for member in self.members]).mean()


def _unreduced(context: Tensor, folds: Tensor | None = None) -> Reduced:
    return Reduced(context)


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


def _graphs(nodes: Sequence[Node], count: int) -> list[tuple[list[int], list[Sequence[int]]]]:
    """Orders and parents for the ensemble.

    A chain asserts no independence, so any order serves: the given one, then seeded shuffles,
    each followed by its reverse. Any other DAG is kept, and the members differ by their start.
    Saved models depend on these orders, so the shuffle uses only `random()`, whose sequence
    Python promises not to change.
    """
    order = list(range(len(nodes)))
    if any(len(node.parents) != d for d, node in enumerate(nodes)):
        return [(order, [node.parents for node in nodes])] * count
    rng = random.Random(0)
    graphs: list[tuple[list[int], list[Sequence[int]]]] = []
    for member in range(count):
        graphs.append((order, [order[: order.index(d)] for d in range(len(nodes))]))
        order = sorted(order, key=lambda _: rng.random()) if member % 2 else order[::-1]
    return graphs
