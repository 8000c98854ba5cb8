"""What training promises with its defaults, on simulated tables whose best answers are known."""

import numpy as np
import pandas as pd
import pytest

import sominfer as si

pytestmark = pytest.mark.slow


def correlated(rows, variables, seed):
    """Variables of variance 1, any two of which have correlation 0.6."""
    noise = np.random.default_rng(seed).normal(size=(rows, variables + 1))
    return pd.DataFrame(0.6**0.5 * noise[:, :1] + 0.4**0.5 * noise[:, 1:]).add_prefix("v")


def excess_error(model, variables):
    """The mean squared distance from the exact conditional mean, for the first and the last."""
    test, errors = correlated(100, variables, 99).clip(-2, 2), []
    for name in (test.columns[0], test.columns[-1]):
        exact = test.drop(columns=name).sum(axis=1) * 0.6 / (1 + 0.6 * (variables - 2))
        errors.append((model.infer(test, [name])[name] - exact).pow(2).mean())
    return np.mean(errors)


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize("variables", [3, 8, 20])
def test_cbins_defaults_train_stably(variables):
    table = correlated(256, variables, 0)
    small = {
        "model": {"orders": 1, "hidden": [16]},
        "training": {"epochs": 20, "learning_rate": 0.01},
    }
    model = si.fit(table, list(table), cbin=True, **small)
    history = model._model.record.history
    warm = [past["train_loss"] for past in history if past["phase"] == "bin"]
    later = [past["train_loss"] for past in history if past["phase"] == "cbin"]
    assert max(later) < warm[-1] + 0.02 * variables and later[-1] < warm[-1]
    assert excess_error(model, variables) < 0.06  # knowing nothing gives 0.4 or more


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
def test_with_30_percent_of_labels_missing_all_rows_beat_complete_rows():
    table = correlated(400, 8, 0)
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.3)
    small = {"model": {"orders": 1, "hidden": [16]}, "training": {"epochs": 30}}
    every = si.fit(table, list(table), **small)
    complete = si.fit(table.dropna(), list(table), model=small["model"])  # with its default epochs
    assert excess_error(every, 8) < 0.5 * excess_error(complete, 8)
