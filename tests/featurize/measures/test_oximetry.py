"""Oximetry against planted desaturations, and a real trace in which they come back to back."""

import edfio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import find_peaks

from sominfer.featurize.measures.oximetry import oximetry_measures
from sominfer.featurize.scoring import Event, Scoring

SOUGHT = frozenset({"obstructive_apnoea", "hypopnoea"})


def hour(depths, every_s=120):
    """96%, with a dip of 20 s for each depth from second 100 on."""
    spo2 = np.full(3600, 96.0)
    for number, depth in enumerate(depths):
        spo2[100 + number * every_s :][:20] -= depth
    return spo2


def measure(spo2, *scoring, **more):
    return oximetry_measures(spo2.astype(np.float16), spo2 > 0, Scoring(*scoring, **more))


@given(st.lists(st.integers(0, 20), max_size=25), st.integers(30, 130))
def test_planted_dips_give_their_counts_areas_and_time_under_90(depths, every_s):
    spo2, depths = hour(depths, every_s), np.array(depths)
    found = measure(np.round(spo2 * 2.55) / 2.55)  # as eight bits of an EDF hold them
    assert (found["odi3"], found["odi4"]) == ((depths >= 3).sum(), (depths >= 4).sum())
    assert found["desaturation_burden"] == pytest.approx(depths[depths >= 3].sum() / 3, rel=0.15)
    assert found["t90_min"] == pytest.approx((depths > 6).sum() / 3)
    assert found["t90_pct"] == pytest.approx((depths > 6).sum() / 1.8)
    assert found["spo2_lowest_pct"] == 96 - depths.max(initial=0)
    assert found["spo2_mean_pct"] == pytest.approx(spo2.mean(), abs=0.2)
    assert found["spo2_by_sleep"] == 0


def test_noise_drift_and_a_brief_glitch_are_no_desaturations():
    spo2 = np.linspace(98, 90, 3600) + np.random.default_rng(0).normal(0, 0.4, 3600)
    spo2[1000:1004] -= 10
    assert measure(spo2)["odi3"] == 0


def test_a_drop_out_is_neither_a_desaturation_nor_time():
    spo2 = hour([5] * 6)
    spo2[105:110] = 0  # within a dip, which still counts once
    spo2[1000:2795], spo2[985:1000], spo2[2795:2810] = 0, 85, 85
    found = measure(spo2)
    assert (found["odi3"], found["spo2_valid_min"], found["spo2_lowest_pct"]) == (12, 30, 85)
    assert np.isnan(measure(0 * spo2)["odi3"])


def test_with_a_hypnogram_dips_count_by_sleep_time_even_just_after_waking():
    stages = np.repeat(np.int8([0, 2, 0]), [210, 1200, 2190])  # dips at 220, ..., 1300 and 1420
    found = measure(hour([5] * 25), stages)
    assert (found["odi3"], found["spo2_by_sleep"], found["spo2_valid_min"]) == (33, 1, 20)


@pytest.mark.parametrize("every_s", [40, 120])
def test_hypoxic_burden_is_the_area_of_the_dips_that_follow_scored_events(every_s):
    spo2 = hour([2, 7] * 10, every_s)
    spo2[3400:3420] -= 10
    events = tuple(Event("hypopnoea", 75 + n * every_s, 20) for n in range(20))
    assert measure(spo2, None, events, SOUGHT)["hypoxic_burden"] == pytest.approx(30)
    assert measure(spo2, None, events * 2, SOUGHT)["hypoxic_burden"] <= 30
    assert measure(spo2, None, (), SOUGHT)["hypoxic_burden"] == 0
    assert np.isnan(measure(spo2, None, events)["hypoxic_burden"])


@pytest.mark.parametrize("seed", range(4))
def test_the_desaturations_of_a_generated_night_are_found(bench, seed):
    cohort = bench("make_cohort")
    traits = dict.fromkeys(cohort.TRAITS, 0.0) | {"apnoeas": seed - 1, "desaturation": 0.5}
    signals, epochs = cohort.night(traits, np.random.default_rng(seed))
    found = measure(signals[2].data, np.repeat(np.int8(epochs), 30))
    assert found["odi3"] * (epochs > 0).sum() / 120 == pytest.approx(36 + 11 * (seed - 1), abs=1)


def test_real_desaturations_that_come_back_to_back_are_each_counted(shared):
    signal = edfio.read_edf(shared / "data/psg-samples/Osas2002.edf").get_signal("SaO2")
    spo2 = signal.data.reshape(1200, -1).mean(axis=1)
    troughs, _ = find_peaks(-spo2.round(), prominence=4)
    assert measure(spo2)["odi4"] / 3 == pytest.approx(len(troughs), abs=2)
