import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sominfer.featurize.forms import Oximetry
from sominfer.featurize.oximetry import spo2_by_second, spo2_dropouts


def dropped_s(percent):
    return np.flatnonzero(spo2_dropouts(np.float32(percent), Oximetry())).tolist()


@pytest.mark.parametrize("code", [0, 0.1, -1, 127, 255, np.nan, 50])
def test_a_drop_out_is_masked_whatever_its_code(code):
    percent = np.full(200, 96.0)
    percent[100:120] = code
    assert dropped_s(percent) == list(range(100, 120))


def test_the_ramps_that_a_filter_gives_a_drop_out_are_masked_too():
    percent = np.r_[[96] * 10, 93, 88, 70, 35, [0] * 5, 40, 80, 88, 92, [95] * 10]
    assert dropped_s(percent) == list(range(10, 23))


@given(st.floats(3, 45), st.floats(0.2, 3), st.floats(0.5, 6))
def test_a_desaturation_is_never_masked(depth, fall, rise):
    knots_s = np.cumsum([20, depth / fall, 5, depth / rise])
    percent = np.interp(np.arange(400), knots_s, [97, 97 - depth, 97 - depth, 97])
    assert dropped_s(percent.round()) == []


@pytest.mark.parametrize("rate_hz", [3, 16, 256])
def test_a_second_is_a_reading_or_a_code_and_never_a_blend(rate_hz):
    samples = np.where(np.arange(4 * rate_hz) < 2.3 * rate_hz, 96.0, 0)
    assert spo2_by_second(samples, np.arange(5) * rate_hz).tolist() == [96, 96, 0, 0]


def test_a_slow_oximeters_reading_holds_until_the_next():
    edges = np.ceil(np.arange(7) / 3).astype(int)
    assert spo2_by_second(np.array([96, 93]), edges).tolist() == [96, 96, 96, 93, 93, 93]


def test_the_deep_desaturations_of_a_real_night_are_kept(shared):
    import edfio

    samples = edfio.read_edf(shared / "data/psg-samples/Osas2002.edf").get_signal("SaO2").data
    percent = spo2_by_second(samples, np.arange(1201) * 100)
    assert percent.min() < 56
    assert dropped_s(percent) == []
