import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from sominfer.featurize.detectors.heart import find_beats, heart_rate, normal_intervals
from sominfer.featurize.forms import Heart
from sominfer.featurize.night import Beats

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
USUAL = [(-0.16, 0.025, 0.12), (0, 0.014, 1.0), (0.035, 0.014, -0.2), (0.26, 0.05, 0.25)]


def beat_mv(since_s, waves=USUAL):
    return sum(mv * np.exp(-0.5 * ((since_s - at) / width) ** 2) for at, width, mv in waves)


def ecg_mv(times_s, seconds, waves=USUAL, noise_mv=0.01):
    ecg = np.random.default_rng(0).normal(0, noise_mv, 100 * seconds)
    for time_s in times_s:
        near = np.arange(max(0, int(100 * time_s) - 60), min(ecg.size, int(100 * time_s) + 60))
        ecg[near] += beat_mv(near / 100 - time_s, waves)
    return ecg.astype(np.float32)


def rhythm_s(seconds, low_s=0.8, high_s=1.0, seed=0):
    times_s = np.cumsum(np.random.default_rng(seed).uniform(low_s, high_s, 4 * seconds))
    return times_s[times_s < seconds - 0.5]


def beats_of(ecg, usable=None):
    usable = np.ones(ecg.size // 100, bool) if usable is None else usable
    return find_beats(ecg, usable, Heart())


@pytest.mark.parametrize("gain", [1, -1, 0.1])
@pytest.mark.parametrize("seconds", [10, 1900])
def test_planted_beats_are_found_within_3_ms_at_either_polarity(gain, seconds):
    times_s = rhythm_s(seconds)
    drift = np.sin(np.arange(100 * seconds, dtype=np.float32) / 70) + 4
    found = beats_of(gain * (ecg_mv(times_s, seconds) + drift))
    np.testing.assert_allclose(found.times_s, times_s, atol=0.003)


def test_an_irregular_rhythm_with_tall_p_waves_loses_no_beat():
    times_s = rhythm_s(300, 0.55, 1.4)
    waves = [(-0.15, 0.02, 0.3), *USUAL[1:]]
    np.testing.assert_allclose(beats_of(ecg_mv(times_s, 300, waves)).times_s, times_s, atol=0.005)


def test_fast_wide_beats_are_not_taken_for_noise():
    times_s = np.arange(0.3, 29.9, 0.36)
    ecg = ecg_mv(times_s, 30, [(0, 0.03, 0.6), (0.12, 0.03, -0.3), (0.22, 0.03, 0.15)])
    np.testing.assert_allclose(beats_of(ecg).times_s, times_s, atol=0.02)


def test_masked_seconds_have_no_beats_and_cost_none_beside_them():
    times_s = np.arange(120) + 0.5
    ecg, usable = ecg_mv(times_s, 120), np.ones(120, bool)
    usable[30:60] = usable[80] = usable[82] = False
    ecg[np.repeat(~usable, 100)] *= 50
    found = beats_of(ecg, usable)
    np.testing.assert_allclose(found.times_s, times_s[usable], atol=0.003)
    assert np.isnan(found.shapes).all(axis=1).tolist() == [False, True, False, False]


def test_a_pause_stays_a_pause_and_a_spike_hides_no_beat():
    times_s = np.r_[np.arange(40), np.arange(46, 90)] + 0.5
    ecg = ecg_mv(times_s, 90)
    ecg[6000] += 30
    found_s = beats_of(ecg).times_s
    np.testing.assert_allclose(found_s[abs(found_s - 60) > 0.3], times_s, atol=0.003)


@pytest.mark.parametrize("lead", ["flat", "noise", "alpha", "masked"])
def test_a_lead_without_a_heart_has_no_beats(lead):
    ecg = ecg_mv([], 300, noise_mv={"noise": 0.1, "alpha": 0.005}.get(lead, 0))
    if lead == "alpha":
        ecg += 0.05 * np.sin(2 * np.pi * 9.3 * np.arange(ecg.size) / 100)
    found = beats_of(ecg, np.full(300, lead != "masked"))
    assert found.times_s.size == 0
    assert found.shapes.shape == (10, 80)
    assert np.isnan(found.shapes).all()
    assert not heart_rate(found, np.ones(300, bool))[1].any()


@pytest.mark.parametrize("gain", [1, -1])
def test_each_epochs_shape_is_its_planted_beat(gain):
    inverted_t = [*USUAL[:3], (0.26, 0.05, -0.3)]
    halves = [ecg_mv(rhythm_s(30), 30, waves) for waves in (USUAL, inverted_t)]
    shapes = beats_of(gain * np.concatenate(halves)).shapes
    for shape, waves in zip(shapes, (USUAL, inverted_t), strict=True):
        planted = gain * beat_mv(np.arange(-30, 50) / 100, waves)
        np.testing.assert_allclose(shape, planted - np.median(planted), atol=0.06)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 99))
def test_under_any_mask_beats_are_in_order_and_in_usable_seconds(flags, seed):
    usable = np.array(flags)
    found = beats_of(ecg_mv(rhythm_s(usable.size, 0.4, 1.5, seed), usable.size), usable)
    assert (np.diff(found.times_s) >= 0.2).all()
    assert usable[found.times_s.astype(int)].all()
    assert len(found.shapes) == -(-usable.size // 30)


def test_intervals_around_a_premature_or_a_missed_beat_are_not_normal():
    times_s = np.delete(np.arange(40.0), 30)
    times_s[10] -= 0.35
    assert np.flatnonzero(~normal_intervals(times_s).valid).tolist() == [9, 10, 29]


def test_heart_rate_is_the_planted_one_and_unknown_in_a_gap():
    times_s = np.r_[np.arange(0, 30.1), np.arange(40, 70.1, 0.75)]
    bpm, known = heart_rate(Beats(times_s, np.empty(0)), np.ones(70, bool))
    assert np.flatnonzero(~known).tolist() == list(range(30, 40))
    np.testing.assert_allclose(bpm[known], [60] * 30 + [80] * 30, rtol=1e-5)


def test_real_ecgs_give_the_heart_rate_of_the_bedside_monitor(shared):
    import wfdb

    for name in "bidmc01", "bidmc02", "bidmc05":
        lead, numbers = (wfdb.rdrecord(shared / "data/bidmc" / (name + n)) for n in ("", "n"))
        ecg = soxr.resample(lead.p_signal[:60000, lead.sig_name.index("II,")], 125, 100)
        bpm, known = heart_rate(beats_of(ecg.astype(np.float32)), np.ones(480, bool))
        monitor_bpm = numbers.p_signal[:, numbers.sig_name.index("HR,")]
        assert known.mean() > 0.9
        assert np.median(bpm[known]) == pytest.approx(np.nanmedian(monitor_bpm), abs=1.5)
