import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sominfer.models.bin.factors import truncated

RATIOS = np.concatenate([np.linspace(-40, 40, 321), [-2.501, -2.499, -9.001, -8.999]])
# Relative error allowed in the mean, the variance and the variance's slope.
TOLERANCES = {torch.float32: (5e-6, 5e-5, 5e-4), torch.float64: (1e-12, 1e-10, 1e-8)}


def exact(t):
    """Mean, variance, third cumulant, ln Phi and its slope, to 60 digits."""
    with mpmath.workdps(60):
        t = mpmath.mpf(t)
        r = mpmath.npdf(t) / mpmath.ncdf(t)
        var = 1 - r * (t + r)
        log_phi = mpmath.log1p(-mpmath.ncdf(-t)) if t > 0 else mpmath.log(mpmath.ncdf(t))
        return [float(v) for v in (t + r, var, r * ((t + r) ** 2 - var), log_phi, r)]


def slope(output, t):
    return torch.autograd.grad(output.sum(), t, retain_graph=True)[0]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_values_and_gradients_match_mpmath_from_minus_40_to_40(dtype):
    t = torch.tensor(RATIOS, dtype=dtype, requires_grad=True)
    mean, var, third, log_phi, hazard = np.array([exact(v) for v in t.tolist()]).T
    got, got_log = truncated.moments(t, 1.0), truncated.log_normaliser(t, 1.0)
    first, second, last = TOLERANCES[dtype]
    for value, expected, tolerance in [
        (got.mean, mean, first),
        (got.var, var, second),
        (slope(got.mean, t), var, second),
        (slope(got.var, t), third, last),
        (got_log, log_phi, second),
        (slope(got_log, t), hazard, second),
    ]:
        np.testing.assert_allclose(value.detach(), expected, rtol=tolerance, atol=1e-19)


@pytest.mark.parametrize(("mu", "sd"), [(0.0, 1.0), (-0.3, 0.1), (2.0, 5.0), (-60.0, 3.0)])
def test_moments_match_the_integral_that_defines_them(mu, sd):
    def integral(power):
        edges = [0, sd / 20, sd, 10 * sd, mpmath.inf]
        return mpmath.quad(lambda h: h**power * mpmath.exp(h * (mu - h / 2) / sd**2), edges)

    mass, first, second = map(integral, range(3))
    got = truncated.moments(torch.tensor(mu), sd)
    assert got.mean.item() == pytest.approx(float(first / mass), rel=1e-5)
    assert got.var.item() == pytest.approx(float(second / mass - (first / mass) ** 2), rel=1e-4)


def test_gradients_in_mu_and_sd_match_finite_differences():
    mu = torch.linspace(-30, 30, 13, dtype=torch.float64, requires_grad=True)
    sd = torch.linspace(0.8, 4, 13, dtype=torch.float64, requires_grad=True)

    def everything(mu, sd):
        mean, var = truncated.moments(mu, sd)
        return mean, var, mean * var, truncated.log_normaliser(mu, sd)

    assert torch.autograd.gradcheck(everything, (mu, sd))


@given(st.floats(-1e12, 1e12), st.floats(1e-3, 1e3))
def test_any_input_gives_moments_in_range_and_finite_gradients(mu, sd):
    inputs = torch.tensor([mu, sd], requires_grad=True)
    mean, var = truncated.moments(*inputs)
    assert mean > 0
    assert mean >= mu * (1 - 1e-6)
    assert 0 < var <= sd**2 * (1 + 1e-6)
    assert slope(mean + var, inputs).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_loses_only_its_own_rounding(dtype):
    t = torch.tensor([-30, -2, 0, 8], dtype=dtype)
    expected = np.array([exact(v)[:2] for v in t.tolist()]).T
    np.testing.assert_allclose(torch.stack(truncated.moments(t, 1.0)).float(), expected, rtol=0.01)


def test_an_unknown_input_stays_unknown():
    assert torch.stack(truncated.moments(torch.tensor([torch.nan]), 1.0)).isnan().all()
