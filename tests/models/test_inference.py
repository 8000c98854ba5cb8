"""Every inference mode against closed forms, for every subset of unknowns."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import special, stats

from sominfer.errors import SominferError
from sominfer.models.bin import posterior as sampler
from sominfer.models.bin.ensemble import BIN, NOISE_PACE
from sominfer.models.bin.factors.base import Factor, Moments, Prepared
from sominfer.models.bin.loss import check_stable, row_loss, subset_masks
from sominfer.models.bin.point_inference import estimate, propagate
from sominfer.models.bin.posterior import posterior, sweep
from sominfer.models.bin.spec import Architecture, Composite, Node

CHAIN = [(), (0,), (0, 1), (0, 1, 2), (0, 1, 2, 3)]
DAG = [(), (), (0, 1), (2,), (1,)]
PATH = [(), (0,), (1,), (2,), (3,)]


class Affine(Factor):
    """A factor with known coefficients: mean = weights @ features + offsets * context."""

    def __init__(self, weights, offsets):
        super().__init__()
        self.weights = torch.tensor(weights, dtype=torch.float32)
        self.offsets = torch.tensor(offsets, dtype=torch.float32)

    def prepare(self, context):
        offsets = (self.offsets[:, None] * context)[:, :, None]
        return Prepared({"offsets": offsets}, {"slopes": self.weights})

    def forward(self, prepared, mean, var=None):
        offsets, weights = prepared.rows["offsets"], prepared.weights["slopes"]
        out = torch.einsum("gbpf,gfo->gbpo", mean, weights) + offsets
        var = torch.zeros_like(mean) if var is None else var
        return Moments(out, torch.einsum("gbpf,gfo->gbpo", var, weights**2))

    def penalty(self):
        return torch.zeros(())


def known_model(nodes, weights, offsets, noise):
    model = BIN(nodes, 1, Architecture(orders=1, variance_floor=1e-8))
    model.factor = Affine(weights, offsets)
    model.noise.data = torch.tensor(np.log(noise) / NOISE_PACE).float().view(-1, 1, 1, 1)
    return model


def every_pattern(truth):
    hidden = np.array(list(product([False, True], repeat=len(truth))))
    return hidden, torch.tensor(np.where(hidden, np.nan, truth), dtype=torch.float32)


class LinearGaussian:
    def __init__(self, parents, seed=0, noise=(0.2, 1.0)):
        rng, n = np.random.default_rng(seed), len(parents)
        self.weights = np.zeros((n, n))
        for d, own in enumerate(parents):
            self.weights[d, list(own)] = rng.uniform(0.3, 0.8, len(own)) * rng.choice([-1, 1])
        self.offsets, noise = rng.normal(size=n), rng.uniform(*noise, n)
        mixing = np.linalg.inv(np.eye(n) - self.weights)
        self.mean, self.cov = mixing @ self.offsets, mixing @ np.diag(noise) @ mixing.T
        self.truth = rng.multivariate_normal(self.mean, self.cov)
        nodes = [Node(parents=own) for own in parents]
        self.model = known_model(nodes, self.weights[..., None], self.offsets[:, None], noise)
        self.network = self.model.members[0]

    def given(self, hidden):
        """The conditional mean and standard deviation of every node."""
        gain = self.cov[:, ~hidden] @ np.linalg.inv(self.cov[np.ix_(~hidden, ~hidden)])
        cov = self.cov - gain @ self.cov[~hidden]
        return self.mean + gain @ (self.truth - self.mean)[~hidden], np.diag(cov).clip(0) ** 0.5


@pytest.mark.parametrize("parents", [CHAIN, DAG])
@pytest.mark.parametrize("mode", ["map", "joint", "random start"])
def test_map_finds_the_conditional_mean_of_a_linear_gaussian_network(parents, mode):
    world = LinearGaussian(parents)
    hidden, values = every_pattern(world.truth)
    torch.manual_seed(0)
    how = ("map", torch.randn(32, 5)) if mode == "random start" else (mode,)
    found = estimate(world.network, torch.ones(32, 1), values, *how)
    np.testing.assert_allclose(found.features, [world.given(h)[0] for h in hidden], atol=0.02)
    assert found.steps.max() < 300


@pytest.mark.parametrize("parents", [CHAIN, DAG])
def test_forward_prediction_follows_the_equations_in_order(parents):
    world = LinearGaussian(parents)
    hidden, values = every_pattern(world.truth)
    expected = np.tile(world.truth, (32, 1))
    for d in range(5):
        guess = expected @ world.weights[d] + world.offsets[d]
        expected[:, d] = np.where(hidden[:, d], guess, expected[:, d])
    found = estimate(world.network, torch.ones(32, 1), values, "forward")
    np.testing.assert_allclose(found.features, expected, atol=1e-5)


def test_map_takes_gradient_steps_only_when_an_unknown_has_a_known_descendant():
    world = LinearGaussian(DAG)
    hidden, values = every_pattern(world.truth)
    below = [(2, 3), (2, 3, 4), (3,), (), ()]
    needed = [any(h[d] and not h[list(below[d])].all() for d in range(5)) for h in hidden]
    assert (estimate(world.network, torch.ones(32, 1), values).steps > 0).tolist() == needed


def weighted_moments(network, values, guided=True):
    mean, sd, context = *torch.empty(2, *values.shape), torch.ones(len(values), 1)
    for rows, (drawn, weights) in posterior([network], context, values, guided=guided):
        mean[rows] = (weights[..., None] * drawn).sum(1)
        sd[rows] = (weights[..., None] * (drawn - mean[rows, None]) ** 2).sum(1).sqrt()
    return mean.numpy(), sd.numpy()


@pytest.mark.parametrize("parents", [CHAIN, DAG])
@pytest.mark.parametrize("noise", [(0.2, 1.0), (0.001, 0.002)], ids=["loose", "tight"])
@pytest.mark.parametrize("guided", [True, False])
def test_the_posterior_of_a_linear_gaussian_network_matches_the_closed_form(parents, noise, guided):
    world = LinearGaussian(parents, noise=np.array([noise] * 5).T ** [0, 1, 1, 1, 1])
    hidden, values = every_pattern(world.truth)
    mean, sd = weighted_moments(world.network, values, guided)
    true_mean, true_sd = np.array([world.given(h) for h in hidden]).swapaxes(0, 1)
    assert np.abs((mean - true_mean)[hidden] / true_sd[hidden]).max() < 0.08
    np.testing.assert_allclose(sd[hidden], true_sd[hidden], rtol=0.08)


def test_the_posterior_holds_with_ten_unknown_causes_of_ten_known_effects():
    world = LinearGaussian([()] * 10 + [tuple(range(j, 10, 2)) for j in [0, 1] * 5])
    hidden = np.arange(20) < 10
    values = torch.tensor(np.where(hidden, np.nan, world.truth)[None], dtype=torch.float32)
    (mean, sd), (true_mean, true_sd) = weighted_moments(world.network, values), world.given(hidden)
    assert np.abs((mean[0] - true_mean)[hidden] / true_sd[hidden]).max() < 0.25
    np.testing.assert_allclose(sd[0, hidden], true_sd[hidden], rtol=0.2)


def test_the_propagated_marginal_is_exact_on_a_path():
    world = LinearGaussian(PATH)
    hidden, values = every_pattern(world.truth)
    network, known = world.network, ~values.isnan()[:, None]
    x = network.embed(values)[:, None]
    prepared = network.prepare(torch.ones(32, 1))
    found = (network.nll(prepared, *propagate(network, prepared, x, known)) * known).sum(-1)[:-1, 0]
    expected = [
        -stats.multivariate_normal(world.mean[k], world.cov[np.ix_(k, k)]).logpdf(world.truth[k])
        for k in ~hidden[:-1]
    ]
    np.testing.assert_allclose(found.detach(), expected, atol=1e-4)


@pytest.fixture(scope="module")
def discrete():
    """Binary, categorical, ordinal and binary nodes, and their joint table worked out in numpy."""
    rng = np.random.default_rng(1)
    shares = [(0.3, 0.7), (0.2, 0.5, 0.3), (0.25, 0.35, 0.4), (0.5, 0.5)]
    points = [(-1.0, 1.0), (0.0, 1.0, 2.0), (-1.0, 0.0, 1.5), (-1.0, 1.0)]
    families = ["ordered", "categorical", "ordered", "ordered"]
    nodes = [Node(*parts) for parts in zip(families, CHAIN, points, shares, strict=False)]
    owner = np.array([0, 1, 1, 1, 2, 3])
    weights = 0.5 * rng.normal(size=(4, 6, 3)) * (owner < np.arange(4)[:, None])[..., None]
    offsets, noise = 0.3 * rng.normal(size=(4, 3)), rng.uniform(0.5, 1, 4)
    joint = np.ones([len(s) for s in shares])
    for at in np.ndindex(joint.shape):
        x = [points[0][at[0]], *np.eye(3)[at[1]], points[2][at[2]], points[3][at[3]]]
        for d, out in enumerate(x @ weights + offsets):
            if d == 1:
                logits = 2 * out / np.sqrt(1 + np.pi / 8 * noise[d]) + np.log(shares[d])
                joint[at] *= special.softmax(logits)[at[d]]
            else:
                latent = stats.logistic(out[0], np.sqrt(3 * noise[d]) / np.pi)
                cuts = stats.norm.ppf(np.cumsum((0, *shares[d])).clip(0, 1))
                if d == 2:  # two cuts lie midway between their levels
                    cuts[1:3] = -0.5, 0.75
                joint[at] *= np.diff(latent.cdf(cuts))[at[d]]
    return known_model(nodes, weights, offsets, noise).members[0], joint


def condition(joint, row):
    table = joint.copy()
    for d, value in enumerate(row.tolist()):
        if not np.isnan(value):
            np.moveaxis(table, d, 0)[np.arange(joint.shape[d]) != value] = 0
    return table / table.sum()


@pytest.mark.parametrize(("most", "tolerance"), [(1024, 1e-5), (0, 0.03)], ids=["exact", "sampled"])
def test_the_posterior_of_a_discrete_network_matches_its_table(
    discrete, most, tolerance, monkeypatch
):
    monkeypatch.setattr(sampler, "MAX_COMBINATIONS", most)
    (network, joint), (_, values) = discrete, every_pattern([1, 2, 0, 1])
    seen = 0
    for rows, (drawn, weights) in posterior([network], torch.ones(16, 1), values):
        for row, own, weight in zip(values[rows], drawn, weights, strict=True):
            table = np.zeros_like(joint)
            np.add.at(table, tuple(own.long().numpy().T), weight.numpy())
            np.testing.assert_allclose(table, condition(joint, row), atol=tolerance)
            seen += 1
    assert seen == 16


@pytest.mark.parametrize("mode", ["joint", "map", "forward"])
def test_point_estimates_of_a_discrete_network_match_its_table(discrete, mode):
    (network, joint), (hidden, values) = discrete, every_pattern([1, 2, 0, 1])
    expected = values.clone()
    for row, unknown in zip(expected, hidden, strict=True):
        last_known = max(np.flatnonzero(~unknown), default=-1)
        together = {"joint": 4, "map": last_known + 1, "forward": 0}[mode]
        for end in range(max(together, 1), 5):
            table = condition(joint.sum(tuple(range(end, 4))), row[:end])
            row[:end] = torch.tensor(np.unravel_index(table.argmax(), table.shape))
    found = estimate(network, torch.ones(16, 1), values, mode)
    torch.testing.assert_close(found.features, network.embed(expected))


@pytest.fixture(params=["npn", "tggm"])
def mixed(request):
    """An untrained model with every kind of node, a context, and values with gaps."""
    torch.manual_seed(0)
    nodes = [
        Node(bounds=(-0.1, 2.5)),
        Node("ordered", (0,), (-1, 1), (0.5, 0.5)),
        Node("categorical", (0, 1), (0, 1, 2), (0.3, 0.3, 0.4)),
        Node("gamma", (0, 1, 2), log_scale=0.8),
    ]
    model = BIN(nodes, 2, Architecture(factor=request.param, hidden=(8,), orders=2))
    return model, torch.randn(16, 2), every_pattern([0.5, 1, 2, -0.3])[1]


def test_inference_leaves_the_weights_and_their_gradients_untouched(mixed):
    model, context, values = mixed
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    before = [weight.clone() for weight in model.parameters()]
    for mode in ("map", "joint", "forward"):
        estimate(model.members[0], context, values, mode)
    list(posterior(model.members, context, values))
    row_loss(model, context, values, 0, Composite())
    for weight, old in zip(model.parameters(), before, strict=True):
        assert torch.equal(weight, old) and (weight.grad == 1).all()


def test_a_row_gets_the_same_answer_alone_and_among_other_patterns(mixed):
    model, context, values = mixed
    together = estimate(model.members[0], context, values).features
    losses = row_loss(model, context, values, 3, Composite()).total
    for i in (5, 9, 14):
        own = slice(i, i + 1)
        alone = estimate(model.members[0], context[own], values[own]).features
        torch.testing.assert_close(alone, together[own], atol=0.01, rtol=0)
        torch.testing.assert_close(
            row_loss(model, context[own], values[own], 3, Composite()).total, losses[own]
        )


def test_the_members_in_one_pass_have_the_mean_of_their_own_losses(mixed):
    model, context, values = mixed
    whole = values[:1].expand(16, -1)
    own = [one.nll(one.prepare(context), one.embed(whole)[:, None]) for one in model.members]
    torch.testing.assert_close(row_loss(model, context, whole).total, sum(own).sum((1, 2)) / 2)

    noise, both = torch.randn(16, 6, 4), model.together
    together = sweep(both, both.prepare(context), values.repeat(1, 2), noise.repeat(1, 1, 2))
    apart = [sweep(one, one.prepare(context), values, noise) for one in model.members]
    torch.testing.assert_close(list(together), [torch.cat(p, -1) for p in zip(*apart, strict=True)])


def test_a_guided_row_gets_the_same_draws_alone_and_among_other_patterns():
    torch.manual_seed(0)
    model = BIN([Node(parents=own) for own in CHAIN], 1, Architecture(hidden=(8,), orders=2))
    values = every_pattern([0.5, 1, -1, -0.3, 0])[1]
    together = weighted_moments(model.members[1], values)
    for i in (5, 9, 22):
        alone = weighted_moments(model.members[1], values[i : i + 1])
        np.testing.assert_allclose(np.ravel(alone), np.array(together)[:, i].ravel(), atol=1e-3)


def test_answers_keep_to_declared_bounds(mixed):
    model, context, values = mixed
    points = estimate(model.members[0], 5 * context, values, "joint").features[:, 0]
    drawn = [p.values[..., 0].flatten() for _, p in posterior(model.members, 5 * context, values)]
    found = torch.cat([points, *drawn])
    assert found.min() == pytest.approx(-0.1) and found.max() <= 2.5


def test_cbin_with_no_weight_is_bin(mixed):
    model, context, values = mixed
    plain = row_loss(model, context, values).total
    torch.testing.assert_close(
        row_loss(model, context, values, 0, Composite(weight=0)).total, plain
    )


def test_the_composite_term_is_the_conditional_nll_of_the_map_estimate():
    world = LinearGaussian(PATH)
    model = world.model
    values, composite = torch.tensor(world.truth)[None].float(), Composite(None, 0.5, 0, 200, 0.02)
    loss = row_loss(model, torch.ones(1, 1), values, 0, composite, subset_masks([[1], [3]], 5))
    peaks = [stats.norm(0, world.given(np.arange(5) == d)[1][d]).logpdf(0) for d in (1, 3)]
    assert (loss.total - loss.nll).item() == pytest.approx(-0.5 * sum(peaks), abs=1e-3)


def test_missing_labels_give_the_gradient_of_the_known_labels_likelihood():
    world = LinearGaussian(PATH)
    model = world.model
    known = np.array([True, False, True, False, True])
    values = torch.tensor(np.where(known, world.truth, np.nan))[None].float()
    context = torch.ones(1, 1, requires_grad=True)
    torch.stack([row_loss(model, context, values, s).total for s in range(150)]).mean().backward()
    residual = np.linalg.solve(world.cov[np.ix_(known, known)], (world.mean - world.truth)[known])
    assert context.grad.item() == pytest.approx(world.mean[known] @ residual, abs=0.15)


@pytest.mark.parametrize("loss", [20.0, float("nan")])
def test_a_collapse_names_the_setting_to_lower(loss):
    check_stable(3.2, 3.0, 3, Composite(weight=1))
    with pytest.raises(SominferError, match=r"Lower cbin\.weight from 1"):
        check_stable(loss, 3.0, 3, Composite(weight=1))
