"""The header of a WFDB record.

wfdb reads the samples. The header is parsed here as well, because importing wfdb takes a second,
and because sizes must be checked before wfdb allocates what a header claims.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from pathlib import Path

from sominfer.errors import SominferError
from sominfer.featurize.recording import Channel, check_limits, exact
from sominfer.pipeline.recordings.clock import wfdb_start

MAX_HEADER_BYTES = 2**22
NUMERICS_HZ = 1.1  # bedside monitors log their numbers about once a second or once a minute
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
_RECORD = re.compile(
    rf"[^\s/]+(?:/(?P<segments>\d+))?\s+(?P<signals>\d+)"
    rf"(?:\s+(?P<rate>{_NUMBER})(?:/\S+)?(?:\s+(?P<frames>\d+)(?P<start>\s.*)?)?)?"
)
_SIGNAL = re.compile(
    r"(?P<file>\S+)\s+(?P<format>\d+)(?:x(?P<per_frame>\d+))?(?::\d+)?(?:\+(?P<skip>\d+))?"
    rf"(?:\s+(?:(?P<gain>{_NUMBER})(?:\((?P<baseline>-?\d+)\))?|(?i:-?nan|-?inf)[^\s/]*)"
    r"(?:/(?P<unit>\S*))?"
    r"(?:\s+(?P<bits>\d{1,2})(?:\s+(?P<zero>-?\d+)(?:\s+-?\d+){0,3}(?:\s+(?P<label>.*))?)?)?)?"
)
_SEGMENT = re.compile(r"([\w.~-]+)\s+(\d+)")
# The bits of a sample, and the bytes that it takes on disk (None: compressed).
_FORMATS: dict[str, tuple[int, Fraction | int | None]] = {
    "8": (32, 1), "16": (16, 2), "24": (24, 3), "32": (32, 4), "61": (16, 2), "80": (8, 1),
    "160": (16, 2), "212": (12, Fraction(3, 2)), "310": (10, Fraction(4, 3)),
    "311": (10, Fraction(4, 3)), "508": (8, None), "516": (16, None), "524": (24, None),
}  # fmt: skip


@dataclass(frozen=True)
class Signal:
    channel: Channel  # of physical values, which is what wfdb returns
    file: str
    per_frame: int
    frame_bytes: Fraction | int | None
    skip_bytes: int
    seekable: bool


@dataclass(frozen=True)
class Header:
    path: Path
    frame_hz: Fraction
    frames: int | None
    signals: tuple[Signal, ...]
    segments: tuple[tuple[str, int], ...]  # name and frames; "~" is a gap
    start: datetime | None


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    record = _parse(_RECORD, lines[0] if lines else "", path)
    frame_hz = exact(float(record["rate"] or 250))
    frames = int(record["frames"] or 0) or None
    if frame_hz <= 0:
        raise _damaged(path, f"the sampling rate is {record['rate']}")
    check_limits(str(path), (frames or 0) / frame_hz, int(record["signals"]))
    count = int(record["segments"] or record["signals"])
    if len(lines) - 1 != count:
        raise _damaged(path, f"it announces {count} lines and has {len(lines) - 1}")
    start = wfdb_start(*(record["start"] or "").split()[:2])
    if record["segments"]:
        parts = [_parse(_SEGMENT, line, path) for line in lines[1:]]
        return Header(path, frame_hz, frames, (), tuple((p[1], int(p[2])) for p in parts), start)
    signals = tuple(_signal(_parse(_SIGNAL, line, path), frame_hz) for line in lines[1:])
    return Header(path, frame_hz, frames, signals, (), start)


def segment_names(path: Path) -> list[str]:
    """The records that a multi-segment header joins. A fault is reported when it is opened."""
    try:
        with path.open("rb") as file:
            first = next((line for line in file if line.strip()[:1] not in b"#"), b"-")
        return [name for name, _ in read_header(path).segments] if b"/" in first.split()[0] else []
    except (OSError, SominferError):
        return []


def _signal(line: re.Match[str], frame_hz: Fraction) -> Signal:
    per_frame, stated_gain = int(line["per_frame"] or 1), float(line["gain"] or 0)
    format_bits, sample_bytes = _FORMATS.get(line["format"], (16, None))
    gain, zero = stated_gain or 200, int(line["zero"] or 0)
    baseline = int(line["baseline"] or zero)
    half = 2 ** ((int(line["bits"] or 0) or format_bits) - 1)
    # A format's lowest value marks an invalid sample, so the lower rail is the one above it.
    low, high = sorted((zero + reach - baseline) / gain for reach in (1.5 - half, half - 1.5))
    known = line["format"] in _FORMATS or line["file"] == "~"
    channel = Channel(
        (line["label"] or "").strip(),
        frame_hz * per_frame,
        # The format defines a missing unit as mV, and a missing gain as not calibrated.
        (line["unit"] or "mV") if stated_gain else "uncalibrated",
        rails=(low, high),
        step=1 / abs(gain),
        fault=None if known else f"wfdb cannot read format {line['format']}",
    )
    frame_bytes = sample_bytes and sample_bytes * per_frame
    skip_bytes = int(line["skip"] or 0)
    return Signal(channel, line["file"], per_frame, frame_bytes, skip_bytes, line["format"] != "8")


def _parse(pattern: re.Pattern[str], line: str, path: Path) -> re.Match[str]:
    if len(line) < 1000 and (found := pattern.fullmatch(line)):
        return found
    raise _damaged(path, f"it has the line {line[:60]!a}")


def _damaged(path: Path, cause: str) -> SominferError:
    return SominferError(f"{path}: not a sound WFDB header: {cause}. Download it again.")
