"""Structured prediction energy networks: SPEN, and eSPEN, which is trained end to end.

Belanger and McCallum (2016); Belanger, Yang and McCallum (2017).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sominfer.evaluation.baselines.task import Task
from sominfer.evaluation.baselines.tuning import HIDDEN_UNITS, MEMBERS, Candidates, Stack

UNROLLED_STEPS = 10


def descend(
    gradient: Callable[[Tensor], Tensor], start: Tensor, free: Tensor, steps: int, rate: float
) -> Tensor:
    """Adam on the `free` values, kept from 0 to 1, at a rate that falls to nothing."""
    values = start
    momentum = mean_square = torch.zeros(())
    for step in range(1, steps + 1):
        slope = gradient(values) * free
        momentum = 0.5 * momentum + 0.5 * slope
        mean_square = 0.9 * mean_square + 0.1 * slope.square()
        size = (mean_square / (1 - 0.9**step)).sqrt() + 1e-8
        move = momentum / (1 - 0.5**step) / size
        moved = values - rate * (1 - (step - 1) / steps) * move
        values = torch.where(free, moved.clamp(0, 1), start)
    return values


class _Energy(Candidates):
    """E(context, values): one softplus layer, whose gradient in the values has a closed form."""

    gain = 1.0

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.from_context = Stack(self.width, HIDDEN_UNITS)
        self.from_values = Stack(self.features, HIDDEN_UNITS)
        self.readout = Stack(HIDDEN_UNITS, 1)

    def energy(self, prepared: Tensor, values: Tensor) -> Tensor:
        hidden = softplus(prepared + self.from_values(self.standard(values)))
        return self.gain * self.readout(hidden)[..., 0]

    def gradient_function(self, prepared: Tensor) -> Callable[[Tensor], Tensor]:
        weight = self.from_values.weights[0] / self.spread[:, None]
        offset = prepared + self.from_values.biases[0] - self.centre[None] @ weight
        back = self.gain * self.readout.weights[0] * weight.mT
        return lambda values: torch.baddbmm(offset, values, weight).sigmoid() @ back


class Spen(_Energy):
    """The truth must have less energy than any other values, by their squared distance.

    It is trained on random questions. With every value free, the best energy is a round bowl
    whatever the correlations, and a known value would then tell it nothing.
    """

    # Margins reach tens, which small weights cannot. Of 1, 5 and 25, this did best in validation.
    gain = 5.0

    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        prepared = self.from_context(context)
        present = ~values.isnan()
        truth = torch.where(present, values, self.centre).expand(MEMBERS, -1, -1)
        with torch.no_grad():
            slope = self.gradient_function(prepared)
            free = present & self.hide_at_random(values).isnan()
            start = torch.where(free, torch.rand_like(values), truth)
            worst = descend(
                lambda v: slope(v) - 2 * (v - truth) / self.spread**2, start, free, 10, 0.2
            )
        margin = ((worst - truth) / self.spread).square().sum(dim=-1)
        return (margin + self.energy(prepared, truth) - self.energy(prepared, worst)).relu()

    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        start = torch.where(values.isnan(), self.centre, values).expand(MEMBERS, -1, -1)
        slope = self.gradient_function(self.from_context(context))
        return descend(slope, start, values.isnan(), 40, 0.1)


class EndToEndSpen(_Energy):
    """The squared error flows back through the descent, from a feed-forward guess.

    It is trained on random questions, or the energy would never have to use a known value.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.guess = Stack(self.width, HIDDEN_UNITS, self.features)
        self.log_rate = nn.Parameter(torch.full((MEMBERS, 1, self.features), -1.0))

    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        guess = self.predict(context, self.hide_at_random(values))
        error = (self.standard(guess) - self.standard(values)) * ~values.isnan()
        return error.square().sum(dim=-1)

    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        free = values.isnan()
        slope = self.gradient_function(self.from_context(context))
        rate = self.log_rate.exp() * self.spread**2 * free
        guess = torch.where(free, self.restore(self.guess(context)), values.nan_to_num())
        for _ in range(UNROLLED_STEPS):
            guess = guess - rate * slope(guess)
        return guess
