"""The header of an EDF or BDF file, read as devices really write it."""

import math
import os
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import BinaryIO

from sominfer.errors import SominferError
from sominfer.featurize.detectors import reasons
from sominfer.featurize.flags import Flag
from sominfer.featurize.recording import (
    MAX_SECONDS,
    AnnotationsOnly,
    Channel,
    NoSamples,
    NotARecording,
    check_limits,
    exact,
)
from sominfer.pipeline.recordings.clock import DAY_S, edf_start

SUFFIXES = (".edf", ".bdf", ".rec")
AGAIN = "Download or export it again."
SUMMARY_HZ = Fraction(1, 30)
_FIELD_WIDTHS = (16, 80, 8, 8, 8, 8, 8, 80, 8)
_RECORD_ONSET = re.compile(rb"[+-]\d+(\.\d*)?(?=\x14\x14)")


@dataclass(frozen=True)
class Layout:
    """What is in one data record, and where."""

    channels: tuple[Channel, ...]
    places: tuple[tuple[int, int], ...]  # each channel's first sample in a record, and their count
    clock: tuple[int, int] | None  # the same for the annotations that give the record's onset
    sample_bytes: int
    record_bytes: int
    record_s: Fraction


@dataclass(frozen=True)
class Header:
    layout: Layout
    data_start: int
    records: int
    discontinuous: bool
    warnings: tuple[str, ...]
    start: datetime | None  # of the first record
    flags: tuple[Flag, ...]


def read_header(file: BinaryIO, name: str) -> Header:
    size = os.fstat(file.fileno()).st_size
    fixed = file.read(256)
    is_bdf = fixed[1:8] == b"BIOSEMI"
    if not size:
        raise SominferError(f"the file is empty. {AGAIN}", file=name)
    if not is_bdf and _text(fixed[:8]) != "0":
        raise SominferError(f"not an EDF or BDF file, by its first bytes. {AGAIN}", file=name)
    try:
        count = _whole(fixed[252:256], "number of signals", least=1)
        check_limits(name, 0, count)
        data_start = 256 * (count + 1)
        if size < data_start:
            raise SominferError(f"the file ends inside its header. {AGAIN}", file=name)
        if _whole(fixed[184:192], "header length") != data_start:
            raise ValueError(f"its length is not given as {data_start}")
        layout = _layout(file.read(256 * count), fixed[244:252], 3 if is_bdf else 2)
        claimed = _whole(fixed[236:244].strip() or b"-1", "number of records", least=-1)
    except SominferError:
        raise
    except ValueError as error:
        raise SominferError(f"the header is damaged: {error}. {AGAIN}", file=name) from None
    began = _start(file, fixed, layout, data_start)
    if not layout.channels:
        annotations = AnnotationsOnly("holds annotations only, such as a hypnogram.", file=name)
        annotations.start = began
        raise annotations
    if layout.record_s <= DAY_S and all(0 < c.rate_hz <= SUMMARY_HZ for c in layout.channels):
        raise NotARecording("holds no waveforms, only a value for each epoch or day.", file=name)
    held = (size - data_start) // layout.record_bytes
    check_limits(name, (claimed if claimed > 0 else held) * layout.record_s, count)
    if claimed == -1 and not held:
        raise NoSamples(
            f"holds a header and no samples, as when a recorder stops before its first "
            f"record of {float(layout.record_s):g} s is full. Leave it out with `exclude`.",
            file=name,
        )
    records, warnings = _records(name, claimed, held)
    flags = (Flag("recording", reasons.UNCOUNTED_RECORDS),) if held - records > _slack(held) else ()
    return Header(layout, data_start, records, fixed[195:197] == b"+D", warnings, began, flags)


def _start(file: BinaryIO, fixed: bytes, layout: Layout, data_start: int) -> datetime | None:
    """The header gives whole seconds. In EDF+, the first record's onset is counted from them."""
    start = edf_start(_text(fixed[88:168]), _text(fixed[168:176]), _text(fixed[176:184]))
    if start is None or layout.clock is None:
        return start
    first, count = layout.clock
    file.seek(data_start + first * layout.sample_bytes)
    found = _RECORD_ONSET.match(file.read(min(count * layout.sample_bytes, 64)))
    onset_s = float(found[0]) if found else 0.0
    return start + timedelta(seconds=onset_s) if abs(onset_s) <= MAX_SECONDS else None


def _records(name: str, claimed: int, held: int) -> tuple[int, tuple[str, ...]]:
    """How many records to read. A recorder that was switched off leaves a count of -1 or 0."""
    if claimed <= 0 or claimed == held:
        return held, ()
    counts = f"the header counts {claimed:,} records and the file holds {held:,}"
    if claimed - held > _slack(claimed):
        raise SominferError(
            f"cut short: {counts}. {AGAIN} "
            "To use what there is, set the header's number of records to -1.",
            file=name,
        )
    return min(claimed, held), (f"{counts}; the first {min(claimed, held):,} are used.",)


def _slack(records: int) -> int:
    """So few records more or fewer change no measure."""
    return max(1, records // 100)


@lru_cache(maxsize=64)
def _layout(block: bytes, duration: bytes, sample_bytes: int) -> Layout:
    count = len(block) // 256
    starts = accumulate(_FIELD_WIDTHS, initial=0)
    labels, _, units, *ranges, _, lengths = (
        [block[at * count + i * width : at * count + (i + 1) * width] for i in range(count)]
        for at, width in zip(starts, _FIELD_WIDTHS, strict=False)
    )
    samples = [_whole(length, "number of samples in a record") for length in lengths]
    places = list(zip(accumulate(samples, initial=0), samples, strict=False))
    notes = [i for i in range(count) if labels[i][1:15].lower() == b"df annotations"]
    signals = [i for i in range(count) if i not in notes]
    record_s = _number(duration, "record duration")
    if notes and record_s == 0 and all(samples[i] <= 1 for i in signals):
        signals = []  # one value to a record of no length, like ResMed's checksum, is no waveform
    if signals and (record_s < 1e-6 or not sum(samples)):
        raise ValueError(f"a record lasts {record_s:g} s and holds {sum(samples)} samples")
    seconds = exact(record_s)
    channels = tuple(
        _channel(_text(labels[i]), samples[i] / seconds, _text(units[i]), [r[i] for r in ranges])
        for i in signals
    )
    clock = places[notes[0]] if notes else None
    record_bytes = sum(samples) * sample_bytes
    return Layout(
        channels, tuple(places[i] for i in signals), clock, sample_bytes, record_bytes, seconds
    )


def _channel(label: str, rate_hz: Fraction, unit: str, ranges: list[bytes]) -> Channel:
    try:
        low, high, raw_low, raw_high = (_number(field, "range") for field in ranges)
    except ValueError as error:
        return Channel(label, rate_hz, unit, fault=str(error))
    if low == high or raw_low == raw_high:
        return Channel(label, rate_hz, unit, fault="its range in the header is empty")
    gain = (high - low) / (raw_high - raw_low)
    rails = min(raw_low, raw_high), max(raw_low, raw_high)
    return Channel(label, rate_hz, unit, gain, low - gain * raw_low, rails, step=1.0)


def decoded(content: bytes) -> str:
    """Headers allow ASCII only. Devices write µ and accents in either of these two encodings."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")


def _text(field: bytes) -> str:
    return decoded(field).split("\0")[0].strip()


def _number(field: bytes, what: str) -> float:
    try:
        value = float(_text(field).replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e12:
        # The field is not quoted: in a header that has slipped, it may hold a name or a date.
        raise ValueError(f"the {what} is not a number")
    return value


def _whole(field: bytes, what: str, least: int = 0) -> int:
    value = _number(field, what)
    if value < least or not value.is_integer():
        raise ValueError(f"the {what} is not a whole number of {least} or more")
    return int(value)
