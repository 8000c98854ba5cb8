"""A trace at the recipe's rate, on a scale that sensors of any make share."""

import numpy as np
import soxr
from numpy.typing import NDArray

from sominfer.featurize.recording import Samples

LEAD_HZ = 100
"""The rate at which every detector takes its lead, and the highest of a stored waveform."""


class Resampler:
    """Anti-aliased resampling of a trace that arrives in consecutive blocks.

    origin: the first sample, which is subtracted from all.
    """

    def __init__(self, from_hz: float, to_hz: int) -> None:
        self._stream = None if from_hz == to_hz else soxr.ResampleStream(from_hz, to_hz, 1)
        self._parts: list[NDArray[np.float32]] = []
        self.origin = 0.0
        self._hold = round(from_hz) + 1
        self._last = np.float32(0)

    def add(self, samples: Samples) -> None:
        # The filter assumes zeros before the start, so an offset would ring there.
        if not self._parts:
            self.origin = float(samples[0])
        block = samples.astype(np.result_type(samples, np.float32))
        block -= self.origin
        block = block.astype(np.float32, copy=False)
        self._last = block[-1]
        self._parts.append(self._stream.resample_chunk(block) if self._stream else block)

    def finish(self, length: int) -> NDArray[np.float32]:
        """The same array at every call."""
        if self._stream:
            tail = np.full(max(self._hold, 64), self._last)
            self._parts.append(self._stream.resample_chunk(tail, last=True))
            self._stream = None
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts)]
        return self._parts[0][:length]


def robust_scale(
    trace: NDArray[np.float32], usable: NDArray[np.bool_], limit: float
) -> NDArray[np.float32]:
    """Minus the median, over the interquartile range, both of the usable seconds alone."""
    values = trace.reshape(usable.size, -1)[usable].ravel() if usable.any() else trace.copy()
    values.sort()
    low, median, high = (values[round(q * (values.size - 1))] for q in (0.25, 0.5, 0.75))
    # Half of a coarse trace can lie on one level, and its quartiles then meet.
    spread = high - low if high - low > 1e-4 * (values[-1] - values[0]) else values.std()
    scaled = trace - median
    scaled /= spread or 1
    return np.clip(scaled, -limit, limit, out=scaled)
