"""SpO2 as one value a second, and the seconds in which the oximeter dropped out."""

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.forms import Oximetry
from sominfer.featurize.masks import Mask, runs
from sominfer.featurize.recording import Samples

PICKS = 9  # an oximeter reports a few times a second at most, however fast it is sampled
LIMIT_MARGIN = 0.05  # percentage points, for the rounding of a header's scale


def spo2_by_second(percent: Samples, edges: Samples) -> NDArray[np.float32]:
    """Each second's median, (seconds,), which unlike a mean never blends a reading with a code.

    Second i is percent[edges[i]:edges[i + 1]]. One with no sample holds the sample before it.
    """
    if not percent.size:
        return np.full(edges.size - 1, np.nan, np.float32)
    lengths = np.diff(edges)
    starts = np.maximum(edges[:-1] - (lengths == 0), 0)
    picks = starts[:, None] + lengths[:, None] * np.arange(1, 2 * PICKS, 2) // (2 * PICKS)
    return np.sort(percent[picks], axis=1)[:, PICKS // 2].astype(np.float32)


def spo2_dropouts(
    percent: NDArray[np.float32], rules: Oximetry, limits: tuple[float, float] = (0, 100)
) -> Mask:
    """Mask, (seconds,), for a whole night of one value a second. `limits` are the header's."""
    possible = (percent >= rules.min_percent) & (percent <= rules.max_percent)
    if rules.plateaus and possible.any():
        possible &= ~_false_plateaus(np.where(possible, percent, np.nan), rules, limits)
    # Whatever its code, a drop-out is a fall to nothing.
    steps = np.diff(np.where(possible, percent, 0))
    falls, rises = steps < -rules.max_step, steps > rules.max_step
    # Of the two sides of a jump, the lower is the false one.
    dropped = ~possible | np.append(False, falls) | np.append(rises, False)
    jumps = np.flatnonzero(falls | rises)
    before, after = jumps[:-1], jumps[1:]
    dips = falls[before] & rises[after] & (after - before <= rules.island_s)
    for start, stop in zip(before[dips] + 1, after[dips] + 1, strict=True):
        dropped[start:stop] = True
    fall_ends = _ramp_ends(steps < -rules.ramp_step)
    rise_starts = percent.size - 1 - _ramp_ends(steps[::-1] > rules.ramp_step)[::-1]
    on_fall = np.append(False, steps < -rules.ramp_step) & dropped[fall_ends]
    on_rise = np.append(steps > rules.ramp_step, False) & dropped[rise_starts]
    return dropped | on_fall | on_rise


def _false_plateaus(
    percent: NDArray[np.float32], rules: Oximetry, limits: tuple[float, float]
) -> Mask:
    """Where an oximeter's code for "off" was cut to a range, and so looks like a reading.

    True readings reach a floor or a ceiling too, but by small steps, and soon leave a floor.
    """
    padded = np.pad(percent, 1, constant_values=np.nan)
    # A file that was converted no longer states the range that its values were cut to.
    lowest = np.nanmin(percent)
    at_floor = percent <= lowest + LIMIT_MARGIN
    starts, stops = runs(at_floor)
    is_false = np.fmax(padded[starts], padded[stops + 1]) - lowest > rules.max_step
    if lowest <= limits[0] + LIMIT_MARGIN:
        is_false |= stops - starts > rules.island_s
    plateaus = np.zeros(percent.size, np.bool_)
    plateaus[at_floor] = np.repeat(is_false, stops - starts)

    at_ceiling = percent >= limits[1] - LIMIT_MARGIN
    starts, stops = runs(at_ceiling)
    is_false = limits[1] - np.fmax(padded[starts], padded[stops + 1]) > rules.ramp_step
    plateaus[at_ceiling] |= np.repeat(is_false, stops - starts)
    return plateaus


def _ramp_ends(steep: Mask) -> NDArray[np.intp]:
    """For each second, the first from it on that no steep step follows."""
    level = np.flatnonzero(~np.append(steep, False))
    return np.repeat(level, np.diff(level, prepend=-1))
