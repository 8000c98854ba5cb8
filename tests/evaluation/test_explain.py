"""`explain` finds what was planted in simulated nights, and nothing where nothing was."""

import numpy as np
import pandas as pd
import pytest
from sleep_files import write_night

import sominfer as si
from sominfer.cli import main
from sominfer.evaluation.explain.one_night import part_effects
from sominfer.evaluation.explain.reliance import RELIES
from sominfer.prediction.one_night import person_of
from sominfer.prediction.question import Question
from sominfer.prediction.table import answer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("explain"),
    pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning"),
]
TRAIN, PEOPLE = 50, 90
HOSTILE = "<b>noise$x$"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """`pulse` lies in the ECG, `depth` in the EEG's waves of 1 Hz, and `oxygen` in the SpO2."""
    folder, random = tmp_path_factory.mktemp("explain"), np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(-1, 1, (PEOPLE, 4)))
    table = table.set_axis(["pulse", "depth", "oxygen", HOSTILE], axis=1).rename_axis("id")
    for id, (pulse, depth, oxygen, _) in table.iterrows():
        file = folder / f"edf/{id}.edf"
        write_night(file, id, 65 + 15 * pulse, 30 + 20 * depth, 94 + 4 * oxygen)
    names, table = list(table), table.reset_index()
    store = si.ingest(folder / "edf", folder / "store")
    training = {"model": {"orders": 1}, "training": {"epochs": 40}, "progress": False}
    si.fit(si.Dataset(table[:TRAIN], store, "id"), names, **training).save(folder / "model")
    table[:TRAIN].to_csv(folder / "seen.csv", index=False)
    table[TRAIN:].to_csv(folder / "new.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def explained(lab):
    arguments = [lab / "model", lab / "new.csv", "--signals", lab / "store", "--out", lab / "out"]
    assert main(["explain", *map(str, arguments)]) == 0
    return pd.read_csv(lab / "out/explain.csv")


def test_each_planted_signal_and_band_ranks_first_and_noise_rests_on_nothing(explained):
    shown = explained[explained.verdict == RELIES]
    first = shown[shown["rank"] == 1].set_index(["variable", "aspect"])["part"]
    assert first[:, "signal"].to_dict() == {"pulse": "ecg", "depth": "eeg", "oxygen": "spo2"}
    assert first["depth", "band"] == "delta"
    assert HOSTILE not in set(shown.variable)
    assert (explained.low <= explained.reliance).all() and (shown.low > 0).all()


def test_the_page_keeps_a_name_as_text(lab, explained):
    page = (lab / "out/explain.html").read_text()
    assert "&lt;b&gt;noise$x$" in page and HOSTILE not in page
    assert all((lab / f"out/explain.{suffix}").stat().st_size for suffix in ("png", "svg", "pdf"))


def test_people_of_training_are_not_explained(lab):
    with pytest.raises(si.SominferError, match=r"trained on all of these people|nobody is left"):
        si.load(lab / "model").explain(lab / "seen.csv", signals=lab / "store", people=4)


@pytest.mark.parametrize(("target", "signal"), [("pulse", "ecg"), ("oxygen", "spo2")])
def test_one_nights_answer_moves_most_without_the_planted_signal(lab, tmp_path, target, signal):
    model = si.load(lab / "model")._model
    night = write_night(tmp_path / "n.edf", 99, 78, 30, 90.5)
    person = person_of(model, answer(model, Question(night)))
    _, effects = part_effects(model, person, person.night, [target])
    signals = {part.name: value for part, value in effects.items() if part.aspect == "signal"}
    assert max(signals, key=lambda name: abs(signals[name])) == signal
    assert (signals[signal] > 0) == (target == "pulse")


def test_an_embedding_carries_the_planted_traits_whichever_way_it_is_asked_for(lab, tmp_path):
    out = tmp_path / "e.csv"
    assert main(["embed", str(lab / "model"), str(lab / "store"), "--out", str(out)]) == 0
    whole, new = pd.read_csv(out, index_col="id"), pd.read_csv(lab / "new.csv")
    assert len(whole) == PEOPLE and whole.notna().all(axis=None)
    some = si.load(lab / "model").embed(si.Dataset(new, lab / "store", "id")).drop(columns="id")
    np.testing.assert_allclose(some, whole.loc[new.id], rtol=1e-4, atol=1e-4)
    assert some.loc[:, some.std() > 0].corrwith(new.pulse).abs().max() > 0.95
