"""WFDB annotation files.

They are decoded here because wfdb.rdann takes a second to import, and drops a note at sample 0,
which is the first stage of a Sleep-EDF hypnogram.
"""

import re
import struct
from pathlib import Path
from typing import NamedTuple

from sominfer.pipeline.annotations.marks import (
    AGAIN,
    Mark,
    Marks,
    NightHeader,
    Unusable,
    check_size,
    read_bytes,
)
from sominfer.pipeline.recordings.wfdb_header import read_header

SUFFIXES = (".st", ".apn", ".hyp", ".arousal")
_APNOEA_MINUTE, _SKIP, _AUX = 8, 59, 63
_RESOLUTION = re.compile(r"## time resolution: (\d+\.?\d*)")
# As converted from EDF+, and as in the CAP Sleep Database.
_WITH_DURATION = re.compile(r"(.+) duration: (\d+\.?\d*)|((?:SLEEP|MCAP)-\S+) (\d+)(?: .*)?")
_SLPDB_STAGES = {
    "W": "wake", "1": "n1", "2": "n2", "3": "n3", "4": "n3", "R": "rem",
    "MT": "unscored", "M": "unscored",
}  # fmt: skip
_SLPDB_EVENTS = {
    "H": ["hypopnoea"],
    "HA": ["hypopnoea", "arousal"],
    "OA": ["obstructive_apnoea"],
    "X": ["obstructive_apnoea", "arousal"],
    "CA": ["central_apnoea"],
    "CAA": ["central_apnoea", "arousal"],
    "L": ["limb_movement"],
    "LA": ["limb_movement", "arousal"],
    "A": ["arousal"],
    "MT": ["artefact"],
}


class _Entry(NamedTuple):
    sample: int
    code: int
    note: str = ""


def read_wfdb(path: Path, night: NightHeader, depends_on: list[Path]) -> Marks:
    entries = _decode(read_bytes(path))
    rate_hz = _rate_hz(entries, path, night, depends_on)
    if path.suffix.lower() == ".apn":
        minutes = [entry.sample / rate_hz for entry in entries if entry.code == _APNOEA_MINUTE]
        minute = Mark(0, 60, "minute with apnoea", "event", "apnoea_minute")
        return Marks([minute.moved(at) for at in minutes], for_events=False, declared=[minute])
    notes = [(e.sample / rate_hz, e.note) for e in entries if e.note and e.note[:2] != "##"]
    firsts = {note.split()[0] for _, note in notes}
    # With a 0 or a 5 among them, the numbers are not slpdb's.
    if path.suffix.lower() == ".st" and firsts and firsts <= set(_SLPDB_STAGES):
        marks = [mark for onset_s, note in notes for mark in _slpdb(onset_s, note)]
        return Marks(marks, 30, by_epoch=True)
    return Marks([_general(onset_s, note) for onset_s, note in notes])


def _decode(content: bytes) -> list[_Entry]:
    """Each 16-bit word has a code in its top 6 bits, and a step in time or a length below."""
    entries: list[_Entry] = []
    at = sample = 0
    try:
        while word := struct.unpack_from("<H", content, at)[0]:
            code, value = divmod(word, 1024)
            at += 2
            if code == _SKIP:
                high, low = struct.unpack_from("<hH", content, at)
                sample += high * 2**16 + low
                at += 4
            elif code == _AUX:
                note = content[at : at + value].split(b"\0")[0].decode("utf-8", "replace")
                entries[-1] = entries[-1]._replace(note=note.strip())
                at += value + value % 2
            elif code < _SKIP:
                sample += value
                entries.append(_Entry(sample, code))
                check_size(marks=len(entries))
    except (struct.error, IndexError):
        raise Unusable(f"cut short, or not a WFDB annotation file. {AGAIN}") from None
    if content[at:].strip(b"\0"):
        raise Unusable(f"damaged, or not a WFDB annotation file. {AGAIN}")
    return entries


def _rate_hz(entries: list[_Entry], path: Path, night: NightHeader, used: list[Path]) -> float:
    stated = _RESOLUTION.match(entries[0].note) if entries else None
    if stated and float(stated[1]):
        return float(stated[1])
    own = [file for file, _ in night.own if file.suffix.lower() == ".hea"]
    for header in (path.with_suffix(".hea"), *own):
        if header.is_file():
            used.append(header)
            return float(read_header(header).frame_hz)
    raise Unusable(f"it counts samples at a rate that {path.stem}.hea gives. Put that beside it.")


def _slpdb(onset_s: float, note: str) -> list[Mark]:
    """A stage, then the events that lie somewhere in its 30 s."""
    onset_s = round(onset_s, 1)  # the first note is at sample 1
    stage, *events = note.split()
    marks = [Mark(onset_s, 30, stage, "stage", _SLPDB_STAGES[stage])]
    for event in events:
        for code in event if set(event) == {"L"} else [event]:
            marks += [Mark(onset_s, 30, code, "event", k) for k in _SLPDB_EVENTS.get(code, [""])]
    return marks


def _general(onset_s: float, note: str) -> Mark:
    if found := _WITH_DURATION.fullmatch(note):
        return Mark(onset_s, float(found[2] or found[4]), found[1] or found[3])
    return Mark(onset_s, 0, note, "stage" if note.isdecimal() else "either")
