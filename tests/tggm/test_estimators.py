import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import sominfer as si
from sominfer.tggm.networks import Backprop, MaximumLikelihood
from sominfer.tggm.training import Schedule, train

pytestmark = pytest.mark.slow

QUICK = {"hidden_layer_sizes": 6, "steps": 20, "learning_rate": 0.1, "sweeps": 1}
VARIANTS = [("bp", (12,)), ("ml", (12,)), ("bp", (12, 8)), ("ml", (12, 8))]


def vee(rows, seed):
    """y = 100 + 10 |x0| with noise of sd 2. The best straight line has an error of 6."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    return x, 100 + 10 * np.abs(x[:, 0]) + 2 * random.normal(size=rows)


@parametrize_with_checks(
    [
        kind(method=m, **QUICK)
        for kind in (si.TGGMRegressor, si.TGGMClassifier)
        for m in ("bp", "ml")
    ]
)
def test_scikit_learns_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("method", "hidden"), VARIANTS)
def test_regression_reaches_the_noise_and_its_intervals_cover(method, hidden):
    model = si.TGGMRegressor(hidden, method=method, steps=250, random_state=0).fit(*vee(1000, 0))
    x, y = vee(2000, 1)
    mean, sd = model.predict(x, return_std=True)
    assert np.sqrt(np.mean((y - mean) ** 2)) < 2.3
    assert 0.92 < np.mean(np.abs(y - mean) < 1.96 * sd) < 0.98


def test_the_default_decay_keeps_up_with_a_linear_model_on_a_small_noisy_table():
    x, y = load_diabetes(return_X_y=True)
    x, high = scale(x), y > np.median(y)
    for ours, linear, target in (
        (si.TGGMRegressor(steps=500, random_state=0), RidgeCV([1, 10, 100]), y),
        (si.TGGMClassifier(steps=300, random_state=0), LogisticRegression(), high),
    ):
        found, rival = (
            m.fit(x[:250], target[:250]).score(x[250:], target[250:]) for m in (ours, linear)
        )
        assert found > rival - 0.04


def test_an_overfitted_model_still_reports_its_real_error():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(600, 20)), random.normal(size=600)
    model = si.TGGMRegressor(steps=200, weight_decay=0.05, random_state=0).fit(x[:100], y[:100])
    mean, sd = model.predict(x, return_std=True)
    assert np.std((y - mean)[:100]) < 0.2
    assert np.mean((np.abs(y - mean) < 1.96 * sd)[100:]) > 0.85


@pytest.mark.parametrize(("method", "hidden"), VARIANTS)
def test_classification_separates_rings_and_knows_how_sure_it_is(method, hidden):
    x = np.random.default_rng(0).normal(size=(1500, 2))
    y = np.array(["core", "mid", "rim"])[np.digitize(np.hypot(*x.T), [0.9, 1.5])]
    model = si.TGGMClassifier(hidden, method=method, steps=200, learning_rate=0.05, random_state=0)
    accuracy = model.fit(x[:1000], y[:1000]).score(x[1000:], y[1000:])
    assert accuracy > 0.9
    assert model.predict_proba(x[1000:]).max(1).mean() == pytest.approx(accuracy, abs=0.04)


def test_units_offsets_and_constant_columns_change_nothing():
    x, y = vee(200, 0)
    x = np.column_stack([x, np.full(200, 0.1)])
    model = si.TGGMRegressor(**QUICK, random_state=0)
    mean, sd = model.fit(x, y).predict(x, return_std=True)
    moved = x * [1e-9, 1, 3] + [0, 1.7e9, 0]
    model.fit(moved, y * 1e-6)
    moved[:, 2] = 5
    np.testing.assert_allclose(model.predict(moved, True), [mean * 1e-6, sd * 1e-6], rtol=1e-3)


def test_whitening_finds_a_signal_in_the_difference_of_two_near_copies():
    base, gap = np.random.default_rng(0).normal(size=(2, 400))
    x = np.column_stack([base, base + 0.02 * gap, base, np.ones(400)])

    def score(scale):
        model = si.TGGMRegressor(**QUICK, scale=scale, random_state=0)
        return model.fit(x[:300], gap[:300]).score(x[300:], gap[300:])

    assert score("each") < 0.5
    assert score("whiten") > 0.9
    with pytest.raises(si.SominferError, match="at most 4096 columns"):
        si.TGGMRegressor(scale="whiten").fit(np.zeros((5, 4097)), gap[:5])


def test_a_constant_target_is_predicted_exactly():
    x, y = vee(50, 0)
    model = si.TGGMRegressor(**QUICK).fit(x, np.column_stack([y, np.full(50, 7.0)]))
    mean, sd = model.predict(x, return_std=True)
    assert (mean[:, 1] == 7).all()
    assert (sd[:, 1] == 0).all()
    assert (sd[:, 0] > 0).all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fitting_neither_needs_nor_disturbs_torchs_global_state(mode):
    x, y = vee(50, 0)
    model = si.TGGMRegressor(**QUICK, method="ml", random_state=0)
    expected, state = model.fit(x, y).predict(x), torch.get_rng_state()
    with mode():
        np.testing.assert_array_equal(model.fit(x, y).predict(x), expected)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "bad",
    [
        {"method": "em"},
        {"hidden_layer_sizes": (5, 5, 5)},
        {"hidden_layer_sizes": 10**6},
        {"hidden_sd": 0},
        {"learning_rate": float("nan")},
        {"steps": 0},
    ],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(si.SominferError, match=f"TGGMRegressor: {next(iter(bad))}"):
        si.TGGMRegressor(**bad).fit(*vee(10, 0))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_column_of_ids_is_refused_as_classes():
    with pytest.raises(si.SominferError, match="1001 class"):
        si.TGGMClassifier().fit(np.zeros((1001, 1)), np.arange(1001))


@pytest.mark.parametrize("kind", [Backprop, MaximumLikelihood])
def test_a_stacked_model_learns_from_its_own_rows_alone(kind):
    x, y = map(torch.tensor, vee(80, 0))
    rows = torch.arange(80).view(2, 40)

    def predictions(x, y):
        random = torch.Generator().manual_seed(0)
        network = kind((2, 4, 4, 1), torch.full((2,), 0.1), False, random)
        model = train(network, x, y[:, None], rows, torch.zeros(2), Schedule(10, 16, 0.05), random)
        return model.predict(x, rows).mean

    before = predictions(x, y)
    x[40:], y[40:] = x[40:].exp(), -y[40:]
    after = predictions(x, y)
    assert torch.equal(before[0], after[0])
    assert not torch.allclose(before[1], after[1])
