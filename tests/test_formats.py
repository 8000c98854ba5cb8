"""Stores and models written by each released format must open whole, and answer as they did.

The files are of simulated people. `expected.csv` holds the answers of the release that wrote them.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import sominfer as si
from sominfer.pipeline.store import layout
from sominfer.pipeline.store.read import FeatureStore
from sominfer.prediction import saving

FORMATS = Path(__file__).parent / "formats"


def test_the_current_formats_have_their_fixtures():
    assert (FORMATS / str(layout.FORMAT) / "store.zarr").is_dir()
    assert (FORMATS / str(saving.FORMAT) / "models").is_dir()


@pytest.mark.parametrize("location", sorted(FORMATS.glob("*/store.zarr")), ids=str)
def test_a_saved_store_opens_whole(location):
    store, plain = FeatureStore(location), zarr.open_group(location, mode="r")
    assert store.simulated and store.ids == sorted(plain)
    for name in store.ids:
        night = store.load(name)
        assert list(night.signals) == ["eeg", "ecg", "breathing"]
        for modality, values in night.signals.items():
            np.testing.assert_array_equal(values, plain[name][modality][:])
        np.testing.assert_array_equal(np.vstack(list(night.masks.values())), plain[name]["mask"][:])


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize("folder", sorted(FORMATS.glob("*/models/*")), ids=lambda path: path.name)
def test_a_saved_model_answers_as_it_did(folder):
    base, model = folder.parents[1], si.load(folder)
    people = si.Dataset(pd.read_csv(base / "questions.csv"), base / "store.zarr", "id")
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(
        model.infer(people), expected, check_dtype=False, atol=1e-3, rtol=5e-3
    )
