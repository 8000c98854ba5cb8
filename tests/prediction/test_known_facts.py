"""Known facts are read by one rule, and a value in doubt is flagged in its row or refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_files import stored_cohort

import sominfer as si
from sominfer.cli import main

pytestmark = [
    pytest.mark.xdist_group("facts"),
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
]
FORMAT_2 = Path(__file__).parents[1] / "formats/2"
QUICK = {"model": {"orders": 1}, "training": {"epochs": 1}, "progress": False}


def people(rows, seed):
    random = np.random.default_rng(seed)
    table = {
        "age": random.normal(55, 11, rows).round(),
        "male": random.integers(0, 2, rows),
        "weight_kg": random.lognormal(4.4, 0.2, rows).round(1),
        "height": random.normal(170, 9, rows).round(),
        "spo2": random.normal(94, 1.5, rows).round(1),
        "pain": random.normal(50, 12, rows).round(1),
    }
    return pd.DataFrame(table)


@pytest.fixture(scope="module")
def model():
    variables = ["weight_kg", "height", "spo2", {"name": "pain", "binarize": "mean"}]
    return si.fit(people(60, 0), variables, ["age", "male"], **QUICK)


def test_clean_rows_are_not_flagged_though_some_lie_beyond_the_training_range(model):
    new, seen = people(200, 1), people(60, 0)
    assert ((new < seen.min()) | (new > seen.max())).any(axis=1).sum() > 15
    assert model.infer(new, method="forward")["flags"].isna().all()


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("age", 12),
        ("age", 0.1),
        ("height", 0.01),
        ("height", 1 / 2.54),
        ("weight_kg", 2.2),
        ("weight_kg", 1 / 2.2),
        ("spo2", 0.01),
        ("pain", 0.1),
    ],
)
def test_every_row_of_a_column_in_another_unit_is_flagged(model, name, factor):
    table = people(20, 1)
    table[name] *= factor
    assert model.infer(table, method="forward")["flags"].str.startswith(f"{name}: ").all()


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("age", "Age (months)"),
        ("age", "age_days"),
        ("age", "AgeInWeeks"),
        ("weight_kg", "weight_lb"),
        ("weight_kg", "Weight [lbs]"),
        ("weight_kg", "weight"),
        ("height", "height_in"),
        ("spo2", "SpO2 (fraction)"),
    ],
)
def test_a_header_with_another_unit_is_refused_in_every_form(model, tmp_path, name, header):
    table = people(2, 1).rename(columns={name: header})
    table.to_csv(tmp_path / "t.csv", index=False)
    for data, known in ((table, None), (tmp_path / "t.csv", None), (None, {header: 60})):
        with pytest.raises(si.SominferError, match=f'may be "{name}" in another unit'):
            model.infer(data, known=known)
    if name != "age":
        assert name not in model.infer(table, [name]).given[0]
    assert name in model.infer(table.assign(**{name: people(2, 1)[name]})).given[0]


@pytest.mark.parametrize(
    ("name", "header", "is_used"),
    [
        ("age", "Age (years)", True),
        ("age", "age_yrs", True),
        ("weight_kg", "Weight (kg)", True),
        ("spo2", "SpO2 (%)", True),
        ("pain", "Pain score", True),
        ("spo2", "spo2_min", False),
        ("spo2", "SpO2 (REM)", False),
        ("pain", "pain_s1", False),
    ],
)
def test_only_a_header_with_one_reading_is_taken_for_a_name(model, name, header, is_used):
    given = model.infer(people(1, 1).rename(columns={name: header})).given.item()
    assert (name in given.split("; ")) == is_used


def test_a_covariate_of_two_codes_takes_yes_and_no_and_refuses_a_third(model):
    table = people(2, 1).assign(male=[1, 0], height=None)
    assert model.infer(table.assign(male=["Yes", "no"])).equals(model.infer(table))
    with pytest.raises(si.SominferError, match="knows it as 0 or 1"):
        model.infer(table.assign(male=[1, 2]))


@pytest.mark.parametrize("kind", ["variables", "covariates"])
def test_a_clean_column_that_is_mostly_zero_is_not_flagged(kind):
    table = people(600, 0).assign(dose=lambda t: (t.age > 68) * t.pain)
    names = {"variables": ["height"], "covariates": []}
    names[kind] = [*names[kind], "dose"]
    model = si.fit(table[:300], **names, **QUICK)
    assert model.infer(table[300:], method="forward")["flags"].isna().all()


def test_a_level_that_training_pooled_is_flagged():
    table = people(60, 0).assign(site=["a", "b"] * 29 + ["c", "d"])
    model = si.fit(table, ["pain"], ["site"], **QUICK)
    flags = model.infer(pd.DataFrame({"site": ["c", "a"]}))["flags"]
    assert flags.tolist() == ["site: c is not a level that training kept", None]


def test_an_old_models_horizon_past_its_follow_up_is_flagged_where_it_is_answered():
    """This model's follow-up ends at 12.55 years."""
    model = si.load(FORMAT_2 / "models/npn-summary")
    [outcome] = [column for column in model._model.schema.variables if column.survival]
    vars(outcome.survival)["horizons"] = (2.0, 20.0)
    asked = pd.DataFrame({"years": [1, None, 3], "died": [1, None, None]})
    flags = model.infer(asked)["flags"]
    assert flags.str.contains("20 is past the training rows' follow-up").tolist() == [0, 1, 1]
    assert flags.str.contains("years: 3 is taken as unknown").tolist() == [0, 0, 1]


def write_cohort(folder, name, table, **labels):
    table = table.assign(id=[f"{name}{n}" for n in range(len(table))])
    seeds = {id: ord(name[0]) * 100 + n for n, id in enumerate(table.id)}
    block = json.dumps({"id": "id", **labels})[1:-1]
    return stored_cohort(folder, name, seeds, table.to_csv(index=False), block).name


def write_experiment(folder, cohorts, variables):
    content = {"cohorts": cohorts, "variables": variables, "modalities": [], "split": {"test": 0}}
    (folder / "e.yaml").write_text(json.dumps(content | {"training": {"epochs": 1}}))
    return str(folder / "e.yaml")


def test_a_table_to_be_scored_with_another_unit_in_its_header_is_refused(model):
    with pytest.raises(si.SominferError, match='"weight_lb" may be "weight_kg" in another unit'):
        si.evaluate(model, people(40, 1).rename(columns={"weight_kg": "weight_lb"}), workers=1)


@pytest.mark.slow
def test_a_pooled_cohort_with_another_unit_in_its_header_is_refused(tmp_path, capsys):
    north = write_cohort(tmp_path, "north", people(8, 0))
    south = write_cohort(tmp_path, "south", people(8, 1).rename(columns={"weight_kg": "weight_lb"}))
    experiment = write_experiment(tmp_path, [north, south], ["weight_kg", "height"])
    assert main(["train", experiment, "--out", str(tmp_path / "model")]) == 2
    assert 'south: "weight_lb" may be "weight_kg" in another unit' in capsys.readouterr().err


@pytest.mark.slow
def test_a_code_that_is_also_a_level_is_never_read_in_two_ways(tmp_path):
    table = people(12, 0).assign(smoker=[1, 2] * 6, vital=[0, 1, 1] * 4)
    replace = {"smoker": {"1": "0", "2": "1"}, "vital": {"0": "1", "1": "0"}}
    cohort = write_cohort(tmp_path, "c", table, replace=replace, rename={"vital": "dead"})
    experiment = write_experiment(tmp_path, [cohort], ["smoker", "dead", "pain"])
    assert main(["train", experiment, "--out", str(tmp_path / "model")]) == 0
    model = si.load(tmp_path / "model")
    assert model.infer(table[:2])[["smoker", "dead"]].to_numpy().tolist() == [[0, 1], [1, 0]]
    assert model.infer(known={"vital": 0}).dead.item() == 1
    assert model.infer(known={"dead": 0}).dead.item() == 0
    with pytest.raises(si.SominferError, match="both a code of the training table and a level"):
        model.infer(pd.DataFrame({"smoker": [0, 1]}))
