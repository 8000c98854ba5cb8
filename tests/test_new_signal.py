"""A made-up kind of signal, added by one row of the table and one block of a recipe."""

import edfio
import numpy as np
import pandas as pd
import pytest
import zarr
from matplotlib.image import imread

import sominfer as si
from sominfer.cli import main
from sominfer.featurize import signals
from sominfer.featurize.forms import Level

pytestmark = pytest.mark.slow

ROW = signals.SignalKind("glow", "Glow", Level(), (signals.Role("glow", "Lamp, Glow"),), "lux")
BLOCK = "glow: {low: 10, high: 200}"


def write_night(file, lux):
    """The sensor reads zero in the first five seconds. The EEG is the same noise for everyone."""
    glow = np.r_[np.zeros(20), np.full(140, lux)]
    eeg = np.random.default_rng(0).normal(0, 20, 64 * 40)
    channels = [
        edfio.EdfSignal(glow, 4, label="GLOW", physical_dimension="lux", physical_range=(-5, 250)),
        edfio.EdfSignal(eeg, 64, label="C4-M1", physical_dimension="uV"),
    ]
    edfio.Edf(channels).write(file)


@pytest.mark.usefixtures("worker_processes")
def test_it_is_ingested_drawn_trained_on_and_answered_with(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lux = np.linspace(85, 97, 40)
    (tmp_path / "edf").mkdir()
    for number, value in enumerate(lux):
        write_night(f"edf/n{number}.edf", value)
    (tmp_path / "features.yaml").write_text(BLOCK)
    (tmp_path / "c.yaml").write_text("source: edf\nfeatures: features.yaml\nstore: store")
    signals.SIGNALS.append(ROW)
    try:
        assert main(["check", "c.yaml"]) == 0
        assert "glow     GLOW" in capsys.readouterr().out
        assert main(["ingest", "c.yaml"]) == 0
    finally:
        signals.SIGNALS.remove(ROW)

    # From here on the table has no such row: the store and the model name their own.
    night = zarr.open_group("store", mode="r")["n39"]
    assert night["glow"][0, 5:] == pytest.approx(97, abs=0.05)
    assert night["glow_mask"][0].tolist() == [False] * 5 + [True] * 35
    assert main(["qc", "store", "--out", "qc"]) == 0
    assert pd.read_csv("qc/qc.csv").glow_masked.eq("out of range 5 s").all()

    table = pd.DataFrame({"id": [f"n{number}" for number in range(40)], "mood": lux - 91})
    settings = {"model": {"orders": 1}, "training": {"epochs": 80, "learning_rate": 0.02}}
    si.fit(si.Dataset(table, "store", "id"), ["mood"], **settings).save("model")
    for value in (87, 95):
        write_night("new.edf", value)
        assert si.load("model").infer("new.edf").mood.item() == pytest.approx(value - 91, abs=1)
    assert main(["infer", "model", "new.edf", "--plot", "night.png"]) == 0
    assert imread("night.png").std() > 0.1


def test_a_further_lead_is_a_signal_of_its_own_with_its_kinds_settings(tmp_path):
    tone = 30 * np.sin(2 * np.pi * 6 * np.arange(1280) / 64)
    channels = [
        edfio.EdfSignal(values, 64, label=label, physical_dimension="uV")
        for label, values in {
            "C4-M1": np.random.default_rng(0).normal(0, 9, 1280),
            "O1": tone,
        }.items()
    ]
    edfio.Edf(channels).write(tmp_path / "n.edf")
    (tmp_path / "f.yaml").write_text("eeg: {high_hz: 16}\neeg_back: {low_hz: 4}")
    (tmp_path / "c.yaml").write_text("source: n.edf\nfeatures: f.yaml\nchannels: {eeg_back: O1}")
    night = zarr.open_group(si.ingest(tmp_path / "c.yaml").store, mode="r")["n"]
    assert (night["eeg"].shape, night["eeg_back"].shape) == ((32, 20), (25, 20))
    assert 4 + 0.5 * night["eeg_back"][:, 10].argmax() == 6


@pytest.mark.parametrize(
    ("cohort", "features", "message"),
    [
        ("channels: {torax: C4}", "", 'channels.torax: unknown key. Did you mean "thorax"'),
        ("require: [ekg]", "", 'no signal "ekg"'),
        ("", "breating: {rate_hz: 5}", 'breating: unknown key. Did you mean "breathing"'),
        ("", "eegg: {high_hz: 5}", 'eegg: unknown key. Did you mean "eeg"'),
        ("", "eeg: {hihg_hz: 5}", 'eeg: hihg_hz: unknown key. Did you mean "high_hz"'),
    ],
)
def test_a_misspelt_signal_is_named(tmp_path, cohort, features, message):
    write_night(tmp_path / "n.edf", 90)
    (tmp_path / "f.yaml").write_text(features)
    (tmp_path / "c.yaml").write_text(f"source: n.edf\nfeatures: f.yaml\n{cohort}")
    with pytest.raises(si.SominferError, match=message):
        si.ingest(tmp_path / "c.yaml")
