"""The header of a WFDB record.

wfdb decodes the samples, but its own reading of a header is not used: it misreads legal numbers
such as 1.25e2, allocates what a header claims, and takes longer than a short record's samples.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from pathlib import Path

from sominfer.errors import SominferError
from sominfer.featurize.recording import Channel, check_limits, exact
from sominfer.pipeline.recordings.clock import wfdb_start
from sominfer.pipeline.recordings.edf_header import decoded

MAX_HEADER_BYTES = 2**22
DEFAULT_GAIN = 200  # counts to a unit, which the format assumes where a header gives none
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_RECORD = re.compile(
    rf"[^\s/]+(?:/(?P<segments>\d+))?\s+(?P<signals>\d+)"
    rf"(?:\s+(?P<rate>{_NUMBER})(?:/\S+)?(?:\s+(?P<frames>\d+)(?P<start>\s.*)?)?)?"
)
_SIGNAL = re.compile(
    r"(?P<file>\S+)\s+(?P<format>\d+)(?:x(?P<per_frame>\d+))?(?::(?P<skew>\d{1,6}))?"
    r"(?:\+(?P<skip>\d+))?"
    rf"(?:\s+(?:(?P<gain>{_NUMBER})(?:\((?P<baseline>-?\d{{1,18}})\))?|(?i:-?nan|-?inf)[^\s/]*)"
    r"(?:/(?P<unit>\S*))?"
    r"(?:\s+(?P<bits>\d{1,2})(?:\s+(?P<zero>-?\d{1,10})"
    r"(?:\s+(?P<first>-?\d{1,10}))?(?:\s+-?\d+){0,2}(?:\s+(?P<label>.*))?)?)?)?"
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
    channel: Channel  # of physical values: (count - baseline) / gain
    file: str
    format: str
    gain: float
    baseline: int
    first: int  # the count that a file of differences starts from
    skew: int
    per_frame: int
    frame_bytes: Fraction | int | None
    skip_bytes: int

    @property
    def invalid(self) -> int | None:
        """The count that stands for no sample."""
        return None if self.format == "8" else -(1 << (_FORMATS[self.format][0] - 1))


@dataclass(frozen=True)
class Header:
    path: Path
    frame_hz: Fraction
    frames: int  # 0 if it does not say
    signals: tuple[Signal, ...]
    segments: tuple[tuple[str, int], ...]  # name and frames; "~" is a gap
    start: datetime | None
    warnings: tuple[str, ...] = ()


def read_header(path: Path) -> Header:
    lines = _lines(path)
    record = _parse(_RECORD, lines[0] if lines else "", "its first line", path)
    rate_hz = float(record["rate"] or 250)
    if not 1e-6 <= rate_hz < 1e9:
        raise _damaged(path, f"the sampling rate is {record['rate']}")
    frame_hz, frames = exact(rate_hz), int(record["frames"] or 0)
    check_limits(str(path), frames / frame_hz, int(record["signals"]))
    count = int(record["segments"] or record["signals"])
    announced, further = lines[1 : count + 1], lines[count + 1 :]
    if len(announced) < count:
        raise _damaged(path, f"it announces {count} lines and has {len(announced)}")
    start = wfdb_start(*(record["start"] or "").split()[:2])
    signals: list[Signal] = []
    segments: list[tuple[str, int]] = []
    if record["segments"]:
        for number, line in enumerate(announced, 1):
            name, length = _parse(_SEGMENT, line, f"the line of segment {number}", path).groups()
            segments.append((name, int(length)))
    else:
        for number, line in enumerate(announced, 1):
            fields = _parse(_SIGNAL, line, f"the line of signal {number}", path)
            signals.append(_signal(fields, frame_hz))
        signals += _interleaved(path, frames, signals, further, frame_hz)
    used, has = len(signals or segments), len(lines) - 1
    warnings = (f"the header announces {count} lines and has {has}; {used} are used.",)
    return Header(
        path, frame_hz, frames, tuple(signals), tuple(segments), start, warnings if further else ()
    )


def _lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        content = file.read(MAX_HEADER_BYTES).removeprefix(b"\xef\xbb\xbf")
    lines = (decoded(line).strip() for line in content.splitlines())
    return [line for line in lines if line and line[0] != "#"]


def _interleaved(
    path: Path, frames: int, signals: list[Signal], further: list[str], frame_hz: Fraction
) -> list[Signal]:
    """The format ignores lines beyond those announced, but a file's size may show their samples."""
    lines = (_SIGNAL.fullmatch(line[:1000]) for line in further)
    others = [_signal(line, frame_hz) for line in lines if line]
    held = []
    for name in {signal.file for signal in others} & {signal.file for signal in signals}:
        together = [signal for signal in signals + others if signal.file == name]
        needed = frames * sum(signal.frame_bytes or 0 for signal in together)
        with suppress(OSError):  # reported with the signals that are announced
            if 0 < needed <= (path.parent / name).stat().st_size - together[0].skip_bytes:
                held.append(name)
    return [signal for signal in others if signal.file in held]


def named_files(path: Path) -> set[str]:
    """The signal files, or the segments' headers, that a header names. Quick, and never raises."""
    try:
        record, *lines = _lines(path)
    except (OSError, ValueError):  # reported when it is opened
        return set()
    suffix = ".hea" if "/" in record.split()[0] else ""
    return {line.split()[0] + suffix for line in lines} - {f"~{suffix}", path.name}


def _signal(line: re.Match[str], frame_hz: Fraction) -> Signal:
    per_frame, stated_gain = int(line["per_frame"] or 0) or 1, float(line["gain"] or 0)
    format_bits, sample_bytes = _FORMATS.get(line["format"], (16, None))
    gain, zero = stated_gain or DEFAULT_GAIN, int(line["zero"] or 0)
    baseline = int(line["baseline"] or zero)
    half = 2 ** ((int(line["bits"] or 0) or format_bits) - 1)
    # A format's lowest value marks an invalid sample, so the lower rail is the one above it.
    low, high = sorted((zero + reach - baseline) / gain for reach in (1.5 - half, half - 1.5))
    fault = None
    if line["format"] not in _FORMATS:
        fault = f"wfdb cannot read format {line['format']}"
    elif not 1e-12 < abs(gain) < 1e15:
        fault = f"its gain is {line['gain']}"
    channel = Channel(
        (line["label"] or "").strip(),
        frame_hz * per_frame,
        line["unit"] or "mV",  # as the format defines
        rails=(low, high),
        step=1 / abs(gain),
        fault=fault,
        calibrated=bool(stated_gain),
    )
    return Signal(
        channel,
        line["file"],
        line["format"],
        gain,
        baseline,
        first=int(line["first"] or zero),
        skew=int(line["skew"] or 0),
        per_frame=per_frame,
        frame_bytes=sample_bytes and sample_bytes * per_frame,
        skip_bytes=int(line["skip"] or 0),
    )


def _parse(pattern: re.Pattern[str], line: str, what: str, path: Path) -> re.Match[str]:
    if len(line) < 1000 and (found := pattern.fullmatch(line)):
        return found
    # The line is not quoted, as it may hold a date or a comment that lacks its "#".
    raise _damaged(path, f"{what} cannot be read")


def _damaged(path: Path, cause: str) -> SominferError:
    return SominferError(
        f"not a valid WFDB header: {cause}. Mend it in a text editor, or download it again.",
        file=path,
    )
