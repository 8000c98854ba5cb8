"""EDF+ and BDF+ annotations, in a recording or in a file of their own. No sample is read."""

import os
import re
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sominfer.pipeline.annotations.clock import DAY_S, SLACK_S, lag_s
from sominfer.pipeline.annotations.marks import (
    AGAIN,
    UNALIGNED,
    Fault,
    Mark,
    Marks,
    NightHeader,
    Unusable,
    check_size,
)
from sominfer.pipeline.annotations.vocabulary import stage_named

MAX_CHANNEL_BYTES = 2**30
RESMED_EVENTS = re.compile(r"(\d{8}_\d{6})_eve\.edf", re.IGNORECASE)
_TIMES = rb"([+-]\d{1,12}(?:\.\d*)?)(?:\x15(\d{1,12}(?:\.\d*)?)?)?"
# The entry that only keeps a record's time has no text, and is passed over by the pattern itself.
_ENTRY = re.compile(_TIMES + rb"\x14+([^\0\x14][^\0]*)")
_ONLY_TIMES = re.compile(_TIMES)


class _Content(NamedTuple):
    marks: list[Mark]  # from the start time in the header
    start: datetime | None
    first_record_s: float


def is_edf(start: bytes) -> bool:
    return start[:8] in (b"0       ", b"\xffBIOSEMI")


def read_embedded(path: Path, offset_s: float) -> list[Mark]:
    content = _read(path)
    return _shifted(content.marks, offset_s - content.first_record_s) if content else []


def read_edf(path: Path, night: NightHeader) -> Marks:
    content = _read(path, whole=True)
    if content is None:
        raise Unusable('it has no "EDF Annotations" channel. Export the scoring as EDF+.')
    marks, lag = content.marks, lag_s(content.start, night.start)
    if RESMED_EVENTS.fullmatch(path.name):
        # The machine keeps one log for several sessions, and writes it even with no event.
        if night.start is None or abs(lag) > DAY_S:
            raise Unusable("its start time cannot be matched with the recording's. Check the pair.")
        # It logs an event once it is over: the airflow is flat before the time given, not after.
        marks = [mark.moved(-mark.duration_s) for mark in marks]
        return Marks(_shifted(marks, lag), wider=True, declared=[Mark(0, 0, "apnoea")])
    if not lag or not marks:
        return Marks(marks)
    first_s = min(mark.onset_s for mark in marks)
    last_s = max(mark.end_s for mark in marks)
    staged = [mark.end_s for mark in marks if stage_named(mark.label)]
    # A hypnogram of just the recording's length starts with it, whatever a time zone did.
    same_length = bool(staged) and abs(max(staged) - night.seconds) < SLACK_S <= abs(lag)
    if first_s + lag < night.seconds and last_s + lag >= 0 and not same_length:
        return Marks(_shifted(marks, lag))
    starts = f"its header starts at {content.start}, and the recording at {night.start}"
    if not same_length and lag % DAY_S:
        raise Unusable(f"{starts}, so that they do not meet. Check the pair, or mend the header.")
    note = f"{starts}. It was taken to start with the recording: check that it is this night's."
    return Marks(marks, faults=[Fault(UNALIGNED, note)])


def _shifted(marks: list[Mark], by_s: float) -> list[Mark]:
    return [mark.moved(by_s) for mark in marks]


def _read(path: Path, whole: bool = False) -> _Content | None:
    """None if the file has no annotation channel. `whole`: not even its last record may be cut."""
    with path.open("rb", buffering=0) as file:
        fixed = file.read(256)
        try:
            signals = _whole(fixed[252:256])
            places, record_bytes = _places(file.read(256 * max(signals, 0)), fixed[:1] == b"\xff")
            claimed = _whole(fixed[236:244].strip() or b"-1")
        except ValueError:
            raise Unusable(f"its EDF header is damaged. {AGAIN}") from None
        if not places:
            return None
        data_start = 256 * (signals + 1)
        held = (os.fstat(file.fileno()).st_size - data_start) // record_bytes
        if claimed - held > max(claimed // 100, 0) and (whole or claimed - held > 1):
            raise Unusable(f"cut short: it holds {held:,} of {claimed:,} records. {AGAIN}")
        records = min(claimed, held) if claimed > 0 else held
        if records * sum(size for _, size in places) > MAX_CHANNEL_BYTES:
            raise Unusable("its annotation channels hold over 1 GiB. Export the scoring apart.")
        firsts = range(data_start, data_start + records * record_bytes, record_bytes)
        text = _channel(file, firsts, places)
    first = _ONLY_TIMES.match(text)
    return _Content(_marks(text), _start(fixed), float(first[1]) if first else 0)


def _whole(field: bytes) -> int:
    return int(field.split(b"\0")[0].split(b".")[0])


def _places(block: bytes, is_bdf: bool) -> tuple[list[tuple[int, int]], int]:
    """Each annotation channel's first byte in a record and its size, and the record's size."""
    signals = len(block) // 256
    labels = [block[16 * i : 16 * i + 16].lower() for i in range(signals)]
    wanted = [i for i, label in enumerate(labels) if label[1:15] == b"df annotations"]
    if not wanted:
        return [], 0
    sizes = [_whole(block[216 * signals + 8 * i :][:8]) * (2 + is_bdf) for i in range(signals)]
    if min(sizes) < 0 or not sum(sizes):
        raise ValueError
    firsts = list(accumulate(sizes, initial=0))
    return [(firsts[i], sizes[i]) for i in wanted], firsts[-1]


def _channel(file: BinaryIO, records: range, places: list[tuple[int, int]]) -> bytes:
    # Small reads, since a memory map would count the samples around them as the worker's memory.
    parts = []
    for record in records:
        for first, size in places:
            file.seek(record + first)
            part = file.read(size)
            end = part.find(b"\0\0\0\0")
            # Stripping a long padding byte by byte would take most of the time.
            padded = end >= 0 and part.count(0, end) == len(part) - end
            parts.append(part[:end] if padded else part)
    return b"\0".join(parts)


def _marks(text: bytes) -> list[Mark]:
    marks = []
    for entry in _ENTRY.finditer(text):
        times = entry
        for label in entry[3].split(b"\x14"):
            # Some recorders leave out the NUL between two entries.
            if len(label) > 2 and (again := _ONLY_TIMES.fullmatch(label)):
                times = again
            elif label.strip():
                decoded = label.decode("utf-8", "replace").strip()
                marks.append(Mark(float(times[1]), float(times[2] or 0), decoded))
        check_size(marks=len(marks))
    return marks


def _start(fixed: bytes) -> datetime | None:
    try:
        day, month, year, hour, minute, second = (
            int(fixed[at : at + 2]) for at in (168, 171, 174, 176, 179, 182)
        )
        return datetime(year + (1900 if year >= 85 else 2000), month, day, hour, minute, second)
    except ValueError:
        return None
