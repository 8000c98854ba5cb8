"""Heart rate variability against closed forms."""

import numpy as np
import pytest

from sominfer.featurize.measures.heart import heart_measures
from sominfer.featurize.scoring import Scoring


def measure(rr_s, valid=None, stages=None):
    rr_s = np.asarray(rr_s, float)
    valid = np.ones(rr_s.size, bool) if valid is None else valid
    return heart_measures(np.cumsum(rr_s), rr_s, valid, Scoring(stages), "ecg")


def modulated(mean_s, seconds=1300):
    """40 ms at 0.1 Hz and 20 ms at 0.25 Hz, whose powers are 800 and 200 ms²."""
    times_s = [0]
    while (now := times_s[-1]) < seconds:
        change_s = 0.04 * np.sin(0.2 * np.pi * now) + 0.02 * np.sin(0.5 * np.pi * now)
        times_s.append(now + mean_s + change_s)
    return np.diff(times_s)


def test_alternating_intervals_give_their_closed_forms_in_each_stage():
    stages = np.repeat(np.int8([2, 4]), [400, 300])
    found = measure([0.96, 1.04] * 199 + [1.99] + [0.725, 0.775] * 200, stages=stages)
    expected = {"hr_rem_bpm": 80, "sdnn_rem_ms": 25, "rmssd_rem_ms": 50, "pnn50_rem_pct": 0}
    expected |= {"hr_n2_bpm": 60, "pnn50_n2_pct": 100}
    assert {key: found[f"ecg_{key}"] for key in expected} == pytest.approx(expected, rel=0.005)
    assert np.isnan(found["ecg_hr_n3_bpm"])


def test_no_difference_is_taken_across_an_invalid_interval_or_a_gap():
    rr_s = np.array([1, 1, 1, 3, 0.5, 0.5, 0.5])
    valid = rr_s < 2
    masked = measure(rr_s, valid)
    dropped = heart_measures(np.cumsum(rr_s)[valid], rr_s[valid], valid[valid], Scoring(), "ecg")
    for found in (masked, dropped):
        assert (found["ecg_rmssd_all_ms"], found["ecg_hr_all_bpm"]) == (0, 80)


@pytest.mark.parametrize("mean_s", [0.6, 1.0, 1.3])
def test_planted_rhythms_give_their_power_at_any_heart_rate(mean_s):
    found = measure(modulated(mean_s))
    assert found["ecg_lf_all_ms2"] == pytest.approx(800, rel=0.05)
    assert found["ecg_hf_all_ms2"] == pytest.approx(200, rel=0.1)
    assert found["ecg_lf_hf_all_ratio"] == pytest.approx(4, rel=0.1)


def test_a_spectrum_needs_five_unbroken_minutes_that_are_mostly_valid():
    rr_s, stages = modulated(1.0), np.repeat(np.int8([2, 1, 2, 3, 4]), [270, 30, 270, 330, 400])
    found = measure(rr_s, (np.cumsum(rr_s) < 1000) | (np.cumsum(rr_s) > 1040), stages)
    assert np.isnan([found["ecg_lf_n2_ms2"], found["ecg_lf_rem_ms2"]]).all()
    assert [found["ecg_lf_n3_ms2"], found["ecg_lf_sleep_ms2"]] == pytest.approx([800] * 2, rel=0.05)
