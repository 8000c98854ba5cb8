"""The bidirectional inference network (Wang et al., 2019): an encoder and a factor per node."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn

from sominfer.models.batch import Batch
from sominfer.models.encoders.base import Encoder
from sominfer.models.factors.base import Factor, Moments
from sominfer.models.factors.npn import NPN
from sominfer.models.likelihood import Gaussian, Ordered, likelihood_type
from sominfer.models.spec import Architecture, Node

# The noise parameter is multiplied by this, so that it moves as fast as the fit improves.
NOISE_PACE = 5.0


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


class Network(nn.Module):
    """The joint distribution of D nodes given a context, under one DAG.

    Its state is `x`, (B, P, F): P candidate sets of the nodes' F features for each of B rows.
    `parents[d]` and the topological `order` replace those of `nodes`.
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
    ) -> None:
        super().__init__()
        self.order = list(order)
        widths = [len(node.shares) if node.family == "categorical" else 1 for node in nodes]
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
        return self.factor.prepare(context)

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
        out = self.factor(prepared, x, var, which)
        noise = (NOISE_PACE * self.noise[which]).exp() + self.floor[which]
        return Moments(out.mean.permute(1, 2, 0, 3), (out.var + noise).permute(1, 2, 0, 3))


class BIN(nn.Module):
    """One encoder, shared by an ensemble of networks. The first has the order given."""

    def __init__(
        self,
        nodes: Sequence[Node],
        covariates: int,
        architecture: Architecture,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.width = covariates + (0 if encoder is None else encoder.width)
        self.networks = nn.ModuleList(
            Network(nodes, order, parents, self.width, architecture)
            for order, parents in _graphs(nodes, architecture.orders)
        )

    @property
    def members(self) -> list[Network]:
        return cast(list[Network], list(self.networks))

    def context(self, batch: Batch) -> Tensor:
        """(B, width), in float32 whatever precision the encoder ran in."""
        if self.encoder is None:
            return batch.covariates
        return torch.cat([self.encoder(batch.signals).float(), batch.covariates], dim=1)

    def penalty(self) -> Tensor:
        return torch.stack([member.factor.penalty() for member in self.members]).mean()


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
