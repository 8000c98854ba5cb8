"""Indices of scored events. They restate a scorer's labels, and read no signal."""

import math
from collections.abc import Collection
from dataclasses import replace

from sominfer.featurize.masks import in_runs
from sominfer.featurize.measures.periods import Mask, per_hour, periods
from sominfer.featurize.scoring import Event, EventKind, Scoring

LEAST_GAP_S = 180  # a shorter stretch without a signal may be an apnoea
APNOEAS: tuple[EventKind, ...] = ("obstructive_apnoea", "central_apnoea", "mixed_apnoea", "apnoea")
RESPIRATORY: tuple[EventKind, ...] = (*APNOEAS, "hypopnoea")
INDICES: dict[str, tuple[EventKind, ...]] = {
    "apnoea_index": APNOEAS,
    "obstructive_apnoea_index": ("obstructive_apnoea",),
    "central_apnoea_index": ("central_apnoea",),
    "mixed_apnoea_index": ("mixed_apnoea",),
    "hypopnoea_index": ("hypopnoea",),
    "rera_index": ("rera",),
    "arousal_index": ("arousal",),
    "limb_movement_index": ("limb_movement",),
    "scored_desaturation_index": ("desaturation",),
}


def event_measures(scoring: Scoring, has_signal: Mask) -> dict[str, float]:
    """Events in an hour of sleep, and `rei` in an hour of recording, which leaves out its gaps.

    has_signal: (seconds,) whether any signal is usable.
    """
    seconds = has_signal.size
    flags = periods(scoring, seconds)
    sleep = flags["sleep"]
    measures = dict.fromkeys(["ahi", "ahi_rem", "ahi_nrem", "rei", *INDICES], math.nan)
    if breathing_was_scored(scoring):
        events = events_in(scoring, RESPIRATORY, sleep)
        in_rem = sum(_starts_in(event, flags["rem"], sleep) for event in events)
        recorded = periods(replace(scoring, stages=None), seconds)["all"]
        recorded &= ~in_runs(~has_signal, LEAST_GAP_S)
        measures["ahi"] = per_hour(len(events), sleep)
        measures["ahi_rem"] = per_hour(in_rem, flags["rem"])
        measures["ahi_nrem"] = per_hour(len(events) - in_rem, flags["nrem"])
        measures["rei"] = per_hour(len(events_in(scoring, RESPIRATORY, recorded)), recorded)
    for name, kinds in INDICES.items():
        if scoring.sought.intersection(kinds):
            measures[name] = per_hour(len(events_in(scoring, kinds, sleep)), sleep)
    return measures


def breathing_was_scored(scoring: Scoring) -> bool:
    """Apnoeas alone, or hypopnoeas alone, would give too low a sum."""
    return "hypopnoea" in scoring.sought and not scoring.sought.isdisjoint(APNOEAS)


def events_in(scoring: Scoring, kinds: Collection[EventKind], period: Mask) -> list[Event]:
    """The events of these kinds of which any part lies in the period."""
    return [event for event in scoring.events if event.kind in kinds and period[_span(event)].any()]


def _span(event: Event) -> slice:
    """The seconds that an event touches. One without a duration touches one."""
    start = math.floor(event.onset_s)
    stop = max(math.ceil(event.onset_s + event.duration_s), start + 1)
    return slice(max(start, 0), max(stop, 0))


def _starts_in(event: Event, stage: Mask, sleep: Mask) -> bool:
    """Whether the event's first second of sleep is of this stage."""
    span = _span(event)
    return bool(stage[span][sleep[span]][0])
