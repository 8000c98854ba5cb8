"""One file's marks as a Scoring: what its labels mean, and whether it fits the recording."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sominfer.errors import count, listing
from sominfer.featurize.scoring import Event, EventKind, Scoring, Stage
from sominfer.pipeline.annotations.marks import (
    IN_YAML,
    Mark,
    Marks,
    Unusable,
    check_size,
    length,
    on_grid,
)
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.annotations.vocabulary import (
    EVENT_KINDS,
    MEANINGS,
    RESPIRATORY,
    STAGES,
    event_named,
    key,
    stage_named,
)

# How far from the recording's length a hypnogram with no times may be, and still be used.
MAX_MISMATCH_S = 300
MAX_MISMATCH_FRACTION = 0.1
# With more of the night in unknown codes, a whole stage may be missing from every measure.
MAX_UNKNOWN_FRACTION = 0.02
SHORTEST_EPOCH_S = 4
SHORTEST_EVENT_S = 3  # an arousal's; an unknown label on anything shorter can change no index


class _Meanings:
    """The YAML comes first, then the format or its sidecar, then the label's own words."""

    def __init__(self, settings: Annotations) -> None:
        self._stages = {key(code): name for code, name in settings.stages.items()}
        self._events = {key(label): name for label, name in settings.events.items()}

    def stage(self, mark: Mark) -> str | None:
        if mark.role == "event" or (mark.role == "either" and self._given(self._events, mark)):
            return None
        expected = mark.role == "stage"
        defined = stage_named(mark.meaning, expected) if mark.meaning else None
        return self._given(self._stages, mark) or defined or stage_named(mark.label, expected)

    def event(self, mark: Mark) -> str | None:
        defined = mark.meaning if mark.meaning in MEANINGS else event_named(mark.meaning)
        return self._given(self._events, mark) or defined or event_named(mark.label)

    @staticmethod
    def _given(mapping: dict[str, str], mark: Mark) -> str | None:
        # NSRR's "Unsure|Unsure" answers to either half.
        names = (mark.label, *mark.label.split("|")[:2])
        return next((mapping[key(name)] for name in names if key(name) in mapping), None)


def align(source: Marks, seconds: int, settings: Annotations) -> tuple[Scoring, list[str]]:
    """The Scoring of a recording of this length, and warnings. Its lights are not yet checked."""
    check_size(marks=len(source.marks))
    for mark in source.marks:
        if not (abs(mark.onset_s) < 1e12 and 0 <= mark.duration_s < 1e12):
            raise Unusable(
                f'"{mark.label}" starts at {mark.onset_s:g} s and lasts {mark.duration_s:g} s, '
                "which cannot be. Mend its times."
            )
    meanings, warnings = _Meanings(settings), list(source.warnings)
    epoch_s = source.epoch_s or settings.epoch_s
    staged, others = _split(sorted(source.marks, key=lambda m: m.onset_s), meanings, epoch_s)
    staged = _with_durations(staged, seconds, epoch_s)
    stages = _stages(staged, source.untimed, seconds, epoch_s, meanings, warnings)
    named = [(meanings.event(mark), mark) for mark in others]
    unknown = _unknown_events(named, source.for_events, warnings)
    events = [
        Event(cast(EventKind, name or "other"), float(m.onset_s), float(m.duration_s), m.label)
        for name, m in named
        if name is None or name in EVENT_KINDS
    ]
    sought = {event.kind for event in events} | {meanings.event(m) for m in source.declared}
    events = _within(events, source, seconds, warnings)
    if settings.scored and source.for_events:
        sought |= set(settings.scored)
    elif sought & set(RESPIRATORY) and not unknown:
        # Whoever scores one kind of breathing event scores all, unless under a name not known here.
        sought |= set(RESPIRATORY)
    off_s = [mark.onset_s for name, mark in named if name == "lights_off"]
    on_s = [mark.onset_s for name, mark in named if name == "lights_on"]
    scoring = Scoring(
        stages,
        tuple(events),
        frozenset(cast(EventKind, k) for k in sought if k in EVENT_KINDS and k != "other"),
        min(off_s, default=None),
        max(on_s, default=None),
        stages is not None and (source.automatic or settings.automatic),
    )
    return scoring, warnings


def _split(marks: list[Mark], meanings: _Meanings, epoch_s: float) -> tuple[list[Mark], list[Mark]]:
    """The stages, and the rest. Among free notes, "REM" or "awake" need not be a stage."""
    staged = {at for at, m in enumerate(marks) if m.role == "stage" or meanings.stage(m)}
    free = [at for at in sorted(staged) if marks[at].role == "either"]
    short = {at for at in free if marks[at].duration_s < min(SHORTEST_EPOCH_S, epoch_s)}
    if len(short) < len(free):
        ends_s = {round(marks[at].onset_s + marks[at].duration_s) for at in staged - short}
        staged -= {at for at in short if round(marks[at].onset_s) not in ends_s}
    else:
        steps_s = [marks[b].onset_s - marks[a].onset_s for a, b in pairwise(free)]
        if sum(on_grid(step, epoch_s) for step in steps_s) < max(2, 0.8 * len(steps_s)):
            staged -= short
    # An unknown label on whole epochs that have no other stage is a stage in an unknown code.
    starts_s = np.array([marks[at].onset_s for at in sorted(staged)])
    stops_s = starts_s + [max(marks[at].duration_s, 1) for at in sorted(staged)]
    unknown = []
    for at, mark in enumerate(marks):
        whole = mark.duration_s > 1 and on_grid(mark.duration_s, epoch_s)
        if whole and mark.role == "either" and at not in staged and not meanings.event(mark):
            before = np.searchsorted(starts_s, mark.onset_s + mark.duration_s - 1) - 1
            if before < 0 or stops_s[before] <= mark.onset_s + 1:
                unknown.append(at)
    abutting = sum(
        abs(marks[a].onset_s + marks[a].duration_s - marks[b].onset_s) < 1
        for a, b in pairwise(unknown)
    )
    if staged or abutting >= max(3, len(unknown) / 2):
        staged |= set(unknown)
    return [marks[at] for at in sorted(staged)], [m for i, m in enumerate(marks) if i not in staged]


def _with_durations(staged: list[Mark], seconds: int, epoch_s: float) -> list[Mark]:
    """With no durations, a file lists either every epoch or only the changes of stage."""
    if not staged or median(mark.duration_s for mark in staged) >= min(SHORTEST_EPOCH_S, epoch_s):
        return [mark if mark.duration_s else mark._replace(duration_s=epoch_s) for mark in staged]
    steps_s = [b.onset_s - a.onset_s for a, b in pairwise(staged)]
    repeats = sum(a.label == b.label for a, b in pairwise(staged))
    if 2 * repeats > len(steps_s) or (steps_s and max(steps_s) <= epoch_s + 1):
        step_s = median(steps_s)
        if step_s < min(SHORTEST_EPOCH_S, epoch_s) and step_s != 1:
            raise Unusable(
                f"its stages are {step_s:g} s apart, so its times are not seconds. "
                f'Add "time_unit: min" or "time_unit: h" {IN_YAML}.'
            )
        durations_s = [step if step <= step_s + 1 else step_s for step in [*steps_s, math.inf]]
    else:
        durations_s = [*steps_s, max(seconds - staged[-1].onset_s, epoch_s)]
    return [m._replace(duration_s=d) for m, d in zip(staged, durations_s, strict=True)]


def _stages(
    staged: list[Mark],
    untimed: bool,
    seconds: int,
    epoch_s: float,
    meanings: _Meanings,
    warnings: list[str],
) -> NDArray[np.int8] | None:
    names = [meanings.stage(mark) for mark in staged]
    scored = [m for m, name in zip(staged, names, strict=True) if name not in (None, "unscored")]
    unknown = [mark for mark, name in zip(staged, names, strict=True) if name is None]
    if unknown:
        usable = _are_few(unknown, scored)
        codes = Counter(sorted(mark.label for mark in unknown))
        outcome = "Their epochs are unscored" if usable else "Its stages are not used"
        warnings.append(
            f'unknown stage codes: {_tally(codes)}. {outcome}. Add "stages: '
            f'{_yaml(codes, "STAGE")}" {IN_YAML}, where STAGE is one of {listing(STAGES)}.'
        )
        if not usable:
            return None
    if not scored:
        if staged:
            warnings.append("every epoch in it is unscored. Export it again with its stages.")
        return None
    # Unscored epochs after the end are padding, as in Sleep-EDF.
    end_s = max(mark.onset_s + mark.duration_s for mark in staged)
    end_s = max(min(end_s, seconds), *(mark.onset_s + mark.duration_s for mark in scored))
    if untimed:
        _check_length(end_s, len(staged), seconds, epoch_s)
    stages, covered, clashes = _paint(staged, names, seconds)
    first_s = scored[0].onset_s
    spans = f"its stages run from {first_s:,.0f} s to {length(end_s)}"
    if untimed:
        spans = f"its {count(len(staged), 'epoch')} of {epoch_s:g} s last {length(end_s)}"
    lengths = f"{spans}, and the recording lasts {length(seconds)}"
    if not covered:
        raise Unusable(f"{lengths}, so that they do not meet. Check the pair, and the times' unit.")
    if clashes >= epoch_s:
        warnings.append(
            f"it gives two different stages for {length(clashes)}, which are unscored. "
            "Keep one scorer's stages of one night in a file."
        )
    check = "Check that it is whole, and this recording's."
    if max(end_s - seconds, -first_s) >= 2 * epoch_s:
        warnings.append(f"too long: {lengths}. What lies outside is left out. {check}")
    if seconds - covered >= 2 * epoch_s:
        missing = f"{length(seconds - covered)} have no stage, and are unscored"
        fault = "too short" if seconds - (end_s - staged[0].onset_s) >= 2 * epoch_s else "gaps"
        warnings.append(f"{fault}: {lengths}. {missing}. {check}")
    return stages if (stages != Stage.UNSCORED).any() else None


def _are_few(unknown: list[Mark], scored: list[Mark]) -> bool:
    if not scored:
        return False
    # A free note before or after the scoring, such as "calibration", hides no stage.
    first_s, last_s = scored[0].onset_s, scored[-1].onset_s
    hiding = [m for m in unknown if m.role == "stage" or first_s <= m.onset_s <= last_s]
    unknown_s, scored_s = (sum(m.duration_s for m in marks) for marks in (hiding, scored))
    return unknown_s <= MAX_UNKNOWN_FRACTION * (unknown_s + scored_s)


def _check_length(end_s: float, epochs: int, seconds: int, epoch_s: float) -> None:
    allowed_s = min(MAX_MISMATCH_S, MAX_MISMATCH_FRACTION * seconds)
    if abs(end_s - seconds) < 2 * epoch_s or abs(end_s - seconds) <= allowed_s:
        return
    fits = [s for s in (1, 4, 5, 10, 15, 20, 30, 60) if abs(epochs * s - seconds) < 2 * s]
    remedy = f'If an epoch lasts {fits[0]} s, add "epoch_s: {fits[0]}" {IN_YAML}.' if fits else ""
    raise Unusable(
        f"too {'long' if end_s > seconds else 'short'}: its {count(epochs, 'epoch')} of "
        f"{epoch_s:g} s last {length(end_s)}, and the recording lasts {length(seconds)}. With no "
        f"times of its own it cannot be lined up. {remedy or 'Check the pair, or give it onsets.'}"
    )


def _paint(
    staged: list[Mark], names: list[str | None], seconds: int
) -> tuple[NDArray[np.int8], int, int]:
    """Each second's stage, how many seconds are covered, and how many have two stages."""
    codes = np.array([Stage[(name or "unscored").upper()] for name in names])
    starts = np.array([mark.onset_s for mark in staged])
    stops = starts + [mark.duration_s for mark in staged]
    # An end that is written as the epoch's last second, or rounded, leaves no gap or overlap.
    touching = (np.abs(starts[1:] - stops[:-1]) <= 1) & (starts[1:] > starts[:-1])
    stops[:-1] = np.where(touching, starts[1:], stops[:-1])
    firsts, lasts = (np.clip(np.floor(t + 0.5), 0, seconds).astype(int) for t in (starts, stops))

    def inside(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        opened, closed = (np.bincount(t[chosen], minlength=seconds + 1) for t in (firsts, lasts))
        return np.cumsum(opened - closed)[:-1] > 0

    held = np.array([inside(codes == stage) for stage in Stage if stage != Stage.UNSCORED])
    stages = np.where(held.sum(0) == 1, held.argmax(0), Stage.UNSCORED).astype(np.int8)
    return stages, int(inside(np.ones(len(codes), bool)).sum()), int((held.sum(0) > 1).sum())


def _tally(labels: Counter[str]) -> str:
    return listing((f"{label} ({count(times, 'time')})" for label, times in labels.items()), 10)


def _yaml(labels: Iterable[str], value: str) -> str:
    quoted = (text if text.isalnum() else json.dumps(text, ensure_ascii=False) for text in labels)
    return "{" + ", ".join([f"{text}: {value}" for text in quoted][:10]) + "}"


def _unknown_events(
    named: list[tuple[str | None, Mark]], for_events: bool, warnings: list[str]
) -> bool:
    """Name the labels that may be scored events, and say whether there are any."""
    marks = [mark for name, mark in named if name is None]
    timed = any(mark.duration_s for _, mark in named)
    long_enough = Counter(
        mark.label
        for mark in marks
        if mark.duration_s >= SHORTEST_EVENT_S or (for_events and not timed)
    )
    # A technician's notes are mixed in with a recording's own events, and each is different.
    fewest = 1 if for_events and timed else 3
    labels = Counter({label: n for label, n in long_enough.most_common() if n >= fewest})
    if labels:
        warnings.append(
            f'unknown events: {_tally(labels)}. They count in no index. Add "events: '
            f'{_yaml(labels, "KIND")}" {IN_YAML}, where KIND is one of {listing(MEANINGS, 20)}.'
        )
    stages = Counter(mark.label for mark in marks if stage_named(mark.label))
    if stages.total() >= 10 and len(stages) > 1:
        warnings.append(
            f"its notes {listing(stages, 6)} have no durations and are not whole epochs apart, so "
            f"they are not used as stages. Give them durations, or set epoch_s {IN_YAML}."
        )
    return bool(labels)


def _within(events: list[Event], source: Marks, seconds: int, warnings: list[str]) -> list[Event]:
    """The events that start in the recording, each of them once."""
    inside = [event for event in events if 0 <= event.onset_s < seconds]
    outside = [e for e in events if e.kind != "other" and not 0 <= e.onset_s < seconds]
    if outside and not source.wider:
        where = (
            f"{count(len(outside), 'event')} from {outside[0].onset_s:,.0f} s to "
            f"{outside[-1].onset_s:,.0f} s, outside the recording's {length(seconds)}"
        )
        if len(outside) > 2 and all(event.kind == "other" for event in inside):
            raise Unusable(f"it has {where}, and none inside. Check the pair, and the times' unit.")
        warnings.append(f"left out {where}. Check that it is this recording's.")
    if source.by_epoch:
        return inside
    once = list(dict.fromkeys(inside))
    if repeats := sum(e.kind != "other" for e in inside) - sum(e.kind != "other" for e in once):
        warnings.append(f"left out {count(repeats, 'event')} with another's label and times.")
    return once
