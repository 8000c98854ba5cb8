"""Training and answering read the sleep window, so the wake before it changes nothing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sleep_files import write_night

import sominfer as si

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sleep_window")]
FORMAT_1 = Path(__file__).parents[1] / "formats/1"


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("window"), np.random.default_rng(0)
    traits = rng.uniform([50, 20, 88], [85, 90, 98], (30, 3))
    for number, own in enumerate(traits):
        write_night(folder / f"edf/n{number}.edf", number, *own, wake_s=30 * (number % 3))
    table = pd.DataFrame(traits + rng.normal(0, 1, traits.shape), columns=["pulse", "depth", "ahi"])
    store = si.ingest(folder / "edf", folder / "store", workers=1)
    return si.Dataset(table.assign(id=[f"n{n}" for n in range(30)]), store, "id")


def fit(people, **settings):
    return si.fit(people, ["pulse", "depth", "ahi"], training={"epochs": 20}, **settings)


def shifts(model, folder, wake_s):
    """How far the added wake moves each answer, in its standard deviations."""
    plain, longer = (
        model.infer(write_night(folder / f"{added}.edf", 77, 58, 70, 90, 30 + added)).iloc[0]
        for added in (0, wake_s)
    )
    return [abs(longer[v] - plain[v]) / plain[f"{v}_sd"] for v in ("pulse", "depth", "ahi")]


def test_up_to_two_hours_of_wake_before_a_staged_night_move_no_answer(people, tmp_path):
    model = fit(people)
    for wake_s in (600, 7200):
        assert max(shifts(model, tmp_path, wake_s)) < 1 / 20
    with pytest.warns(si.SominferWarning, match="no usable hypnogram"):
        model.infer(write_night(tmp_path / "bare.edf", wake_s=30, hypnogram=False))
    elsewhere = model.infer(tmp_path / "bare.edf", annotations=tmp_path / "0.eannot")
    pd.testing.assert_frame_equal(
        elsewhere, model.infer(write_night(tmp_path / "bare.edf", wake_s=30))
    )


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
def test_the_whole_recording_can_be_asked_for(people, tmp_path):
    model = fit(people, window="recording", model={"encoder": "patch"})
    assert max(shifts(model, tmp_path, 600)) > 1 / 2


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
def test_a_format_1_model_reads_a_fresh_store_as_it_reads_the_raw_night(people, tmp_path):
    night = write_night(tmp_path / "edf/n.edf", wake_s=300)
    store = si.ingest(night.parent, tmp_path / "store", workers=1)
    models = [si.load(folder) for folder in sorted(FORMAT_1.glob("models/*"))]
    model = next(one for one in models if "signals: none" not in repr(one))
    asked = pd.read_csv(FORMAT_1 / "questions.csv").iloc[:1].assign(id="n")
    known = asked.drop(columns="id").iloc[0].dropna().to_dict()
    stored = model.infer(si.Dataset(asked, store, "id"))
    known = {name: value for name, value in known.items() if name in model._model.schema.columns}
    night.with_suffix(".eannot").unlink()
    pd.testing.assert_frame_equal(stored, model.infer(night, known=known), check_dtype=False)
