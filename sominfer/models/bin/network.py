"""The joint distribution of the variables under one graph, or under several at once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from sominfer.models.bin.factors.base import Moments, Prepared
from sominfer.models.bin.likelihood import Gaussian, is_censored, likelihood_type, median_beyond
from sominfer.models.bin.spec import Node


class Graph(NamedTuple):
    """Each node's parents, and an order in which parents come first."""

    order: list[int]
    parents: list[Sequence[int]]

    def edges(self) -> Tensor:
        """(D, D): whether the column's node is a parent of the row's."""
        edges = torch.zeros(len(self.order), len(self.order), dtype=torch.bool)
        for d, parents in enumerate(self.parents):
            edges[d, list(parents)] = True
        return edges

    def ancestry(self) -> Tensor:
        """(D, D): whether the column's node is the row's, or an ancestor of it."""
        edges, ancestry = self.edges(), torch.eye(len(self.order), dtype=torch.bool)
        for d in self.order:
            ancestry[d] |= ancestry[edges[d]].any(0)
        return ancestry


class Places(nn.Module):
    """Positions along a last axis. A run of neighbours is a view, which costs no operation."""

    index: Tensor

    def __init__(self, places: Sequence[int]) -> None:
        super().__init__()
        run = range(places[0], places[0] + len(places))
        self.run = slice(run.start, run.stop) if list(places) == list(run) else None
        self.register_buffer("index", torch.tensor(list(places)), persistent=False)

    def of(self, values: Tensor, axis: int = -1) -> Tensor:
        if self.run is None:
            return values.index_select(axis, self.index)
        start, count = self.run.start, len(self.index)
        return values if count == values.shape[axis] else values.narrow(axis, start, count)


class Group(nn.Module):
    """Nodes that share a likelihood and a number of levels, so that one call serves them all.

    outputs: their places among the conditionals that are evaluated together.
    """

    def __init__(
        self, head: Gaussian, nodes: list[int], outputs: list[int], spans: Sequence[slice]
    ) -> None:
        super().__init__()
        self.head, self.width = head, spans[nodes[0]].stop - spans[nodes[0]].start
        self.nodes, self.outputs = Places(nodes), Places(outputs)
        self.features = Places([at for d in nodes for at in range(spans[d].start, spans[d].stop)])

    def features_of(self, x: Tensor) -> Tensor:
        """(..., F) -> (..., G, width)."""
        return self.features.of(x).unflatten(-1, (-1, self.width))

    def outputs_of(self, out: Moments) -> Moments:
        """(B, P, conditionals, O) -> (B, P, G, width)."""
        return Moments(*(self.outputs.of(part, -2)[..., : self.width] for part in out))


class Step(NamedTuple):
    """The next node of each graph, with the conditionals of just those."""

    groups: list[Group]
    prepared: Prepared


class Network(nn.Module):
    """The nodes of M graphs side by side: D counts every graph's, and F their features.

    Its state is `x`, (B, P, F): P candidate sets of features for each of B rows. It has no weights.

    prepare: (B, context) -> its D conditionals. evaluate: as `Factor.forward`.
    """

    owner: Tensor
    ancestry: Tensor
    levels: Tensor
    exact_levels: Tensor
    times: Tensor

    def __init__(
        self,
        nodes: Sequence[Node],
        graphs: Sequence[Graph],
        matched: bool,
        prepare: Callable[[Tensor], Prepared],
        evaluate: Callable[[Prepared, Tensor, Tensor | None], Moments],
    ) -> None:
        super().__init__()
        self.prepare, self.evaluate, self.graphs = prepare, evaluate, len(graphs)
        steps = [
            [m * len(nodes) + graph.order[k] for m, graph in enumerate(graphs)]
            for k in range(len(nodes))
        ]
        nodes = list(nodes) * len(graphs)
        types = [likelihood_type(node, matched) for node in nodes]
        widths = [node.width for node in nodes]
        self.spans = [slice(e - w, e) for e, w in zip(accumulate(widths), widths, strict=True)]

        def grouped(together: Sequence[int]) -> nn.ModuleList:
            alike: dict[tuple[type[Gaussian], int], dict[int, int]] = {}
            for place, d in enumerate(together):
                alike.setdefault((types[d], len(nodes[d].shares)), {})[d] = place
            return nn.ModuleList(
                Group(head([nodes[d] for d in own]), list(own), list(own.values()), self.spans)
                for (head, _), own in alike.items()
            )

        self.has_times = any(node.family == "survival" for node in nodes)
        self.all_groups = grouped(range(len(nodes)))
        self.step_groups = nn.ModuleList(map(grouped, steps))
        self.order = [d for step in steps for d in step]
        self.in_order = Places(self.order)
        by_step = [group for own in self.step_groups for group in cast(list[Group], own)]
        self.by_step = Places(torch.cat([group.nodes.index for group in by_step]).tolist())
        self.from_steps = _inverse([group.nodes for group in by_step])
        self.node_order = _inverse([group.nodes for group in self.groups])
        self.feature_order = _inverse([group.features for group in self.groups])
        for name, value in {
            "owner": torch.repeat_interleave(torch.tensor(widths)),
            "ancestry": torch.stack([graph.ancestry() for graph in graphs]).float(),
            "levels": torch.tensor([len(node.shares) for node in nodes]),
            "exact_levels": torch.tensor([head.exact_levels for head in types]),
            "times": torch.tensor([n.family == "survival" for n in nodes for _ in range(n.width)]),
        }.items():
            self.register_buffer(name, value, persistent=False)

    @property
    def groups(self) -> list[Group]:
        return cast(list[Group], list(self.all_groups))

    def informed(self, known: Tensor) -> Tensor:
        """(B, D): the known nodes and their ancestors. Other factors integrate to one."""
        by_graph = known.float().unflatten(1, (self.graphs, -1)).transpose(0, 1)
        return by_graph.bmm(self.ancestry).transpose(0, 1).flatten(1) > 0

    def embed(self, values: Tensor) -> Tensor:
        """Values (..., D) -> features (..., F). An unknown value gets a placeholder."""
        values = values.nan_to_num(0)
        parts = [g.head.embed(g.nodes.of(values)).flatten(-2) for g in self.groups]
        return self.feature_order.of(_joined(parts))

    def censored(self, x: Tensor) -> Tensor:
        return self.times & is_censored(x)

    def uncensored(self, x: Tensor) -> Tensor:
        """Features as a node's children read them."""
        return torch.where(self.censored(x), median_beyond(x), x) if self.has_times else x

    def project(self, x: Tensor) -> Tensor:
        parts = [g.head.project(g.features_of(x)).flatten(-2) for g in self.groups]
        return self.feature_order.of(_joined(parts))

    def steps(self, prepared: Prepared) -> Iterator[Step]:
        """The graphs' first nodes, then their second ones, and so on."""
        if self.in_order.run is None:
            prepared = prepared.pick(self.in_order.index)
        for groups, own in zip(self.step_groups, prepared.split(self.graphs), strict=True):
            yield Step(cast(list[Group], groups), own)

    def conditionals(
        self, step: Step, x: Tensor, var: Tensor | None = None
    ) -> list[tuple[Group, Moments]]:
        """The output moments, (B, P, G, width), for the head of each of a step's groups."""
        count = len(step.prepared.rows[0])
        spread = None if var is None else self._inputs(var, count)
        mean, spread = self.evaluate(step.prepared, self._inputs(self.uncensored(x), count), spread)
        out = Moments(mean.permute(1, 2, 0, 3), spread.permute(1, 2, 0, 3))
        return [(group, group.outputs_of(out)) for group in step.groups]

    def nll(self, prepared: Prepared, x: Tensor, var: Tensor | None = None) -> Tensor:
        """(B, P, D): each factor's term of the loss. `var` is that of the parents' features."""
        pairs = self.conditionals(Step(self.groups, prepared), x, var)
        return self.node_order.of(_joined([g.head.nll(o, g.features_of(x)) for g, o in pairs]))

    def log_weight(self, prepared: Prepared, values: Tensor) -> Tensor:
        """(B, P): the joint log-probability of complete values, (B, P, D)."""
        pairs = self.conditionals(Step(self.groups, prepared), self.embed(values))
        return _joined([g.head.log_weight(o, g.nodes.of(values)) for g, o in pairs]).sum(-1)

    def _inputs(self, x: Tensor, conditionals: int) -> Tensor:
        """(B, P, F) -> (conditionals, B, P, one graph's features)."""
        by_graph = x.unflatten(-1, (self.graphs, 1, -1)).permute(2, 3, 0, 1, 4)
        return by_graph.expand(-1, conditionals // self.graphs, -1, -1, -1).flatten(0, 1)


def _inverse(parts: Sequence[Places]) -> Places:
    return Places(torch.cat([part.index for part in parts]).argsort().tolist())


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
