import json

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter, datasets
from sksurv import metrics as outside
from sksurv.util import Surv

import sominfer as si
from sominfer.cli import main
from sominfer.evaluation.scoring.metrics import Prediction, measure
from sominfer.evaluation.scoring.resampling import Resampler
from sominfer.evaluation.survival.cox import cox_risks
from sominfer.evaluation.survival.scores import observed_risk
from sominfer.variables.schema import Schema

pytestmark = pytest.mark.xdist_group("survival")

DEATH = {
    "name": "death",
    "kind": "survival",
    "time": "days",
    "event": "death",
    "horizons": [200, 365],
}


def weibull(rows, seed):
    """About 60% are censored. With the table comes each row's true risk by day 365."""
    random = np.random.default_rng(seed)
    age, smoker = random.normal(size=rows), random.integers(2, size=rows)
    rate = 0.4 * np.exp(0.7 * age + 0.9 * smoker)
    time = 365 * (random.exponential(size=rows) / rate) ** (1 / 1.5)
    censoring = random.uniform(0, 650, rows)
    table = pd.DataFrame({"age": 60 + 10 * age, "smoker": smoker})
    table = table.assign(days=np.minimum(time, censoring), death=(time <= censoring).astype(int))
    return table, 1 - np.exp(-rate)


def signed(time, event):
    return np.where(event, time, -np.asarray(time)).astype(float)


@pytest.fixture(scope="module")
def model():
    return si.fit(weibull(1500, 0)[0], [DEATH, "smoker"], ["age"], progress=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_risks_are_calibrated_with_most_times_censored(model, tmp_path):
    table, truth = weibull(1500, 1)
    assert 0.55 < 1 - table["death"].mean() < 0.65
    answers = model.infer(table, ["death"])
    assert list(answers) == ["death_risk_200", "death_risk_365"]
    risk = answers["death_risk_365"].to_numpy()
    assert (answers["death_risk_200"] < risk).all()
    assert (
        np.mean([abs((risk - truth)[fifth].mean()) for fifth in np.split(risk.argsort(), 5)]) < 0.03
    )
    model.save(tmp_path / "model")
    again = si.load(tmp_path / "model").infer(table[:20], ["death"])
    pd.testing.assert_frame_equal(again, answers[:20], atol=1e-5)


@pytest.mark.slow
def test_an_event_and_a_censoring_each_inform_the_other_variables(model):
    rows = pd.DataFrame(
        {"age": 60, "smoker": None, "days": [30, None, 5, 600], "death": [1, None, 0, 0]}
    )
    early_death, unknown, soon_lost, long_lived = model.infer(rows)["smoker_p_1"]
    assert early_death > unknown + 0.08 and long_lived < unknown - 0.1
    assert soon_lost == pytest.approx(unknown, abs=0.02)


@pytest.mark.slow
def test_a_censored_row_gets_the_risk_of_the_time_that_is_left(model):
    rows = pd.DataFrame(
        {"age": 60, "smoker": 1, "days": [None, 200, 400, 50], "death": [None, 0, 0, 1]}
    )
    answers = model.infer(rows)
    by_200, by_365 = answers.loc[0, ["death_risk_200", "death_risk_365"]]
    assert answers["death_risk_365"][1] == pytest.approx((by_365 - by_200) / (1 - by_200), abs=0.01)
    assert answers["death_risk_200"][1:].isna().all() and answers["death_risk_365"][2:].isna().all()
    drawn = model.sample(rows[:1], 2000)
    died = (drawn["death_time"] <= 365) & (drawn["death_event"] == 1)
    assert died.mean() == pytest.approx(by_365, abs=0.04)


@pytest.mark.slow
def test_the_commands_train_answer_and_report_beside_cox(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    weibull(400, 2)[0].to_csv("people.csv", index=False)
    plan = {"table": "people.csv", "variables": [DEATH, "smoker"], "covariates": ["age"]}
    plan |= {"training": {"epochs": 6}, "evaluation": {"training_shares": [], "bootstrap": 200}}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    assert main(["check", "plan.yaml"]) == main(["train", "plan.yaml", "--out", "model"]) == 0
    assert main(["evaluate", "model", "--out", "report", "--workers", "1"]) == 0
    assert main(["infer", "model", "--known", "age=70", "days=250", "death=0"]) == 0
    assert "risk by 365: " in capsys.readouterr().out
    assert "Cox model" in (tmp_path / "report/report.html").read_text()
    assert (tmp_path / "report/figures/risk_calibration.pdf").is_file()

    rows = pd.read_csv("report/predictions.csv").query("variable == 'death'")
    y = Surv.from_arrays(rows["event"] == 1, rows["truth"])
    scores = pd.read_csv("report/tables/metrics.csv").query("variable == 'death'")
    scores = scores.set_index(["method", "metric"])["value"]
    for method in ("model", "cox"):
        risks = rows[[f"{method}_risk_200", f"{method}_risk_365"]].to_numpy()
        expected = {
            "concordance": outside.concordance_index_censored(y["event"], y["time"], rows[method])[
                0
            ],
            "time_auroc": outside.cumulative_dynamic_auc(y, y, risks, [200, 365])[0].mean(),
            "time_brier": outside.brier_score(y, y, 1 - risks, [200, 365])[1].mean(),
        }
        assert scores[method].to_dict() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_concordance_with_ties_is_that_of_an_outside_library_in_every_resample(seed):
    random = np.random.default_rng(seed)
    time, risk = random.integers(1, 12, 60), random.integers(0, 20, 60) / 20
    event, draws = random.random(60) < 0.5, Resampler(np.arange(60), 3, seed)
    answers = Prediction(
        signed(time, event), risk, np.zeros(60, int), risks=risk[:, None], horizons=(6,)
    )
    for found, counts in zip(
        measure("concordance", answers, draws).values, draws.counts, strict=True
    ):
        drawn = (part.repeat(counts) for part in (event, time, risk))
        assert found == pytest.approx(outside.concordance_index_censored(*drawn)[0])


def test_cox_and_kaplan_meier_are_those_of_lifelines():
    table = pd.get_dummies(datasets.load_gbsg2(), drop_first=True).astype(float)
    table["time"] += np.arange(len(table)) / 1e4  # lifelines treats ties in Efron's way
    codes, inputs = signed(table["time"], table["cens"]), table.drop(columns=["time", "cens"])
    inputs = ((inputs - inputs.mean()) / inputs.std()).to_numpy()
    horizon = np.sort(codes)[-50]
    found = cox_risks(inputs, codes, np.arange(len(codes)), inputs, np.array([horizon]), 0).mean
    theirs = CoxPHFitter().fit(table, "time", "cens").predict_survival_function(table, [horizon])
    np.testing.assert_allclose(found, 1 - theirs.iloc[0], atol=2e-3)
    curve = KaplanMeierFitter().fit(table["time"], table["cens"])
    assert observed_risk(codes, 1000)[0] == pytest.approx(1 - curve.predict(1000))


@pytest.mark.parametrize(
    ("cells", "more"),
    [
        ([1, 0, 1, 1], {}),
        (["Yes", " no", "YES", "yes"], {}),
        ([True, False, True, True], {}),
        (["Dead", "alive", "dead", "dead"], {}),
        ([0, 1, 0, 0], {"event_is": 0}),
        (["heart", "other", "Heart", "heart"], {"event_is": "heart"}),
    ],
)
def test_an_event_is_read_however_it_is_coded(cells, more):
    table = pd.DataFrame({"Days": [400, 500, 30, 0], "death": cells})
    codes = Schema.fit(table, [DEATH | more]).codes(table)[:, 0]
    assert codes[:3].tolist() == [400, -500, 30] and 0 < codes[3] < 1e-6


@pytest.mark.parametrize(
    ("change", "declared", "covariates", "cause"),
    [
        ({"death": [1, 2, 2, 1]}, {}, [], "event_is"),
        ({"days": [400, -9, 3, 4]}, {}, [], "below zero"),
        ({"death": [0, 0, 0, 0]}, {}, [], "under 2 events"),
        ({}, {"event": "died"}, [], 'no column "died"'),
        ({}, {"time": None}, [], "needs two columns"),
        ({}, {"kind": "continuous"}, [], "go with kind: survival"),
        ({}, {}, ["days"], "more than once"),
    ],
)
def test_a_wrong_outcome_is_refused_with_its_cause(change, declared, covariates, cause):
    table = pd.DataFrame({"days": [400, 500, 3, 4], "death": [1, 0, 1, 1]} | change)
    with pytest.raises(si.SominferError, match=cause):
        si.fit(table, [DEATH | declared], covariates)


@pytest.mark.parametrize(
    ("change", "declared", "doubt"),
    [
        ({"days": [400, None, 3, 4]}, {}, "only one of"),
        ({"vital": [1, 0, 1, 1]}, {"event": "vital"}, "event_is: 0"),
        ({}, {"horizons": [3650]}, "extrapolation"),
    ],
)
def test_a_doubtful_outcome_is_named(change, declared, doubt):
    table = pd.DataFrame({"days": [400, 500, 3, 4], "death": [1, 0, 1, 1]} | change)
    with pytest.warns(si.SominferWarning, match=doubt):
        Schema.fit(table, [DEATH | declared])
