"""The summary encoder, and what its summaries mean. Every night is made up."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sominfer.featurize.night import Beats, Night
from sominfer.featurize.scoring import Scoring, Stage
from sominfer.models.bin.spec import SignalInput, SignalShape
from sominfer.models.encoders.summaries.series import quantiles_of
from sominfer.models.encoders.summaries.summarise import Summariser
from sominfer.models.encoders.summary import SummaryEncoder
from sominfer.training.feed.dataset import random_crop

HZ = tuple(np.arange(1, 33.0))
INPUTS = {
    "eeg": SignalInput(SignalShape(32, 1, 1), "spectrogram", HZ, is_eeg=True),
    "breathing": SignalInput(SignalShape(1, 10, 1), "waveform"),
    "spo2": SignalInput(SignalShape(1, 1, 1), "level"),
    "heart": SignalInput(SignalShape(1, 1, 1), "level", has_beats=True),
}
SUMMARISER = Summariser(INPUTS)


def night(seconds, seed=0, usable=0.9):
    """Its stages follow each other in turn, each for two epochs."""
    random = np.random.default_rng(seed)
    signals, masks = {}, {}
    for name, one in INPUTS.items():
        rows, rate, mask_rows = one.shape
        signals[name] = (random.integers(-99, 99, (rows, rate * seconds)) / 32).astype(np.float16)
        masks[name] = random.random((mask_rows, seconds)) < usable
    shapes = random.normal(0, 0.2, (-(-seconds // 30), 80)).astype(np.float16)
    beats = Beats(np.arange(0.1, seconds, 0.8), shapes)
    stages = (np.arange(seconds) // 60 % 5).astype(np.int8)
    return Night(seconds, signals, masks, {"heart": beats}, Scoring(stages=stages))


def summaries(own, **meaning):
    """Those of a night whose `Column` has these fields."""
    wanted = [meaning.items() <= column._asdict().items() for column in SUMMARISER.columns]
    return SUMMARISER(own).summaries[wanted]


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    built = SummaryEncoder(INPUTS, 4).requires_grad_(False).eval()
    for weight in built.parameters():
        weight.normal_(std=0.2)
    built.calibrate([built.read([night(1900, seed) for seed in (1, 2, 3)], {})])
    return built


def encode(encoder, *nights):
    return encoder(encoder.read(nights, {}))


def assert_same(first, second):
    assert_close(first, second, atol=1e-4, rtol=1e-4, equal_nan=True)


@settings(max_examples=6)
@given(seconds=st.integers(1, 200), other=st.integers(1, 400))
def test_a_night_scores_the_same_alone_and_padded_in_a_batch(encoder, seconds, other):
    own = night(seconds)
    assert_same(encode(encoder, night(other, 1), None, own)[-1], encode(encoder, own)[0])


def test_what_lies_under_a_mask_changes_nothing(encoder):
    clean, dirty = night(1900), night(1900)
    for name, one in INPUTS.items():
        dirty.signals[name][:, ~dirty.masks[name][0].repeat(one.shape.rate)] = 60_000
    assert_same(encode(encoder, dirty), encode(encoder, clean))


@pytest.mark.parametrize("source", SUMMARISER.sources)
def test_to_hide_a_source_is_to_record_the_night_without_it(encoder, source):
    own = night(1900)
    without = own.only(set(INPUTS) - {source})
    if source == "stages":
        without = replace(own, scoring=Scoring())
    whole = SUMMARISER(own)
    hidden = whole._replace(present=np.not_equal(SUMMARISER.sources, source))
    assert_same(encoder(encoder.extractor.stack([hidden])), encode(encoder, without))


def test_a_row_without_a_recording_has_no_summary(encoder):
    learnt = encoder.width - SUMMARISER.width
    found = encode(encoder, None)[0]
    assert not found[:learnt].any() and found[learnt:].isnan().all()


@pytest.mark.parametrize("value", [0, -60_000, 60_000])
def test_a_flat_or_wild_signal_gives_nothing_infinite(encoder, value):
    wild = night(300, usable=1)
    for values in wild.signals.values():
        values[:] = 0
        values[:, ::7] = value
    found = encode(encoder, wild)[0]
    assert not found.isinf().any() and found[:4].isfinite().all()


def test_an_amplifiers_gain_moves_one_summary():
    plain, louder = night(1900), night(1900)
    louder.signals["eeg"][:] += 20
    moved = np.flatnonzero(abs(summaries(louder) - summaries(plain)) > 1e-2)
    assert [SUMMARISER.columns[at].row for at in moved] == ["all"]


def test_a_change_in_one_stage_and_band_shows_there():
    plain, changed = night(900), night(900)
    changed.signals["eeg"][10:15, plain.scoring.stages == Stage.N2] += 10
    medians = {"family": "distribution", "column": "median", "needs": ("eeg", "stages")}
    rise = summaries(changed, **medians) - summaries(plain, **medians)
    own = {**medians, "part": "N2", "row": "11-15 Hz"}
    planted = (summaries(changed, **own) - summaries(plain, **own)).item()
    assert planted - np.median(rise) == pytest.approx(np.log(10), abs=0.01)
    assert (abs(rise - np.median(rise)) > 0.01).sum() == 1


def test_a_response_shows_at_its_lag():
    own = night(3600, usable=1)
    own.signals["spo2"][0] = own.signals["spo2"][0, ::5].repeat(5)
    own.signals["heart"][0] = 2 * np.roll(own.signals["spo2"][0], 20)
    slopes = summaries(own, family="response", needs=("heart", "spo2"))
    assert slopes.tolist() == pytest.approx([0, 0, 0, 2, 0], abs=0.3)


def test_a_crop_keeps_its_beats_and_stages():
    own = night(900)
    own.signals["spo2"][0] = own.scoring.stages
    crop = random_crop(own, 400, np.random.default_rng(0))
    assert np.array_equal(crop.signals["spo2"][0], crop.scoring.stages)
    interval = summaries(crop, family="intervals", column="median").item()
    assert np.exp(interval) == pytest.approx(0.8)


@given(st.integers(0, 99))
def test_quantiles_are_numpys(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(3, 12)).astype(np.float32)
    values[:, 1:][random.random((3, 11)) < 0.4] = np.nan
    expected = np.nanquantile(values, (0.05, 0.5, 1), axis=1)
    np.testing.assert_allclose(quantiles_of(values, (0.05, 0.5, 1)), expected, atol=1e-5)
