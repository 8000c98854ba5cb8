"""The contract that every kind of conditional keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Moments(NamedTuple):
    """Independent Gaussians."""

    mean: Tensor
    var: Tensor


class Prepared(NamedTuple):
    """All that G conditionals need besides their parents, worked out once for B rows.

    rows: (G, B, 1 or P, K) each, from the context. weights: (G, ...) each.
    """

    rows: dict[str, Tensor]
    weights: dict[str, Tensor]

    def pick(self, conditionals: slice | Tensor) -> "Prepared":
        return self._apply(lambda part: part[conditionals])

    def detach(self) -> "Prepared":
        return self._apply(Tensor.detach)

    def split(self, size: int) -> list["Prepared"]:
        """Runs of `size` conditionals. Their gradients are joined in one operation."""
        return list(map(Prepared, _split(self.rows, size), _split(self.weights, size)))

    def take(self, rows: slice | Tensor) -> "Prepared":
        return self._apply_to_rows(lambda part: part[:, rows])

    def repeated(self, candidates: int) -> "Prepared":
        """Laid out for P candidates, which saves that work in each of several passes."""
        return self._apply_to_rows(lambda part: part.expand(-1, -1, candidates, -1).contiguous())

    def _apply_to_rows(self, function: Callable[[Tensor], Tensor]) -> "Prepared":
        rows = {name: function(part) for name, part in self.rows.items()}
        return Prepared(rows, self.weights)

    def _apply(self, function: Callable[[Tensor], Tensor]) -> "Prepared":
        weights = {name: function(part) for name, part in self.weights.items()}
        return Prepared(self._apply_to_rows(function).rows, weights)


def _split(parts: dict[str, Tensor], size: int) -> list[dict[str, Tensor]]:
    pieces = [part.split(size) for part in parts.values()]
    return [dict(zip(parts, run, strict=True)) for run in zip(*pieces, strict=True)]


class Factor(nn.Module, ABC):
    """G conditionals, (context, parents) -> a distribution, one for each node of each graph.

    They share no weights, but every weight is stacked as (G, ...), so that one pass evaluates them
    all. Every kind is built as `Kind(context, sees, outputs, hidden)`:

    context: the width C of the always-known input, which may be 0.
    sees: (G, F) bool. Conditional g depends on feature f only where this is True.
    outputs: the width O of each conditional's output.
    hidden: the units in each hidden layer. With none, the mean is linear in the inputs.
    """

    @abstractmethod
    def prepare(self, context: Tensor) -> Prepared:
        """The part of the work that does not depend on the parents. `context` is (B, C)."""

    @abstractmethod
    def forward(self, prepared: Prepared, mean: Tensor, var: Tensor | None = None) -> Moments:
        """Output moments (G', B, P, O) of the G' conditionals in `prepared`.

        mean, var: (G', B, P, F), P candidate sets of features for each row. No `var` means certain.
        """

    def silence(self) -> None:
        """Set the last layer's weights to zero, so that training starts from the linear scores."""

    @abstractmethod
    def penalty(self) -> Tensor:
        """The sum of the squared mean weights."""


def sum_of_squares(weights: list[Tensor]) -> Tensor:
    flat = torch.cat([weight.flatten() for weight in weights])
    return flat @ flat
