"""Samples of WFDB records, through wfdb: each channel at its own rate, segments in place."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from sominfer.errors import SominferError
from sominfer.featurize.recording import Channel, NotARecording, Recording, Samples, check_limits
from sominfer.pipeline.recordings.units import microvolts
from sominfer.pipeline.recordings.wfdb_header import NUMERICS_HZ, Header, read_header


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
            raise NotARecording(f"{path}: holds no waveforms, only a monitor's numbers or notes.")
        headers = [segment.header for segment in self._segments]
        names = {signal.file for header in headers for signal in header.signals} - {"~"}
        parts = {header.path for header in headers} | {path.parent / name for name in names}
        self.files = (path, *sorted(parts - {path}))
        self._whole: tuple[object, list[Samples]] = (None, [])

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
            parts = self._frames(segment.header, signals, low - segment.start, high - segment.start)
            for i, part in zip(present, parts, strict=True):
                place = slice((low - first) * per_frame[i], (high - first) * per_frame[i])
                np.multiply(part, segment.signals[i][1], out=out[i][place])
        spans = [(i, first * per_frame[i], *self.span(i, start_s, stop_s)) for i in indices]
        return [out[i][start - origin : stop - origin] for i, origin, start, stop in spans]

    def _frames(self, header: Header, signals: list[int], start: int, stop: int) -> list[Samples]:
        if header.frames and all(header.signals[i].seekable for i in signals):
            return _read(header, signals, start, stop)
        # wfdb can read neither a part of a record of unstated length, nor of differences.
        if self._whole[0] != (header.path, signals):
            self._whole = (header.path, signals), _read(header, signals, 0, None)
        counts = [header.signals[i].per_frame for i in signals]
        return [x[start * n : stop * n] for x, n in zip(self._whole[1], counts, strict=True)]


def _read(header: Header, signals: list[int], start: int, stop: int | None) -> list[Samples]:
    import wfdb

    try:
        name = str(header.path.absolute().with_suffix(""))
        record = wfdb.rdrecord(name, start, stop, channels=signals, smooth_frames=False)
    except Exception as error:  # wfdb raises bare Exception, among others
        raise SominferError(
            f"{header.path}: wfdb cannot read its samples ({error}). Download the record again."
        ) from None
    return list(record.e_p_signal)


def _segments(header: Header) -> tuple[list[_Segment], int]:
    """The parts that hold samples, and the total number of frames."""
    if not header.segments:
        header, frames = _measure(header)
        return [_Segment(header, 0, frames)], frames
    segments, start = [], 0
    for name, frames in header.segments:
        if name != "~" and frames:
            part, held = _measure(read_header(header.path.with_name(f"{name}.hea")))
            if held < frames or part.frame_hz != header.frame_hz or part.segments:
                raise SominferError(
                    f"{header.path}: segment {name} has another length or rate than is listed "
                    "for it. Download the record again."
                )
            segments.append(_Segment(part, start, frames))
        start += frames
    return segments, start


def _measure(header: Header) -> tuple[Header, int]:
    """Fault the signals whose file is absent or too short, and count the frames."""
    faults, held = {}, []
    for name in {signal.file for signal in header.signals}:
        signals = [signal for signal in header.signals if signal.file == name]
        try:
            size = (header.path.parent / name).stat().st_size - signals[0].skip_bytes
        except OSError as error:
            faults[name] = f"its samples are in {name}: {error.strerror}"
            continue
        if frame_bytes := sum(signal.frame_bytes or 0 for signal in signals):
            held.append(max(0, size // Fraction(frame_bytes)))
            if held[-1] < (header.frames or 0):
                faults[name] = f"{name} is cut short: {held[-1]:,} of {header.frames:,} frames"
    marked = tuple(
        replace(s, channel=replace(s.channel, fault=faults[s.file])) if s.file in faults else s
        for s in header.signals
    )
    return replace(header, signals=marked), header.frames or min(held, default=0)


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
    return replace(old, rails=rails, step=step, fault=old.fault or new.fault), factor
