"""One question gets one table of answers, whatever its form, by command and by Python."""

import io
import json
import shutil
from contextlib import redirect_stdout

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sleep_files import STAGES, write_night

import sominfer as si
from sominfer.cli import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("one_way"),
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
]
VARIABLES = ["sex", "pulse", "grade", "smoker"]
CODES = {"W": 0, "R": 1, "N1": 2, "N2": 3, "N3": 4}
MEANINGS = {0: "wake", 1: "rem", 2: "n1", 3: "n2", 4: "n3"}


def write_coded(night):
    """Its hypnogram as bare numbers, in which 1 is REM."""
    night.with_suffix(".eannot").unlink(missing_ok=True)
    codes = "".join(f"{CODES[stage]}\n" for stage in STAGES)
    night.with_name(f"{night.stem}_stage.txt").write_text(codes)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A model of a cohort that has its own codes for stages, for sex and for "absent"."""
    folder, random = tmp_path_factory.mktemp("one_way"), np.random.default_rng(0)
    pulse = random.uniform(50, 85, 16).round(1)
    for number, bpm in enumerate(pulse):
        write_coded(write_night(folder / f"edf/n{number}.edf", number, bpm, 40 + 2 * number))
    table = pd.DataFrame(
        {"id": [f"n{n}" for n in range(16)], "pulse": pulse, "Sex code": [1, 2] * 8}
    )
    table = table.assign(age=range(40, 72, 2), grade=[0, 1, 2, 1] * 4, smoker=[0, 0, 1, 1] * 4)
    table.to_csv(folder / "labels.csv", index=False)
    labels = {"table": "labels.csv", "id": "id", "missing": [-77], "rename": {"Sex code": "sex"}}
    labels["replace"] = {"Sex code": {"1": "M", "2": "F"}}
    cohort = {"source": "edf", "labels": labels, "annotations": {"stages": MEANINGS}}
    experiment = {"cohorts": ["c.yaml"], "variables": VARIABLES, "covariates": ["age"]}
    experiment |= {"split": {"test": 0}, "model": {"orders": 2}, "training": {"epochs": 3}}
    (folder / "c.yaml").write_text(json.dumps(cohort))
    (folder / "e.yaml").write_text(json.dumps(experiment))
    assert main(["ingest", str(folder / "c.yaml")]) == 0
    assert main(["train", str(folder / "e.yaml"), "--out", str(folder / "model")]) == 0
    return folder


def command(lab, *arguments):
    with redirect_stdout(io.StringIO()) as out:
        assert main(["infer", *map(str, (lab / "model", *arguments))]) == 0
    return out.getvalue()


def as_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


def random_night(file, random):
    """At one sampling rate, since MNE resamples the others. It may lack a channel or its stages."""
    write_night(file, random.integers(100, 999), random.uniform(55, 80), 55)
    if random.random() < 0.3:
        file.with_suffix(".eannot").unlink()
    labels = ["C4-M1", *(label for label in ("ECG", "E1-M2", "Chin") if random.random() < 0.8)]
    night = edfio.read_edf(file, lazy_load_data=False)
    night.drop_signals([label for label in night.labels if label not in labels])
    night.write(file)


def random_facts(random):
    """Three people, in one of several spellings of the headers and the cells."""
    sex, sexes = [
        ("sex", ["F", "Female", "male"]),
        ("Gender", ["Female", "M"]),
        ("Sex code", [1, 2]),
    ][random.integers(3)]
    cells = {
        sex: sexes,
        random.choice(["age", "Age (years)"]).item(): [45, 63.5, -9, -77, 7],
        "pulse": [61.5, 70, 7000],
        "grade": [0, 1, 2],
        "smoker": ["Yes", "no", 1],
    }
    rows = [
        {
            name: own[random.integers(len(own))]
            for name, own in cells.items()
            if random.random() < 0.6
        }
        for _ in range(3)
    ]
    return rows, pd.DataFrame(rows, columns=list(cells), dtype=object)


@pytest.mark.parametrize("seed", range(6))
def test_one_question_in_every_form_gets_equal_tables(lab, tmp_path, seed):
    random, model = np.random.default_rng(seed), si.load(lab / "model")
    folder, sheet, ids = tmp_path / "edf", tmp_path / "sheet.csv", ["a", "b", "c"]
    for id in ids:
        random_night(folder / f"{id}.edf", random)
    known, table = random_facts(random)
    table.insert(0, "id", ids)
    table.to_csv(sheet, index=False)
    store = si.ingest(folder, tmp_path / "store").store
    targets = random.permutation(VARIABLES)[: seed % 3].tolist()
    options = {"method": "map" if seed == 5 else "posterior", "coverage": 0.8}
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags.append(f"--targets={','.join(targets)}")

    expected = as_csv(model.infer(si.Dataset(table, store, "id"), targets, **options))
    assert expected.given.nunique() > 1 and expected["flags"].notna().any()
    alone = {"file": [], "Raw": [], "command": []}
    for id, facts in zip(ids, known, strict=True):
        night = folder / f"{id}.edf"
        raw = mne.io.read_raw_edf(night, verbose="error")
        alone["file"].append(model.infer(night, targets, known=facts, **options))
        alone["Raw"].append(model.infer(raw, targets, known=facts, **options))
        pairs = [f"--known={name}={value}" for name, value in facts.items()]
        command(lab, night, *pairs, *flags, "--out", tmp_path / f"{id}.csv")
        alone["command"].append(pd.read_csv(tmp_path / f"{id}.csv"))
    forms = {form: pd.concat(rows) for form, rows in alone.items()}
    forms["DataFrame"] = model.infer(table, targets, signals=store, id="id", **options)
    for form, found in forms.items():
        assert_frame_equal(as_csv(found), expected, check_dtype=False, rtol=1e-3, obj=form)

    for source, name, path in ((sheet, "signals", store), (folder, "labels", sheet)):
        python = as_csv(model.infer(source, targets, **options, **{name: path}))
        printed = pd.read_csv(io.StringIO(command(lab, source, f"--{name}", path, *flags)))
        assert_frame_equal(python, printed, check_dtype=False, rtol=1e-6)
        added = expected.columns.difference(table.columns, sort=False)
        assert list(python) == [*table, *(["recording"] if source == folder else []), *added]
        assert_frame_equal(python[added], expected[added], check_dtype=False, rtol=1e-3)
        for header in table:
            given = table[header].notna()
            kept = python[header][given].astype(str).str.removesuffix(".0")
            assert kept.tolist() == table[header][given].astype(str).tolist()
            if header in expected:
                gaps = (as_csv(one.loc[~given, [header]]) for one in (python, expected))
                assert_frame_equal(*gaps, check_dtype=False, rtol=1e-3)


def test_a_cohorts_yaml_answers_as_its_table_and_store_do(lab):
    model = si.load(lab / "model")
    table = model.infer(lab / "labels.csv", ["pulse"], signals=lab / "out/stores/c.zarr")
    cohort = model.infer(lab / "c.yaml", ["pulse"])
    assert_frame_equal(cohort.drop(columns="recording"), table.reset_index(drop=True))
    assert table.pulse.tolist() == pd.read_csv(lab / "labels.csv").pulse.tolist()
    assert (table.pulse != table.pulse_inferred).all() and table["flags"].isna().all()


def test_a_bare_stage_code_means_nothing_until_the_user_says_what(lab, tmp_path):
    model, known = si.load(lab / "model"), {"age": 50}
    night = write_night(tmp_path / "edf/x.edf", 77, 66, 55)
    (tmp_path / "edf/x.csv").write_text("id,age\nx,50\n")
    spelt_out = model.infer(night, known=known)
    assert "hypnogram" in spelt_out.given.item() and spelt_out["flags"].item() is None
    write_coded(night)
    for source, facts in ((night, {"known": known}), (night.parent, {})):
        with pytest.warns(si.SominferWarning, match="--stages or --preset"):
            bare = model.infer(source, **facts)
        assert "hypnogram" not in bare.given.item() and "stages: " in bare["flags"].item()
        assert "hypnogram" in model.infer(source, **facts, preset="ucddb").given.item()
        for meaning in ({"stages": MEANINGS}, {"preset": lab / "c.yaml"}):
            found = model.infer(source, **facts, **meaning)
            assert_frame_equal(found[spelt_out.columns], spelt_out, rtol=1e-5)
    codes = [f"{code}={stage}" for code, stage in MEANINGS.items()]
    reply = json.loads(command(lab, night, "--known", "age=50", "--stages", *codes, "--json"))
    assert reply["answers"]["pulse"]["value"] == pytest.approx(spelt_out.pulse.item())
    assert reply["warnings"] == reply["flags"] == []


def test_lights_that_do_not_fit_the_night_are_flagged(lab, tmp_path):
    model = si.load(lab / "model")
    vars(model._model.record.formats[0])["lights_off"] = "off"
    night = write_night(tmp_path / "x.edf", 77, 66, 55)  # from 22:00 to 22:08
    assert model.infer(night, known={"age": 50, "off": "22:01"})["flags"].item() is None
    flags = model.infer(night, known={"age": 50, "off": "23:30"})["flags"].item()
    assert flags.startswith("lights: ")


def test_a_nights_own_flags_reach_its_row_if_the_model_reads_that_part(lab, tmp_path):
    store = shutil.copytree(lab / "out/stores/c.zarr", tmp_path / "store")
    catalog = json.loads((store / "zarr.json").read_text())
    entry = catalog["attributes"]["sominfer"]["entries"]["n0"]
    entry["signal_flags"] = ["eeg: planted", "recording: planted", "thorax: never read"]
    entry["scoring"] |= {"flags": ["lights: planted", "events: never read"], "automatic": True}
    (store / "zarr.json").write_text(json.dumps(catalog))
    flags = si.load(lab / "model").infer(lab / "labels.csv", signals=store)["flags"]
    assert set(flags.iloc[0].split("; ")) == {
        "eeg: planted",
        "recording: planted",
        "lights: planted",
        "stages: they are automatic, not a scorer's",
    }
    assert flags.iloc[1:].isna().all()
