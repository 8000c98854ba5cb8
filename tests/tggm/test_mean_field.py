"""TGGM-ML on models of two hidden units, whose densities are integrated on a grid."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from sominfer.tggm import probit
from sominfer.tggm.networks import MAX_COUPLING, MaximumLikelihood

SD = 0.5
_nodes, _weights = np.polynomial.legendre.leggauss(120)
_nodes, _weights = torch.tensor(5 * (_nodes + 1)), torch.tensor(5 * _weights)
GRID = torch.cartesian_prod(_nodes, _nodes).T
LOG_AREA = torch.cartesian_prod(_weights, _weights).log().sum(1)


def small_model(seed, widths, probit=False):
    """A model with random parameters, one row x, and its y."""
    random = torch.Generator().manual_seed(seed)
    model = MaximumLikelihood(widths, torch.tensor([SD]), probit, random).double()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.uniform_(-1, 1, generator=random)
    x, y = (torch.rand(1, n, 1, generator=random).double() for n in (widths[0], widths[-1]))
    return model, x, torch.eye(widths[-1]).double()[:1, :, None] if probit else 3 * y


def log_prior(model, x):
    """Log-weights of the grid under p(h | x), and the top layer's value at each point."""
    w, b = [v[0] for v in model.weights], [v[0] for v in model.biases]
    if len(w) == 2:
        top, misses = GRID, GRID - w[0] @ x[0] - b[0]
    else:
        low, top = GRID[:1], GRID[1:]
        misses = torch.cat([low - w[0] @ x[0] - b[0], top - w[1] @ low - b[1]])
    return (LOG_AREA - misses.square().sum(0) / (2 * SD**2)).log_softmax(0), top


def exact_log_likelihood(model, x, y):
    prior, top = log_prior(model, x)
    f = model.weights[-1][0] @ top + model.biases[-1][0]
    if model.probit:
        given_h = torch.special.log_ndtr((f[0] - f[1]) / math.sqrt(2))
    else:
        given_h = torch.distributions.Normal(f, model.log_noise[0].exp()).log_prob(y[0]).sum(0)
    return (prior + given_h).logsumexp(0)


def log_density(mean, var):
    """On the grid's axis, the truncated normal that has these moments, recovered with scipy."""

    def unit(t):
        return stats.truncnorm(-t, np.inf, loc=t)

    def spread_gap(t):
        m, v = stats.truncnorm.stats(-t, np.inf, loc=t)
        return v / m**2 - var / mean**2

    t = optimize.brentq(spread_gap, -30, 60, xtol=1e-11)
    sd = mean / unit(t).mean()
    return torch.tensor(stats.truncnorm.logpdf(_nodes, -t, np.inf, loc=t * sd, scale=sd))


@torch.no_grad()
def bound(model, x, y, units):
    """E_q[ln p(y, h | x) - ln q(h)], by integration."""
    means, variances = (torch.cat(part, 1).flatten().tolist() for part in zip(*units, strict=True))
    log_q = torch.cartesian_prod(*map(log_density, means, variances)).sum(1) + LOG_AREA
    prior, top = log_prior(model, x)
    f = model.weights[-1][0] @ top + model.biases[-1][0]
    given_h = torch.distributions.Normal(f, model.log_noise[0].exp()).log_prob(y[0]).sum(0)
    return (log_q.exp() * (prior + given_h - log_q)).sum().item()


def assert_gradient_is_exact(model, x, y, tolerance):
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    expected = torch.autograd.grad(-exact_log_likelihood(model, x, y), learned)
    got = torch.autograd.grad(model.loss(x, y), learned)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("widths", [(2, 2, 1), (2, 2, 3), (2, 1, 1, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_the_bound_never_falls_and_stays_under_the_exact_likelihood(widths, seed):
    model, x, y = small_model(seed, widths)
    model.sweeps = 1
    a = model.linear(0, x).detach()
    states = [model.start(a)]
    for _ in range(4):
        states.append(model.posterior(a, states[-1], y))
    bounds = [bound(model, x, y, units) for units in states]
    assert all(later >= earlier - 1e-8 for earlier, later in pairwise(bounds))
    assert bounds[0] < bounds[-1]
    exact = exact_log_likelihood(model, x, y).item()
    assert exact - 0.2 < bounds[-1] <= exact + 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_exact_when_the_output_weights_are_orthogonal(seed):
    model, x, y = small_model(seed, (2, 2, 3))
    model.log_noise.data.fill_(-0.5)
    model.weights[1].data = 1.5 * torch.linalg.qr(model.weights[1].data).Q
    assert_gradient_is_exact(model, x, y, 1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_exact_when_two_layers_are_uncoupled(seed):
    model, x, y = small_model(seed, (2, 1, 1, 2))
    model.weights[1].data.zero_()
    assert_gradient_is_exact(model, x, y, 1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_near_exact_when_layers_are_weakly_coupled(seed):
    model, x, y = small_model(seed, (2, 1, 1, 1))
    model.weights[1].data.fill_(0.3)
    model.sweeps = 10
    assert_gradient_is_exact(model, x, y, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_probit_gradient_is_exact_when_the_scores_ignore_the_units(seed):
    model, x, y = small_model(seed, (2, 2, 2), probit=True)
    model.weights[1].data.zero_()
    assert_gradient_is_exact(model, x, y, 1e-4)


@pytest.mark.parametrize(("widths", "tolerance"), [((2, 2, 1), 1e-8), ((2, 1, 1, 1), 0.02)])
@torch.no_grad()
def test_the_predicted_mean_and_variance_match_integration(widths, tolerance):
    model, x, _ = small_model(0, widths)
    prior, top = log_prior(model, x)
    f = (model.weights[-1][0] @ top + model.biases[-1][0])[0]
    mean = prior.exp() @ f
    var = prior.exp() @ (f - mean).square() + (2 * model.log_noise).exp()
    got = [moment.item() for moment in model(x)]
    assert got == pytest.approx([mean.item(), var.item()], abs=tolerance)


def test_sweeps_converge_where_updating_all_units_together_would_diverge():
    # Forty identical, active units: a parallel update would overshoot about twentyfold.
    model, x, _ = small_model(0, (1, 40, 1))
    model.weights[1].data.fill_(2)
    model.biases[1].data.zero_()
    model.log_noise.data.zero_()
    model.sweeps = 400
    a = torch.full((1, 40, 1), 20.0).double()
    [units] = model.posterior(a, model.start(a), x.new_full((1, 1, 1), 1641))
    # So far from zero the posterior is Gaussian, and each unit takes 0.5 / 41 of the residual.
    np.testing.assert_allclose(units.mean, 20.5, atol=1e-3)


def test_the_weights_between_hidden_layers_are_kept_weak_enough_to_converge():
    model = MaximumLikelihood((3, 20, 20, 1), torch.ones(2), False, torch.Generator())
    model.weights[1].data += 1
    for _ in range(5):
        model.shrink(torch.ones(2, 1, 1))
    norms = torch.linalg.matrix_norm(model.weights[1].detach(), 2)
    np.testing.assert_allclose(norms, MAX_COUPLING, rtol=0.01)


@given(st.floats(-40, 40))
def test_two_classes_give_the_ordinary_probit_even_when_one_is_very_unlikely(lead):
    f, first = torch.tensor([[[lead], [0.0]]]), torch.tensor([[[1.0], [0.0]]])
    expected = stats.norm.logcdf(lead / math.sqrt(2))
    assert probit.log_probability(f, first).item() == pytest.approx(expected, 1e-4, 1e-4)


def test_class_probabilities_and_expected_scores_match_sampling():
    f = torch.tensor([0.8, -0.4, 0.0, 1.5, -1.0]).view(1, 5, 1)
    y = f.view(5) + torch.randn(400_000, 5, generator=torch.Generator().manual_seed(0))
    winners = y.argmax(1)
    shares = winners.bincount() / len(y)
    np.testing.assert_allclose(probit.log_probabilities(f).exp().view(5), shares, atol=3e-3)
    scores = probit.expected_scores(f, torch.eye(5)[1].view(1, 5, 1))
    np.testing.assert_allclose(scores.view(5), y[winners == 1].mean(0), atol=0.03)
