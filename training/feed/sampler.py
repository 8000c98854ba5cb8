"""Which rows make each step. It follows from the seed and the epoch, never from the devices."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sominfer.models.batch import padded_seconds

POOL_STEPS = 50

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Steps:
    """Steps of nights of about one length, within a number of rows and a budget of seconds.

    rows: positions in the data. seconds: the length of each of them, 0 without a recording.
    A night longer than the budget makes a step by itself.
    """

    rows: Positions
    seconds: NDArray[np.int64]
    most_rows: int
    budget_seconds: float
    seed: int

    def shuffled(self, epoch: int) -> list[Positions]:
        """Every row once. Sorting within random pools keeps padding low and the steps varied."""
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.rows))
        if not self.seconds.any():
            return np.array_split(self.rows[order], math.ceil(len(order) / self.most_rows))
        usual_seconds = padded_seconds(int(self.seconds.mean()))
        usual_rows = max(int(self.budget_seconds // usual_seconds), 1)
        pool_size = POOL_STEPS * min(self.most_rows, usual_rows)
        pools = np.split(order, range(pool_size, len(order) - pool_size // 2, pool_size))
        steps = [step for pool in pools for step in self._by_length(pool)]
        return [steps[index] for index in random.permutation(len(steps))]

    def in_order(self) -> list[Positions]:
        """Every row once, shortest first."""
        return self._by_length(np.arange(len(self.rows)))

    def _by_length(self, pool: Positions) -> list[Positions]:
        lengths = np.array([padded_seconds(seconds) for seconds in self.seconds[pool].tolist()])
        order = np.argsort(lengths, kind="stable")
        rows = self.rows[pool[order]]
        lengths = lengths[order]
        steps = []
        start = 0
        while start < len(rows):
            longest = lengths[start : start + self.most_rows]
            step_seconds = longest * np.arange(1, len(longest) + 1)
            size = max(int(np.count_nonzero(step_seconds <= self.budget_seconds)), 1)
            steps.append(rows[start : start + size])
            start += size
        return steps


class Share(NamedTuple):
    """The rows that one rank computes at once.

    epoch: None outside training, where nights are not changed at random.
    weight: each row's part in the step's loss.
    """

    rows: Positions
    step: int = 0
    epoch: int | None = None
    weight: float = 1.0


def share(step: Positions, rank: int, ranks: int, pieces: int) -> list[Positions]:
    """One rank's part of a step, in `pieces` runs of neighbouring lengths. Some may be empty."""
    if ranks == pieces == 1:
        return [step]
    return np.array_split(step, ranks * pieces)[rank::ranks]


class ResumableSampler(torch.utils.data.Sampler[Share]):
    """One rank's shares of an epoch, from `step` on. It has no length, since epochs differ in it.

    Loaders read ahead, so whoever trains on a share moves `step`.
    """

    def __init__(self, steps: Steps, split: Callable[[Positions], list[Positions]]) -> None:
        self.steps = steps
        self.split = split
        self.epoch = 0
        self.step = 0

    def __iter__(self) -> Iterator[Share]:
        steps = self.steps.shuffled(self.epoch)
        # One weight for the whole epoch: a long night in a small step counts as any other.
        weight = len(steps) / len(self.steps.rows)
        for step in range(self.step, len(steps)):
            for rows in self.split(steps[step]):
                yield Share(rows, step, self.epoch, weight)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch = epoch
            self.step = 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch = state["epoch"]
        self.step = state["step"]
