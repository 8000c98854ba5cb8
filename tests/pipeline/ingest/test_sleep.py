"""Every PSG signal and the hypnogram, from files through the store to the table of measures."""

import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from sleep_files import STAGES, write_night

import sominfer as si
from sominfer.cli import main
from sominfer.pipeline.recordings.edf import EdfRecording


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_night(tmp_path / "edf/a.edf", bpm=75, spo2=93, wake_s=120)
    return tmp_path


def ingest(source="edf", **options):
    return si.ingest(source, "store", workers=1, **options)


def test_every_signal_and_the_hypnogram_beside_the_file_are_stored():
    night = zarr.open_group(ingest().store, mode="r")["a"]
    assert night["spo2"][0, 130:] == pytest.approx(93, abs=0.1)
    assert night["eog"].shape == (32, 600)
    assert np.median(night["emg"][:]) == pytest.approx(20 * np.log10(10), abs=2)
    assert np.median(night["heart"][0, 130:]) == pytest.approx(75, abs=0.5)
    beats_s = night["heart_beats"][:]
    assert beats_s[beats_s > 120] == pytest.approx(120.4 + 0.8 * np.arange(600), abs=0.01)
    assert night["heart_shapes"][10].max() == pytest.approx(1, abs=0.05)
    assert night["stages"][::30].tolist() == [0] * 4 + [1] * 2 + [2] * 6 + [3] * 4 + [4] * 4


def test_measures_give_the_planted_values_and_leave_the_unknown_empty(folder):
    write_night(folder / "edf/b.edf", hypnogram=False)
    ingest()
    assert main(["measures", "store", "--out", "m.csv"]) == 0
    a, b = pd.read_csv("m.csv").itertuples()
    assert (a.id, a.stages, a.window, a.window_min) == ("a", "scorer", "sleep", 8)
    assert (a.tst_min, a.n3_min, a.rem_latency_min, a.waso_min, a.odi3) == (8, 2, 6, 0, 0)
    assert a.ecg_hr_sleep_bpm == pytest.approx(75, abs=0.2)
    assert a.eeg_delta_n2_uv2 == pytest.approx(60**2 / 2, rel=0.05)
    assert a.eeg_slow_waves_n3_per_min == pytest.approx(60, abs=1)
    assert np.isnan([a.ahi, b.tst_min, b.eeg_delta_n2_uv2]).all()
    assert b.window == "recording" and b.spo2_mean_pct == pytest.approx(95, abs=0.1)


def test_modalities_stores_only_those_named(capsys):
    assert main(["ingest", "edf", "--out", "store", "--modalities", "eeg, spo2"]) == 0
    arrays = set(zarr.open_group("store", mode="r")["a"].array_keys())
    assert arrays == {"eeg", "mask", "spo2", "spo2_mask", "stages"}
    assert main(["ingest", "edf", "--out", "store", "--modalities", "sp02"]) == 2
    assert 'Did you mean "spo2"' in capsys.readouterr().err


def test_a_changed_or_removed_annotation_reads_no_samples(folder, monkeypatch):
    ingest()
    before = si.Dataset(pd.DataFrame({"id": ["a"]}), "store", "id").fingerprint
    monkeypatch.setattr(EdfRecording, "read", lambda *_: pytest.fail("samples were read"))
    (folder / "edf/a.eannot").write_text("\n".join(["W"] * 4 + ["N2"] * len(STAGES)))
    assert ingest().rescored == ["a"]
    assert si.measures("store").n2_min.item() == 8
    assert si.Dataset(pd.DataFrame({"id": ["a"]}), "store", "id").fingerprint != before
    assert ingest().rescored == []
    (folder / "edf/a.eannot").unlink()
    assert ingest().rescored == ["a"]
    assert si.measures("store").tst_min.isna().all()


def test_an_unusable_annotation_is_named_and_its_recording_is_kept(folder):
    (folder / "edf/a.eannot").write_text("2\n" * 20)
    with pytest.warns(si.SominferWarning, match="a.eannot"):
        assert ingest().new == ["a"]
    assert si.measures("store").tst_min.isna().all()
    (folder / "c.yaml").write_text("source: edf\nannotations: {stages: {2: N2}}")
    assert ingest("c.yaml").rescored == ["a"]
    assert si.measures("store").n2_min.item() == 10


@pytest.mark.parametrize("array", ["stages", "heart_beats", "heart_shapes", "spo2", "spo2_mask"])
def test_a_missing_chunk_of_any_array_is_named(folder, array):
    ingest()
    next((folder / "store/a" / array).glob("c.*")).unlink()
    with pytest.raises(si.SominferError, match=f"{array}: damaged"):
        si.measures("store")


@pytest.mark.parametrize(
    ("off", "on", "unit"),
    [("22:01", "22:09:00", ""), ("10:01 PM", "10:09 PM", ""), (2, 18, "lights_unit: epoch,")],
)
def test_a_label_table_gives_the_lights(folder, off, on, unit):
    (folder / "labels.csv").write_text(f"id,Out,Up\na,{off},{on}\n")
    labels = f"{{table: labels.csv, id: id, {unit} lights_off: out, lights_on: up}}"
    (folder / "c.yaml").write_text(f"source: edf\nstore: store\nlabels: {labels}")
    ingest("c.yaml")
    night = si.measures("c.yaml").iloc[0]
    assert (night.window, night.tib_min, night.sleep_latency_min) == ("lights", 8, 1)


def test_lights_in_numbers_need_their_unit_and_misplaced_ones_are_named(folder):
    labels = "{table: labels.csv, id: id, lights_off: out}"
    (folder / "c.yaml").write_text(f"source: edf\nstore: store\nlabels: {labels}")
    ingest("c.yaml")
    (folder / "labels.csv").write_text("id,out\na,2\n")
    with pytest.raises(si.SominferError, match=r"no clock time.*lights_unit"):
        si.measures("c.yaml")
    (folder / "labels.csv").write_text("id,out\na,23:30\n")
    with pytest.warns(si.SominferWarning, match="enclose none"):
        assert si.measures("c.yaml").window.item() == "sleep"


@pytest.mark.slow
def test_only_a_night_without_a_hypnogram_is_staged_and_it_is_marked(folder):
    pytest.importorskip("yasa")
    shutil.copy("edf/a.edf", "edf/b.edf")
    with pytest.warns(si.SominferWarning, match="same recording"):
        ingest(stage_missing=True)
    table = si.measures("store")
    assert table.stages.tolist() == ["scorer", "automatic"]
    assert table.tib_min.tolist() == [10, 10]
