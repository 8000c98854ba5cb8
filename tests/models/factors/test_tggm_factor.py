"""What is particular to the TGGM factor. The contract that it shares with NPN is tested apart."""

import numpy as np
import pytest
import torch
from scipy import stats

from sominfer.models.bin.factors.tggm import TGGM

DRAWS = 40_000


def sample(factor, context, features, random):
    """Draws of y from the model's definition, for the first conditional."""
    with torch.no_grad():
        first = torch.cat([factor.context_weight[0], factor.feature_weight[0]]).numpy()
        weights = [first, *(weight[0].numpy() for weight in factor.weights)]
        biases = [bias[0].numpy() for bias in factor.biases]
        sds = [log_sd[0].exp().numpy() for log_sd in factor.log_sds]
    h = np.column_stack([np.tile(context, (DRAWS, 1)), features])
    for weight, bias, sd in zip(weights[:-1], biases, sds, strict=False):
        a = h @ weight + bias
        h = a + sd * stats.norm.isf(random.random(a.shape) * stats.norm.cdf(a / sd))
    return random.normal(h @ weights[-1] + biases[-1], sds[-1])


@pytest.mark.parametrize(
    ("hidden", "input_sd"), [((), 0), ((), 0.7), ((8,), 0), ((1,), 0.4), ((1, 1), 0.4)]
)
def test_moments_match_sampling_where_the_units_are_independent(hidden, input_sd):
    torch.manual_seed(1)
    factor = TGGM(2, torch.ones(1, 3, dtype=torch.bool), 2, hidden)
    context, mean = 0.3 * torch.randn(1, 2), 0.3 * torch.randn(1, 1, 3)
    var = torch.full_like(mean, input_sd**2) if input_sd else None
    with torch.no_grad():
        got = factor(factor.prepare(context), mean[None], var[None] if input_sd else None)
    random = np.random.default_rng(0)
    y = sample(factor, context.numpy(), random.normal(mean[0], input_sd, (DRAWS, 3)), random)
    np.testing.assert_allclose(got.mean.flatten(), y.mean(0), atol=0.03 * y.std(0).max())
    # A second layer's input is skewed, but is taken as Gaussian.
    np.testing.assert_allclose(got.var.flatten(), y.var(0), rtol=0.15 if hidden[1:] else 0.05)


def test_known_inputs_beside_uncertain_ones_give_finite_gradients():
    factor = TGGM(0, torch.tensor([[False, False], [True, False]]), 1, (4, 4))
    var = torch.tensor([[[0.0, 1.0]]], requires_grad=True)
    out = factor(factor.prepare(torch.zeros(1, 0)), torch.ones(2, 1, 1, 2), var.expand(2, 1, 1, 2))
    gradients = torch.autograd.grad((out.mean + out.var).sum(), [var, *factor.parameters()])
    assert all(gradient.isfinite().all() for gradient in gradients)
