"""NPN layers and likelihoods against sampling and scipy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn.functional import softplus

from sominfer.models.bin.factors.base import Moments
from sominfer.models.bin.factors.npn import NPN, relu_moments
from sominfer.models.bin.likelihood import Binary, Categorical, Gamma, Ordered, Relaxed
from sominfer.models.bin.spec import Node


def moments(mean, var):
    return Moments(torch.tensor([[mean]]), torch.tensor([[var]]))


@given(st.floats(-30, 30), st.floats(-4, 2))
def test_relu_moments_match_the_truncated_normal(mean, log_sd):
    sd = 10**log_sd
    share = stats.norm.cdf(mean / sd)
    first = mean * share + sd * stats.norm.pdf(mean / sd)
    second = (mean**2 + sd**2) * share + mean * sd * stats.norm.pdf(mean / sd)
    out = relu_moments(moments(mean, sd**2))
    assert out.mean.item() == pytest.approx(first, rel=1e-4, abs=1e-5 * sd)
    assert out.var.item() == pytest.approx(second - first**2, rel=1e-3, abs=1e-4 * sd**2)


def test_the_gradient_of_relu_moments_matches_finite_differences():
    torch.manual_seed(0)
    mean, var = torch.randn(20).double(), 0.05 + torch.rand(20).double()
    inputs = mean.requires_grad_(), var.requires_grad_()
    assert torch.autograd.gradcheck(lambda *x: tuple(relu_moments(Moments(*x))), inputs)


def test_the_gradient_through_an_npn_matches_finite_differences():
    torch.manual_seed(0)
    npn = NPN(0, torch.ones(1, 3, dtype=torch.bool), 1, (4, 4)).double()
    prepared = npn.prepare(torch.zeros(2, 0).double())
    inputs = (part.double().requires_grad_() for part in torch.rand(2, 1, 2, 1, 3))
    assert torch.autograd.gradcheck(lambda *x: tuple(npn(prepared, *x)), tuple(inputs), atol=1e-8)


def test_a_binary_variable_is_an_ordinal_one_of_two_levels():
    torch.manual_seed(0)
    nodes = [Node("ordered", points=(-0.5, 2), shares=(0.8, 0.2))] * 3
    out, noise = Moments(torch.randn(40, 3, 1), torch.rand(40, 3, 1) + 0.1), torch.randn(40, 3)
    values, x = torch.randint(2, (40, 3)).float(), torch.rand(40, 3, 1) * 2.5 - 0.5
    known = torch.rand(40, 3) < 0.5
    found, expected = (
        [
            *(head.log_probs(out), head.embed(values), head.nll(out, x), *head.moments(out)),
            *head.fill(out, noise, values, known),
        ]
        for head in (Binary(nodes), Ordered(nodes))
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_npn_moments_match_sampling():
    torch.manual_seed(0)
    npn, draws = NPN(4, torch.ones(1, 8, dtype=torch.bool), 2, (6,)), 100_000
    with torch.no_grad():
        for name, parameter in npn.named_parameters():
            if "spread" in name:
                parameter.fill_(-3.0)

    def sampled(layer, x):
        def draw(mean, spread):
            return mean + softplus(spread).sqrt() * torch.randn(draws, *mean.shape[1:])

        out = x @ draw(layer.weight, layer.weight_spread)
        return out if layer is npn.from_parents else out + draw(layer.bias, layer.bias_spread)

    context, parents = torch.randn(1, 4), torch.randn(1, 1, 8)
    hidden = sampled(npn.from_context, context) + sampled(npn.from_parents, parents)
    outputs = sampled(npn.layers[0], hidden.relu())[:, 0]
    out = npn(npn.prepare(context), parents[None])
    torch.testing.assert_close(out.mean.flatten(), outputs.mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(out.var.flatten(), outputs.var(0), atol=0, rtol=0.03)


@given(st.floats(-1, 3), st.floats(-3.5, 3.5))
def test_the_gamma_has_scipys_quantiles_and_density(log_shape, noise):
    shape, scale, mean = 10**log_shape, 0.7, 0.4
    head, out = Gamma([Node("gamma", log_scale=scale)]), moments(mean, 1 / (shape * scale**2))
    logarithm = stats.loggamma(shape, loc=mean * scale - np.log(shape))
    drawn = head.draw(out, torch.tensor([noise]))
    expected = logarithm.ppf(stats.norm.cdf(noise))
    assert drawn.item() * scale == pytest.approx(expected, abs=2e-3)
    density = logarithm.logpdf(drawn.item() * scale) + np.log(scale)
    assert head.log_weight(out, drawn).item() == pytest.approx(density, abs=1e-3)


@pytest.mark.parametrize("kind", [Relaxed, Ordered, Categorical])
def test_levels_are_drawn_as_often_as_their_probabilities_say(kind):
    torch.manual_seed(0)
    head = kind([Node("ordered", points=(-1, 0, 0.5, 2), shares=(0.1, 0.4, 0.3, 0.2))])
    width = 4 if kind is Categorical else 1
    out = Moments(0.3 * torch.randn(1, 1, width), torch.full((1, 1, width), 0.6))
    probabilities = head.log_probs(out).exp().flatten()
    counts = head.draw(out, torch.randn(50_000, 1)).long().flatten().bincount()
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-5)
    torch.testing.assert_close(counts / 50_000, probabilities, atol=0.01, rtol=0)
