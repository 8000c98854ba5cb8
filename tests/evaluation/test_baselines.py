"""Every baseline must learn from the context and the known values, and never see the answer."""

import numpy as np
import pandas as pd
import pytest

import sominfer as si
from sominfer.evaluation.baselines import NAMES, fit_baseline, tuning
from sominfer.evaluation.baselines.retrain import Retrain
from sominfer.evaluation.baselines.task import Task
from sominfer.simulation.people import SCORES, draw_person

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("baselines")]

LEARNERS = [name for name in NAMES if name != "best_possible"]
# Given x, `cause` has a deviation of 10. Given `effect` too, it has one of 10 / sqrt(1 + 10²/3²).
FROM_CONTEXT, FROM_BOTH = 10, 2.87


def drawn(rows, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    cause = 100 + 15 * x + 10 * rng.normal(size=rows)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "cause": cause,
            "effect": cause - 15 * x + 3 * rng.normal(size=rows),
            "flag": np.where(z > 0.3, "yes", "no"),
            "grade": np.array([1, 2, 10])[np.digitize(z, [-0.5, 0.5])],
            "kind": np.array(["c", "a", "b"])[np.digitize(x, [-0.5, 0.5])],
        }
    )


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "UPDATES", 240)
        yield


def trained(variables):
    table = drawn(400, 0)
    table.loc[:19, variables[0]] = np.nan
    model = si.fit(
        table, variables, ["x", "z"], progress=False, model={"orders": 1}, training={"epochs": 40}
    )._model
    return model, model.prepare(table), si.Dataset(table), model.prepare(drawn(300, 1))


@pytest.fixture(scope="module")
def continuous():
    return trained(["cause", "effect"])


@pytest.fixture(scope="module")
def discrete():
    return trained(["flag", {"name": "grade", "levels": [1, 2, 10]}, "kind"])


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_a_cause_from_its_effect_but_not_from_the_hidden_value(name, continuous):
    model, train, data, test = continuous
    baseline = fit_baseline(name, model, train, data, seed=0)

    def error(hidden):
        misses = baseline.answer(test, hidden)["cause"].mean - test.codes[:, 0]
        return np.sqrt(np.square(misses).mean())

    assert 0.85 * FROM_CONTEXT < error(["cause", "effect"]) < 1.25 * FROM_CONTEXT
    if name == "prior_only":
        assert error(["cause"]) == pytest.approx(error(["cause", "effect"]))
    else:
        assert 0.85 * FROM_BOTH < error(["cause"]) < 0.6 * FROM_CONTEXT


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_binary_ordinal_and_unordered_levels(name, discrete):
    model, train, data, test = discrete
    answers = fit_baseline(name, model, train, data, seed=0).answer(test, model.schema.names)
    for truth, (variable, answer) in zip(test.codes.T, answers.items(), strict=True):
        chances = answer.probabilities
        guess = answer.mean.round() if chances is None else chances.argmax(axis=1)
        commonest = np.bincount(truth.astype(int)).max() / len(truth)
        assert (guess == truth).mean() > commonest + 0.15, variable
        assert chances is None or np.allclose(chances.sum(axis=1), 1)


def test_tuning_holds_back_a_network_that_has_only_noise_to_learn():
    rng = np.random.default_rng(0)
    context, fresh = rng.standard_normal((2, 120, 20), np.float32)
    values, hidden = rng.random((120, 1), np.float32), np.ones(1, bool)
    task = Task(context, values, np.zeros(1, np.intp), ~hidden, np.arange(120) < 40, seed=0)
    guesses = Retrain(task).fill(fresh, np.full_like(values, np.nan), hidden)
    assert guesses.std() < 0.5 * values.std()


def test_a_misspelt_name_is_refused_with_the_nearest(continuous):
    with pytest.raises(si.SominferError, match='Did you mean "retrain"'):
        fit_baseline("retrian", *continuous[:3], seed=0)


class TestBestPossible:
    @pytest.fixture(scope="class")
    @classmethod
    def table(cls):
        rng = np.random.default_rng(0)
        people = [draw_person(rng) for _ in range(400)]
        table = pd.DataFrame([{"age": p.age, "sex": p.sex} | p.traits | p.scores for p in people])
        return table.assign(id=table.index.map("p{}".format), recording=lambda t: t.id)

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, table):
        variables = [{"name": "pain", "binarize": "mean"}, "physical_role", "physical_function"]
        return si.fit(table, variables, progress=False, training={"epochs": 1})._model

    def ask(self, model, table, truth, hidden):
        data, rows = si.Dataset(table), model.prepare(table)
        data.truth = truth and str(truth)
        return fit_baseline("best_possible", model, rows, data, 0).answer(rows, hidden)

    def test_it_follows_the_models_own_order_and_cuts(self, model, table, tmp_path):
        table.drop(columns=list(SCORES))[::-1].to_csv(tmp_path / "truth.csv")
        answers = self.ask(model, table, tmp_path / "truth.csv", ["pain", "physical_function"])
        high = table.pain > table.pain.mean()
        assert ((answers["pain"].mean > 0.5) == high).mean() > 0.65
        number = answers["physical_function"]
        inside = table.physical_function.between(number.low, number.high)
        assert inside.mean() == pytest.approx(0.9, abs=0.04)

    @pytest.mark.parametrize(
        ("spoil", "message"),
        [
            (lambda t: t[1:], "no truth for p0"),
            (lambda t: t.drop(columns="apnoea"), "not the truth.csv"),
            (lambda t: t.assign(apnoea=t.apnoea.where(t.index > 0)), "not the truth.csv"),
            (lambda t: t.assign(sex=t.sex.str.lower()), "not the truth.csv"),
            (lambda t: pd.concat([t, t[:1]]), "not the truth.csv"),
        ],
    )
    def test_a_spoilt_truth_file_is_refused(self, model, table, tmp_path, spoil, message):
        spoil(table).to_csv(tmp_path / "truth.csv")
        with pytest.raises(si.SominferError, match=message):
            self.ask(model, table, tmp_path / "truth.csv", ["pain"])

    def test_real_data_is_refused(self, model, table):
        with pytest.raises(si.SominferError, match="only for the simulated cohort"):
            self.ask(model, table, None, ["pain"])
