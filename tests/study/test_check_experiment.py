"""The values are looked at by `check`, `train`, `si.fit` and the report."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_files import write_edf

import sominfer as si
from sominfer.cli import main
from sominfer.prediction.recognition import data_at_hand, with_ids
from sominfer.prediction.saved.saving import load_model
from sominfer.simulation.people import SCORES, draw_person
from sominfer.study import train as training

QUICK = {"model": {"orders": 1, "hidden": [4]}, "training": {"epochs": 1}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(rows, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(50, 5, (rows, 3)).round(2), columns=["a", "b", "c"])
    return table.assign(smoker=random.integers(0, 2, rows))


def experiment(table=None, **settings):
    content = QUICK | {"variables": ["a", "b", "smoker"], "covariates": ["c"]}
    if table is not None:
        table.to_csv("t.csv", index=False)
        content["table"] = "t.csv"
    content["evaluation"] = {"bootstrap": 200, "training_shares": [], "baselines": [], "folds": 1}
    Path("e.yaml").write_text(json.dumps(content | settings))
    return "e.yaml"


def train(table, **settings):
    assert main(["train", experiment(table, **settings), "--out", "model"]) == 0


def report(*options):
    assert (
        main(["evaluate", "model", *options, "--overwrite", "--out", "report", "--workers=1"]) == 0
    )
    return json.loads(Path("report/report.json").read_text())


@pytest.mark.slow
def test_check_shows_two_cohorts_side_by_side_before_ingest_and_without_torch():
    for name, shift in (("north", 0), ("south", 1)):
        ids = [f"{name}{n}" for n in range(8)]
        for recording in ids:
            write_edf(Path(name, f"{recording}.edf"), seconds=1)
        ages = [41, 52, None, 63, 38, 70, 55, 47 - 48 * shift]
        table = pd.DataFrame({"id": ids, "sex": np.arange(8) % 2 + shift, "age": ages})
        table.to_csv(f"{name}.csv", index=False)
        Path(f"{name}.yaml").write_text(f"source: {name}\nlabels: {{table: {name}.csv, id: id}}\n")
    experiment(cohorts=["north.yaml", "south.yaml"], variables=["age"], covariates=["sex"])
    script = "import sys, sominfer.cli as c; sys.exit(c.main() + ('torch' in sys.modules))"
    done = subprocess.run([sys.executable, "-c", script, "check", "e.yaml"], capture_output=True)
    assert done.returncode == 2 and b"other codes or units" in done.stderr
    text = " ".join(done.stdout.decode().split())
    for expected in (
        "16 rows of 16 people",
        "age continuous north 1 of 8",
        "north 0 of 8 0 (4), 1 (4) south 0 of 8 1 (4), 2 (4)",
        '"age" has "-1" in row 9 (south: south7)',
        '"sex" seems to have other codes or units in south than in north',
    ):
        assert expected in text.replace("-1.0", "-1")


def test_check_stops_where_training_would(capsys):
    assert main(["check", experiment(noise(20), variables=["a", "bb"])]) == 2
    assert 'no column "bb"' in capsys.readouterr().err


def test_fit_names_a_wild_cell_and_a_persons_repeated_rows():
    table = noise(40).assign(subject=np.arange(40) // 2)
    table.loc[11, "c"] = 5230
    with pytest.warns(si.SominferWarning) as caught:
        si.fit(table, ["a"], ["c"], progress=False, **QUICK)
    people, wild, *_ = (str(w.message) for w in caught if w.category is si.SominferWarning)
    assert '"subject" repeats' in people and '"c" has an extreme value: "5230" in row 11' in wild


@pytest.mark.slow
def test_copies_stay_on_one_side_of_the_split_and_of_every_fold(capsys):
    train(pd.concat([noise(40)] * 3).sample(frac=1, random_state=0))
    assert "80 rows repeat another" in capsys.readouterr().err
    assert load_model(Path("model")).record.people == {"train": 32, "validation": 0, "test": 8}
    for options, expected in (([], (8, 24)), (["--folds", "2"], (40, 120))):
        found = report(*options)
        assert (found["people"], found["rows"]) == expected
        assert "repeat another" in found["flags"][0]


@pytest.mark.slow
def test_an_old_model_that_was_split_through_its_copies_is_not_scored_on_them(monkeypatch):
    monkeypatch.setattr(training, "looked_at", lambda data, _: data)
    train(pd.concat([noise(60), noise(60)[:30]]).assign(id=range(90)), id="id")
    model = si.load("model")
    saved = model._model
    # Like format 1, it knows ids, and has no split or tokens.
    known = with_ids(saved.record, saved.schema, data_at_hand(saved.record, saved.folder))
    saved.record = known.model_copy(update={"split": {}, "tokens": {}})
    found = si.evaluate(model, workers=1)
    left_out = len(found.tables["excluded"])
    assert left_out > 5 and found.predictions["id"].nunique() + left_out == 18


@pytest.mark.slow
def test_training_rows_under_new_ids_are_left_out_of_an_external_table():
    train(noise(40).assign(id=range(40)), id="id", split={"test": 0})
    other = pd.concat([noise(40)[:10], noise(20, seed=1)]).assign(id=range(100, 130))
    other.to_csv("other.csv", index=False)
    report("other.csv")
    assert pd.read_csv("report/tables/excluded.csv")["id"].tolist() == list(range(100, 110))


@pytest.mark.slow
def test_the_report_names_a_wild_cell_and_another_coding_in_a_test_cohort(capsys):
    test = noise(20, seed=1).replace({"smoker": {0: "No", 1: "Yes"}})
    test.loc[3, "a"] = 5230
    table = pd.concat([noise(40).assign(cohort="north"), test.assign(cohort="south")])
    settings = {"split": {"test_cohorts": ["south"]}}
    assert main(["train", experiment(table, **settings), "--out", "model"]) == 2
    assert '"smoker" seems to have other codes or units in south' in capsys.readouterr().err
    train(table, variables=["a", "b", {"name": "smoker", "levels": [0, 1]}], **settings)
    in_training = capsys.readouterr().err
    assert 'values of "a", "smoker" look like' in " ".join(report()["flags"])
    for said in (in_training, " ".join(pd.read_csv("report/tables/warnings.csv")["warning"])):
        assert '"a" has an extreme value: "5230.0" in row 45' in said
        assert '"smoker" seems to have other codes or units in south' in said


@pytest.mark.slow
def test_a_model_from_python_judges_an_external_table_by_what_it_keeps():
    si.fit(noise(40), ["a", "b"], ["smoker"], progress=False, **QUICK).save("model")
    other = noise(20, seed=1)
    other.to_csv("same.csv", index=False)
    assert report("same.csv")["flags"] == []
    other.assign(smoker=other["smoker"] + 1, b=other["b"] * 2.54).to_csv("other.csv", index=False)
    assert 'values of "b", "smoker" look like' in report("other.csv")["flags"][-1]


def test_levels_that_look_the_same_are_one(capsys):
    sites = ["North Clinic", "South", "North\u00a0Clinic", "\u200bSouth"] * 5
    assert main(["check", experiment(noise(20).assign(site=sites), variables=["site"])]) == 0
    assert "site binary" in " ".join(capsys.readouterr().out.split())


def test_the_demos_people_raise_no_alarm(capsys):
    people = [draw_person(np.random.default_rng([0, number])) for number in range(1000)]
    table = pd.DataFrame([{"age": one.age, "sex": one.sex, **one.scores} for one in people])
    assert main(["check", experiment(table, variables=SCORES, covariates=["age", "sex"])]) == 0
    assert "\n0 warnings" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize(("name", "cell", "rows"), [("x", -9, 30), ("x", 99, 30), ("ess", 42, 5)])
def test_a_missing_code_or_an_impossible_value_is_not_trained_on(name, cell, rows):
    real = np.random.default_rng(0).binomial(24, 0.5, 200)
    table = noise(200).assign(**{name: [*[cell] * rows, *real[rows:]]})
    model = si.fit(table, [name], progress=False, **QUICK)
    answers = model.infer(pd.DataFrame({name: [None, cell]}))
    assert answers[name].tolist() == pytest.approx([real[rows:].mean()] * 2, abs=0.2)
    assert answers["flags"][1] == f"{name}: {cell} is taken as unknown"

    meant = si.fit(table, [{"name": name, "bounds": [-9, 99]}], progress=False, **QUICK)
    assert meant.infer(pd.DataFrame({name: [cell]}))[name].item() == cell


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
def test_a_word_for_unknown_is_no_level():
    table = noise(60).assign(sex=["F", "M", "Unknown"] * 20)
    answers = si.fit(table, ["sex"], progress=False, **QUICK).infer(table[:1], ["sex"])
    assert list(answers.filter(like="_p_")) == ["sex_p_F", "sex_p_M"]


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["F", "M", "Male"] * 20, "as different levels"),
        ([*range(60, 100), *range(60_000, 80_000, 1000)], "two units"),
    ],
)
def test_a_column_that_can_be_read_two_ways_is_refused(cells, said):
    with pytest.raises(si.SominferError, match=said):
        si.fit(noise(60).assign(x=cells), ["x"], progress=False, **QUICK)


@pytest.mark.slow
def test_a_patient_column_that_nobody_named_still_keeps_people_apart():
    train(noise(120).assign(patient=np.arange(120) // 3))
    assert load_model(Path("model")).record.people == {"train": 32, "validation": 0, "test": 8}
    found = report()
    assert (found["people"], found["rows"]) == (8, 24)


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["variables=names[:257]", "variables='a', covariates=names"])
def test_too_many_columns_are_refused_before_torch_is_imported(settings):
    script = (
        "import sys, pandas, sominfer as si; names = [f'x{n}' for n in range(8193)]\n"
        f"try: si.fit(pandas.DataFrame(), {settings})\n"
        "except si.SominferError as error: print(error, 'torch' in sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "were given. A model takes" in said and said.endswith("False\n")


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("ess_now_less_before", [-1, -2, -3, *(row % 15 for row in range(97))]),
        ("x", [-9, *(row % 11 - 6 for row in range(99))]),
        ("x", [99, *(50 + row % 36 for row in range(99))]),
        ("x", [0, 0, *range(150, 248)]),
    ],
)
def test_a_value_that_may_be_real_is_kept(name, cells):
    model = si.fit(noise(100).assign(**{name: cells}), [name, "a"], progress=False, **QUICK)
    assert model.infer(pd.DataFrame({name: cells[:1], "a": None}))["given"].item() == name


@pytest.mark.slow
@pytest.mark.parametrize("is_second_visit", [True, False])
def test_equal_ids_in_two_cohorts_are_one_person_if_their_facts_agree(is_second_visit):
    tables = {"north": noise(40), "south": noise(40, seed=1)}
    if is_second_visit:
        tables["south"]["a"] = tables["north"]["a"] + tables["south"]["b"] / 2
    for seed, (name, table) in enumerate(tables.items()):
        ids = range(1, 41)
        table.assign(id=ids).to_csv(f"{name}.csv", index=False)
        for id in ids:
            write_edf(Path(name, f"{id}.edf"), {"C4-M1": "uV"}, seed=100 * seed + id, seconds=4)
        Path(f"{name}.yaml").write_text(f"source: {name}\nlabels: {{table: {name}.csv, id: id}}\n")
        si.ingest(f"{name}.yaml")
    settings = {"variables": ["a", "b"], "modalities": []}
    pooled = si.check(experiment(cohorts=["north.yaml", "south.yaml"], **settings))
    assert f"80 rows of {40 if is_second_visit else 80} people" in pooled.text
    train(None, cohorts=["north.yaml"], **settings)
    assert report("south.yaml")["people"] == (8 if is_second_visit else 40)
