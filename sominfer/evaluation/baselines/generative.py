"""Baselines that model a density: a conditional VAE, and an orderless deep NADE.

Johnson et al. (2016); Uria et al. (2016).
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from sominfer.evaluation.baselines.energy import descend
from sominfer.evaluation.baselines.task import Task
from sominfer.evaluation.baselines.tuning import HIDDEN_UNITS, MEMBERS, Candidates, Stack

LATENTS = 4
ORDERS = 4
# Of a standardised value. Levels repeat exactly, so without a floor the variance collapses on them.
VARIANCE_FLOOR = 0.1


def gaussian_nll(value: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return ((value - mean).square() / var + var.log()) / 2


class Svae(Candidates):
    """Infers by raising the evidence lower bound over the unknown values, with fixed noise."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.posterior = Stack(self.width + self.features, HIDDEN_UNITS, 2 * LATENTS)
        self.prior = Stack(self.width, 2 * LATENTS)
        self.decoder = Stack(self.width + LATENTS, HIDDEN_UNITS, self.features)
        # Started small, or the noise explains everything before the latents have learnt to.
        self.free_var = nn.Parameter(torch.full((MEMBERS, 1, self.features), -3.0))

    def _negative_elbo(self, context: Tensor, values: Tensor, noise: Tensor) -> Tensor:
        standard = self.standard(values)
        mean, log_var = self.posterior(context, standard).chunk(2, dim=-1)
        prior_mean, prior_log_var = self.prior(context).chunk(2, dim=-1)
        ratio = log_var - prior_log_var
        divergence = ratio.exp() - ratio - 1 + (mean - prior_mean).square() / prior_log_var.exp()
        decoded = self.decoder(context, mean + noise * (log_var / 2).exp())
        nll = gaussian_nll(standard, decoded, softplus(self.free_var) + VARIANCE_FLOOR)
        return (nll * ~values.isnan()).sum(dim=-1) + divergence.sum(dim=-1) / 2

    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        return self._negative_elbo(context, values, torch.randn(len(values), LATENTS))

    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        def slope(guess: Tensor) -> Tensor:
            with torch.enable_grad():
                guess = guess.detach().requires_grad_()
                # Noise fixed at 0 decodes the posterior mean. Any other draw would bias every row.
                bound = self._negative_elbo(context, guess, torch.zeros(()))
                return torch.autograd.grad(bound.sum(), guess)[0]

        decoded = self.decoder(context, self.prior(context)[..., :LATENTS])
        start = torch.where(values.isnan(), self.restore(decoded), values)
        return descend(slope, start, values.isnan(), 25, 0.1)


class Dnade(Candidates):
    """One network maps any known values to a Bernoulli or a Gaussian for each of the others."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        inputs = self.width + 2 * self.features
        self.network = Stack(inputs, HIDDEN_UNITS, HIDDEN_UNITS, 2 * self.features)
        self.orders = torch.rand(ORDERS, self.variables).argsort(dim=1)

    def _outputs(self, context: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        return self.network(context, self.standard(values), values.isnan().float()).chunk(2, dim=-1)

    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        shown = self.hide_at_random(values)
        mean, free_var = self._outputs(context, shown)
        nll = torch.where(
            self.indicator,
            binary_cross_entropy_with_logits(
                mean, values.nan_to_num().expand_as(mean), reduction="none"
            ),
            gaussian_nll(self.standard(values), mean, softplus(free_var) + VARIANCE_FLOOR),
        )
        asked = shown.isnan() & ~values.isnan()
        return (nll * asked).sum(dim=-1) * self.features / asked.sum(dim=-1).clamp_min(1)

    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        results = []
        for order in self.orders:
            filled = values.expand(MEMBERS, -1, -1)
            for variable in order:
                turn = (self.owner == variable) & values.isnan()
                if turn.any():
                    mean = self._outputs(context, filled)[0]
                    mean = torch.where(self.indicator, mean.sigmoid(), self.restore(mean))
                    filled = torch.where(turn, mean, filled)
            results.append(filled)
        return torch.stack(results).mean(dim=0)
