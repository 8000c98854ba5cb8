import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohort_files import USUAL, write_edf
from ingest_tools import noise, save_edf
from matplotlib.image import imread

import sominfer as si
from sominfer.cli import main

pytestmark = pytest.mark.xdist_group("night")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The size of a night's signals tells its bmi, so that the model has cause to read them."""
    folder, bmi = tmp_path_factory.mktemp("lab"), np.r_[27, np.linspace(20, 34, 29)]
    for number in range(30):
        write_edf(folder / f"edf/n{number}.edf", seed=number, seconds=65, gain=bmi[number] / 27)
    table = pd.DataFrame({"id": [f"n{number}" for number in range(30)], "sex": ["F", "M"] * 15})
    table = table.assign(age=np.random.default_rng(0).uniform(40, 70, 30), bmi=bmi)
    data = si.Dataset(table, si.ingest(folder / "edf", out=folder / "store"), "id")
    model = si.fit(data, ["sex", "age", "bmi"], model={"orders": 1}, training={"epochs": 5})
    model.save(folder / "model")
    return folder


@pytest.fixture
def ask(lab, capsys):
    def run(source, *flags, status=0):
        assert main(["infer", *map(str, (lab / "model", lab / source, *flags))]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in flags else out

    return run


@pytest.mark.slow
def test_a_raw_8_hour_edf_gives_the_same_answer_as_through_the_store(ask, lab, tmp_path):
    write_edf(file := tmp_path / "night.edf", seconds=8 * 3600, seed=50)
    raw = ask(file, "--known", "age=63", "--json")["answers"]
    si.ingest(file, out=tmp_path / "store")
    (tmp_path / "t.csv").write_text("id,age,sex,bmi\nnight,63,,\n")
    ask(tmp_path / "t.csv", "--signals", tmp_path / "store", "--out", tmp_path / "filled.csv")
    stored = pd.read_csv(tmp_path / "filled.csv").iloc[0]
    found = [raw["sex"]["probabilities"]["F"], *(raw["bmi"][k] for k in ("value", "low", "high"))]
    expected = stored[["sex_p_F", "bmi", "bmi_low", "bmi_high"]].tolist()
    assert found == pytest.approx(expected, rel=1e-6)
    other = ask("edf/n0.edf", "--known", "age=63", "--json")["answers"]
    assert other["bmi"]["value"] != pytest.approx(raw["bmi"]["value"], rel=1e-4)


def test_each_unknown_is_printed_with_its_probability_or_interval(ask):
    sex, bmi, *rest = ask("edf/n0.edf", "--known", "Age=63", "--next", "bmi").splitlines()
    assert sex.startswith("sex ") and "%, M " in sex
    assert bmi.startswith("bmi ") and "90% interval" in bmi
    assert "variance of bmi" in rest[1] and rest[2].startswith("sex")
    assert rest[-1] == "For research, not for diagnosis."


def test_a_missing_channel_poor_quality_and_an_odd_value_are_flagged(ask, tmp_path):
    channels = {label: unit for label, unit in USUAL.items() if label != "ECG"}
    write_edf(tmp_path / "n.edf", channels, seconds=60, flat_from=20)
    reply = ask(tmp_path / "n.edf", "--known", "age=630", "sex=F", "--json")
    printed = ask(tmp_path / "n.edf", "--known", "age=630", "sex=F")
    assert reply["given"] == ["eeg", "breathing", "waves", "sex"]
    assert "Given: eeg, breathing, waves, sex." in printed
    for flag in (
        "ecg: there is no usable channel",
        "eeg: under half of it is usable",
        "age: 630 is taken as unknown",
    ):
        assert flag in reply["flags"] and flag in printed and flag in " ".join(reply["warnings"])


def test_a_channel_can_be_named(ask, tmp_path):
    write_edf(tmp_path / "n.edf", {"Cz": "uV", "ECG": "mV", "Airflow": ""}, seconds=65)
    named = ask(tmp_path / "n.edf", "--channel", "eeg=Cz", "--json")
    assert named["answers"] == ask("edf/n0.edf", "--json")["answers"]


def test_the_night_is_drawn(ask, tmp_path):
    ask("edf/n0.edf", "--plot", tmp_path / "night.png")
    assert imread(tmp_path / "night.png").std() > 0.1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--known", "aeg=63"], 'Did you mean "age"? Valid: sex, age, bmi.'),
        (["--known", "sex=other"], "Valid: F, M."),
        (["--known", "age=old"], "not a usable number"),
        (["--known", "age"], "NAME=VALUE"),
        (["--known", "age=1", "age=2"], "given twice"),
        (["--channel", "eeg=Cz"], 'no usable channel "Cz"'),
        (["--id", "x"], "goes with a table"),
        (["--stages", "5=dream"], '"dream" is not known'),
    ],
)
def test_a_mistake_gets_its_remedy(ask, flags, message):
    assert message in ask("edf/n0.edf", *flags, status=2)


def test_a_store_of_another_recipe_is_refused(ask, lab, tmp_path):
    (tmp_path / "features.yaml").write_text("eeg: {window_s: 4}")
    (tmp_path / "c.yaml").write_text(f"source: {lab}/edf/n0.edf\nfeatures: features.yaml")
    store = si.ingest(tmp_path / "c.yaml").store
    (tmp_path / "t.csv").write_text("id,age\nn0,63\n")
    assert "eeg.window_s is 4.0, not 2.0" in ask(tmp_path / "t.csv", "--signals", store, status=2)


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"numpy", "pydantic", "torch", "mne", "dask"}),
        (["infer", "model", "edf/n0.edf"], {"pytorch_lightning", "mne", "dask", "zarr"}),
    ],
)
@pytest.mark.slow
def test_a_command_imports_only_what_it_needs(lab, arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "sominfer", *arguments]
    said = subprocess.run(command, cwd=lab, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "argparse" in imported and not imported & unneeded


def test_a_trace_that_training_never_had_is_ignored_raw_and_stored(ask, lab, tmp_path):
    write_edf(tmp_path / "n.edf", USUAL | {"Thorax": ""}, seconds=65)
    assert ask(tmp_path / "n.edf", "--json")["answers"] == ask("edf/n0.edf", "--json")["answers"]
    model, row = si.load(lab / "model"), pd.DataFrame({"id": ["n"], "age": 50, "sex": "F"})
    more = si.Dataset(row, si.ingest(tmp_path / "n.edf", out=tmp_path / "store"), "id")
    usual = si.Dataset(row.assign(id="n0"), lab / "store", "id")
    tables = [model.infer(data, ["bmi"], mark_trained=False) for data in (more, usual)]
    pd.testing.assert_frame_equal(*tables)


def test_signals_unlike_those_of_training_are_flagged(ask, tmp_path):
    drift = np.cumsum(noise(65, size=1))
    file = save_edf(tmp_path / "n.edf", 128, EEG=drift, ECG=noise(65, size=80))
    assert "eeg: it is unlike the training nights'" in ask(file, "--json")["flags"]


@pytest.mark.slow
def test_a_real_night_has_the_same_leads_alone_and_in_a_folder(shared, tmp_path):
    """The model's cohort names its leads, and the night has other labels for two of them."""
    leads = {"C4-M1": "uV", "Flow": "", "Belt": ""}
    for number in range(12):
        write_edf(tmp_path / f"edf/{number}.edf", leads, seed=number, gain=1 + number / 12)
    cohort = "source: edf\nchannels: {eeg: C4-M1, airflow: Flow, thorax: Belt}\n"
    (tmp_path / "c.yaml").write_text(cohort)
    table = pd.DataFrame({"id": range(12), "ahi": np.linspace(5, 40, 12)})
    data = si.Dataset(table, si.ingest(tmp_path / "c.yaml"), "id")
    model = si.fit(data, ["ahi"], model={"orders": 1}, training={"epochs": 2})
    (tmp_path / "new").mkdir()
    night = shutil.copy(shared / "data/psg-samples/Osas2002.edf", tmp_path / "new")
    alone, in_folder = model.infer(night), model.infer(tmp_path / "new")
    assert "breathing" in alone.given.item() and "no usable" not in str(alone["flags"].item())
    pd.testing.assert_frame_equal(alone, in_folder[alone.columns], rtol=1e-5)
