"""What every kind of factor must do."""

import pytest
import torch

from sominfer.models.bin.ensemble import FACTORS

SEES = torch.tensor([[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0]], dtype=torch.bool)


def ask(factor, prepared, *moments):
    """Every conditional is given the same features."""
    return factor(
        prepared, *(part.expand(len(prepared.rows["mean"]), -1, -1, -1) for part in moments)
    )


@pytest.fixture(params=["npn", "tggm"])
def kind(request):
    torch.manual_seed(0)
    return FACTORS[request.param]


@pytest.fixture(params=[(), (7,), (7, 5)], ids=["linear", "one-layer", "two-layers"])
def factor(request, kind):
    return kind(3, SEES, 2, request.param)


def test_outputs_have_the_stated_shape_and_a_variance_that_is_not_negative(factor):
    out = ask(factor, factor.prepare(torch.randn(5, 3)), torch.randn(5, 6, 4))
    assert out.mean.shape == out.var.shape == (3, 5, 6, 2)
    assert out.mean.isfinite().all() and (out.var >= 0).all()


def test_a_conditional_reads_its_parents_and_nothing_else(factor):
    prepared = factor.prepare(torch.randn(20, 3))
    mean, var = torch.randn(20, 1, 4, requires_grad=True), torch.rand(20, 1, 4, requires_grad=True)
    for g in range(3):
        out = ask(factor, prepared, mean, var)
        for slope in torch.autograd.grad((out.mean[g] + out.var[g]).sum(), (mean, var)):
            assert torch.equal(slope.abs().sum((0, 1)) > 0, SEES[g])


def test_one_conditional_alone_equals_its_place_in_the_stack(factor):
    prepared, x = factor.prepare(torch.randn(5, 3)), torch.randn(5, 2, 4)
    alone, together = ask(factor, prepared.pick(slice(1, 2)), x), ask(factor, prepared, x)
    torch.testing.assert_close(list(alone), [part[1:2] for part in together])


def test_a_row_does_not_depend_on_the_others(factor):
    context, x = torch.randn(5, 3), torch.randn(5, 2, 4)
    alone, together = (
        ask(factor, factor.prepare(context[3:4]), x[3:4]),
        ask(factor, factor.prepare(context), x),
    )
    torch.testing.assert_close(list(alone), [part[:, 3:4] for part in together])


def test_no_variance_means_a_variance_of_zero(factor):
    prepared, x = factor.prepare(torch.randn(5, 3)), torch.randn(5, 2, 4)
    torch.testing.assert_close(
        list(ask(factor, prepared, x)), list(ask(factor, prepared, x, 0 * x))
    )


def test_an_uncertain_parent_is_propagated_like_samples_of_it(kind):
    factor = kind(3, SEES, 2, ())
    prepared, mean, var = (
        factor.prepare(torch.randn(1, 3)),
        torch.randn(1, 1, 4),
        torch.rand(1, 1, 4),
    )
    drawn = ask(factor, prepared, mean + var.sqrt() * torch.randn(1, 100_000, 4))
    passed = ask(factor, prepared, mean, var)
    torch.testing.assert_close(passed.mean[:, :, 0], drawn.mean.mean(2), atol=0.02, rtol=0)
    total = drawn.mean.var(2) + drawn.var.mean(2)
    torch.testing.assert_close(passed.var[:, :, 0], total, atol=1e-4, rtol=0.03)


def test_a_context_may_be_empty(kind):
    factor = kind(0, SEES, 1, (7,))
    assert (
        ask(factor, factor.prepare(torch.empty(5, 0)), torch.randn(5, 1, 4)).mean.isfinite().all()
    )


@pytest.mark.parametrize("size", [0.0, 1.0, 1e4])
def test_every_weight_gets_a_finite_gradient(factor, size):
    out = ask(factor, factor.prepare(size * torch.randn(9, 3)), size * torch.randn(9, 1, 4))
    (out.mean.sum() + out.var.sum() + factor.penalty()).backward()
    assert all(w.grad is not None and w.grad.isfinite().all() for w in factor.parameters())


def test_it_learns_a_curve(kind):
    factor, x = kind(0, SEES[1:2], 1, (20,)), torch.randn(200, 1, 4)
    optimiser = torch.optim.Adam(factor.parameters(), 0.03)
    for _ in range(150):
        out = ask(factor, factor.prepare(torch.empty(200, 0)), x)
        error = (out.mean.flatten() - x[:, 0, 0].abs()).square().mean()
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
    assert error < 0.02
