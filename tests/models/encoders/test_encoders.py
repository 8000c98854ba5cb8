import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sominfer.errors import SominferError
from sominfer.featurize.night import Night
from sominfer.models.batch import Signal, pad
from sominfer.models.bin.spec import Architecture, SignalInput, SignalShape
from sominfer.models.encoders import layers, patch_features
from sominfer.models.encoders.build import build_encoder

INPUTS = {
    "eeg": SignalInput(SignalShape(8, 1, 1), "spectrogram"),
    "breathing": SignalInput(SignalShape(3, 10, 3), "waveform"),
    "spo2": SignalInput(SignalShape(1, 1, 1), "level"),
}
SHAPES = {name: one.shape for name, one in INPUTS.items()}


def night(seconds, seed=0, usable=0.8, names=tuple(SHAPES)):
    """Values are multiples of 1/32, so that float16 holds them exactly after a shift."""
    random = np.random.default_rng(seed)
    signals, masks = {}, {}
    for name in names:
        rows, rate, mask_rows = SHAPES[name]
        signals[name] = (random.integers(-99, 99, (rows, rate * seconds)) / 32).astype(np.float16)
        masks[name] = random.random((mask_rows, seconds)) < usable
    return Night(seconds, signals, masks)


@pytest.fixture(scope="module", params=["patch", "fine"])
def encoder(request):
    """With random weights throughout, because some start at zero and would hide a leak."""
    torch.manual_seed(0)
    built = build_encoder(Architecture(encoder=request.param), INPUTS).requires_grad_(False)
    for weight in built.parameters():
        weight.normal_(std=0.2)
    built.calibrate([pad([night(300, 1), night(200, 2)], SHAPES)])
    return built


def encode(encoder, *nights):
    return encoder(pad(nights, SHAPES))


@settings(max_examples=12)
@given(seconds=st.integers(1, 130), others=st.lists(st.integers(1, 260), min_size=1, max_size=3))
def test_a_night_scores_the_same_alone_and_padded_in_a_batch(encoder, seconds, others):
    own = night(seconds, usable=0.9)
    batch = encode(encoder, *(night(other, 1) for other in others), None, own)
    assert_close(batch[-1], encode(encoder, own)[0], atol=2e-5, rtol=1e-4)


def test_a_length_need_not_be_whole_patches(encoder):
    own = night(47)
    bare = {
        k: Signal(torch.tensor(own.signals[k])[None], torch.tensor(own.masks[k])[None])
        for k in SHAPES
    }
    assert_close(encoder(bare), encode(encoder, own))


def test_what_lies_under_a_mask_changes_nothing(encoder):
    clean, dirty = night(200), night(200)
    for name, (rows, rate, _) in SHAPES.items():
        hidden = np.broadcast_to(~dirty.masks[name].repeat(rate, axis=1), (rows, rate * 200))
        dirty.signals[name][hidden] = 60_000
    assert_close(encode(encoder, dirty), encode(encoder, clean))
    assert not torch.allclose(encode(encoder, night(200, seed=1)), encode(encoder, clean))


def test_an_absent_modality_is_a_masked_one_and_no_recording_is_zero(encoder):
    masked = night(90)
    masked.masks["breathing"][:] = masked.masks["spo2"][:] = False
    assert_close(encode(encoder, night(90, names=["eeg"])), encode(encoder, masked))
    assert not encode(encoder, None).any()


def test_an_amplifiers_gain_and_offset_change_nothing(encoder):
    plain, shifted = night(200), night(200)
    shifted.signals["eeg"][:] += 20
    shifted.signals["breathing"][:] += np.array([[3], [-8], [1]])
    assert_close(encode(encoder, shifted), encode(encoder, plain), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("value", [0, -60_000, 60_000])
def test_a_flat_or_wild_signal_gives_a_finite_context(encoder, value):
    wild = night(70, usable=1)
    for values in wild.signals.values():
        values[:] = 0
        values[:, ::7] = value
    assert encode(encoder, wild).isfinite().all()


def test_working_in_parts_changes_nothing(encoder, monkeypatch):
    whole = encode(encoder, night(200), night(100, 1), night(150, 2))
    monkeypatch.setattr(patch_features, "CACHED_VALUES", 500)
    monkeypatch.setattr(layers, "LONGEST_STRETCH", 47)
    assert_close(encode(encoder, night(200), night(100, 1), night(150, 2)), whole)


def test_a_patch_holds_the_mean_log_power_and_the_lift_of_bursts():
    own = night(30)
    nepers = own.signals["eeg"][:, own.masks["eeg"][0]].astype(float) * np.log(10) / 10
    lift = np.log(np.exp(nepers).mean(1)) - nepers.mean(1)
    features = patch_features.patch_features(pad([own], SHAPES)["eeg"], INPUTS["eeg"])
    expected = np.r_[nepers.mean(1) - nepers.mean(), lift]
    np.testing.assert_allclose(features.values[0, 0], expected, atol=1e-5)


def test_a_breathing_rate_and_a_pause_show_in_their_patch():
    own = night(90, usable=1)
    own.signals["breathing"][:] = np.sin(2 * np.pi * 0.3 * np.arange(900) / 10)
    own.signals["breathing"][:, 380:520] = 0
    signal = pad([own], SHAPES)["breathing"]
    airflow = patch_features.patch_features(signal, INPUTS["breathing"]).values[0]
    assert (airflow[0, : patch_features.WAVE_BINS].argmax() + 1) / 30 == pytest.approx(0.3)
    least = airflow[:, patch_features.WAVE_BINS + 1]
    assert least[1] < least[[0, 2]].min() - 4


@pytest.mark.parametrize("rate", [1, 10, 25])
def test_a_waveforms_spectrum_is_numpys_at_any_rate(rate):
    shape = SignalShape(3, rate, 3)
    waves = np.random.default_rng(0).normal(size=(3, 30 * rate)).astype(np.float16)
    own = Night(30, {"breathing": waves}, {"breathing": np.ones((3, 30), bool)})
    values = patch_features.patch_features(
        pad([own], {"breathing": shape})["breathing"], SignalInput(shape, "waveform")
    ).values
    power = np.abs(np.fft.fft(waves.astype(float))[:, 1:21]) ** 2 / (30 * rate**2)
    np.testing.assert_allclose(values.view(3, -1)[:, :20], np.log(power + 0.01), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pach", 'Did you mean "patch"'),
        ("no_such_package:Net", "cannot import"),
        ("training_tools:Absent", "cannot import"),
        ("training_tools:linear_table", "subclass of torch.nn.Module"),
        ("torch.nn:Identity", "must set self.width"),
    ],
)
def test_a_wrong_encoder_name_gets_its_remedy(name, message):
    with pytest.raises(SominferError, match=message):
        build_encoder(Architecture(encoder=name), INPUTS)


def test_a_level_keeps_its_value(encoder):
    high, low = night(60), night(60)
    low.signals["spo2"][:] -= 2
    assert not torch.allclose(encode(encoder, high), encode(encoder, low), atol=1e-2)
    values = high.signals["spo2"][0, :30][high.masks["spo2"][0, :30]].astype(float)
    features = patch_features.patch_features(pad([high], SHAPES)["spo2"], INPUTS["spo2"])
    expected = [values.mean(), values.std(), values.min(), values.max()]
    np.testing.assert_allclose(features.values[0, 0], expected, atol=1e-5)
