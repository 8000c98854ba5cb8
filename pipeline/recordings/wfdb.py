"""Samples of WFDB records, through wfdb: each channel at its own rate, segments in place."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from sominfer.errors import SominferError
from sominfer.featurize.recording import Channel, NotARecording, Recording, Samples, check_limits
from sominfer.pipeline.recordings.units import microvolts
from sominfer.pipeline.recordings.wfdb_header import Header, Signal, read_header

NUMERICS_HZ = 1.1  # bedside monitors log their numbers about once a second or once a minute


@dataclass
class _Segment:
    header: Header
    start: int
    frames: int
    # For a channel of the recording: its signal here, and the factor to the recording's unit.
    signals: dict[int, tuple[int, float]] = field(default_factory=dict)


class WfdbRecording(Recording):
    def __init__(self, path: Path) -> None:
        header = read_header(path)
        self.name, self._frame_hz = str(path), header.frame_hz
        self.start = header.start
        self._segments, frames = _segments(header)
        self.duration_s = frames / header.frame_hz
        self.channels = _join_channels(self._segments)
        check_limits(self.name, self.duration_s, len(self.channels))
        if all(channel.rate_hz <= NUMERICS_HZ for channel in self.channels):
            raise NotARecording("holds no waveforms, only a monitor's numbers or notes.", file=path)
        headers = [segment.header for segment in self._segments]
        names = {signal.file for header in headers for signal in header.signals} - {"~"}
        parts = {header.path for header in headers} | {path.parent / name for name in names}
        self.files = (path, *sorted(parts - {path}))
        self.warnings = tuple(dict.fromkeys(w for h in (header, *headers) for w in h.warnings))
        self._differences: dict[Path, list[Samples]] = {}

    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        first, last = math.floor(start_s * self._frame_hz), math.ceil(stop_s * self._frame_hz)
        per_frame = {i: int(self.channels[i].rate_hz / self._frame_hz) for i in indices}
        out = {i: np.full((last - first) * n, np.nan) for i, n in per_frame.items()}
        for segment in self._segments:
            low, high = max(first, segment.start), min(last, segment.start + segment.frames)
            present = [i for i in out if i in segment.signals]
            if low >= high or not present:
                continue
            signals = [segment.signals[i][0] for i in present]
            parts = self._values(segment.header, signals, low - segment.start, high - segment.start)
            for i, part in zip(present, parts, strict=True):
                place = slice((low - first) * per_frame[i], (high - first) * per_frame[i])
                np.multiply(part, segment.signals[i][1], out=out[i][place])
        spans = [(i, first * per_frame[i], *self.span(i, start_s, stop_s)) for i in indices]
        return [out[i][start - origin : stop - origin] for i, origin, start, stop in spans]

    def _values(self, header: Header, numbers: list[int], start: int, stop: int) -> list[Samples]:
        """The physical values of some of a segment's signals, between two frames."""
        counts: dict[int, Samples] = {}
        for name in {header.signals[number].file for number in numbers}:
            together = {i: s for i, s in enumerate(header.signals) if s.file == name}
            rows = self._counts(header, list(together.values()), start, stop)
            counts |= zip(together, rows, strict=True)
        return [_physical(counts[number], header.signals[number]) for number in numbers]

    def _counts(
        self, header: Header, signals: list[Signal], start: int, stop: int
    ) -> list[Samples]:
        if all((s.format, s.per_frame, s.skew) == ("16", 1, 0) for s in signals):
            return _plain(header, signals, start, stop)
        if signals[0].format != "8":
            return _decode(header, signals, start, stop)
        # Each sample is a difference from the one before, so such a file is read whole.
        file = header.path.parent / signals[0].file
        if file not in self._differences:
            self._differences[file] = _decode(header, signals, 0, header.frames or 0)
        pairs = zip(self._differences[file], signals, strict=True)
        return [row[start * s.per_frame : stop * s.per_frame] for row, s in pairs]


def _plain(header: Header, signals: list[Signal], start: int, stop: int) -> list[Samples]:
    """The commonest format needs no decoding, and wfdb takes longer to open a short record."""
    width = len(signals)
    offset, count = signals[0].skip_bytes + 2 * width * start, width * (stop - start)
    counts = np.fromfile(header.path.parent / signals[0].file, "<i2", count, offset=offset)
    if counts.size < count:
        raise SominferError("it shrank while being read. Run this again.", file=header.path)
    return list(counts.reshape(-1, width).T)


def _decode(header: Header, signals: list[Signal], start: int, stop: int) -> list[Samples]:
    """The counts of all the signals of one file."""
    # wfdb's public readers take no header but the one that they parse themselves.
    from wfdb.io._signal import _rd_dat_signals

    try:
        rows: list[Samples] = _rd_dat_signals(
            file_name=signals[0].file,
            dir_name=str(header.path.absolute().parent),
            pn_dir=None,
            fmt=signals[0].format,
            n_sig=len(signals),
            sig_len=header.frames,
            byte_offset=signals[0].skip_bytes,
            samps_per_frame=[signal.per_frame for signal in signals],
            skew=[signal.skew for signal in signals],
            init_value=[signal.first for signal in signals],
            sampfrom=start,
            sampto=stop,
        )
    except Exception as error:  # wfdb raises bare Exception, among others
        raise SominferError(
            f"wfdb cannot read its samples ({error}). Download the record again.", file=header.path
        ) from None
    return rows


def _physical(counts: Samples, signal: Signal) -> Samples:
    values = (counts.astype(np.float64) - signal.baseline) / signal.gain
    if signal.invalid is not None:
        values[counts == signal.invalid] = np.nan
    return values


def _segments(header: Header) -> tuple[list[_Segment], int]:
    """The parts that hold samples, and the total number of frames."""
    if not header.segments:
        header = _measure(header)
        return [_Segment(header, 0, header.frames or 0)], header.frames or 0
    segments, start = [], 0
    for name, frames in header.segments:
        if name != "~" and frames:
            part = _measure(read_header(header.path.with_name(f"{name}.hea")))
            if (part.frames or 0) < frames or part.frame_hz != header.frame_hz or part.segments:
                raise SominferError(
                    f"segment {name} has another length or rate than is listed "
                    "for it. Download the record again.",
                    file=header.path,
                )
            segments.append(_Segment(part, start, frames))
        start += frames
    return segments, start


def _measure(header: Header) -> Header:
    """With the frames counted, and a fault on the signals whose file cannot give them."""
    faults, held = {}, []
    for name in {signal.file for signal in header.signals}:
        signals = [signal for signal in header.signals if signal.file == name]
        try:
            held.append(_frames_held(header.path.parent / name, signals))
        except OSError as error:
            faults[name] = f"its samples are in {name}: {error.strerror}"
        except ValueError as error:
            faults[name] = f"{name} {error}"
        else:
            if held[-1] < (header.frames or 0):
                faults[name] = f"{name} is cut short: {held[-1]:,} of {header.frames:,} frames"
    marked = tuple(
        replace(s, channel=replace(s.channel, fault=s.channel.fault or faults[s.file]))
        if s.file in faults
        else s
        for s in header.signals
    )
    return replace(header, signals=marked, frames=header.frames or min(held, default=0))


def _frames_held(path: Path, signals: list[Signal]) -> int:
    """Raises ValueError with what is wrong, to follow the file's name."""
    first = signals[0]
    if any(signal.format != first.format for signal in signals):
        raise ValueError("is said to hold several formats")
    with path.open("rb") as file:
        if first.frame_bytes:
            size = file.seek(0, os.SEEK_END) - first.skip_bytes
            return max(0, size // sum(Fraction(signal.frame_bytes or 0) for signal in signals))
        import soundfile

        try:
            with soundfile.SoundFile(file) as flac:
                flac.seek(max(0, flac.frames - 1))
                flac.read(1)
        except soundfile.SoundFileError:
            raise ValueError("is not a whole FLAC file") from None
    if flac.channels != len(signals) or any(s.per_frame != first.per_frame for s in signals):
        raise ValueError("does not hold the signals that its header lists")
    return int(flac.frames - first.skip_bytes) // first.per_frame


def _join_channels(segments: list[_Segment]) -> tuple[Channel, ...]:
    """One channel for each label, whichever segments have it. Fills in their `signals`."""
    channels: list[Channel] = []
    known: dict[tuple[str, int], int] = {}
    for segment in segments:
        repeats: Counter[str] = Counter()
        for number, signal in enumerate(segment.header.signals):
            new = signal.channel
            repeats[new.label] += 1
            index = known.setdefault((new.label, repeats[new.label]), len(channels))
            factor = 1.0
            if index == len(channels):
                channels.append(new)
            else:
                channels[index], factor = _join(channels[index], new)
            segment.signals[index] = number, factor
    return tuple(channels)


def _join(old: Channel, new: Channel) -> tuple[Channel, float]:
    old_uv, new_uv = microvolts(old.unit), microvolts(new.unit)
    factor = new_uv / old_uv if old_uv and new_uv else 1.0
    if old.rate_hz != new.rate_hz or (old.unit != new.unit and not (old_uv and new_uv)):
        return replace(old, fault="its rate or unit changes between segments"), factor
    rails = old.rails if old.rails == new.rails and factor == 1 else None
    step = min(old.step, new.step * factor)
    fault, calibrated = old.fault or new.fault, old.calibrated and new.calibrated
    return replace(old, rails=rails, step=step, fault=fault, calibrated=calibrated), factor
