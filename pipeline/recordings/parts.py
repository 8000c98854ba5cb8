"""Which files make one night: those that a `join` pattern names, and those that look like it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from itertools import zip_longest
from pathlib import Path

from sominfer.errors import listing
from sominfer.featurize.recording import Recording
from sominfer.pipeline.recordings import edf_header
from sominfer.pipeline.recordings.clock import offsets_s
from sominfer.pipeline.recordings.formats import open_recording

ROUNDING_S = 1  # most headers give whole seconds, so a shorter overlap is none
BOOKKEEPING = ("crc16", "status")  # in every file of ResMed and of BioSemi, and never a signal

# What is looked at for a warning. The limits keep it quick on a cohort of any size.
MOST_HEADERS, MOST_ALIKE = 256, 32
PAUSE_S = 3600  # the naps of a sleep latency test are further apart
LEAST_FOLDER_S = 3600  # files that share only a folder must also add up to much of a night

_WILDCARDS = {"{id}": "([^/]+)", "*": "[^/]*", "?": "[^/]"}
_NUMBERED = re.compile(r"\D*\d+")
_SEPARATOR = re.compile(r"(?<=[^_. -])[_. -]")


def stem(name: str) -> str:
    return re.sub(r"(?i)\.gz$", "", name).rpartition(".")[0] or name


def check_pattern(pattern: str) -> str:
    if pattern.count("{id}") != 1 or set(pattern.replace("{id}", "")) & set("{}"):
        raise ValueError(
            f'"{pattern}" must hold {{id}} once, as in "{{id}}_part*", or in "{{id}}/*" for every '
            "file of a folder"
        )
    return pattern


@lru_cache(maxsize=64)
def _regex(pattern: str) -> re.Pattern[str]:
    pieces = re.split(r"(\{id\}|\?|\*)", re.sub(r"\*+", "*", pattern))
    return re.compile("".join(_WILDCARDS.get(p) or re.escape(p) for p in pieces), re.IGNORECASE)


def night_of(path: Path, pattern: str) -> tuple[str, str] | None:
    """The folder in which a pattern starts and the id, if it fits the end of the path.

    The file's suffix may be left out. {id} takes as much of a name as it can.
    """
    folder, *names = path.as_posix().rsplit("/", pattern.count("/") + 1)
    bare = "/".join([*names[:-1], stem(path.name)])
    found = _regex(pattern).fullmatch(bare) or _regex(pattern).fullmatch("/".join(names))
    return (folder or "/", found[1]) if found else None


@dataclass(frozen=True)
class _Group:
    """Files whose names begin with `shared`, or, if that is empty, all files of a folder."""

    shared: str
    files: tuple[Path, ...]

    @property
    def endings(self) -> tuple[str, ...]:
        return tuple(stem(file.name)[len(self.shared) :] for file in self.files)


def unjoined_warnings(paths: Sequence[Path]) -> list[str]:
    """A warning, with the line to add, if some EDF or WFDB files look like parts of one night."""
    opened = cache(_opened)
    nights: list[_Group] = []
    for group in _in_turn(_groups(paths)):
        if opened.cache_info().currsize >= MOST_HEADERS:
            break
        parts = [part for part in map(opened, group.files) if part and part.duration_s]
        if _is_one_night(parts, 0 if group.shared else LEAST_FOLDER_S):
            nights.append(group)
    # Of nested groups the largest is the night. A shared name says more than a shared folder.
    nights.sort(key=lambda night: (-len(night.files), -len(night.shared)))
    taken: set[Path] = set()
    patterns: dict[str, None] = {}
    for night in nights:
        if taken.isdisjoint(night.files):
            taken.update(night.files)
            patterns |= dict.fromkeys(_patterns(night))
    if not nights:
        return []
    # The first pattern that fits is used, and a bare {id} fits every file.
    quoted = [json.dumps(p, ensure_ascii=False) for p in sorted(patterns, key="{id}".__eq__)]
    line = quoted[0] if len(quoted) == 1 else f"[{', '.join(quoted)}]"
    more = ", and so do other files" if len(taken) > len(nights[0].files) else ""
    return [
        f"{listing((file.name for file in nights[0].files), 4)} look like parts of one night"
        f"{more}, but each counts as a recording of its own. To join them, add the line "
        f"`join: {line}` to the cohort YAML, or pass {' '.join(f'--join {q}' for q in quoted)}."
    ]


def _groups(paths: Sequence[Path]) -> Iterator[_Group]:
    alike: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in paths:
        folder, _, name = os.fspath(path).rpartition(os.sep)
        name = stem(name)
        for shared in ("", name, *(name[: at.start()] for at in _SEPARATOR.finditer(name))):
            alike[folder, shared].append(path)
    for (_, shared), files in alike.items():
        if not 1 < len(files) <= MOST_ALIKE:
            continue
        # A source that is one folder of P01, P02 and so on is a cohort, whatever its times.
        is_numbered = all(_NUMBERED.fullmatch(stem(file.name)) for file in files)
        if shared or len(files) < len(paths) or not is_numbered:
            yield _Group(shared, tuple(files))


def _in_turn(groups: Iterator[_Group]) -> Iterator[_Group]:
    """One group of each way of naming in turn, so that a rare one is reached within the limit."""
    kinds: dict[object, list[_Group]] = defaultdict(list)
    for group in groups:
        kinds[group.endings if group.shared else len(group.files)].append(group)
    smallest_first = sorted(kinds.values(), key=lambda kind: len(kind[0].files))
    return (group for turn in zip_longest(*smallest_first) for group in turn if group)


def _opened(path: Path) -> Recording | None:
    """None for a file that adds no samples. Its fault is reported when it is ingested."""
    # Other formats are slow to open.
    if path.suffix.lower() in (*edf_header.SUFFIXES, ".hea"):
        with suppress(Exception):  # one odd file must not end a run of thousands
            return open_recording(path)
    return None


def _is_one_night(parts: list[Recording], least_s: int) -> bool:
    """Each file follows on from the others, or runs beside them with channels of its own."""
    starts = [part.start for part in parts if part.start]
    if len(parts) < 2 or len(starts) < len(parts):
        return False
    durations_s = [part.duration_s for part in parts]
    # Equal starts are usual in an anonymised cohort, so the lengths must then agree too.
    if len(set(starts)) == 1 and max(durations_s) > 1.01 * min(durations_s) + 1:
        return False
    end_s = Fraction(0)
    ends_s: dict[str, Fraction] = {}
    placed = zip(offsets_s(starts, durations_s), parts, strict=True)
    for offset_s, part in sorted(placed, key=lambda pair: pair[0]):
        labels = {channel.label.casefold() for channel in part.channels}.difference(BOOKKEEPING)
        repeated = (ends_s.get(label, 0) - offset_s >= ROUNDING_S for label in labels)
        if offset_s - end_s > PAUSE_S or any(repeated):
            return False
        ends_s |= dict.fromkeys(labels, offset_s + part.duration_s)
        end_s = max(end_s, offset_s + part.duration_s)
    return end_s >= least_s


def _patterns(night: _Group) -> list[str]:
    if not night.shared:
        return ["{id}/*"]
    # Only a number at the end is a counter. One within, as in "C4-M1", is part of a label.
    general = ["{id}" + re.sub(r"^(\D*)\d+$", r"\1*", ending) for ending in night.endings]
    general.sort(key="{id}".__eq__)
    found = (next(filter(None, (night_of(f, p) for p in general)), None) for f in night.files)
    if {place and place[1] for place in found} == {night.shared}:
        return general
    return ["{id}" + ending for ending in night.endings]
