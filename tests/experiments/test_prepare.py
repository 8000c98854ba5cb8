"""prepare.py, on downloads rebuilt from the real records, gives what the stages were run on."""

import runpy
import shutil
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
import wfdb

PREPARE = Path(__file__).parents[2] / "experiments/real/prepare.py"


@pytest.fixture
def prepared(tmp_path):
    def prepare(cohort):
        (tmp_path / "records").mkdir()
        labels = runpy.run_path(PREPARE)["COHORTS"][cohort](tmp_path, tmp_path / "records")
        labels.to_csv(tmp_path / "labels.csv", index=False)
        return pd.read_csv(tmp_path / "labels.csv")

    return prepare


def test_ptbxl_keeps_two_leads_and_derives_the_classes(shared, tmp_path, prepared):
    folder = shared / "data/ptbxl"
    everyone = pd.read_csv(folder / "labels.csv")
    listed = PREPARE.with_name("ptbxl_ids.txt").read_text().split()
    assert list(map(int, listed)) == list(everyone.ecg_id)

    expected = everyone[::60].reset_index(drop=True)
    published = expected.drop(columns=["record", "NORM", "MI", "STTC", "CD", "HYP", "AFIB"])
    published["filename_hr"] = "records500/" + expected.record
    published.to_csv(tmp_path / "ptbxl_database.csv", index=False)
    shutil.copy(folder / "scp_statements.csv", tmp_path)
    (tmp_path / "records500").mkdir()
    for name in expected.record:
        samples, _ = wfdb.rdsamp(folder / "records" / name)
        wfdb.wrsamp(
            name, 500, ["mV"] * 3, ["I", "II", "III"], np.c_[samples, np.diff(samples)],
            fmt=["16"] * 3, adc_gain=[1000] * 3, baseline=[0] * 3,
            write_dir=tmp_path / "records500",
        )  # fmt: skip
    labels = prepared("ptbxl")
    pd.testing.assert_frame_equal(labels, expected[labels.columns])
    made, kept = (wfdb.rdsamp(place / "records" / name)[0] for place in (tmp_path, folder))
    np.testing.assert_array_equal(made, kept)


def test_apnea_ecg_finds_the_people_who_repeat(shared, tmp_path, prepared):
    folder = shared / "data/apnea-ecg-beats"
    for file in [folder / "additional-information.txt", *folder.glob("records/a01.*")]:
        shutil.copy(file, tmp_path)
    labels = prepared("apnea-ecg")
    pd.testing.assert_frame_equal(labels, pd.read_csv(folder / "labels.csv")[labels.columns])
    assert (tmp_path / "records/a01.qrs").is_file()


def test_epilepsy_keeps_280_seconds_of_two_leads(shared, tmp_path, prepared):
    kept = edfio.read_edf(shared / "data/epilepsy-guinea-bissau/records/gb001.edf").signals
    (tmp_path / "metadata_guineabissau.csv").write_text("subject.id,Group\n1,Epilepsy\n")
    (tmp_path / "EEGs_Guinea-Bissau").mkdir()
    samples = pd.DataFrame({"AF3": 4200.0, "O1": kept[0].data, "O2": kept[1].data})
    pd.concat([samples, samples[:999]]).to_csv(tmp_path / "EEGs_Guinea-Bissau/signal-1.csv.gz")
    assert prepared("epilepsy").to_dict("records") == [{"record": "gb001", "epilepsy": 1}]
    made = edfio.read_edf(tmp_path / "records/gb001.edf").signals
    np.testing.assert_array_equal([one.data for one in made], [one.data for one in kept])
