"""A night's Scoring, from its annotation files and from the annotations in the recording."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np

from sominfer.errors import SominferError
from sominfer.featurize.scoring import EPOCH_S, Event, Scoring, Stage
from sominfer.pipeline.annotations import edf, luna, table, wfdb, xml
from sominfer.pipeline.annotations.align import align
from sominfer.pipeline.annotations.marks import (
    AGAIN,
    IN_YAML,
    Mark,
    Marks,
    NightHeader,
    Unusable,
    length,
    read_text,
)
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.annotations.vocabulary import APNOEAS
from sominfer.pipeline.recordings.find import stem
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.tables.table_format import fold

__all__ = ["NightHeader", "Read", "read_scoring"]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")
_NOTES = "the recording's annotations"

Named = tuple[str, Scoring]


@dataclass(frozen=True)
class Read:
    scoring: Scoring
    sources: list[str]  # the names of the files that were used
    files: list[Path]  # all that the result depends on, sidecars and unusable files too
    warnings: list[str]


def read_scoring(
    files: Sequence[Path], night: NightHeader, settings: Annotations | None = None
) -> Read:
    """A file that cannot be used gets a warning, and never raises.

    Where files overlap, a scorer's stages come before a classifier's, then the order of `files`
    decides, and the recording's own annotations come last.
    """
    settings = settings or Annotations()
    files = list(dict.fromkeys(map(Path, files)))
    used = list(files)
    readers: list[tuple[Path, Callable[[], tuple[Scoring, list[str]]]]] = [
        (path, partial(_read_file, path, night, settings, used)) for path in files
    ]
    readers.append((Path(), partial(_read_own, night, settings, used)))
    parts: list[Named] = []
    warnings: list[str] = []
    for path, reader in readers:
        name = path.name or _own_name(night)
        try:
            scoring, notes = reader()
        except Exception as error:  # whatever is in an annotation, its recording is still ingested
            warnings.append(f"{name}: not used: {_cause(error, path)}")
            continue
        warnings += [f"{name}: {note}" for note in notes]
        if _says_something(scoring):
            parts.append((name, scoring))
    scoring = _combine(parts, night.seconds, warnings)
    sources = list(dict.fromkeys(name for name, _ in parts))
    return Read(scoring, sources, list(dict.fromkeys(used)), warnings)


def _own_name(night: NightHeader) -> str:
    return Path(night.own[0][0]).name if night.own else _NOTES


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror or error}. Check the path and its permissions."
    if isinstance(error, SominferError):
        return error.about(path).replace(" labels.", " annotations.")
    return f"damaged ({error}). {AGAIN}"


def _says_something(scoring: Scoring) -> bool:
    values = (scoring.stages, scoring.lights_off_s, scoring.lights_on_s)
    return bool(scoring.events or scoring.sought) or any(value is not None for value in values)


def _read_own(
    night: NightHeader, settings: Annotations, used: list[Path]
) -> tuple[Scoring, list[str]]:
    """The recording's files are one source: each may hold a piece, or repeat the others."""
    marks = [Mark(float(at), float(lasts), str(text)) for at, lasts, text in night.notes]
    for path, offset_s in night.own:
        if path.suffix.lower() in (".edf", ".bdf", ".rec"):
            seen, found = set(marks), edf.read_embedded(path, offset_s)
            marks += [mark for mark in found if mark not in seen]
            used += [path] if found else []
    if not marks:
        return Scoring(), []
    return align(Marks(marks, for_events=False), night.seconds, settings)


def _read_file(
    path: Path, night: NightHeader, settings: Annotations, used: list[Path]
) -> tuple[Scoring, list[str]]:
    piece, offset = _piece(path, night)
    marks = _marks(path, piece, settings, used)
    scoring, warnings = align(marks, piece.seconds, settings)
    if not (marks.marks or warnings or scoring.sought or path.suffix.lower() == ".apn"):
        warnings.append(
            f'it holds no stages or events. If events were sought, add "scored: [KINDS]" {IN_YAML}.'
        )
    return (scoring if piece is night else _moved(scoring, offset, night.seconds)), warnings


def _piece(path: Path, night: NightHeader) -> tuple[NightHeader, int]:
    """A file that is named after one of several recordings in sequence counts from that one."""
    if len({offset_s for _, offset_s in night.own}) > 1:
        for file, offset_s in sorted(night.own, key=lambda own: -len(own[0].name)):
            name = fold(stem(file.name)).removesuffix("_eeg")
            if name != fold(night.id) and re.match(rf"{re.escape(name)}[\W_]", fold(path.name)):
                offset = round(offset_s)
                seconds = min(int(open_recording(file).duration_s), night.seconds - offset)
                start = night.start and night.start + timedelta(seconds=offset)
                return NightHeader(night.id, max(seconds, 0), start, [(file, 0)]), offset
    return night, 0


def _moved(scoring: Scoring, offset: int, seconds: int) -> Scoring:
    stages = scoring.stages
    if stages is not None:
        margins = (offset, seconds - offset - len(stages))
        stages = np.pad(stages, margins, constant_values=Stage.UNSCORED)
    off_s, on_s = (
        t if t is None else t + offset for t in (scoring.lights_off_s, scoring.lights_on_s)
    )
    events = tuple(event._replace(onset_s=event.onset_s + offset) for event in scoring.events)
    return replace(scoring, stages=stages, events=events, lights_off_s=off_s, lights_on_s=on_s)


def _marks(path: Path, night: NightHeader, settings: Annotations, used: list[Path]) -> Marks:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise Unusable(f"the file is empty. {AGAIN}")
    if edf.is_edf(start) and (b"\n" not in start or suffix == ".edf"):
        return edf.read_edf(path, night)
    if suffix in (".edf", ".bdf"):
        raise Unusable(f"not an EDF or BDF file. {AGAIN}")
    if suffix == ".xml" or start.startswith(b"<?xml"):
        return xml.read_xml(path, night)
    # A .hyp is as often text, which has no NUL.
    if suffix in wfdb.SUFFIXES and (b"\0" in start or not start.isascii()):
        return wfdb.read_wfdb(path, night, used)
    if suffix == ".annot":
        return luna.read_annot(read_text(path, settings.encoding), night, settings)
    if suffix == ".eannot":
        return luna.read_list(read_text(path, settings.encoding), night, settings)
    if start.startswith(_WORKBOOKS) or settings.columns.id:
        return table.read_table(path, night, settings)
    if path.name.lower().endswith("_events.tsv"):
        return table.read_bids(path, night, settings, used)
    text = read_text(path, settings.encoding)
    # A title may hold a comma; a table has one on most lines.
    lines = [line.strip(" \t,;|") for line in text[:50_000].splitlines() if line[:1] != "#"]
    if 2 * sum(bool(set(line) & set("\t,;|")) for line in lines) >= sum(map(bool, lines)):
        return table.read_table(path, night, settings)
    return luna.read_list(text, night, settings)


def _combine(parts: list[Named], seconds: int, warnings: list[str]) -> Scoring:
    staged = _hypnogram(parts, warnings)
    off_s, on_s = _lights(parts, staged, seconds, warnings)
    return Scoring(
        staged.stages,
        _events(parts, warnings),
        frozenset(kind for _, scoring in parts for kind in scoring.sought),
        off_s,
        on_s,
        staged.automatic,
    )


def _hypnogram(parts: list[Named], warnings: list[str]) -> Scoring:
    """The first hypnogram, with its gaps filled by those that agree with it."""
    first, result = "", Scoring()
    for name, scoring in sorted(parts, key=lambda part: part[1].automatic):
        ours, theirs = result.stages, scoring.stages
        if theirs is None:
            continue
        if ours is None:
            first, result = name, scoring
            continue
        both = (ours != Stage.UNSCORED) & (theirs != Stage.UNSCORED)
        differing = int((ours != theirs)[both].sum())
        if differing >= EPOCH_S:
            warnings.append(
                f"{name}: its stages differ from those of {first} in {length(differing)} of "
                f"{length(int(both.sum()))}, and those of {first} are used. To choose, give a "
                f"pattern {IN_YAML}."
            )
        elif scoring.automatic == result.automatic:
            result = replace(result, stages=np.where(ours == Stage.UNSCORED, theirs, ours))
    return result


def _events(parts: list[Named], warnings: list[str]) -> tuple[Event, ...]:
    """Two files that score one kind over the same time would count each event twice."""
    kept: dict[str, list[tuple[str, list[Event]]]] = {}
    others: dict[Event, None] = {}
    for name, scoring in parts:
        families: dict[str, list[Event]] = {}
        for event in scoring.events:
            families.setdefault("apnoea" if event.kind in APNOEAS else event.kind, []).append(event)
        others |= dict.fromkeys(families.pop("other", []))
        for family, events in families.items():
            earlier = kept.setdefault(family, [])
            twin = next((part for part in earlier if _score_the_same(part[1], events)), None)
            if twin is None:
                earlier.append((name, events))
            elif len(twin[1]) != len(events):
                warnings.append(
                    f"{name}: it has {len(events):,} of the kind {family}, and {twin[0]} has "
                    f"{len(twin[1]):,}, which are used. To choose, give a pattern {IN_YAML}."
                )
    scored = [event for family in kept.values() for _, events in family for event in events]
    return tuple(sorted([*scored, *others], key=lambda event: event.onset_s))


def _score_the_same(ours: list[Event], theirs: list[Event]) -> bool:
    kinds = [{event.kind for event in events} for events in (ours, theirs)]
    ends_s = [max(e.onset_s + max(e.duration_s, 1) for e in events) for events in (ours, theirs)]
    overlap = max(ours[0].onset_s, theirs[0].onset_s) < min(ends_s)
    return overlap and bool(kinds[0] & kinds[1] or "apnoea" in kinds[0] | kinds[1])


def _lights(
    parts: list[Named], staged: Scoring, seconds: int, warnings: list[str]
) -> tuple[float | None, float | None]:
    """The first lights-off and the last lights-on, moved to the recording's edge if outside it."""
    offs = [(s.lights_off_s, name) for name, s in parts if s.lights_off_s is not None]
    ons = [(s.lights_on_s, name) for name, s in parts if s.lights_on_s is not None]
    off_s = max(float(min(offs)[0]), 0.0) if offs else None
    on_s = float(min(max(ons)[0], seconds)) if ons else None
    asleep = np.flatnonzero([] if staged.stages is None else staged.stages > Stage.WAKE)
    if off_s is not None and off_s >= (asleep[-1] + 1 if len(asleep) else seconds):
        warnings.append(
            f"{min(offs)[1]}: lights-off is at {length(off_s)}, after the "
            f"{'last sleep' if len(asleep) else 'recording'}, and is not used. Mend its time."
        )
        off_s = None
    # A recorder notes that the lights are on as it starts, which is not the end of the night.
    if on_s is not None and on_s <= max(off_s or 0, asleep[0] if len(asleep) else 0):
        on_s = None
    return off_s, on_s
