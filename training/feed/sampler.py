"""Which rows make each step. It follows from the seed and the epoch, never from the devices."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sominfer.models.padding import padded_seconds

POOL_STEPS = 50

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Sampler:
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
            return np.array_split(self.rows[order], -(-len(order) // self.most_rows))
        fitting = int(self.budget_seconds // padded_seconds(int(self.seconds.mean())))
        size = POOL_STEPS * min(self.most_rows, max(fitting, 1))
        pools = np.split(order, range(size, len(order) - size // 2, size))
        steps = [step for pool in pools for step in self._bucket(pool)]
        return [steps[index] for index in random.permutation(len(steps))]

    def in_order(self) -> list[Positions]:
        """Every row once, shortest first."""
        return self._bucket(np.arange(len(self.rows)))

    def _bucket(self, pool: Positions) -> list[Positions]:
        lengths = np.array([padded_seconds(seconds) for seconds in self.seconds[pool].tolist()])
        order = np.argsort(lengths, kind="stable")
        rows, lengths = self.rows[pool[order]], lengths[order]
        steps, start = [], 0
        while start < len(rows):
            longest = lengths[start : start + self.most_rows]
            fit = np.count_nonzero(longest * np.arange(1, len(longest) + 1) <= self.budget_seconds)
            steps.append(rows[start : start + max(int(fit), 1)])
            start += len(steps[-1])
        return steps


def share(step: Positions, rank: int, ranks: int, pieces: int) -> list[Positions]:
    """One rank's part of a step, in `pieces` runs of neighbouring lengths. Some may be empty."""
    if ranks == pieces == 1:
        return [step]
    return np.array_split(step, ranks * pieces)[rank::ranks]
