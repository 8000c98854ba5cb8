"""The contract that every kind of conditional keeps."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

ALL = slice(None)


class Moments(NamedTuple):
    """Independent Gaussians."""

    mean: Tensor
    var: Tensor


class Factor(nn.Module, ABC):
    """G conditionals, (context, parents) -> a distribution, one for each node of a graph.

    They share no weights, but are stacked so that one pass evaluates them all.
    Every kind is built as `Kind(context, sees, outputs, hidden)`:

    context: the width C of the always-known input, which may be 0.
    sees: (G, F) bool. Conditional g depends on feature f only where this is True.
    outputs: the width O of each conditional's output.
    hidden: the units in each hidden layer. With none, the mean is linear in the inputs.
    """

    @abstractmethod
    def prepare(self, context: Tensor) -> Tensor:
        """The share of the work that depends on the context alone: (B, C) -> (G, B, K)."""

    @abstractmethod
    def forward(
        self, prepared: Tensor, mean: Tensor, var: Tensor | None = None, which: slice = ALL
    ) -> Moments:
        """Output moments (G', B, P, O) of the G' conditionals picked by `which`.

        prepared: the whole (G, B, K) result of `prepare`.
        mean, var: (B, P, F), P candidate sets of features for each row. No `var` means certain.
        """

    def silence(self) -> None:
        """Set the last layer's weights to zero, so that training starts from the linear scores."""

    @abstractmethod
    def penalty(self) -> Tensor:
        """The sum of the squared mean weights."""
