"""Hypnogram measures against YASA on real nights, and against counts that can be seen."""

import re
from itertools import permutations

import mne
import numpy as np
import pandas as pd
import pytest
import wfdb
from hypothesis import given
from hypothesis import strategies as st

from sominfer.featurize.measures.hypnogram import hypnogram_measures
from sominfer.featurize.scoring import Scoring

NAMES = {-1: "UNS", 0: "WAKE", 1: "N1", 2: "N2", 3: "N3", 4: "REM"}
RK = {"W": 0, "0": 0, "1": 1, "2": 2, "3": 3, "4": 3, "5": 4, "R": 4}
YASA = {
    "tib_min": "TIB",
    "tst_min": "TST",
    "sleep_period_min": "SPT",
    "sleep_efficiency_pct": "SE",
    "sleep_maintenance_efficiency_pct": "SME",
    "sleep_latency_min": "SOL",
    "sleep_fragmentation_index": "SFI",
    "waso_min": "WASO",
    **{f"{NAMES[code].lower()}_min": NAMES[code] for code in range(5)},
    **{f"{NAMES[code].lower()}_pct": f"%{NAMES[code]}" for code in range(1, 5)},
}


def measure(epochs, **lights):
    return hypnogram_measures(Scoring(np.repeat(np.int8(epochs), 30), **lights))


def real_hypnograms(data):
    folder = data / "sleep-annotations"
    notes = mne.read_annotations(folder / "sleep-edf/SC4001EC-Hypnogram.edf")
    codes = [RK.get(text[-1], -1) for text in notes.description]
    yield "sleep-edf", np.repeat(codes, (notes.duration // 30).astype(int))
    for file in folder.glob("slpdb/*.st"):
        notes = wfdb.rdann(str(file.with_suffix("")), "st")
        epochs = np.full(notes.sample[-1] // 7500 + 1, -1)
        epochs[notes.sample // 7500] = [RK.get(text[:1], -1) for text in notes.aux_note]
        yield file.name, epochs
    for file in folder.glob("profusion/*.xml"):
        yield file.name, [RK[code] for code in re.findall(r"<SleepStage>(\d)", file.read_text())]
    for file in folder.glob("bids/*/eeg/*events.tsv"):
        codes = pd.read_csv(file, sep="\t").filter(like="stage_").iloc[:, 0]
        yield file.name, codes.where(codes.between(0, 4), -1)
    french = {"Éveil": 0, "N1": 1, "N2": 2, "N3": 3, "REM": 4}
    for file in folder.glob("noxturnal/*.csv"):
        yield file.name, pd.read_csv(file, encoding="utf-16")["Événement"].map(french).dropna()
    ucddb = {"0": 0, "1": 4, "2": 1, "3": 2, "4": 3, "5": 3}
    for file in data.glob("ucddb-eeg/stages/*.txt"):
        yield file.name, [ucddb.get(code, -1) for code in file.read_text().split()]


def test_every_real_hypnogram_gives_yasas_statistics_and_transitions(shared):
    import yasa

    nights = dict(real_hypnograms(shared / "data"))
    assert len(nights) == 53
    for name, epochs in nights.items():
        scored = np.trim_zeros(np.asarray(epochs, int) + 1) - 1
        theirs = yasa.Hypnogram([NAMES[code] for code in scored])
        stats, (counts, _) = theirs.sleep_statistics(), theirs.transition_matrix()
        expected = {column: stats[key] for column, key in YASA.items()}
        expected["rem_latency_min"] = stats["Lat_REM"] - stats["SOL"]
        expected["unscored_min"] = stats.get("UNS", 0)
        pairs = {
            f"transitions_{old}_to_{new}".lower(): counts.get(new, {}).get(old, 0)
            for old, new in permutations(list(NAMES.values())[1:], 2)
        }
        expected |= pairs | {"transitions": sum(pairs.values())}
        found = measure(epochs)
        found = {column: found[column] for column in expected}
        assert found == pytest.approx(expected, abs=1e-3, nan_ok=True), name


def test_only_what_lies_between_the_lights_counts():
    found = measure([4, 0, 0, 0, 1, 2, 0, -1, 0, 3, 4, 0, 2], lights_off_s=60, lights_on_s=360)
    expected = {"tib_min": 5, "tst_min": 2, "sleep_latency_min": 1, "n3_latency_min": 2.5}
    expected |= {"rem_latency_min": 3, "waso_min": 1, "unscored_min": 0.5, "awakenings": 1}
    expected |= {"transitions": 6, "transition_index": 180, "transitions_rem_to_wake": 1}
    assert {column: found[column] for column in expected} == expected


def test_a_sleepless_night_has_no_sleep_time_and_unknown_latencies():
    found = measure([0] * 10)
    assert (found["tst_min"], found["sleep_efficiency_pct"], found["tib_min"]) == (0, 0, 5)
    assert np.isnan([found[c] for c in ("sleep_latency_min", "waso_min", "n2_pct")]).all()


def test_a_hypnogram_without_a_scored_epoch_is_no_hypnogram():
    assert np.isnan(list(measure([-1] * 10, lights_off_s=30).values())).all()


@given(st.lists(st.integers(-1, 4), max_size=60))
def test_stage_minutes_sum_to_sleep_time_and_with_the_rest_to_time_in_bed(epochs):
    found = measure([*epochs, 2])
    sleep_min = sum(found[f"{stage}_min"] for stage in ("n1", "n2", "n3", "rem"))
    assert sleep_min == found["tst_min"] == (1 + sum(code > 0 for code in epochs)) / 2
    assert sleep_min + found["wake_min"] + found["unscored_min"] == found["tib_min"]
