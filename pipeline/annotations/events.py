"""One file's scored events, each of them once, and which kinds they give an index of."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import median
from typing import cast

from sominfer.errors import count
from sominfer.featurize.flags import Flag
from sominfer.featurize.scoring import EVENT_KINDS, RESPIRATORY, Event, EventKind
from sominfer.pipeline.annotations.marks import IN_YAML, Fault, Mark, Marks, length
from sominfer.pipeline.annotations.meanings import Meanings, ask_for_meanings
from sominfer.pipeline.annotations.vocabulary import MEANINGS, is_remark, key

UNKNOWN_LABELS = Flag("events", "unknown labels")
UNCLEAR_TIMES = Flag("events", "their times or durations are not understood")
SOME_OUTSIDE = Flag("events", "some lie outside the recording, and are left out")

SHORTEST_S = 3  # an arousal's. An unknown label on anything shorter can change no index
LONGEST_S = 600
LONGEST_LIMB_MOVEMENT_S = 15  # a longer mark is of a whole series
LONGEST_PAIR_S = 120
SAME_ONSET_S = 2
MOST_OUTSIDE = 0.2

# Grass Twin: "Respiratory Event - Dur: 14.6 sec. - Hypopnea - Desat 91.0 %".
_TWIN = re.compile(r"\W*(.+?) - dur: *(\d+\.?\d*) sec\.?(?: - (.*))?", re.IGNORECASE)
_TWIN_DROP = re.compile(r"drop +(\d+\.?\d*)", re.IGNORECASE)
_EDGES = {"start": r"start|starts|begin|onset|debut|début", "end": r"end|ends|stop|offset|fin"}
_BRACKETS = {"start": r"[(\[+]\s*([^()\[\]]+)", "end": r"-\s*(.+)|([^()\[\]]+)[)\]]"}


class EventReader:
    """Takes the events out of a file's marks. What goes wrong is added to `faults`."""

    def __init__(self, source: Marks, meanings: Meanings, seconds: int) -> None:
        self.source = source
        self.meanings = meanings
        self.seconds = seconds
        self.faults: list[Fault] = []

    def read(self, marks: list[Mark], staged_until_s: float) -> list[Event] | None:
        """None if they are not all understood. `marks` are in order, and hold no stage."""
        marks = self._joined([_without_details(mark) for mark in marks])
        events, unknown = [], []
        for mark in marks:
            meaning = self.meanings.event(mark)
            if meaning is None:
                unknown.append(mark)
            elif meaning in EVENT_KINDS and meaning != "other":
                kind = cast(EventKind, meaning)
                events.append(Event(kind, mark.onset_s, mark.duration_s, mark.depth_pct))
        if unknown := self._perhaps_scored(unknown, events):
            message = f"unknown events: {ask_for_meanings(unknown, 'events', MEANINGS)}"
            self.faults.append(Fault(UNKNOWN_LABELS, message))
            return None
        if cause := _unclear_durations(events) or self._misplaced(events, staged_until_s):
            self.faults.append(Fault(UNCLEAR_TIMES, cause))
            return None
        events = self._inside(events)
        if self.source.by_epoch:
            return events
        return once_each(map(_with_possible_duration, events))

    def _joined(self, marks: list[Mark]) -> list[Mark]:
        """An event that is marked by its start and by its end becomes one mark."""
        joined: list[Mark] = []
        open_at: dict[str, list[int]] = defaultdict(list)
        for mark in marks:
            if mark.duration_s >= SHORTEST_S:
                joined.append(mark)
                continue
            edge, name = _edge(mark.label)
            bare = mark._replace(label=name, meaning="")
            is_named_whole = self.meanings.event(mark) and not self.meanings.event(bare)
            if edge is None or is_named_whole:
                edge, bare = "start", mark
            starts = open_at[key(bare.label)]
            if edge == "end" and starts:
                at = starts.pop()
                joined[at] = joined[at]._replace(duration_s=mark.onset_s - joined[at].onset_s)
                continue
            if edge == "start":
                starts.append(len(joined))
            joined.append(bare)
        return joined

    def _perhaps_scored(self, unknown: list[Mark], events: list[Event]) -> list[Mark]:
        """The unknown marks that may be scored events. The others are a technician's notes."""
        times = Counter(mark.label for mark in unknown)
        holds_events = self.source.for_events or bool(events)
        has_durations = any(mark.duration_s for mark in unknown) or any(
            event.duration_s for event in events
        )

        def is_scored(mark: Mark) -> bool:
            if self.meanings.stage(mark._replace(role="either")):
                return False
            is_frequent = times[mark.label] >= 3
            if has_durations:
                is_named = is_frequent or (holds_events and not is_remark(mark.label))
                return is_named and SHORTEST_S <= mark.duration_s <= LONGEST_S
            is_code = len(key(mark.label)) <= 4
            return holds_events and (is_frequent or is_code)

        return list(filter(is_scored, unknown))

    def _misplaced(self, events: list[Event], staged_until_s: float) -> str | None:
        """A recording that was cut short leaves events outside it, but their stages too."""
        end_s = max(self.seconds, staged_until_s)
        late = [event for event in events if event.onset_s >= end_s]
        early = [event for event in events if event.onset_s < 0 and not staged_until_s]
        outside = early + late
        if self.source.wider or len(outside) <= max(1, MOST_OUTSIDE * len(events)):
            return None
        return f"it has {self._where(outside)}. Check the pair, and the times' unit."

    def _inside(self, events: list[Event]) -> list[Event]:
        outside = [event for event in events if not 0 <= event.onset_s < self.seconds]
        if outside and not self.source.wider:
            message = f"left out {self._where(outside)}. Check that it is this recording's."
            self.faults.append(Fault(SOME_OUTSIDE, message))
        return [event for event in events if 0 <= event.onset_s < self.seconds]

    def _where(self, outside: list[Event]) -> str:
        return (
            f"{count(len(outside), 'event')} from {outside[0].onset_s:,.0f} s to "
            f"{outside[-1].onset_s:,.0f} s, outside the recording's {length(self.seconds)}"
        )


def _without_details(mark: Mark) -> Mark:
    found = _TWIN.fullmatch(mark.label)
    if not found:
        return mark
    label, duration_s, details = found.groups("")
    if key(label) == "respiratoryevent":
        label = details.partition(" - ")[0]
    drop = _TWIN_DROP.search(details)
    depth_pct = float(drop[1]) if drop else 0
    return mark._replace(label=label, duration_s=float(duration_s), depth_pct=depth_pct)


def _edge(label: str) -> tuple[str | None, str]:
    """Whether a label marks a "start" or an "end", and of what."""
    for edge, words in _EDGES.items():
        before = rf"(?:{words})(?: of)?[\W_]+(.+)"
        after = rf"(.+?)[\W_]*(?:{words})\W*"
        if found := re.fullmatch(f"{before}|{after}|{_BRACKETS[edge]}", label[:200], re.IGNORECASE):
            return edge, next(filter(None, found.groups()))
    return None, label


def _unclear_durations(events: list[Event]) -> str | None:
    scored = [event for event in events if event.kind in (*RESPIRATORY, "arousal", "desaturation")]
    if not scored:
        return None
    usual_s = median(event.duration_s for event in scored)
    if usual_s > LONGEST_S:
        return (
            f"its events last {length(usual_s)} as a rule, so their durations are not seconds. "
            f'Put the unit in the header, as in "duration (ms)", or give time_unit {IN_YAML}.'
        )
    onsets_s = sorted({event.onset_s for event in scored if event.kind in RESPIRATORY})
    pairs_s = [
        end_s - start_s for start_s, end_s in zip(onsets_s[::2], onsets_s[1::2], strict=False)
    ]
    in_pairs = len(onsets_s) % 2 == 0 and len(pairs_s) > 1 and max(pairs_s) <= LONGEST_PAIR_S
    if usual_s < SHORTEST_S and in_pairs:
        return (
            "its events have no durations and come in pairs, which may be one event's start and "
            "end. Export them with their durations."
        )
    return None


def _with_possible_duration(event: Event) -> Event:
    """A duration that the kind cannot have is not known, and the event still counts."""
    longest_s = LONGEST_LIMB_MOVEMENT_S if event.kind == "limb_movement" else LONGEST_S
    if event.kind == "artefact" or event.duration_s <= longest_s:
        return event
    return event._replace(duration_s=0)


def family(kind: str) -> str:
    """Two events of one family cannot happen at once."""
    return "respiratory" if kind in RESPIRATORY else kind


def once_each(events: Iterable[Event]) -> list[Event]:
    """One event may be marked on two channels, or under two names."""
    by_family: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.onset_s):
        earlier = by_family[family(event.kind)]
        if earlier and _are_one(earlier[-1], event):
            earlier[-1] = _merged(earlier[-1], event)
        else:
            earlier.append(event)
    merged = (event for own in by_family.values() for event in own)
    return sorted(merged, key=lambda event: (event.onset_s, event.kind))


def _are_one(first: Event, second: Event) -> bool:
    shorter_s = min(first.duration_s, second.duration_s)
    if not shorter_s:
        return second.onset_s - first.onset_s <= SAME_ONSET_S
    overlap_s = min(first.end_s, second.end_s) - second.onset_s
    return overlap_s >= shorter_s / 2


def _merged(first: Event, second: Event) -> Event:
    """By the AASM's rules, an event that is an apnoea in any part is an apnoea."""
    kinds = {first.kind, second.kind}
    for vaguer in ("hypopnoea", "apnoea"):
        if len(kinds) > 1:
            kinds.discard(vaguer)
    kind = kinds.pop() if len(kinds) == 1 else "apnoea"
    duration_s = max(first.end_s, second.end_s) - first.onset_s
    return Event(kind, first.onset_s, duration_s, max(first.depth_pct, second.depth_pct))
