"""Samples of WFDB records, through wfdb: each channel at its own rate, segments in place."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from sominfer.errors import SominferError
from sominfer.featurize.recording import NotARecording, Recording, Samples, check_limits
from sominfer.pipeline.recordings.joined import JoinedRecording, Placed
from sominfer.pipeline.recordings.wfdb_header import Header, Signal, read_header

NUMERICS_HZ = 1.1  # bedside monitors log their numbers about once a second or once a minute


def open_wfdb(path: Path) -> Recording:
    header = read_header(path)
    recording = _join_segments(header) if header.segments else WfdbRecording(_measure(header))
    if all(channel.rate_hz <= NUMERICS_HZ for channel in recording.channels):
        raise NotARecording("holds no waveforms, only a monitor's numbers or notes.", file=path)
    return recording


def _join_segments(header: Header) -> Recording:
    placed: Placed = []
    start = 0
    for name, frames in header.segments:
        if name != "~" and frames:
            part = _measure(read_header(header.path.with_name(f"{name}.hea")))
            if part.frames < frames or part.frame_hz != header.frame_hz or part.segments:
                raise SominferError(
                    f"segment {name} has another length or rate than is listed "
                    "for it. Download the record again.",
                    file=header.path,
                )
            placed.append((start / header.frame_hz, WfdbRecording(replace(part, frames=frames))))
        start += frames
    record = JoinedRecording(placed, str(header.path), start / header.frame_hz)
    record.start, record.files = header.start, (header.path, *sorted(record.files))
    record.warnings += header.warnings
    return record


class WfdbRecording(Recording):
    """A record of one segment."""

    def __init__(self, header: Header) -> None:
        self._header, path = header, header.path
        self.name, self.start, self.warnings = str(path), header.start, header.warnings
        self.duration_s = header.frames / header.frame_hz
        self.channels = tuple(signal.channel for signal in header.signals)
        check_limits(self.name, self.duration_s, len(self.channels))
        names = {signal.file for signal in header.signals} - {"~"}
        self.files = (path, *sorted(path.parent / name for name in names))
        self._differences: dict[str, list[Samples]] = {}

    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        header = self._header
        first = math.floor(start_s * header.frame_hz)
        last = min(math.ceil(stop_s * header.frame_hz), header.frames)
        counts: dict[int, Samples] = {}
        for name in {header.signals[index].file for index in indices}:
            together = {i: signal for i, signal in enumerate(header.signals) if signal.file == name}
            counts |= zip(together, self._counts(list(together.values()), first, last), strict=True)
        rows = []
        for index in indices:
            signal = header.signals[index]
            start, stop = self.span(index, start_s, stop_s)
            origin = first * signal.per_frame
            rows.append(_physical(counts[index][start - origin : stop - origin], signal))
        return rows

    def _counts(self, signals: list[Signal], start: int, stop: int) -> list[Samples]:
        """Those of all the signals of one file, between two frames."""
        if all((s.format, s.per_frame, s.skew) == ("16", 1, 0) for s in signals):
            return _plain(self._header, signals, start, stop)
        if signals[0].format != "8":
            return _decode(self._header, signals, start, stop)
        # Each sample is a difference from the one before, so such a file is read whole.
        file = signals[0].file
        if file not in self._differences:
            self._differences[file] = _decode(self._header, signals, 0, self._header.frames)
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
            if held[-1] < header.frames:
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
