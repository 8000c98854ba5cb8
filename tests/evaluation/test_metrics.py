import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from sominfer.errors import SominferError
from sominfer.evaluation.scoring.calibration import calibration_error
from sominfer.evaluation.scoring.metrics import Prediction, measure
from sominfer.evaluation.scoring.resampling import Resampler

SEEDS = st.integers(0, 2**16)


def discrete(truth, probabilities):
    truth = np.asarray(truth, float)
    point = probabilities.argmax(1).astype(float)
    return Prediction(truth, point, np.zeros(len(truth), int), probabilities)


def continuous(truth, mean):
    return Prediction(np.asarray(truth, float), np.asarray(mean, float), np.zeros(len(mean), int))


def each_alone(rows, resamples=20):
    return Resampler(np.arange(rows), resamples, seed=0)


@given(SEEDS, st.integers(2, 4))
@pytest.mark.slow
def test_discrete_metrics_match_scikit_learn_on_the_sample_and_on_a_resample(seed, levels):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(120) % levels)
    counts = rng.integers(1, 4, (120, levels)) + (truth[:, None] == np.arange(levels))
    probabilities = counts / counts.sum(1, keepdims=True)  # coarse, so that many are tied
    draws = Resampler(rng.integers(60, size=120), 3, seed)
    for draw in (0, 2):
        rows = np.repeat(np.arange(120), draws.counts[draw, draws.person])
        y, p = truth[rows], probabilities[rows]
        scores = p[:, 1] if levels == 2 else p
        expected = {
            "accuracy": sk.accuracy_score(y, p.argmax(1)),
            "balanced_accuracy": sk.balanced_accuracy_score(y, p.argmax(1)),
            "auroc": sk.roc_auc_score(y, scores, multi_class="ovr"),
            "brier": sk.brier_score_loss(y, scores),
        }
        for metric, value in expected.items():
            found = measure(metric, discrete(truth, probabilities), draws)
            assert found.values[draw] == pytest.approx(value), metric


@given(SEEDS, st.sampled_from([0.0, 1e9]))
def test_continuous_metrics_match_scikit_learn_and_skip_missing_labels(seed, offset):
    rng = np.random.default_rng(seed)
    truth = offset + rng.normal(size=80)
    mean = truth + rng.normal(size=80)
    truth[:20] = np.nan
    draws = Resampler(rng.integers(50, size=80), 3, seed)
    for draw in (0, 1):
        rows = np.repeat(np.arange(80), draws.counts[draw, draws.person] * ~np.isnan(truth))
        for metric, reference in (
            ("rmse", sk.root_mean_squared_error),
            ("mae", sk.mean_absolute_error),
            ("r2", sk.r2_score),
        ):
            found = measure(metric, continuous(truth, mean), draws)
            assert found.values[draw] == pytest.approx(reference(truth[rows], mean[rows])), metric


def test_calibration_error_matches_scikit_learns_curve():
    rng = np.random.default_rng(0)
    forecasts = rng.random(500)
    outcomes = rng.random(500) < forecasts**2
    observed, predicted = calibration_curve(outcomes, forecasts, n_bins=10)
    weights = np.histogram(forecasts, 10, (0, 1))[0] / 500
    expected = weights @ np.abs(observed - predicted)
    assert calibration_error(forecasts, outcomes) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "answers", "reason"),
    [
        ("auroc", discrete([1] * 8, np.full((8, 2), 0.5)), "only one class"),
        ("balanced_accuracy", discrete([1] * 8, np.full((8, 2), 0.5)), "only one class"),
        ("accuracy", discrete([0, 1] + [np.nan] * 6, np.full((8, 2), 0.5)), "fewer than 5 people"),
        ("brier", continuous([0, 1] * 4, [0] * 8), "no probabilities"),
        ("r2", continuous([3] * 8, range(8)), "all true values are equal"),
        ("rmse", continuous(range(8), [np.nan] * 8), "not finite"),
    ],
)
def test_an_undefined_metric_says_why(metric, answers, reason):
    estimate = measure(metric, answers, each_alone(8)).estimate()
    assert estimate.value is None
    assert reason in estimate.undefined


def test_knowing_nothing_has_an_auroc_of_one_half_across_folds():
    rich = discrete([1, 1, 1, 0], np.tile([0.75, 0.25], (4, 1)))
    poor = discrete([0, 0, 0, 1], np.tile([0.25, 0.75], (4, 1)))
    assert measure("auroc", Prediction.stack([rich, poor]), each_alone(8)).values[0] == 0.5


def test_ten_copies_of_each_night_do_not_narrow_the_interval():
    hits = np.random.default_rng(0).random(400) < 0.7
    draws = Resampler(np.repeat(np.arange(400), 10), 2000, seed=0)
    found = draws.mean(np.arange(4000), np.repeat(hits, 10)).estimate()
    binomial = 2 * 1.96 * np.sqrt(hits.mean() * (1 - hits.mean()) / 400)
    assert found.high - found.low == pytest.approx(binomial, rel=0.1)


def test_pairing_finds_a_small_steady_lead_that_separate_intervals_hide():
    rng = np.random.default_rng(0)
    rows, draws, errors = np.arange(100), each_alone(100, 1000), rng.exponential(size=100)
    better, worse = draws.mean(rows, errors), draws.mean(rows, errors + rng.normal(0.05, 0.02, 100))
    assert better.estimate().high > worse.estimate().low
    assert (worse - better).simultaneous(8).low > 0


@pytest.mark.parametrize("people", [12, 100])
@pytest.mark.slow
def test_eight_comparisons_of_pure_noise_raise_at_most_one_false_alarm_in_twenty(people):
    rng = np.random.default_rng(0)
    rows, draws = np.arange(people), each_alone(people, 400)
    alarms = 0
    for _ in range(150):
        found = [draws.mean(rows, rng.normal(size=people)).simultaneous(8) for _ in range(8)]
        alarms += any(one.low > 0 or one.high < 0 for one in found)
    assert alarms <= 13  # 7.5 are expected at 5%, and 50 without the adjustment


def test_a_bootstrap_too_large_to_hold_is_refused():
    with pytest.raises(SominferError, match=r"lower evaluation\.bootstrap to 10,000"):
        Resampler(np.arange(100_000), 20_000, seed=0)
