"""Samples of EDF, EDF+ and BDF files: only the channels asked for, with gaps kept in place."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.featurize.detectors import reasons
from sominfer.featurize.flags import Flag
from sominfer.featurize.recording import (
    MAX_SECONDS,
    AnnotationsOnly,
    NoSamples,
    NotARecording,
    Recording,
    Samples,
    check_limits,
    exact,
)
from sominfer.pipeline.recordings.clock import DAY_S
from sominfer.pipeline.recordings.edf_header import AGAIN, read_header

BLOCK_BYTES = 2**19  # stays in the processor's cache while the wanted channels are copied out
JITTER_S = 0.01  # onsets are rounded text, so a smaller step between records is no gap
SUMMARY_HZ = Fraction(1, 30)
_ONSET = re.compile(rb"[+-]\d+(\.\d*)?(?=[\x14\x15])")
_Runs = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]
"""The first record, number of records and onset of each unbroken stretch."""


class EdfRecording(Recording):
    def __init__(self, path: Path) -> None:
        self.name, self.files = str(path), (path,)
        with path.open("rb", buffering=0) as file:
            self._header = header = read_header(file, self.name)
            self._layout = header.layout
            self.channels = header.layout.channels
            first_record_s = header.first_record_s(file)
            if header.start and abs(first_record_s) <= MAX_SECONDS:
                self.start = header.start + timedelta(seconds=first_record_s)
            self._check_channels()
            self._check_records()
            paused_s = self._paused_s(file)
            # Found now, so that `check` refuses records out of order as `ingest` does.
            self._runs = self._find_runs(file) if paused_s else None
        self.annotated = ((path, 0.0),) if header.layout.annotations else ()
        self.duration_s = header.records * header.layout.record_s + exact(paused_s)
        check_limits(self.name, self.duration_s, len(self.channels))

    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        spans = [self.span(index, start_s, stop_s) for index in indices]
        with self.files[0].open("rb", buffering=0) as file:
            if self._runs:
                return self._read_around_gaps(file, self._runs, indices, spans, start_s, stop_s)
            return self._read_joined(file, indices, spans)

    def _check_channels(self) -> None:
        if not self.channels:
            error = AnnotationsOnly("holds annotations only, such as a hypnogram.", file=self.name)
            error.start = self.start
            raise error
        are_summaries = all(0 < channel.rate_hz <= SUMMARY_HZ for channel in self.channels)
        if are_summaries and self._layout.record_s <= DAY_S:
            raise NotARecording(
                "holds no waveforms, only a value for each epoch or day.", file=self.name
            )

    def _check_records(self) -> None:
        claimed, held, record_s = self._header.claimed, self._header.held, self._layout.record_s
        check_limits(self.name, claimed * record_s, 0)
        if claimed == -1 and not held:
            raise NoSamples(
                f"holds a header and no samples, as when a recorder stops before its first "
                f"record of {float(record_s):g} s is full. Leave it out with `exclude`.",
                file=self.name,
            )
        if claimed <= 0 or claimed == held:
            return
        counts = f"the header counts {claimed:,} records and the file holds {held:,}"
        self.warnings = (f"{counts}; the first {self._header.records:,} are used.",)
        # So few records more or fewer change no measure.
        if abs(claimed - held) <= max(1, claimed // 100, held // 100):
            return
        if claimed > held:
            raise SominferError(
                f"cut short: {counts}. {AGAIN} "
                "To use what there is, set the header's number of records to -1.",
                file=self.name,
            )
        self.flags = (Flag("recording", reasons.UNCOUNTED_RECORDS),)

    def _paused_s(self, file: BinaryIO) -> float:
        """The total length of the gaps, from the onsets of the first and last records."""
        records = self._header.records
        if records < 2:
            return 0
        try:
            elapsed_s = self._onset_s(file, records - 1) - self._onset_s(file, 0)
        except SominferError:
            if self._header.discontinuous:
                raise
            return 0
        paused_s = elapsed_s - float((records - 1) * self._layout.record_s)
        check_limits(self.name, paused_s, 0)
        if not self._header.discontinuous:
            # Some exporters call a paused recording continuous. Its clock still shows the pause.
            return paused_s if paused_s > 1 else 0
        if paused_s < -JITTER_S:
            raise self._overlap()
        return paused_s if paused_s > JITTER_S else 0

    def _onset_s(self, file: BinaryIO, record: int) -> float:
        if found := _ONSET.match(self._header.first_annotation(file, record)):
            return float(found[0])
        raise SominferError(
            f"has gaps, but record {record + 1:,} does not say when it starts. {AGAIN}",
            file=self.name,
        )

    def _overlap(self) -> SominferError:
        return SominferError(f"its records overlap or go back in time. {AGAIN}", file=self.name)

    def _find_runs(self, file: BinaryIO) -> _Runs:
        records = self._header.records
        onsets_s = np.array([self._onset_s(file, record) for record in range(records)])
        pauses_s = np.diff(onsets_s) - float(self._layout.record_s)
        if pauses_s.min() < -JITTER_S:
            raise self._overlap()
        firsts = np.append(0, np.flatnonzero(pauses_s > JITTER_S) + 1)
        return firsts, np.diff(firsts, append=records), onsets_s[firsts] - onsets_s[0]

    def _read_around_gaps(
        self,
        file: BinaryIO,
        runs: _Runs,
        indices: Sequence[int],
        spans: list[tuple[int, int]],
        start_s: int,
        stop_s: int,
    ) -> list[Samples]:
        out = [np.full(stop - start, np.nan, np.float32) for start, stop in spans]
        firsts, counts, onsets_s = runs
        ends_s = onsets_s + counts * float(self._layout.record_s)
        for run in np.flatnonzero((onsets_s < stop_s + 1) & (ends_s > start_s - 1)):
            wanted, places = [], []
            for index, (start, stop) in zip(indices, spans, strict=True):
                length = self._layout.places[index][1]
                begin = round(onsets_s[run] * float(self.channels[index].rate_hz))
                low = max(start, begin)
                high = max(low, min(stop, begin + counts[run] * length))
                shift = firsts[run] * length - begin
                wanted.append((low + shift, high + shift))
                places.append(slice(low - start, high - start))
            parts = self._read_joined(file, indices, wanted)
            for samples, place, part in zip(out, places, parts, strict=True):
                samples[place] = part
        return out

    def _read_joined(
        self, file: BinaryIO, indices: Sequence[int], spans: list[tuple[int, int]]
    ) -> list[Samples]:
        """Ranges of samples, counted as the file holds them: with no gaps."""
        places = [self._layout.places[index] for index in indices]
        pairs = list(zip(places, spans, strict=True))
        if self._layout.record_bytes > BLOCK_BYTES:
            return [self._decode(self._from_long_records(file, *pair)) for pair in pairs]
        filled = [(a // n, math.ceil(b / n)) for (_, n), (a, b) in pairs if b > a] or [(0, 0)]
        first, last = min(a for a, _ in filled), max(b for _, b in filled)
        columns = self._from_short_records(file, places, first, last)
        return [
            self._decode(column.reshape(-1))[a - first * n : b - first * n]
            for column, ((_, n), (a, b)) in zip(columns, pairs, strict=True)
        ]

    def _from_short_records(
        self, file: BinaryIO, places: list[tuple[int, int]], first: int, last: int
    ) -> list[NDArray[np.uint8]]:
        width, record_bytes = self._layout.sample_bytes, self._layout.record_bytes
        columns = [np.empty((last - first, count * width), np.uint8) for _, count in places]
        step = BLOCK_BYTES // record_bytes
        buffer = np.empty((step, record_bytes), np.uint8)
        file.seek(self._header.position(first, 0))
        for row in range(0, last - first, step):
            block = buffer[: last - first - row]
            self._fill(file, block)
            for column, (at, count) in zip(columns, places, strict=True):
                column[row : row + step] = block[:, at * width : (at + count) * width]
        return columns

    def _from_long_records(
        self, file: BinaryIO, place: tuple[int, int], span: tuple[int, int]
    ) -> NDArray[np.uint8]:
        (at, count), (start, stop), width = place, span, self._layout.sample_bytes
        raw = np.empty((stop - start) * width, np.uint8)
        done = start
        while done < stop:
            record, within = divmod(done, count)
            length = min(count - within, stop - done)
            file.seek(self._header.position(record, at + within))
            self._fill(file, raw[(done - start) * width :][: length * width])
            done += length
        return raw

    def _fill(self, file: BinaryIO, block: NDArray[np.uint8]) -> None:
        if file.readinto(block.data) != block.size:  # type: ignore[attr-defined]
            raise SominferError("it shrank while being read. Run this again.", file=self.name)

    def _decode(self, raw: NDArray[np.uint8]) -> Samples:
        if self._layout.sample_bytes == 2:
            return raw.view("<i2")
        # Each 24-bit sample is read with the byte before it, which the signed shift then drops.
        padded = np.concatenate([np.zeros(1, np.uint8), raw])
        return np.ndarray(raw.size // 3, "<i4", padded.data, strides=(3,)) >> 8
