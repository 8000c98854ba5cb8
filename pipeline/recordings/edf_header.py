"""The header of an EDF or BDF file, read as devices really write it."""

import math
import os
import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import BinaryIO

from sominfer.errors import SominferError
from sominfer.featurize.recording import (
    Channel,
    check_limits,
    exact,
)
from sominfer.pipeline.recordings.clock import edf_start

SUFFIXES = (".edf", ".bdf", ".rec")
AGAIN = "Download or export it again."
_FIELD_WIDTHS = (16, 80, 8, 8, 8, 8, 8, 80, 8)
_RECORD_ONSET = re.compile(rb"[+-]\d+(\.\d*)?(?=\x14\x14)")


@dataclass(frozen=True)
class Layout:
    """What is in one data record, and where."""

    channels: tuple[Channel, ...]
    places: tuple[tuple[int, int], ...]  # each channel's first sample in a record, and their count
    annotations: tuple[tuple[int, int], ...]  # the same. The first gives the record's onset
    sample_bytes: int
    record_bytes: int
    record_s: Fraction


@dataclass(frozen=True)
class Header:
    """claimed: the header's count of records, which a recorder that was cut off leaves at -1 or 0.

    held: the whole records that the file has room for.
    start: in whole seconds. EDF+ counts its onsets from it.
    """

    layout: Layout
    data_start: int
    claimed: int
    held: int
    discontinuous: bool
    start: datetime | None

    @property
    def records(self) -> int:
        """How many to read."""
        return min(self.claimed, self.held) if self.claimed > 0 else self.held

    def position(self, record: int, sample: int) -> int:
        within = sample * self.layout.sample_bytes
        return self.data_start + record * self.layout.record_bytes + within

    def first_annotation(self, file: BinaryIO, record: int) -> bytes:
        """The first bytes of a record's annotations, or none."""
        if not self.layout.annotations:
            return b""
        first, count = self.layout.annotations[0]
        file.seek(self.position(record, first))
        return file.read(min(count * self.layout.sample_bytes, 64))

    def first_record_s(self, file: BinaryIO) -> float:
        """How long after `start` the first record begins."""
        found = _RECORD_ONSET.match(self.first_annotation(file, 0))
        return float(found[0]) if found else 0.0


def is_edf(start: bytes) -> bool:
    """Whether a file's first bytes are those of EDF or BDF."""
    return start[:8] in (b"0       ", b"\xffBIOSEMI")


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
    held = (size - data_start) // layout.record_bytes
    start = edf_start(_text(fixed[88:168]), _text(fixed[168:176]), _text(fixed[176:184]))
    return Header(layout, data_start, claimed, held, fixed[195:197] == b"+D", start)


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
    if (signals and record_s < 1e-6) or not sum(samples):
        raise ValueError(f"a record lasts {record_s:g} s and holds {sum(samples)} samples")
    seconds = exact(record_s)
    channels = tuple(
        _channel(_text(labels[i]), samples[i] / seconds, _text(units[i]), [r[i] for r in ranges])
        for i in signals
    )
    return Layout(
        channels,
        tuple(places[i] for i in signals),
        tuple(places[i] for i in notes),
        sample_bytes,
        sum(samples) * sample_bytes,
        seconds,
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
