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
        "ahi_scored": 5,
        "ahi_rem": 6,
        "ahi_nrem": 4,
        "rei": 3.5,
        "apnoea_index": 3,
        "hypopnoea_index": 2,
        "arousal_index": 1,
    }


def test_the_types_of_apnoea_are_known_only_if_every_apnoea_has_one():
    typed = known(replace(NIGHT, events=tuple(e for e in NIGHT.events if e.kind != "apnoea")))
    assert (typed["obstructive_apnoea_index"], typed["central_apnoea_index"]) == (2, 0)


def test_a_hypopnoea_counts_by_each_rule_with_its_own_desaturation_or_arousal():
    events = (
        Event("obstructive_apnoea", 1900, 15),
        Event("hypopnoea", 2000, 20),
        Event("desaturation", 2045, 20, 4),
        Event("hypopnoea", 2200, 20),
        Event("desaturation", 2215, 20, 3),
        *(
            Event("hypopnoea", 2400, 20),
            Event("desaturation", 2415, 20, 2),
            Event("arousal", 2423, 5),
        ),
        *(
            Event("hypopnoea", 2600, 20),
            Event("arousal", 2630, 5),
            Event("desaturation", 2660, 20, 6),
        ),
        *(
            Event("hypopnoea", 2800, 10),
            Event("hypopnoea", 2815, 10),
            Event("desaturation", 2820, 20, 5),
        ),
    )
    found = known(replace(NIGHT, events=events))
    assert [found[f"ahi{rule}"] for rule in ("_scored", "_3a", "_3", "_4", "")] == [7, 5, 4, 3, 5]
    assert (found["ahi_nrem"], found["rei"]) == (10, 2.5)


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
