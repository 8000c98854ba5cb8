"""Trivial facts that give a label away are flagged, and chance is not."""

import json

import numpy as np
import pandas as pd
import pytest

import sominfer as si
from sominfer.cli import main
from sominfer.evaluation.scoring import confounds
from sominfer.evaluation.scoring.metrics import Prediction
from sominfer.evaluation.scoring.results import Results, Trial
from sominfer.models.bin.spec import Architecture
from sominfer.prediction.model import Model
from sominfer.variables.schema import Schema

PEOPLE = 120


def verdicts(table, named=(), model_misses=0.7):
    """The verdict on each fact for `y`. The model misses by this fraction of its spread."""
    data, schema = si.Dataset(table, person="person"), Schema.fit(table, ["y"])
    truth, trial = table["y"].to_numpy(), Trial()
    for method, misses in {"nothing": 1, "model": model_misses}.items():
        point = truth - misses * (truth - truth.mean())
        trial.predictions[method, ("y",), "y"] = Prediction(truth, point, np.zeros(len(truth), int))
    results = Results(schema, [trial], data.people, 200, seed=0)
    model = Model.build(schema, Architecture().settled(len(table)))
    found = confounds.examine(confounds.trivial_facts(data, model, named), data, results, seed=0)
    return {one.fact: one.verdict for one in found if one.verdict != confounds.NOT_SHOWN}


def cohort(seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(PEOPLE), "D")
    facts = {"Site ID": rng.choice([*"abc"], PEOPLE), "scorer": rng.integers(40, size=PEOPLE)}
    facts |= {"psg_date": days.strftime("%Y-%m-%d"), "recording_hours": rng.normal(8, 1, PEOPLE)}
    return pd.DataFrame({"person": range(PEOPLE), "y": rng.standard_t(3, PEOPLE), **facts})


def test_a_site_or_a_drift_in_time_is_found_and_set_against_the_model():
    table = cohort(0)
    by_site = table.assign(y=table["y"].clip(-2, 2) + 1.8 * (table["Site ID"] == "a"))
    assert verdicts(by_site) == {"Site ID": confounds.AS_WELL}
    assert verdicts(by_site, model_misses=0.1) == {"Site ID": confounds.WEAKER}
    drifting = table.assign(y=table["y"] + table["psg_date"].rank() / 15)
    assert verdicts(drifting) == {"psg_date": confounds.AS_WELL}


def test_a_fact_about_the_person_is_tried_only_if_it_is_named():
    table = cohort(0)
    names = ["sleep_time", "lab_glucose", "birth_date", "days_to_death", "time", "study_score"]
    table = table.assign(**dict.fromkeys(names, table["y"]))
    assert verdicts(table) == {}
    assert verdicts(table, ["time"]) == {"time": confounds.AS_WELL}


@pytest.mark.slow
def test_chance_raises_few_alarms_even_when_each_person_has_many_rows():
    alarms = [verdicts(pd.concat([cohort(seed)] * 4, ignore_index=True)) for seed in range(20)]
    assert sum(map(bool, alarms)) <= 1


def test_the_error_removed_is_that_of_leaving_each_person_out():
    table = cohort(1)
    y, groups = table["y"] - table["y"].mean(), table["scorer"]
    others = [y[(groups == groups[i]) & (y.index != i)] for i in y.index]
    guess = [one.sum() / (len(one) + confounds.PRIOR_PEOPLE) for one in others]
    column = Schema.fit(table, ["y"]).columns["y"]
    [found] = confounds._error_removed(groups.to_numpy(), table[["y"]].to_numpy(), column)
    assert found == pytest.approx(1 - ((y - guess) ** 2).sum() / (y**2).sum())


@pytest.mark.slow
def test_the_recording_day_of_the_epilepsy_cohort_is_flagged(shared, tmp_path, capsys):
    folder = shared / "data/epilepsy-guinea-bissau"
    store = si.ingest(folder / "records", tmp_path / "store", modalities=["eeg"]).store
    experiment = {
        "table": str(folder / "labels.csv"),
        "signals": str(store),
        "id": "record",
        "variables": ["epilepsy"],
        "model": {"orders": 1},
        "training": {"epochs": 1},
        "evaluation": {"folds": 1, "training_shares": [], "bootstrap": 200},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(experiment))
    assert main(["train", str(tmp_path / "e.yaml"), "--out", str(tmp_path / "model")]) == 0
    with pytest.warns(si.SominferWarning, match="alone predicts epilepsy"):
        report = si.evaluate(tmp_path / "model", workers=1)
    assert '"recording_day" alone predicts epilepsy' in " ".join(report.flags)
    found = report.tables["confounds"].set_index("fact")["error_removed"]
    assert found.idxmax() == "recording_day" and "fraction masked" in found
