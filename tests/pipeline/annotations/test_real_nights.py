"""Real recordings and their annotations, through `ingest` and `measures`."""

import json
from collections import Counter

import edfio
import pandas as pd
import pytest
from annotation_files import write

from sominfer.cli import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
]


def measure(folder, **cohort):
    file, store = (
        write(folder / "cohort.yaml", [json.dumps(cohort, default=str)]),
        folder / "s.zarr",
    )
    assert main(["ingest", str(file), "--out", str(store), "--workers", "1"]) == 0
    assert main(["measures", str(store), "--overwrite", "--out", str(folder / "measures.csv")]) == 0
    return pd.read_csv(folder / "measures.csv", index_col="id", dtype={"id": str})


def test_ucddbs_whole_night_has_no_stages_until_its_codes_are_given(shared, tmp_path, capsys):
    data = shared / "data/ucddb-eeg"
    cohort = {"source": data / "whole-night", "channels": {"eeg": {"label": "EEG", "unit": "uV"}}}
    block = {"source": data / "stages"}
    assert measure(tmp_path, **cohort, annotations=block)[["tst_min", "ahi"]].isna().all(axis=None)
    assert "unknown stage codes" in "".join(capsys.readouterr())

    block["stages"] = {0: "wake", 1: "rem", 2: "n1", 3: "n2", 4: "n3", 5: "n3"}
    row = measure(tmp_path, **cohort, annotations=block).loc["ucddb018"]
    codes = Counter(map(int, (data / "stages/ucddb018_stage.txt").read_text().split()))
    epochs = [codes[0], codes[2], codes[3], codes[4] + codes[5], codes[1], 822]
    minutes = row[["wake_min", "n1_min", "n2_min", "n3_min", "rem_min", "tib_min"]]
    assert (2 * minutes).tolist() == epochs
    published = pd.read_csv(data / "labels.csv", index_col="record").loc["ucddb018"]
    assert row.sleep_efficiency_pct == pytest.approx(published["Sleep Efficiency (%)"], abs=0.6)
    assert pd.isna(row.ahi)


def test_resmed_nights_give_their_machines_apnoeas_in_an_hour_of_recording(shared, tmp_path):
    days = [shared / "data/cpap-nights/DATALOG" / day for day in ("20260111", "20260309")]
    table = measure(tmp_path, source=days)
    sessions = sorted(file for day in days for file in day.glob("*_BRP.edf"))
    hours = [edfio.read_edf(file).duration / 3600 for file in sessions]
    assert (table.rei * hours).tolist() == pytest.approx([0, 1, 3, 9], abs=1e-3)
    assert table[["ahi", "tst_min"]].isna().all(axis=None)


def test_a_resmed_night_in_three_files_has_its_four_apnoeas_in_the_time_recorded(shared, tmp_path):
    day = shared / "data/cpap-nights/DATALOG/20260111"
    (row,) = measure(tmp_path, source=day.parent, files="20260111/*", join="{id}/*").itertuples()
    seconds = sum(edfio.read_edf(file).duration for file in day.glob("*_BRP.edf"))
    assert row.recording_min > seconds / 60 + 55
    assert row.rei * seconds / 3600 == pytest.approx(4, abs=0.03)
