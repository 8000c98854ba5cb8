"""A lead that is too slow for the highest bins gives no encoder a value for them."""

import numpy as np
import pytest

from sominfer.featurize.night import Night
from sominfer.models.batch import pad
from sominfer.models.bin.spec import SignalInput, SignalShape
from sominfer.models.encoders.summaries.summarise import Summariser

HZ, SECONDS = np.arange(1, 65) / 2, 3600
EEG = SignalInput(SignalShape(64, 1, 1), "spectrogram", tuple(HZ), is_eeg=True)


def night(top_hz):
    power_db = (
        20 - 17 * np.log10(HZ)[:, None] + np.random.default_rng(0).normal(0, 5, (64, SECONDS))
    )
    power_db[top_hz < HZ] = np.nan
    return Night(
        SECONDS, {"eeg": power_db.astype(np.float16)}, {"eeg": np.ones((1, SECONDS), bool)}
    )


@pytest.mark.filterwarnings("error")
def test_its_summaries_are_a_fast_leads_or_unknown():
    summariser = Summariser({"eeg": EEG})
    fast, slow = (summariser(night(top_hz)).summaries for top_hz in (32, 10))
    whole_night = np.array([column.part == "" for column in summariser.columns])
    known = ~np.isnan(slow)
    np.testing.assert_allclose(slow[known & whole_night], fast[known & whole_night], atol=0.02)
    rows = np.array([column.row for column in summariser.columns])
    assert known[whole_night & (rows == "4-7.5 Hz")].all()
    assert known[rows == "state 3"].any()
    assert not known[np.isin(rows, ["8-10.5 Hz", "16-23.5 Hz", "10.5 Hz"])].any()


def test_an_encoder_that_reads_the_bins_themselves_has_it_masked():
    data, mask = pad([night(32), night(10)], {"eeg": EEG.shape})["eeg"]
    assert mask[0].all() and not mask[1].any() and data.isfinite().all()
