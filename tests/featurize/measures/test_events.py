from dataclasses import replace

import numpy as np
import pytest

from sominfer.featurize.measures.events import event_measures
from sominfer.featurize.scoring import Event, Scoring

# Half an hour each of wake, N2, REM and wake.
NIGHT = Scoring(
    np.repeat(np.int8([0, 2, 4, 0]), 1800),
    (
        Event("hypopnoea", -30, 20),
        Event("hypopnoea", 1780, 20),  # ends as sleep begins
        Event("hypopnoea", 1790, 20),
        Event("arousal", 2000, 0),
        Event("rera", 2100, 12),
        Event("obstructive_apnoea", 3590, 30),  # from N2 into REM
        Event("apnoea", 4000, 15),
        Event("obstructive_apnoea", 4500, 15),
        Event("hypopnoea", 5399.5, 20),
        Event("obstructive_apnoea", 6000, 20),
    ),
    frozenset({"hypopnoea", "obstructive_apnoea", "central_apnoea", "apnoea", "arousal"}),
)


def known(scoring, gap=slice(0)):
    has_signal = np.ones(7200, bool)
    has_signal[gap] = False
    found = event_measures(scoring, has_signal)
    return {name: value for name, value in found.items() if not np.isnan(value)}


def test_an_event_that_touches_sleep_counts_and_only_a_kind_that_was_sought_is_known():
    assert known(NIGHT) == {
        "ahi": 5,
        "ahi_rem": 6,
        "ahi_nrem": 4,
        "rei": 3.5,
        "apnoea_index": 3,
        "obstructive_apnoea_index": 2,
        "central_apnoea_index": 0,
        "hypopnoea_index": 2,
        "arousal_index": 1,
    }


def test_without_a_hypnogram_there_is_only_an_index_by_recording_time():
    assert known(replace(NIGHT, stages=None)) == {"rei": 3.5}
    assert known(replace(NIGHT, stages=None, lights_off_s=3600)) == {"rei": 5}


def test_a_gap_is_no_recording_time_and_a_flat_apnoea_is_no_gap():
    unstaged = replace(NIGHT, stages=None)
    assert known(unstaged, gap=slice(1900, 2800)) == {"rei": 4}
    assert known(unstaged, gap=slice(3990, 4050)) == {"rei": 3.5}


@pytest.mark.parametrize("kind", ["apnoea", "hypopnoea"])
def test_ahi_needs_both_apnoeas_and_hypopnoeas_to_have_been_sought(kind):
    assert set(known(replace(NIGHT, sought=frozenset({kind})))) == {f"{kind}_index"}
