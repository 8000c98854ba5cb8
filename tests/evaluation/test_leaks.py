"""Nobody whom a model or its encoder has met is scored, and a search never sees the test rows."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_files import write_edf

import sominfer as si
from sominfer.cli import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
    pytest.mark.xdist_group("leaks"),
]

PEOPLE, MET = 60, 40
IDS = [f"p{number:02}" for number in range(PEOPLE)]
QUICK = {
    "variables": ["noise"],
    "id": "id",
    "model": {"orders": 1, "hidden": [4], "encoder_width": 8},
    "training": {"epochs": 2},
    "evaluation": {"bootstrap": 200, "leave_out_modalities": False, "training_shares": []},
}


def train(out, table="all.csv", signals="first.zarr", status=0, **settings):
    Path(f"{out}.yaml").write_text(
        json.dumps(QUICK | {"table": table, "signals": signals} | settings)
    )
    assert main(["train", f"{out}.yaml", "--out", out, "--overwrite"]) == status


def evaluate(*arguments, **settings):
    return si.evaluate(*arguments, workers=1, progress=False, **settings)


def scored(report):
    return set(report.predictions["id"])


def validation(model):
    return json.loads(Path(model, "validation.json").read_text())["validation"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two nights of each person, and a label of pure noise. `teacher` has learnt 40 by heart."""
    folder = tmp_path_factory.mktemp("leaks")
    with contextlib.chdir(folder):
        for night, name in enumerate(["first", "second"]):
            for number, id in enumerate(IDS):
                channels = {"C4-M1": "uV", "Airflow": ""}
                write_edf(Path(name, f"{id}.edf"), channels, 100 * night + number, seconds=30)
            si.ingest(name, f"{name}.zarr")
        noise = np.random.default_rng(0).normal(size=PEOPLE).round(1)
        table = pd.DataFrame({"id": IDS, "noise": noise})
        table.to_csv("all.csv", index=False)
        table[:MET].to_csv("met.csv", index=False)
        by_heart = {"epochs": 60, "penalty": 0, "learning_rate": 0.01, "batch_rows": 40}
        model = QUICK["model"] | {"encoder": "patch"}
        train(
            "teacher", "met.csv", model=model, training=by_heart, split={"test": 0, "validation": 0}
        )
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(lab, tmp_path / "lab"))


def test_a_label_of_pure_noise_shows_no_gain_from_an_encoder_that_has_learnt_it():
    training = {"epochs": 40, "penalty": 0, "learning_rate": 0.02}
    train("pupil", frozen_encoder="teacher", training=training, split={"test": 0.3})
    table = pd.read_csv("met.csv")
    on_met = si.load("pupil").infer(si.Dataset(table, "first.zarr", "id"), ["noise"])
    assert on_met["noise"].corr(table["noise"]) > 0.8
    report = evaluate("pupil")
    assert len(scored(report)) == 18 and scored(report) <= set(IDS[MET:])
    assert "adds" not in set(report.tables["gains"]["verdict"])
    assert report.tables["metrics"].query("method == 'model' and metric == 'r2'").value.max() < 0.2
    # Two people are left whom it has not met. Others help to stop the training, and are not scored.
    assert validation("pupil") == {"rows": 2}


@pytest.mark.parametrize("signals", ["first.zarr", "second.zarr"])
def test_an_encoders_people_are_known_through_a_chain_of_models_and_by_another_night(signals):
    pd.read_csv("all.csv")[MET : MET + 5].to_csv("few.csv", index=False)
    train("middle", "few.csv", pretrained_encoder="teacher", split={"test": 0})
    train("pupil", signals=signals, pretrained_encoder="middle", split={"test": 0.5})
    unmet = set(IDS[MET + 5 :])
    assert scored(evaluate("pupil", folds=1)) == unmet
    assert scored(evaluate("pupil", folds=2)) == unmet
    assert scored(evaluate("middle", "all.csv", signals=signals)) == unmet
    assert "15 nights" in repr(si.load("middle").explain("all.csv", signals=signals))


def test_the_recordings_are_known_when_the_encoder_and_its_table_are_gone():
    table = pd.read_csv("all.csv")
    few = si.Dataset(table[MET : MET + 5], "first.zarr", "id")
    si.fit(few, ["noise"], frozen_encoder="teacher", training={"epochs": 1}).save("middle")
    shutil.rmtree("teacher")
    Path("met.csv").unlink()
    train("pupil", pretrained_encoder="middle", split={"test": 0.5})
    report = evaluate("pupil", folds=1)
    assert scored(report) == set(IDS[MET + 5 :])
    assert "not at hand" in " ".join(report.flags)


@pytest.mark.parametrize("signals", [None, ["eeg"]])
def test_an_encoder_that_has_met_everyone_without_labels_leaves_nobody_to_score(signals, capsys):
    si.ingest("first", "archive.zarr", modalities=signals)
    si.pretrain("archive.zarr", "encoder", encoder_width=4, training={"epochs": 1})
    train("pupil", pretrained_encoder="encoder", status=2)
    assert "nobody is left to score" in capsys.readouterr().err
    train("pupil", pretrained_encoder="encoder", split={"test": 0})
    assert validation("pupil") == {"rows": 0}
    with pytest.raises(si.SominferError, match="nobody is left to score"):
        evaluate("pupil", folds=2)


def test_those_of_a_test_cohort_whom_the_encoder_has_met_are_not_used_at_all():
    cohorts = ["north"] * 30 + ["south"] * 30
    pd.read_csv("all.csv").assign(cohort=cohorts).to_csv("all.csv", index=False)
    train("pupil", frozen_encoder="teacher", split={"test_cohorts": ["south"]})
    report = evaluate("pupil")
    assert scored(report) == set(IDS[MET:])
    assert si.load("pupil")._model.record.rows["train"] < 30


def test_the_seed_moves_the_weights_and_only_the_splits_seed_moves_the_people():
    people, weights = [], []
    for settings in ({}, {"seed": 1}, {"split": {"seed": 1}}):
        train("model", signals=None, **settings)
        people.append(scored(evaluate("model", folds=1)))
        weights.append(Path("model/weights.safetensors").read_bytes())
    assert people[0] == people[1] != people[2]
    assert weights[0] != weights[1]


def test_the_labels_of_test_rows_change_no_file_that_a_search_reads():
    settings = {"signals": None, "split": {"validation": 0.25}}
    train("before", **settings)
    table = pd.read_csv("all.csv")
    is_test = table["id"].isin(scored(evaluate("before")))
    assert is_test.sum() == 12
    table.assign(noise=table["noise"].mask(is_test, -table["noise"])).to_csv("all.csv", index=False)
    train("after", **settings)
    for name in ("validation.json", "weights.safetensors", "README.md"):
        first, second = (
            Path(model, name).read_bytes().splitlines() for model in ("before", "after")
        )
        assert {line[:11] for line in set(first) ^ set(second)} <= {b"Data hashes"}
    assert f"{validation('after')['r2']['noise']:z.2f}" in Path("after/README.md").read_text()


def test_cross_validation_never_scores_the_validation_people():
    train("model")
    report = evaluate("model", folds=2)
    chose_settings = set(report.tables["excluded"]["id"])
    assert len(chose_settings) == validation("model")["rows"] == 7
    assert scored(report) == set(IDS) - chose_settings


@pytest.mark.parametrize("change", ["edited", "extended"])
def test_the_training_table_may_change_and_its_people_are_still_not_scored(change):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(PEOPLE + 10, 4)).round(4), columns=list("abcd"))
    table["id"] = [f"p{number:02}" for number in table.index]
    table[:PEOPLE].to_csv("all.csv", index=False)
    train("model", signals=None, variables=list("abcd"))
    held_out = scored(evaluate("model", folds=1))
    if change == "edited":
        table.loc[~table["id"].isin(held_out) & (table.index < 20), "a"] += 1
    table[::-1].to_csv("all.csv", index=False)
    new = set(table["id"][PEOPLE:]) if change == "extended" else set()
    assert scored(evaluate("model", "all.csv")) == held_out | new


def test_a_changed_table_of_coarse_values_is_refused_since_nobody_in_it_is_known():
    train("model", signals=None)
    pd.read_csv("all.csv")[1:].to_csv("all.csv", index=False)
    with pytest.raises(si.SominferError, match="nobody is left to score"):
        evaluate("model", "all.csv")


def test_the_report_scores_the_saved_split_and_makes_none_of_its_own(monkeypatch):
    random = np.random.default_rng(2)
    table = pd.DataFrame(random.normal(size=(PEOPLE, 4)).round(4), columns=list("abcd"))
    copies = table[:10].assign(id=[f"copy{number}" for number in range(10)])
    pd.concat([table.assign(id=IDS), copies]).to_csv("all.csv", index=False)
    train("model", signals=None, variables=list("abcd"), split={"test": 0.3})
    model = si.load("model")
    monkeypatch.setattr("sominfer.evaluation.design.join_copies", None)
    held_out = scored(evaluate(model, folds=1))

    # No split that is made anew from the settings would give this one.
    saved = model._model.record.split
    saved["train"], saved["test"] = saved["test"], saved["train"]
    report = evaluate(model, folds=1)
    assert scored(report) == {*IDS, *copies["id"]} - held_out
    assert "70 people count as 60" in " ".join(report.flags)
