import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sominfer.featurize.scoring import Scoring
from sominfer.featurize.window import sleep_window

NIGHT = np.repeat(np.int8([-1, 0, 2, 0, 4, 0]), 100)


@pytest.mark.parametrize(
    ("stages", "off_s", "on_s", "expected"),
    [
        (NIGHT, 50.2, 580, (50, 580, "lights")),
        (NIGHT, 0, None, (0, 500, "lights")),
        (NIGHT, None, 550, (200, 550, "lights")),
        (NIGHT, None, None, (200, 500, "sleep")),
        (NIGHT, -20, 900, (0, 600, "lights")),
        (NIGHT, 400, 100, (200, 500, "sleep")),
        (NIGHT, 700, None, (200, 500, "sleep")),
        (NIGHT, 550, None, (550, 600, "lights")),
        (0 * NIGHT, None, None, (0, 600, "recording")),
        (None, 50, None, (50, 600, "lights")),
        (None, None, None, (0, 600, "recording")),
    ],
)
def test_each_end_is_a_light_else_sleep_else_the_recordings(stages, off_s, on_s, expected):
    assert sleep_window(Scoring(stages, lights_off_s=off_s, lights_on_s=on_s), 600) == expected


@given(*[st.none() | st.floats(-100, 700)] * 2, st.sampled_from([None, NIGHT]))
def test_the_window_is_never_empty_nor_outside_the_recording(off_s, on_s, stages):
    start_s, stop_s, _ = sleep_window(Scoring(stages, lights_off_s=off_s, lights_on_s=on_s), 600)
    assert 0 <= start_s < stop_s <= 600
