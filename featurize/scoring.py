"""A night's hypnogram, scored events and lights, whichever file they came from.

No numpy here: a cohort's settings name stages and kinds of event.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from sominfer.featurize.flags import Flag

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EPOCH_S = 30


class Stage(IntEnum):
    """AASM stages. Rechtschaffen and Kales' 3 and 4 are N3, and movement time is unscored."""

    UNSCORED = -1
    WAKE = 0
    N1 = 1
    N2 = 2
    N3 = 3
    REM = 4

    @property
    def label(self) -> str:
        """Its name in a table, a YAML and a message."""
        return self.name.lower()


STAGES = (Stage.WAKE, Stage.N1, Stage.N2, Stage.N3, Stage.REM)


EventKind = Literal[
    "obstructive_apnoea",
    "central_apnoea",
    "mixed_apnoea",
    "apnoea",  # of a type that the source does not give
    "hypopnoea",
    "apnoea_minute",  # a minute that holds any number of apnoeas or hypopnoeas, or part of one
    "rera",
    "arousal",
    "desaturation",
    "limb_movement",
    "artefact",
    "other",  # only in stores of format 2
]
EVENT_KINDS: tuple[EventKind, ...] = get_args(EventKind)
APNOEAS: tuple[EventKind, ...] = ("obstructive_apnoea", "central_apnoea", "mixed_apnoea", "apnoea")
RESPIRATORY: tuple[EventKind, ...] = (*APNOEAS, "hypopnoea")

FILE_UNREAD = Flag("annotations", "a file could not be read")
AUTOMATIC_EVENTS = Flag("events", "scored automatically")
STAGES_CUT_SHORT = Flag("stages", "they stop during sleep, long before the recording does")


class Event(NamedTuple):
    """Times are in seconds from the recording's first sample.

    duration_s: 0 if it is not known.
    depth_pct: the points of SpO2 that a desaturation loses, or 0 if that is not known.
    """

    kind: EventKind
    onset_s: float
    duration_s: float
    depth_pct: float = 0

    @property
    def end_s(self) -> float:
        return self.onset_s + self.duration_s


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

    @property
    def hypnogram_is_lost(self) -> bool:
        """The night may well have been staged, but its stages could not be read."""
        if self.stages is not None:
            return False
        return any(flag == FILE_UNREAD or flag.subject == "stages" for flag in self.flags)

    def cut(self, start_s: int, stop_s: int) -> Scoring:
        events = (
            event._replace(onset_s=event.onset_s - start_s)
            for event in self.events
            if start_s <= event.end_s and event.onset_s < stop_s
        )
        return replace(
            self,
            stages=None if self.stages is None else self.stages[start_s:stop_s],
            events=tuple(events),
            lights_off_s=None if self.lights_off_s is None else self.lights_off_s - start_s,
            lights_on_s=None if self.lights_on_s is None else self.lights_on_s - start_s,
        )
