"""When the night begins and ends, from any number of marks of the lights."""

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.flags import Flag
from sominfer.featurize.scoring import Stage
from sominfer.pipeline.annotations.marks import Fault, Mark, length
from sominfer.pipeline.annotations.stages import Hypnogram

CONTRADICTED = Flag("lights", "a mark contradicts the rest of the night, and is not used")

LONGEST_POINT_S = 60  # a longer mark is an interval, at whose end the lights change back
# A light may leave out this much of the night's sleep. A nap that lies well apart does not count.
MOST_CUT_S = 1200
MOST_CUT_FRACTION = 0.2
NAP_APART_S = 2 * 3600
SHORTEST_NIGHT_S = 3 * 3600

Switch = tuple[float, bool]
"""A time in seconds, and whether the lights went off then."""


def switches_of(mark: Mark, is_off: bool) -> list[Switch]:
    if mark.duration_s > LONGEST_POINT_S:
        return [(mark.onset_s, is_off), (mark.end_s, not is_off)]
    return [(mark.onset_s, is_off)]


def night_between(
    switches: list[Switch], stages: Hypnogram | None, seconds: int
) -> tuple[float | None, float | None, list[Fault]]:
    """The first lights-off and the last lights-on, each None unless the night bears it out."""
    asleep = _asleep(stages)
    first_s, last_s = (asleep[0], asleep[-1]) if asleep.size else (0, seconds - LONGEST_POINT_S)
    offs_s = [max(time_s, 0.0) for time_s, is_off in switches if is_off]
    ons_s = [min(time_s, float(seconds)) for time_s, is_off in switches if not is_off]
    # Lights that go off again before the night's end were on for a break.
    last_off_s = max((time_s for time_s in offs_s if time_s < last_s), default=0)
    mornings_s = [time_s for time_s in ons_s if time_s > max(last_off_s, first_s)]
    off_s, on_s = min(offs_s, default=None), max(mornings_s, default=None)
    faults = []
    if off_s is not None and (off_s >= seconds or is_too_late(off_s, stages)):
        faults.append(_contradicted("lights-off", off_s))
        off_s = None
    # Without a hypnogram, only the length of the night can tell.
    start_s = off_s or 0
    earliest_s = 0 if asleep.size else start_s + min(SHORTEST_NIGHT_S, (seconds - start_s) / 2)
    if on_s is not None and (on_s < earliest_s or is_too_early(on_s, stages)):
        faults.append(_contradicted("lights-on", on_s))
        on_s = None
    return off_s, on_s, faults


def is_too_late(off_s: float, stages: Hypnogram | None) -> bool:
    asleep = _asleep(stages)
    return _cuts_the_sleep(asleep[asleep < off_s], asleep[asleep >= off_s])


def is_too_early(on_s: float, stages: Hypnogram | None) -> bool:
    asleep = _asleep(stages)
    return _cuts_the_sleep(asleep[asleep >= on_s], asleep[asleep < on_s])


def _asleep(stages: Hypnogram | None) -> NDArray[np.intp]:
    return np.empty(0, np.intp) if stages is None else np.flatnonzero(stages > Stage.WAKE)


def _cuts_the_sleep(outside: NDArray[np.intp], inside: NDArray[np.intp]) -> bool:
    """Both hold the seconds of sleep on one side of a mark."""
    if outside.size > inside.size:
        return True
    if not outside.size:
        return False
    apart_s = max(inside[0] - outside[-1], outside[0] - inside[-1])
    allowed_s = min(MOST_CUT_S, MOST_CUT_FRACTION * (outside.size + inside.size))
    return bool(outside.size > allowed_s and apart_s < NAP_APART_S)


def _contradicted(name: str, time_s: float) -> Fault:
    message = f"{name} at {length(time_s)} would leave out much of the night, and is not used."
    return Fault(CONTRADICTED, f"{message} Mend its time.")
