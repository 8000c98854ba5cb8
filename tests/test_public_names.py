"""What a user's editor shows of the public names is true."""

import doctest
import inspect

import pandas as pd
import pytest

import sominfer as si
from sominfer.simulation.write import simulate

METHODS = ["embed", "explain", "infer", "measure_next", "sample", "save"]
DOCUMENTED = [getattr(si, name) for name in si.__all__ if not name.startswith("Sominfer")]
DOCUMENTED += [getattr(si.Predictor, name) for name in METHODS]

pytestmark = pytest.mark.xdist_group("names")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    labels = simulate(folder, people=12, minutes=2)
    people = si.Dataset(labels, si.ingest(folder / "edf", folder / "nights.zarr"), "id")
    settings = {"modalities": ["eeg", "ecg", "breathing"], "training": {"epochs": 2}}
    si.fit(people, ["energy", "pain"], ["age"], **settings).save(folder / "model")
    # `explain` needs people whom the model has not met.
    half = si.fit(people.take(range(6)), ["energy", "pain"], ["age"], **settings)
    half.save(folder / "explain/model")
    for name in ("labels.csv", "nights.zarr"):
        (folder / "explain" / name).symlink_to(folder / name)
    return folder


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize("public", DOCUMENTED, ids=lambda public: public.__name__)
@pytest.mark.slow
def test_each_has_an_example_that_runs_and_documents_its_parameters(public, folder, monkeypatch):
    monkeypatch.chdir(folder / "explain" if public is si.Predictor.explain else folder)
    text, name = inspect.getdoc(public), public.__name__
    examples = doctest.DocTestParser().get_doctest(text, {"si": si, "pd": pd}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed
    if public is not si.Predictor:
        heads = [line.partition(" : ")[0].strip("*") for line in text.splitlines()]
        documented = {name for head in heads for name in head.split(", ")}
        assert set(inspect.signature(public).parameters) - {"self"} <= documented


def test_a_predictor_shows_only_its_public_methods(folder):
    assert [name for name in dir(si.load(folder / "model")) if name[0] != "_"] == METHODS
