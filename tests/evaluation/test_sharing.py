"""A model's folder, an encoder's, and the pages hold nothing about one person."""

import contextlib
import hashlib
import itertools
import json
import re
from datetime import date
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from cohort_files import USUAL, write_edf
from safetensors.numpy import load_file

import sominfer as si
from sominfer.cli import main
from sominfer.prediction.tokens import _row_tokens

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
    pytest.mark.xdist_group("sharing"),
]

NAME, DAY, AGE, MASS, SLIP = "Zeldaquux", date(1993, 7, 19), 103.25, 61.375, 7351.5
# Two people have each rare thing, so that one is trained on and the other is scored.
IDS = [f"mrn{7304000 + 37 * number}" for number in range(60)]
TRAINED, SCORED = 0, 59
SHARED = ["model/*", "encoder/*", "*/report.html", "*/*.json", "explanation/*", "*/plots/*"]


def write_recording(file, seed, channels):
    write_edf(file, channels, seed, seconds=30)
    edf = edfio.read_edf(file, lazy_load_data=False)
    edf.patient = edfio.Patient(code=file.stem, name=NAME, birthdate=DAY)
    edf.recording = edfio.Recording(startdate=DAY, investigator_technician_code=NAME)
    edf.write(file)


def labels():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": IDS, "cohort": ["north"] * 40 + ["south"] * 20})
    table["site"] = random.choice(["east", "west"], 60)
    table["age"] = random.uniform(55, 80, 60).round(2)
    table["mass"] = random.normal(28, 4, 60).round(3)
    table["visit"] = random.choice(["2020-01-06", "2020-01-07"], 60)
    table["note"] = "none"
    for row in (TRAINED, SCORED):
        table.loc[row, ["site", "age", "mass"]] = f"{NAME} {row}", AGE, MASS
        table.loc[row, ["visit", "note"]] = DAY.isoformat(), f"Ask {NAME}"
    table.loc[[1, 58], "mass"] = table.loc[55, "age"] = SLIP
    table.loc[57, "mass"] = None
    return table


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Everything lies in a folder with the name, and one recording in another."""
    home = tmp_path_factory.mktemp("sharing") / NAME
    home.mkdir()
    with contextlib.chdir(home):
        for seed, id in enumerate(IDS[:-4] + IDS[-3:]):
            channels = {"C4-M1": "uV"} | ({"Airflow": ""} if seed == TRAINED else {})
            write_recording(Path("edf", NAME * (seed == TRAINED), f"{id}.edf"), seed, channels)
        write_recording(Path(f"edf/{NAME}.edf"), 98, {"C4-M1": "uV"})
        Path(f"edf/{NAME}_{DAY}.edf").write_bytes(b"not a recording")
        for seed in (100, 101, 102):
            write_recording(Path(f"archive/{NAME}{seed}.edf"), seed, USUAL)
        labels().rename(columns={"cohort": "half"}).to_csv("labels.csv", index=False)
        for half in ("north", "south"):
            labels().query(f"cohort == '{half}'").to_csv(f"{half}.csv", index=False)
            block = {"table": f"{half}.csv", "id": "id", "replace": {"note": {f"Ask {NAME}": "x"}}}
            cohort = {"source": "edf", "store": "store.zarr", "labels": block}
            Path(f"{half}.yaml").write_text(json.dumps(cohort))
        experiment = {
            "cohorts": [str(home / "north.yaml"), str(home / "south.yaml")],
            "variables": ["mass"],
            "covariates": ["age", "site", "visit"],
            "pretrained_encoder": str(home / "encoder"),
            "split": {"test_cohorts": ["south"]},
            "model": {"orders": 1, "hidden": [4]},
            "training": {"epochs": 1},
            "evaluation": {
                "bootstrap": 200,
                "training_shares": [],
                "groups": ["site", "age", "note"],
            },
        }
        Path("e.yaml").write_text(json.dumps(experiment))
        si.ingest("archive", "archive.zarr")
        for command in (
            "ingest north.yaml --allow-set-aside",
            f"pretrain {home}/archive.zarr --epochs 1 --out encoder",
            "train e.yaml --out model",
            "evaluate model --workers 1 --out report",
            "evaluate model labels.csv --signals store.zarr --workers 1 --out external",
            "explain model --out explanation",
        ):
            assert main(command.split()) == 0
    return home


def shared_files(home):
    files = {file for pattern in SHARED for file in home.glob(pattern) if file.is_file()}
    return sorted(file for file in files if file.parent.suffix != ".zarr")


def test_no_name_id_date_or_value_is_in_what_is_shared(made):
    secrets = [NAME, DAY.isoformat(), DAY.strftime("%d.%m.%y"), *IDS, *map(str, (AGE, MASS, SLIP))]
    for id, algorithm in itertools.product(IDS, ("md5", "sha1", "sha256", "blake2b")):
        secrets.append(hashlib.new(algorithm, id.encode()).hexdigest()[:12])
    assert len(shared_files(made)) > 20
    for file in shared_files(made):
        text = file.read_bytes().decode(errors="ignore").casefold()
        text = re.sub(r'\s(d|transform|x|y)="[^"]*"', "", text)  # a drawing's coordinates
        if file.suffix not in (".pdf", ".png"):
            found = [
                one for one in secrets if re.search(rf"(?<![\d.]){re.escape(one.casefold())}", text)
            ]
            assert not found, file


def test_no_weight_is_one_persons_value_and_a_signal_that_one_has_is_not_read(made):
    for weight in load_file(made / "model/weights.safetensors").values():
        assert not np.isin(weight, [AGE, MASS, SLIP]).any()
    model = si.load(made / "model")
    assert "breathing" not in repr(model)
    stored = si.Dataset(labels()[:1], made / "store.zarr", "id")
    assert stored.modalities[1] == "breathing"
    assert model.infer(stored, mark_trained=True)["trained_on"].item() == "yes"


def test_the_tables_that_are_for_ids_and_cells_have_them(made):
    assert IDS[SCORED] in (made / "report/predictions.csv").read_text()
    assert NAME in (made / "report/tables/excluded.csv").read_text()
    assert str(SLIP) in (made / "report/tables/warnings.csv").read_text()
    assert 'values of "age"' in json.loads((made / "report/report.json").read_text())["flags"][0]


def test_every_method_is_scored_on_the_same_rows_whatever_it_would_take_for_a_slip(made):
    answers = pd.read_csv(made / "report/predictions.csv")
    errors = pd.read_csv(made / "report/tables/metrics.csv").query("metric == 'mae'")
    assert MASS in answers["truth"].tolist()
    for method, error in zip(errors["method"], errors["value"], strict=True):
        assert error == pytest.approx((answers[method] - answers["truth"]).abs().mean())


def test_the_page_draws_groups_of_people_and_the_figure_each_row(made):
    def dots(text):
        return len(re.findall(r'<use xlink:href="#[mC]\w+"', text))

    page = (made / "report/report.html").read_text()
    [chart] = re.findall(r'aria-label="The model.s answers against.*?</svg>', page, re.DOTALL)
    assert 1 <= dots(chart) <= 17 // 5
    assert dots((made / "report/figures/predicted.svg").read_text()) == 17


def test_other_ids_on_the_same_rows_leave_no_trace_but_the_tables_hash(tmp_path):
    """So nothing in the folder can be tested against a guessed id, however it is hashed."""
    saved = []
    for prefix in ("a", "b"):
        table = labels()[2:50].assign(id=[f"{prefix}{number:02}" for number in range(48)])
        model = si.fit(si.Dataset(table, id="id"), ["mass"], ["age"], training={"epochs": 1})
        model.save(tmp_path / prefix)
        manifest = json.loads((tmp_path / prefix / "model.json").read_text())
        del manifest["manifest_sha256"], manifest["training"]["hashes"]["table"]
        saved.append(manifest)
    assert saved[0] == saved[1]


def test_trying_every_possible_row_does_not_find_the_training_rows(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(200, size=(40, 2)), columns=["a", "b"])
    si.fit(table, ["a", "b"], training={"epochs": 1}, progress=False).save(tmp_path)
    model = si.load(tmp_path)._model
    possible = si.Dataset(pd.DataFrame(itertools.product(range(200), repeat=2), columns=["a", "b"]))
    tokens = _row_tokens(possible, model.schema, model.record.token_space)
    assert np.isin(tokens, model.record.tokens["train"]).sum() > 10 * len(table)


def test_a_path_through_home_is_saved_without_the_users_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / NAME))
    table = tmp_path / NAME / "labels.csv"
    table.parent.mkdir()
    labels()[2:50].to_csv(table, index=False)
    settings = {"table": str(table), "variables": ["mass"], "training": {"epochs": 1}}
    table.with_name("e.yaml").write_text(json.dumps(settings))
    assert (
        main(["train", str(table.with_name("e.yaml")), "--out", str(tmp_path / "scratch/m")]) == 0
    )
    assert NAME not in (tmp_path / "scratch/m/model.json").read_text()
    assert len(si.evaluate(tmp_path / "scratch/m", folds=1, training_shares=[]).predictions) == 10
