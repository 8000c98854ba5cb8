import numpy as np
import pytest

from sominfer.featurize.muscle import emg_amplitude


def sine(hz, uv, rate_hz, seconds=10):
    return uv * np.sin(2 * np.pi * hz * np.arange(seconds * rate_hz) / rate_hz)


@pytest.mark.parametrize("rate_hz", [125, 200, 512])
@pytest.mark.parametrize("mains_hz", [50, 60])
def test_the_amplitude_is_the_muscles_without_offset_drift_or_hum(rate_hz, mains_hz):
    planted_uv = np.array([20.0] * 4 + [2] * 6)
    muscle = sine(35, np.sqrt(2), rate_hz) * planted_uv.repeat(rate_hz)
    others = 3000 + sine(1, 100, rate_hz) + sine(mains_hz, 50, rate_hz)
    edges = np.arange(11) * rate_hz
    found_uv = emg_amplitude((muscle + others) / -0.1, edges, rate_hz, -0.1)
    np.testing.assert_allclose(found_uv, planted_uv, rtol=0.06)


@pytest.mark.parametrize(
    ("rate_hz", "expected_uv"), [(1, [3, 5, 7, 9]), (0.5, [3, 3, 5, 5]), (2, [17**0.5, 65**0.5])]
)
def test_a_slow_channel_is_an_envelope_already(rate_hz, expected_uv):
    edges = np.ceil(np.arange(len(expected_uv) + 1) * rate_hz).astype(int)
    found_uv = emg_amplitude(np.arange(1, 5, dtype=np.int16), edges, rate_hz, 2.0, offset_uv=1.0)
    np.testing.assert_allclose(found_uv, expected_uv, rtol=1e-6)
