"""Rows made ready for questions: their codes, their encoded signals, and doubts about them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from sominfer.errors import listing, warn
from sominfer.featurize.night import BREATHING_ROWS, Night
from sominfer.tables.names import find_column, origin_of
from sominfer.variables.columns import Floats, read_numbers
from sominfer.variables.schema import Schema

BATCH_SECONDS = 30_000
BATCH_ROWS = 256
POOR_SHARE = 0.5


@dataclass(frozen=True)
class Rows:
    """codes: (n, variables) from `Schema.codes`. context: (n, width), so signals are read once."""

    codes: Floats
    context: Tensor
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, positions: Sequence[int] | NDArray[np.int_]) -> "Rows":
        at = np.asarray(positions, int)
        return Rows(self.codes[at], self.context[at], self.table.iloc[at])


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


def only_roles(night: Night | None, roles: Collection[str]) -> Night | None:
    """The night with every other breathing trace masked: the weights for those are untrained."""
    if night is None or "breathing" not in night.masks:
        return night
    kept = np.array([[role in roles] for role in BREATHING_ROWS])
    return replace(night, masks=night.masks | {"breathing": night.masks["breathing"] & kept})


def signal_doubts(
    night: Night | None, modalities: Sequence[str], trained_with: Collection[str]
) -> Iterator[str]:
    """What is wrong with a night, for a model that reads `modalities` and has seen these roles."""
    if night is None:
        yield "no recording, so the answer rests on the known facts alone"
        return
    for name in modalities:
        if name not in night.masks:
            yield f"no {name} channel, which the model was trained with"
            continue
        roles = BREATHING_ROWS if name == "breathing" else (name,)
        for role, share in zip(roles, night.masks[name].mean(1), strict=True):
            if role not in trained_with:
                continue
            if share == 0:
                yield f"{role} is missing or has no usable second"
            elif share < POOR_SHARE:
                yield f"poor quality: under {POOR_SHARE:.0%} of {role} is usable"


def warn_of_signals(doubts: Mapping[str, list[int]], table: pd.DataFrame) -> None:
    for doubt, positions in doubts.items():
        rows = f", rows {listing(table.index[sorted(positions)], 5)}" if len(table) > 1 else ""
        warn(f"{table.attrs.get('recording', origin_of(table))}{rows}: {doubt}.")


def warn_of_ranges(schema: Schema, table: pd.DataFrame) -> None:
    """Warn of numbers beyond those of the training rows, where the model extrapolates."""
    origin = origin_of(table)
    for column in schema.columns.values():
        found = find_column(table.columns, column.name)
        if column.seen is None or found is None:
            continue
        cells = table[found]
        if column.levels:
            cells = cells.where(pd.to_numeric(cells, errors="coerce").notna())
        numbers, (low, high) = read_numbers(cells, origin), column.seen
        if (outside := (numbers < low) | (numbers > high)).any():
            warn(
                f'{origin}: "{column.name}" is outside the training range, {low:g} to {high:g}: '
                f"{listing((f'{n:g}' for n in numbers[outside]), 5)}. Check its unit."
            )
