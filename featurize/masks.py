"""Which seconds of a channel are unusable, and why.

The rules are narrow on purpose. They find stretches with no physiology in them, and leave
apnoeas, movement and a range that is touched now and then to the model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.forms import Spectrogram, Waveform
from sominfer.featurize.recording import Channel, Samples

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Extremes:
    """For each second: the lowest and highest sample (NaN if any is), and the fraction clipped."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    clipped: NDArray[np.float64]

    @classmethod
    def empty(cls, seconds: int) -> Self:
        return cls(*np.zeros((3, seconds)))

    def measure(
        self, at: slice, samples: Samples, edges: Samples, rails: tuple[float, float] | None
    ) -> None:
        """Fill in some seconds. Second i is samples[edges[i]:edges[i + 1]]."""
        samples, starts = samples[: edges[-1]], edges[:-1]
        low = self.low[at] = np.minimum.reduceat(samples, starts)
        high = self.high[at] = np.maximum.reduceat(samples, starts)
        if rails is None:
            return
        touching = np.flatnonzero((low <= rails[0]) | (high >= rails[1]))
        if touching.size:
            # A second can be one sample longer than another. That sample is left out.
            width = np.diff(edges).min()
            rows = np.lib.stride_tricks.sliding_window_view(samples, width)[starts[touching]]
            # Samples may run on beyond the range in a header. Only a plateau is clipping.
            lowest, highest = low[touching, None], high[touching, None]
            at_rail = (rows == lowest) & (lowest <= rails[0])
            at_rail |= (rows == highest) & (highest >= rails[1])
            self.clipped[at][touching] = np.count_nonzero(at_rail, axis=1) / width

    def beyond_range_s(self, channel: Channel) -> int:
        if channel.rails is None:
            return 0
        margin = 2 * channel.step  # WFDB's rails lie just inside its range
        low, high = channel.rails[0] - margin, channel.rails[1] + margin
        return int(np.count_nonzero((self.low < low) | (self.high > high)))


def electrical_faults(
    seconds: Extremes, uv_per_unit: float, step: float, rules: Spectrogram
) -> dict[str, Mask]:
    amplitude = seconds.high - seconds.low
    amplitude_uv = amplitude * abs(uv_per_unit)
    # An open input is silent, flickers between two levels, or goes beyond any body's voltage.
    implausible = (
        (amplitude_uv < rules.min_uv) | (amplitude <= 1.01 * step) | (amplitude_uv > rules.max_uv)
    )
    return {
        "missing": np.isnan(amplitude),
        "clipped": seconds.clipped >= rules.clipped_share,
        "flat": in_runs(amplitude == 0, rules.flat_s),
        "disconnected": in_runs(implausible, rules.disconnected_s),
    }


def waveform_faults(seconds: Extremes, step: float, rules: Waveform) -> dict[str, Mask]:
    # Amplitudes span two seconds, because a 1 Hz trace has none within one.
    low, high = seconds.low, seconds.high
    amplitude = np.maximum(high[:-1], high[1:]) - np.minimum(low[:-1], low[1:])
    moving = amplitude[amplitude > 0]
    usual = np.sort(moving)[moving.size * 3 // 4] if moving.size else 0
    faint = (amplitude < rules.min_share * usual) | (amplitude <= 1.01 * step)
    return {
        "missing": np.isnan(low),
        "clipped": in_runs(seconds.clipped >= rules.clipped_share, rules.clipped_s),
        "flat": _both_seconds(in_runs(amplitude == 0, rules.flat_s - 1)),
        "disconnected": _both_seconds(in_runs(faint, rules.disconnected_s - 1)),
    }


def runs(flags: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The start and the stop of each unbroken run of flags."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return changes[::2], changes[1::2]


def in_runs(flags: Mask, least: int) -> Mask:
    """The flags that stand in an unbroken run of at least `least`, or that fill the recording."""
    if least <= 1 or not flags.any() or flags.all():
        return flags
    starts = np.append(0, np.flatnonzero(flags[1:] != flags[:-1]) + 1)
    lengths = np.diff(starts, append=flags.size)
    return np.repeat(flags[starts] & (lengths >= least), lengths)


def _both_seconds(pairs: Mask) -> Mask:
    return np.append(pairs, False) | np.append(False, pairs)


def bridge_gaps(samples: Samples) -> Samples:
    """Draw a straight line through each run of NaN, so that its neighbours are not disturbed."""
    if samples.dtype.kind != "f" or not (missing := np.isnan(samples)).any():
        return samples
    if missing.all():
        return np.zeros_like(samples)
    known = np.flatnonzero(~missing)
    bridged = samples.copy()
    bridged[missing] = np.interp(np.flatnonzero(missing), known, samples[known])
    return bridged
