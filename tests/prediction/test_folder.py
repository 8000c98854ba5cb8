"""A colleague has a model, a folder of recordings and a workbook, and nothing else."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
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
        assert main(["infer", "model", *arguments, "--overwrite", "--out", out]) == status
        said = capsys.readouterr().err
        return said if status == 2 else (pd.read_csv(out), said)

    return run


def test_leads_ids_and_codes_are_found_and_each_answer_is_that_of_its_own_night(infer):
    filled, said = infer("theirs", "--labels", "sheet.xlsx")
    assert filled.recording.fillna("").tolist() == ["PSG_003", "PSG_001", "", "PSG_002"]
    assert filled.Gender.tolist()[:3] == SHEET["Gender"] and filled.Smoker[0] == "Yes"
    assert '"Patient no" names 2 recordings as "PSG_{id:03}"' in said
    assert filled.given.tolist() == [
        "eeg; ecg; breathing; waves; smoker; age; sex",
        "eeg; ecg; breathing; waves; smoker; sex",
        "smoker; age; sex",
        "eeg; ecg; breathing; waves",
    ]
    assert "eeg: it is not a lead that training had" in filled["flags"][0]
    assert "age: -9 is taken as unknown" in filled["flags"][1]
    assert filled["flags"][2] == "recording: there is none"
    assert "sex: this covariate is not given" in filled["flags"][3]
    model = si.load("model")
    facts = [{"age": 61, "sex": "F", "smoker": 1}, {"sex": "M", "smoker": 0}, None, {}]
    for row in (0, 1, 3):
        night = f"theirs/{filled.recording[row]}.edf"
        alone = model.infer(night, known=facts[row], channels={"eeg": "EEG C3-A2"})
        assert filled.bmi[row] == pytest.approx(alone.bmi.item(), rel=1e-4)
        assert "not a lead" not in str(alone["flags"].item())
    assert filled.bmi.nunique() == 4 and "yes" not in set(filled.trained_on)
    in_python = model.infer("theirs", labels="sheet.xlsx")
    np.testing.assert_allclose(in_python.bmi, filled.bmi, rtol=1e-6)


def test_a_folder_alone_gets_a_row_for_each_night_and_no_answer_for_a_broken_one(infer):
    Path("theirs/broken.edf").write_bytes(b"not a recording")
    for _ in range(2):  # earlier answers in the folder are no label table
        filled, said = infer("theirs", status=1, out="theirs/filled.csv")
        assert filled.id.tolist() == ["PSG_001", "PSG_002", "PSG_003", "broken"]
        assert filled.bmi.notna().tolist() == [True, True, True, False]
        assert "recording: it was set aside" in filled["flags"][3] and "Labels: none" in said


@pytest.mark.parametrize(
    ("change", "flags", "said"),
    [
        ({"Gender": [1, 2, 1]}, [], "Valid: F, M"),
        ({"Smoker": [1, 2, 2]}, [], "Valid: 0, 1"),
        ({"Patient no": [3, 3, 1]}, ["--id", "Patient no"], "both name the recording"),
        ({"Patient no": list("abc")}, [], "Give --id"),
        ({"Age (years)": None, "Age (months)": 700}, [], "in another unit"),
        ({}, ["--channel", "eeg=Oz"], 'no usable channel "Oz"'),
    ],
)
def test_what_cannot_be_guessed_is_refused_with_its_remedy(infer, change, flags, said):
    pd.DataFrame(SHEET | change).dropna(axis=1).to_excel("sheet.xlsx", index=False)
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


def test_a_row_whose_recording_was_set_aside_says_so_beside_a_store_too(infer):
    Path("theirs/PSG_007.edf").write_bytes(b"not a recording")
    in_folder = infer("theirs", "--labels", "sheet.xlsx", status=1)[0].iloc[2]
    pd.DataFrame(SHEET).assign(id=["PSG_003", "PSG_001", "PSG_007"]).to_csv("t.csv", index=False)
    si.ingest("theirs", "theirs.zarr")
    in_table = infer("t.csv", "--signals", "theirs.zarr")[0].iloc[2]
    assert in_folder["flags"] == in_table["flags"] == "recording: it was set aside"
    assert in_folder.bmi == pytest.approx(in_table.bmi, rel=1e-5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_question_leaves_no_features_behind(built, tmp_path, number):
    for night in range(100):
        (tmp_path / f"{night}.edf").symlink_to(built / "theirs/PSG_001.edf")
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "sominfer", "infer", built / "model", tmp_path]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        while not list(temporary.glob("sominfer-*/store/*/eeg")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    deadline = time.monotonic() + (30 if number == signal.SIGKILL else 0)
    while list(temporary.glob("sominfer-*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert process.returncode in (128 + number, -number) and not list(temporary.glob("sominfer-*"))
