"""Rows made ready for questions: their codes and their encoded signals."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.prediction.feature_cache import FeatureCache
from sominfer.tables.names import UNNAMED
from sominfer.variables.cells import Floats

BATCH_SECONDS = 30_000
BATCH_ROWS = 256


@dataclass(frozen=True)
class Rows:
    """codes: (n, variables) from `Schema.codes`. context: (n, width), so signals are read once."""

    codes: Floats
    context: Tensor
    table: pd.DataFrame
    origin: str = UNNAMED

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Sequence[int] | NDArray[np.int_]) -> "Rows":
        at = np.asarray(positions, int)
        return Rows(self.codes[at], self.context[at], self.table.iloc[at], self.origin)


class Nights(NamedTuple):
    """Each row's length in seconds, its night a call away, and what a message calls them."""

    seconds: NDArray[np.int_]
    load: Callable[[int], Night | None]
    origin: str
    feature_cache: FeatureCache | None = None


def by_length(seconds: NDArray[np.int_]) -> Iterator[list[int]]:
    """Positions in batches of like length, so that little is padding and memory is bounded."""
    batch: list[int] = []
    for position in np.argsort(seconds, kind="stable").tolist():
        if batch and (len(batch) == BATCH_ROWS or len(batch) * seconds[position] > BATCH_SECONDS):
            yield batch
            batch = []
        batch.append(position)
    if batch:
        yield batch


def only_traces(night: Night | None, recipe: Recipe, traces: Collection[str]) -> Night | None:
    """The night with every other trace masked."""
    if night is None:
        return None
    masks = {
        name: mask & np.array([[trace in traces] for trace in recipe.signals[name].traces])
        for name, mask in night.masks.items()
    }
    return replace(night, masks=masks)
