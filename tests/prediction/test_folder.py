"""A colleague has a model, a folder of recordings and a workbook, and nothing else."""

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
    pytest.mark.xdist_group("folder"),
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
]
THEIR_LEADS = {"EEG C3-A2": "uV", "EKG": "mV", "Flow": ""}
SHEET = {
    "Patient no": [3, 1, 7],
    "Gender": ["Female", "male", "Female"],
    "Age (years)": [61, -9, 55],
    "Smoker": ["Yes", "No", "No"],
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """People 1 to 8 have two nights each. The colleague's are numbered alike, and are others."""
    folder, random = tmp_path_factory.mktemp("folder"), np.random.default_rng(0)
    table = pd.DataFrame({"id": range(1, 17), "who": [f"p{n // 2}" for n in range(16)]}).assign(
        sex=["F", "M"] * 8,
        age=np.linspace(40, 70, 16),
        smoker=[0, 0, 1, 1] * 4,
        bmi=random.normal(27, 4, 16).round(1),
    )
    table.to_csv(folder / "ours.csv", index=False)
    for number in table.id:
        write_edf(folder / f"ours/{number}.edf", seed=number)
    for number in (1, 2, 3):
        write_edf(folder / f"theirs/PSG_{number:03}.edf", THEIR_LEADS, seed=50 + number)
    cohort = {"source": "ours", "store": "store", "channels": {"eeg": ["C4-M1"]}}
    cohort["labels"] = {"table": "ours.csv", "id": "id", "person": "who"}
    experiment = {"cohorts": ["c.yaml"], "variables": ["bmi", "smoker"], "split": {"test": 0.25}}
    experiment |= {"covariates": ["age", "sex"], "model": {"orders": 1}, "training": {"epochs": 2}}
    (folder / "c.yaml").write_text(json.dumps(cohort))
    (folder / "e.yaml").write_text(json.dumps(experiment))
    assert main(["ingest", str(folder / "c.yaml"), "--workers", "1"]) == 0
    assert main(["train", str(folder / "e.yaml"), "--out", str(folder / "model")]) == 0
    return folder


@pytest.fixture
def infer(built, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "here"))
    pd.DataFrame(SHEET).to_excel("sheet.xlsx", index=False)

    def run(*arguments, status=0, out="filled.csv"):
        capsys.readouterr()
        assert main(["infer", "model", *arguments, "--out", out]) == status
        said = capsys.readouterr().err
        return said if status == 2 else (pd.read_csv(out), said)

    return run


def test_leads_ids_and_codes_are_found_and_each_answer_is_that_of_its_own_night(infer):
    filled, said = infer("theirs", "--labels", "sheet.xlsx")
    print(said, filled.T)
    assert filled.recording.fillna("").tolist() == ["PSG_003", "PSG_001", "", "PSG_002"]
    assert filled.Gender.tolist()[:3] == SHEET["Gender"] and filled.Smoker[0] == "Yes"
    for expected in (
        '"EEG C3-A2" stands in for eeg, though the model was trained on C4-M1',
        '"Patient no" names 2 recordings as "PSG_{id:03}"',
        'sex from "Gender"',
        "male as M",
        "Yes as 1",
        '"-9" in row 3, which is taken as unknown',
        "no recording for 7",
        "no row for 1 recording",
    ):
        assert expected in said
    model = si.load("model")
    facts = [{"age": 61, "sex": "F", "smoker": 1}, {"sex": "M", "smoker": 0}, None, {}]
    for row in (0, 1, 3):
        night = f"theirs/{filled.recording[row]}.edf"
        alone = model.infer(night, known=facts[row], channels={"eeg": "EEG C3-A2"})
        assert filled.bmi[row] == pytest.approx(alone.bmi.item(), rel=1e-4)
    assert filled.bmi.nunique() == 4 and "yes" not in set(filled.trained_on)
    in_python = model.infer("theirs", labels="sheet.xlsx")
    np.testing.assert_allclose(in_python.bmi, filled.bmi, rtol=1e-6)


def test_a_folder_alone_gets_a_row_for_each_night_that_can_be_read(infer):
    Path("theirs/broken.edf").write_bytes(b"not a recording")
    for _ in range(2):  # earlier answers in the folder are no label table
        filled, said = infer("theirs", status=1, out="theirs/filled.csv")
        assert filled.id.tolist() == ["PSG_001", "PSG_002", "PSG_003"]
        assert filled.bmi.notna().all() and "broken" in said and "Labels: none" in said


@pytest.mark.parametrize(
    ("change", "flags", "said"),
    [
        ({"Gender": [1, 2, 1]}, [], "the model knows it as F, M"),
        ({"Smoker": [1, 2, 2]}, [], "the model knows it as 0, 1"),
        ({"Patient no": [3, 3, 1]}, ["--id", "Patient no"], "more than once"),
        ({"Patient no": list("abc")}, [], "Give --id"),
        ({}, ["--channel", "eeg=Oz"], "No recording has Oz"),
    ],
)
def test_what_cannot_be_guessed_is_refused_with_its_remedy(infer, change, flags, said):
    pd.DataFrame(SHEET | change).to_excel("sheet.xlsx", index=False)
    assert said in infer("theirs", "--labels", "sheet.xlsx", *flags, status=2)


def test_the_people_of_training_are_marked_and_those_held_out_are_not(infer):
    marks = infer("c.yaml")[0].set_index("id").sort_index()
    assert marks.trained_on.value_counts().to_dict() == {"yes": 12, "no": 4}
    assert (marks.groupby("who").trained_on.nunique() == 1).all()
    expected = marks.trained_on.tolist()
    assert infer("ours.csv")[0].trained_on.tolist() == expected
    assert infer("store", "--labels", "ours.csv")[0].trained_on.tolist() == expected
    table = pd.read_csv("ours.csv")
    assert si.load("model").infer(table, mark_trained=True).trained_on.tolist() == expected
    # With other names and no table, only the samples can tell.
    for file in list(Path("ours").iterdir()):
        file.rename(file.with_stem(f"x{int(file.stem):02}"))
    assert infer("ours")[0].trained_on.tolist() == expected


def test_an_equal_id_alone_is_no_proof_in_a_folder(infer):
    known = infer("c.yaml")[0].query("trained_on == 'yes'").who.iloc[0]
    pd.DataFrame({"id": [1, 2], "who": [known, "q"]}).to_csv("theirs/people.csv", index=False)
    assert infer("theirs")[0].trained_on.tolist() == ["maybe", "no", "no"]
