"""One person is one person in training and in every later question, from YAML to report."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_files import write_edf
from ingest_tools import contents

import sominfer as si
from sominfer.cli import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
    pytest.mark.xdist_group("who"),
]

QUICK = {
    "variables": ["bmi"],
    "model": {"orders": 1, "hidden": [4], "encoder_width": 4},
    "training": {"epochs": 1},
    "evaluation": {"bootstrap": 200, "leave_out_modalities": False, "training_shares": []},
}
PEOPLE = range(1, 9)


def cohort(name, recordings, seed, lead="C4-M1", **labels):
    """Writes NAME.csv and NAME.yaml, and ingests them. Only `lead` is named as its EEG."""
    for number, recording in enumerate(recordings):
        write_edf(Path(name, f"{recording}.edf"), {lead: "uV"}, seed=100 * seed + number, seconds=5)
    bmi = np.random.default_rng(seed).normal(27, 4, len(recordings)).round(1)
    pd.DataFrame({"id": recordings, "bmi": bmi}).to_csv(f"{name}.csv", index=False)
    describe(name, lead, **labels)
    assert main(["ingest", f"{name}.yaml"]) == 0


def describe(name, lead="C4-M1", **labels):
    labels = {"table": f"{name}.csv", "id": "id", **labels}
    content = {"source": name, "store": f"{name}.zarr", "channels": {"eeg": lead}, "labels": labels}
    Path(f"{name}.yaml").write_text(json.dumps(content))


def train(*cohorts, **settings):
    content = QUICK | {"cohorts": [f"{name}.yaml" for name in cohorts], "split": {"test": 0}}
    Path("e.yaml").write_text(json.dumps(content | settings))
    assert main(["train", "e.yaml", "--out", "model"]) == 0


def refusal(capsys, *source):
    assert main(["evaluate", "model", *source, "--out", "report", "--folds=1"]) == 2
    return capsys.readouterr().err


def report(*source):
    assert (
        main(["evaluate", "model", *source, "--overwrite", "--out", "report", "--workers=1"]) == 0
    )
    return json.loads(Path("report/report.json").read_text())


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """north and south both number their people from 1. first and second are nights of p1 to p8."""
    folder = tmp_path_factory.mktemp("sites")
    with contextlib.chdir(folder):
        cohort("north", [str(n) for n in PEOPLE], 1)
        cohort("south", [str(n) for n in PEOPLE], 2, lead="Cz")
        cohort("first", [f"p{n}_n1" for n in PEOPLE], 3, person_pattern="{person}_n?")
        cohort("second", [f"p{n}_n2" for n in range(3, 15)], 4, person_pattern="{person}_n?")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(sites, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sites, tmp_path / "sites"))


def test_another_night_of_a_training_person_is_known_by_the_saved_pattern():
    train("first")
    found = report("second.csv", "--signals", "second.zarr")
    excluded = pd.read_csv("report/tables/excluded.csv")["id"]
    assert excluded.tolist() == [f"p{n}_n2" for n in range(3, 9)]
    assert found["people"] == 6 and "6 of 12 people are not scored" in found["flags"][0]


def test_a_second_visit_in_the_same_population_is_left_out():
    for name in ("first", "second"):
        describe(name, person_pattern="{person}_n?", population="clinic")
    train("first")
    assert report("second.yaml")["people"] == 6


@pytest.mark.parametrize("declared", [True, False])
def test_an_external_cohort_with_the_same_numbers_is_scored(declared):
    if declared:
        describe("north", population="n")
        describe("south", "Cz", population="s")
    train("north")
    found = report("south.yaml")
    assert (found["design"], found["people"]) == ("external", 8)
    assert [("labels.population" in flag) for flag in found["flags"]] == [True] * (not declared)


def test_the_training_cohort_under_another_name_is_still_known_by_its_recordings(capsys):
    train("north")
    Path("again.yaml").write_text(Path("north.yaml").read_text())
    assert "nobody is left to score" in refusal(capsys, "again.yaml")


def test_a_pooled_model_knows_each_cohorts_people(capsys):
    train("north", "south")
    assert "nobody is left to score" in refusal(capsys, "south.csv", "--signals", "south.zarr")
    assert report("second.yaml")["people"] == 12


def test_a_test_cohort_is_the_reports_external_validation_without_its_peoples_other_nights():
    for name in ("first", "second"):
        describe(name, person_pattern="{person}_n?", population="clinic")
    train("north", "first", "second", split={"test_cohorts": ["second"]})
    found = report()
    assert (found["design"], found["people"]) == ("external", 12)
    people = found["provenance"]["people"]
    assert people["train"] + people["validation"] == 8 + 2  # north, and p1 and p2


@pytest.mark.parametrize("site", ["north", "south"])
def test_a_pooled_model_reads_each_cohorts_lead_from_a_raw_file(site):
    train("north", "south")
    model = si.load("model")
    sources = si.Dataset(pd.DataFrame({"id": ["3"]}), f"{site}.zarr", "id"), f"{site}/3.edf"
    stored, raw = (model.infer(source, ["bmi"], mark_trained=False) for source in sources)
    pd.testing.assert_frame_equal(raw, stored)


@pytest.mark.parametrize("form", ["encoding", "sheet"])
def test_a_model_reads_its_own_training_table_and_a_plain_one(form):
    table = pd.read_csv("north.csv").assign(Größe=["groß", "klein"] * 4)
    file = "north.csv" if form == "encoding" else "north.xlsx"
    table.to_csv("north.csv", index=False, encoding="cp1252")
    table.to_csv("plain.csv", index=False)
    with pd.ExcelWriter("north.xlsx") as book:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="People", index=False)
    describe("north", table=file, **{form: {"encoding": "cp1252", "sheet": "People"}[form]})
    train("north", variables=["bmi", "Größe"])
    for asked in (file, "plain.csv"):
        found = si.load("model").infer(asked, signals="north.zarr")
        assert found["Größe"].tolist() == table["Größe"].tolist()


@pytest.mark.parametrize("code", ["-9", "-9.0", "-9,00"])
def test_a_missing_code_is_missing_however_and_wherever_it_is_written(code, capsys):
    describe("north", missing={"bmi": [-9]}, rename={"bmi": "index"})
    train("north", variables=["index"])
    capsys.readouterr()
    assert main(["infer", "model", "--known", f"index={code}", "--json"]) == 0
    assert 15 < json.loads(capsys.readouterr().out)["answers"]["index"]["value"] < 40
    assert 15 < si.load("model").infer(pd.DataFrame({"index": [-9.0]}))["index"].item() < 40


def test_pooled_codings_are_told_apart_by_their_columns_or_else_refused():
    for name, column, codes in (("north", "Gender", [1, 2]), ("south", "sex", [2, 1])):
        pd.read_csv(f"{name}.csv").assign(**{column: codes * 4}).to_csv(f"{name}.csv", index=False)
    describe("north", replace={"Gender": {1: "M", 2: "F"}}, rename={"Gender": "sex"})
    describe("south", "Cz", replace={"sex": {1: "F", 2: "M"}})
    train("north", "south", variables=["bmi", "sex"])
    model = si.load("model")
    assert model.infer("north.csv", signals="north.zarr").sex.tolist() == ["M", "F"] * 4
    south = model.infer("south.csv", ["bmi"], signals="south.zarr")
    spelt = pd.read_csv("south.csv").assign(sex=["M", "F"] * 4)
    expected = model.infer(spelt, ["bmi"], signals="south.zarr", id="id")
    assert south.bmi_inferred.tolist() == expected.bmi.tolist()
    with pytest.raises(si.SominferError, match='read "1" in "sex" differently: as F, M'):
        model.infer(known={"sex": 1})


def test_a_clone_trains_to_the_same_bytes_and_reports_the_same(tmp_path, monkeypatch):
    Path("dvc.yaml").write_text("stages: {}")
    pd.read_csv("north.csv")[1:].to_csv("north.csv", index=False)  # a warning names the files
    results = []
    for folder in (Path.cwd(), shutil.copytree(Path.cwd(), tmp_path / "deeper/clone")):
        monkeypatch.chdir(folder)
        train("north", split={"test": 0.3})
        report()
        results.append([contents(folder / "model"), contents(folder / "report")])
    assert results[0] == results[1]


def test_a_draft_keeps_a_relative_path_relative(monkeypatch):
    Path("study").mkdir()
    monkeypatch.chdir("study")
    assert main(["check", "../north", "--labels", "../north.csv", "--out", "c.yaml"]) == 0
    assert {"source: ../north", "  table: ../north.csv"} <= set(
        Path("c.yaml").read_text().split("\n")
    )


def test_a_dataframe_is_recoded_for_a_report_as_its_file_is():
    for name in ("north", "south"):
        pd.read_csv(f"{name}.csv").assign(Gender=[1, 2] * 4).to_csv(f"{name}.csv", index=False)
    describe("north", replace={"Gender": {1: "M", 2: "F"}}, rename={"Gender": "sex"})
    train("north", variables=["bmi", "sex"])
    table = pd.read_csv("second.csv").assign(Gender=[1, 2] * 6)
    table.to_csv("second.csv", index=False)
    Path("north.csv").unlink()  # so that no baseline is trained
    from_file, from_frame = (
        si.evaluate("model", rows, signals="second.zarr", workers=1).predictions
        for rows in ("second.csv", table)
    )
    assert from_frame.query("variable == 'sex'")["truth"].tolist() == ["M", "F"] * 6
    pd.testing.assert_frame_equal(from_frame, from_file)
