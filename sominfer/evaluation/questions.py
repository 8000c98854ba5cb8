"""Which variables are hidden in each question that the report asks."""

import math
from dataclasses import dataclass

import numpy as np

from sominfer.errors import SominferError
from sominfer.variables.schema import Schema

Hidden = tuple[str, ...]

MOST_STEPS = 8
SETS_A_STEP = 4


@dataclass(frozen=True)
class Questions:
    """Sets of hidden variables, each in the schema's order. The rest are given.

    singles: each variable alone. subsets: the rows of the table by subset.
    by_known: for a number of known variables, sets that between them hide every variable.
    """

    singles: list[Hidden]
    subsets: list[Hidden]
    by_known: dict[int, list[Hidden]]

    @property
    def curve(self) -> list[Hidden]:
        return [hidden for sets in self.by_known.values() for hidden in sets]


def choose_questions(schema: Schema, subsets: tuple[Hidden, ...], seed: int) -> Questions:
    names = schema.names
    singles: list[Hidden] = [(name,) for name in names]
    try:
        chosen = [tuple(names[d] for d in sorted(schema.positions(given))) for given in subsets]
    except SominferError as error:
        raise SominferError(f"evaluation.subsets: {error}") from None
    steps = np.linspace(0, len(names) - 1, min(len(names), MOST_STEPS)).round().astype(int)
    random = np.random.default_rng(seed)
    return Questions(
        singles,
        list(dict.fromkeys(chosen or [*singles, tuple(names)])),
        {int(known): _windows(names, len(names) - known, random) for known in steps},
    )


def _windows(names: list[str], size: int, random: np.random.Generator) -> list[Hidden]:
    """Evenly spaced windows on a shuffled circle of the names, so that none is missed."""
    circle, total = random.permutation(len(names)), len(names)
    count = min(total, max(SETS_A_STEP, math.ceil(total / size)))
    starts = np.arange(count) * total // count
    windows = [np.sort(circle[(start + np.arange(size)) % total]) for start in starts]
    return list(dict.fromkeys(tuple(names[d] for d in window) for window in windows))
