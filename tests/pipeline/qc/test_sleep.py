import edfio
import numpy as np
import pandas as pd
import pytest

from sominfer.cli import main
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.scoring import Event, Scoring, Stage
from sominfer.pipeline.qc.flags import Sleep, sleep_flags
from sominfer.pipeline.qc.night_plot import draw_night

SECONDS = 180


def write_night(file, seed, stages="W N1 N2 N2 R W", beat_uv=1000, dropout_s=0):
    noise = np.random.default_rng(seed).normal(0, 20, (4, SECONDS, 100))
    noise[1] *= 1 if beat_uv else 10
    noise[1, :, 49:52] += beat_uv * np.array([0.6, 1, 0.6])
    signals = [
        edfio.EdfSignal(samples.ravel(), 100, label=label, physical_dimension="uV")
        for label, samples in zip(["C4-M1", "ECG", "E1-M2", "Chin"], noise, strict=True)
    ]
    percent = np.where(np.arange(SECONDS) < dropout_s, 0.0, 96)
    spo2 = edfio.EdfSignal(percent, 1, label="SpO2", physical_range=(0, 100))
    edfio.Edf([*signals, spo2]).write(file)
    if stages:
        file.with_suffix(".eannot").write_text(stages.replace(" ", "\n"))


@pytest.mark.slow
def test_faults_of_the_further_signals_and_the_hypnogram_are_flagged_once_each(tmp_path):
    planted = {
        "usual": {},
        "off": {"dropout_s": 90},
        "noise": {"beat_uv": 0},
        "bare": {"stages": ""},
        "holes": {"stages": "N2 ? ? ? N2 N2"},
    }
    (tmp_path / "edf").mkdir()
    for seed, (name, faults) in enumerate(planted.items()):
        write_night(tmp_path / f"edf/{name}.edf", seed, **faults)
    store = str(tmp_path / "s.zarr")
    assert main(["ingest", str(tmp_path / "edf"), "--out", store, "--workers", "1"]) == 0
    assert main(["qc", store, "--out", str(tmp_path / "qc")]) == 0
    table = pd.read_csv(tmp_path / "qc/qc.csv", index_col="id")
    assert table["flags"].dropna().to_dict() == {
        "off": "spo2 is 50% masked, mostly drop-out",
        "noise": "ecg: most of it has no normal beats",
        "bare": "no hypnogram",
        "holes": "stages: over a tenth of the night is unscored",
    }
    columns = ["stages", "sleep_s", "window", "window_start_s", "window_stop_s", "emg_channel"]
    assert table.loc["usual", columns].tolist() == ["scorer", 120, "sleep", 30, 150, "Chin"]
    assert pd.isna(table.loc["bare", "sleep_s"])
    assert "hypnogram</td><td>4</td>" in (tmp_path / "qc/qc.html").read_text()


def test_automatic_stages_are_flagged_only_among_a_scorers_and_wake_only_in_a_long_recording():
    night = Sleep("scorer", 20_000, 0, None, "lights", 0, 28_000)
    automatic, awake = night._replace(stages="automatic"), night._replace(sleep_s=0)
    assert sleep_flags({"a": automatic, "b": automatic}) == []
    nap = awake._replace(window_stop_s=600)
    found = dict(sleep_flags({"a": automatic, "b": night, "c": awake, "d": nap}))
    assert found.keys() == {"a", "c"}
    assert "automatic" in found["a"]
    assert "no sleep" in found["c"]


@pytest.mark.filterwarnings("error")
def test_the_picture_puts_stages_events_the_window_and_a_desaturation_at_their_own_time():
    recipe, hours = Recipe.from_blocks({}, "", leads=("eeg2",)), 4
    seconds = 3600 * hours
    signals = {
        kind.name: np.zeros((kind.shape.rows, kind.shape.rate * seconds), np.float16)
        for kind in recipe.only(["spo2", "eeg2", "heart", "waves"]).kinds
    }
    signals["spo2"][0] = np.repeat([96, 96, 70, 96], 3600)
    signals["waves"][0, ::12] = 1
    masks = {name: np.full((1, seconds), name != "heart") for name in signals}
    stages = np.int8([Stage.WAKE, Stage.N3, Stage.UNSCORED, Stage.REM]).repeat(3600)
    events = (Event("hypopnoea", 7200, 36), Event("central_apnoea", 9000, 20))
    scoring = Scoring(stages, events, lights_off_s=1800, automatic=True)
    figure = draw_night(Night(seconds, signals, masks, scoring=scoring), recipe)
    panels = {ax.get_ylabel().replace("\n", " "): ax for ax in figure.axes}
    assert {"EEG 2 (Hz)", "heartbeats (bpm)"} < panels.keys()

    hypnogram = panels["automatic stages"]
    levels, edges, _ = hypnogram.patches[0].get_data()
    names = [label.get_text() for label in hypnogram.get_yticklabels()]
    assert [names[int(y)] if y >= 0 else None for y in levels] == ["wake", "N3", None, "REM"]
    assert edges.tolist() == [0, 1, 2, 3, 4]
    assert [line.get_xdata()[0] for line in hypnogram.lines] == [0.5, 4]
    rows = [label.get_text() for label in panels[""].get_yticklabels()]
    assert rows == ["central apnoea (1)", "hypopnoea (1)"]
    assert panels[""].collections[1].get_paths()[0].get_extents().intervalx.tolist() == [2, 2.01]
    x, y = panels["SpO2 (%)"].collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose([x[y == 70].min(), x[y == 70].max()], [2, 3], atol=0.01)
    np.testing.assert_allclose(panels["sleep waves (a minute)"].patches[0].get_data().values, 5)
