"""Rows made ready for questions: their codes, their encoded signals, and doubts about them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.described import Described
from sominfer.tables.names import UNNAMED, find_column
from sominfer.variables.cells import Floats, read_numbers
from sominfer.variables.schema import Schema

BATCH_SECONDS = 30_000
BATCH_ROWS = 256
POOR_FRACTION = 0.5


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
    described: Described | None = None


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


def check_recipe(data: Dataset, recipe: Recipe) -> None:
    if differences := data.differences(recipe):
        raise SominferError(
            "The store was made with another feature recipe than the model's: "
            f"{listing(differences)}. Ingest the recordings again with the model's settings."
        )


def only_traces(night: Night | None, recipe: Recipe, traces: Collection[str]) -> Night | None:
    """The night with every other trace masked."""
    if night is None:
        return None
    masks = {
        name: mask & np.array([[trace in traces] for trace in recipe.signals[name].traces])
        for name, mask in night.masks.items()
    }
    return replace(night, masks=masks)


def signal_doubts(
    night: Night | None, recipe: Recipe, trained_with: Collection[str]
) -> Iterator[str]:
    """What is wrong with a night, for a model that reads `recipe` and has seen these traces."""
    if night is None:
        yield "no recording, so the answer rests on the known facts alone"
        return
    for name, kind in recipe.signals.items():
        if name not in recipe.sources:  # its lead has been spoken for
            continue
        if name not in night.masks:
            yield f"no {name} channel, which the model was trained with"
            continue
        for trace, fraction in zip(kind.traces, night.masks[name].mean(1), strict=True):
            if trace not in trained_with:
                continue
            if fraction == 0:
                yield f"{trace} is missing or has no usable second"
            elif fraction < POOR_FRACTION:
                yield f"poor quality: under {POOR_FRACTION:.0%} of {trace} is usable"


def scoring_doubts(night: Night, trained_with_stages: bool) -> Iterator[str]:
    scoring = night.scoring
    if scoring.stages is not None and scoring.automatic:
        yield "its sleep stages are automatic, not a scorer's"
    if scoring.stages is None and trained_with_stages:
        lit = scoring.lights_off_s is not None or scoring.lights_on_s is not None
        whole = "" if lit else ", so any wake before and after sleep is read too"
        yield f"no hypnogram, which the model was trained with{whole}"


def warn_of_signals(doubts: Mapping[str, list[int]], table: pd.DataFrame, origin: str) -> None:
    for doubt, positions in doubts.items():
        rows = f", rows {listing(table.index[sorted(positions)], 5)}" if len(table) > 1 else ""
        warn(f"{origin}{rows}: {doubt}.")


def warn_of_ranges(schema: Schema, table: pd.DataFrame, origin: str) -> None:
    """Warn of numbers beyond those of the training rows, where the model extrapolates."""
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
