"""A night's hypnogram, scored events and lights, whichever file they came from."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.flags import Flag

EPOCH_S = 30


class Stage(IntEnum):
    """AASM stages. Rechtschaffen and Kales' 3 and 4 are N3, and movement time is unscored."""

    UNSCORED = -1
    WAKE = 0
    N1 = 1
    N2 = 2
    N3 = 3
    REM = 4


EventKind = Literal[
    "obstructive_apnoea",
    "central_apnoea",
    "mixed_apnoea",
    "apnoea",  # of a type that the source does not give
    "hypopnoea",
    "rera",
    "arousal",
    "desaturation",
    "limb_movement",
    "artefact",
    "other",
]


class Event(NamedTuple):
    """Times are in seconds from the recording's first sample. `label` is the source's own text."""

    kind: EventKind
    onset_s: float
    duration_s: float
    label: str = ""


@dataclass(frozen=True)
class Scoring:
    """What is known of a night beside its signals. None means "not known".

    stages: int8 (seconds,), the Stage of every whole second of the recording.
    events: in order of onset.
    sought: the kinds that the scorer looked for, so that none of a kind is a zero and not a gap.
    automatic: the stages are a classifier's, and no scorer's.
    flags: what was not understood in the annotations.
    """

    stages: NDArray[np.int8] | None = None
    events: tuple[Event, ...] = ()
    sought: frozenset[EventKind] = frozenset()
    lights_off_s: float | None = None
    lights_on_s: float | None = None
    automatic: bool = False
    flags: tuple[Flag, ...] = ()

    def cut(self, start_s: int, stop_s: int) -> "Scoring":
        events = (
            event._replace(onset_s=event.onset_s - start_s)
            for event in self.events
            if start_s <= event.onset_s + event.duration_s and event.onset_s < stop_s
        )
        return replace(
            self,
            stages=None if self.stages is None else self.stages[start_s:stop_s],
            events=tuple(events),
            lights_off_s=None if self.lights_off_s is None else self.lights_off_s - start_s,
            lights_on_s=None if self.lights_on_s is None else self.lights_on_s - start_s,
        )
