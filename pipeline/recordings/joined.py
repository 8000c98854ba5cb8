"""One night from several files: in sequence, side by side, or both, with gaps kept in place."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from sominfer.errors import SominferError, duration, listing
from sominfer.featurize.detectors import reasons
from sominfer.featurize.flags import Flag
from sominfer.featurize.masks import in_runs
from sominfer.featurize.recording import Channel, Recording, Samples, check_limits, sample_at
from sominfer.pipeline.recordings.clock import lag_s, offsets_s
from sominfer.pipeline.recordings.parts import BOOKKEEPING, ROUNDING_S
from sominfer.pipeline.recordings.units import microvolts

LONG_GAP_S = 4 * 3600
MAX_GAP_S = 12 * 3600
MAX_SPAN_S = 30 * 3600
# The fraction of a second at a rail, and for how many seconds, as in the default masks.
_VOLTAGE_CLIPPING, _BREATHING_CLIPPING = (0.25, 1), (0.5, 10)
_REGROUP = "If they are not one night, change `join`, or leave one out with `exclude`."


@dataclass(frozen=True)
class _Piece:
    """One file's stretch of a channel. `scale` and `shift` take its raw values to the night's."""

    part: Recording
    index: int
    offset_s: Fraction
    scale: float = 1.0
    shift: float = 0.0

    @property
    def channel(self) -> Channel:
        return self.part.channels[self.index]

    @property
    def end_s(self) -> Fraction:
        return self.offset_s + self.part.duration_s

    @property
    def rails(self) -> tuple[float, float] | None:
        if self.channel.rails is None:
            return None
        low, high = sorted(rail * self.scale + self.shift for rail in self.channel.rails)
        return low, high


Placed = list[tuple[Fraction, Recording]]
"""Each part with its offset in seconds, in the order of time."""


class JoinedRecording(Recording):
    """Parts on one clock. Their channels are matched by label."""

    def __init__(self, placed: Placed, name: str, duration_s: Fraction) -> None:
        self.name, self.duration_s = name, duration_s
        joined = [_join(pieces) for pieces in _by_label(placed)]
        self.channels = tuple(channel for channel, _ in joined)
        self._pieces = [pieces for _, pieces in joined]
        check_limits(name, duration_s, len(self.channels))
        parts = [part for _, part in placed]
        self.files = tuple(dict.fromkeys(file for part in parts for file in part.files))
        self.flags = tuple(flag for part in parts for flag in part.flags)
        self.warnings = tuple(f"{_short(part)}: {text}" for part in parts for text in part.warnings)
        for offset_s, part in placed:
            shift_s = float(offset_s)
            self.annotated += tuple((file, shift_s + at_s) for file, at_s in part.annotated)
            self.notes += tuple((shift_s + at_s, lasts, text) for at_s, lasts, text in part.notes)

    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        # Clipping is judged over a run of seconds, which must not depend on where a block ends.
        margin_s = _BREATHING_CLIPPING[1]
        from_s, to_s = max(0, start_s - margin_s), min(stop_s, self.seconds + 1) + margin_s
        spans = {index: self.span(index, from_s, to_s) for index in indices}
        out = {i: np.full(max(0, b - a), np.nan, np.float64) for i, (a, b) in spans.items()}
        by_part: dict[tuple[Fraction, int], list[tuple[int, _Piece]]] = defaultdict(list)
        for index in out:
            for piece in self._pieces[index]:
                if piece.offset_s < to_s + 1 and piece.end_s > from_s - 1:
                    by_part[piece.offset_s, id(piece.part)].append((index, piece))
        for (offset_s, _), wanted in sorted(by_part.items()):
            part = wanted[0][1].part
            first_s = min(max(0, math.floor(from_s - offset_s) - 1), max(0, part.seconds - 1))
            last_s = min(math.ceil(to_s - offset_s) + 1, part.seconds + 1)
            rows = part.read([piece.index for _, piece in wanted], first_s, last_s)
            for (index, piece), raw in zip(wanted, rows, strict=True):
                rate_hz = piece.channel.rate_hz
                origin = round(offset_s * rate_hz) + sample_at(first_s, rate_hz)
                values = _convert(raw, origin, piece, self.channels[index])
                start, stop = spans[index]
                low = max(start, origin)
                high = max(low, min(stop, origin + values.size))
                out[index][low - start : high - start] = values[low - origin : high - origin]
        asked = [(i, spans[i][0], *self.span(i, start_s, stop_s)) for i in indices]
        return [out[i][start - origin : stop - origin] for i, origin, start, stop in asked]


def join_files(
    parts: Sequence[Recording],
    sidecars: Sequence[tuple[Path, datetime | None]],
    empty: Sequence[Path],
) -> Recording:
    """`sidecars` are EDF+ files of annotations only, and `empty` files hold no samples."""
    placed = _place(parts)
    long_gaps = _check_span(placed)
    first = placed[0][1]
    night = JoinedRecording(
        placed, first.name, max(at_s + part.duration_s for at_s, part in placed)
    )
    night.start = first.start
    night.warnings += (*long_gaps, *(f"{f.name} holds no samples, and is left out." for f in empty))
    if long_gaps:
        night.flags += (Flag("recording", reasons.LONG_GAP),)
    for file, start in sidecars:
        if start and night.start:
            night.annotated += ((file, lag_s(start, night.start)),)
        else:
            night.warnings += (f"{file.name} is left out: its start time is not known.",)
            night.flags += (Flag("events", reasons.UNPLACED_ANNOTATIONS),)
    return night


def _short(part: Recording) -> str:
    return Path(part.name).name


def _place(parts: Sequence[Recording]) -> Placed:
    if len(parts) == 1:
        return [(Fraction(0), parts[0])]
    if unknown := [part for part in parts if part.start is None]:
        others = listing((_short(part) for part in parts if part is not unknown[0]), 3)
        raise SominferError(
            f"{unknown[0].name}: its header gives no valid start time, so it cannot be joined "
            f"with {others}. Export it with its start time, or ingest the files apart."
        )
    starts = [part.start for part in parts if part.start]
    durations_s = [part.duration_s for part in parts]
    return sorted(
        zip(offsets_s(starts, durations_s), parts, strict=True),
        key=lambda pair: (pair[0], pair[1].name),
    )


def _check_span(placed: Placed) -> list[str]:
    """Refuse what cannot be one night, and return a warning for each long gap."""
    longest_s = max(part.duration_s for _, part in placed)
    limit_s = max(Fraction(MAX_SPAN_S), longest_s + 3600)  # one long file is not the join's doing
    warnings = []
    end_s, last = Fraction(0), placed[0][1]
    for offset_s, part in placed:
        gap = f"starts {duration(float(offset_s - end_s))} after {_short(last)} ends"
        if offset_s - end_s > MAX_GAP_S:
            raise SominferError(
                f"{gap}, and a gap in one night is at most {MAX_GAP_S // 3600} h. "
                f"Check the dates in their headers. {_REGROUP}",
                file=part.name,
            )
        if offset_s - end_s > LONG_GAP_S:
            warnings.append(f"{_short(part)} {gap}. Check the dates in their headers.")
        if offset_s + part.duration_s > end_s:
            end_s, last = offset_s + part.duration_s, part
        if end_s > limit_s:
            raise SominferError(
                f"ends {duration(float(end_s))} after {_short(placed[0][1])} starts, "
                f"and one night is at most {MAX_SPAN_S // 3600} h. {_REGROUP}",
                file=part.name,
            )
    return warnings


def _by_label(placed: Placed) -> list[list[_Piece]]:
    """Each channel's pieces, in the order of time. A label's second use is another channel."""
    channels: dict[tuple[str, int], list[_Piece]] = defaultdict(list)
    for offset_s, part in placed:
        repeats: Counter[str] = Counter()
        for index, channel in enumerate(part.channels):
            if (label := channel.label.casefold()) not in BOOKKEEPING:
                repeats[label] += 1
                channels[label, repeats[label]].append(_Piece(part, index, offset_s))
    for pieces in channels.values():
        for earlier, later in pairwise(pieces):
            if earlier.end_s - later.offset_s >= ROUNDING_S:
                both_s = float(min(earlier.end_s, later.end_s) - later.offset_s)
                raise SominferError(
                    f'{later.part.name}: it and {_short(earlier.part)} both hold "'
                    f'{later.channel.label}" for the same {duration(both_s)}. Check the start '
                    f"times in their headers. {_REGROUP}"
                )
    return list(channels.values())


def _join(pieces: list[_Piece]) -> tuple[Channel, list[_Piece]]:
    """The night's channel, on the raw scale of its first piece, and the pieces to read."""
    first = pieces[0].channel
    scaled = []
    for piece in pieces:
        channel = piece.channel
        if fault := _mismatch(pieces[0], piece):
            return replace(first, fault=fault), []
        factor = (microvolts(channel.unit) or 1.0) / (microvolts(first.unit) or 1.0)
        shift = (channel.offset * factor - first.offset) / first.gain
        scaled.append(replace(piece, scale=channel.gain * factor / first.gain, shift=shift))
    step = min(piece.channel.step * abs(piece.scale) for piece in scaled)
    ranges = [piece.rails for piece in scaled if piece.rails]
    rails = None
    if len(ranges) == len(scaled):
        # Half a step inwards, so that rounding cannot bring a clipped sample back into range.
        inset = step / 2 if len(set(ranges)) > 1 else 0
        rails = min(low for low, _ in ranges) + inset, max(high for _, high in ranges) - inset
    calibrated = all(piece.channel.calibrated for piece in pieces)
    return replace(first, rails=rails, step=step, calibrated=calibrated), scaled


def _mismatch(first: _Piece, piece: _Piece) -> str | None:
    """Why a piece cannot continue the channel that `first` begins."""
    old, new = first.channel, piece.channel
    here, there = _short(first.part), _short(piece.part)
    if new.fault:
        return f"in {there}, {new.fault}"
    if old.rate_hz != new.rate_hz:
        return (
            f"it is sampled at {float(old.rate_hz):g} Hz in {here} "
            f"and at {float(new.rate_hz):g} Hz in {there}"
        )
    are_voltages = microvolts(old.unit) and microvolts(new.unit)
    if not are_voltages and old.unit.casefold() != new.unit.casefold():
        return f'its unit is "{old.unit}" in {here} and "{new.unit}" in {there}'
    return None


def _convert(raw: Samples, origin: int, piece: _Piece, joined: Channel) -> Samples:
    """A piece's samples on the night's scale. `origin` is the first one's place in the night.

    A channel has one pair of rails, the outermost. Where a file's own range is narrower, its
    clipped stretches would pass for signal, so they are returned as missing.
    """
    values = raw if (piece.scale, piece.shift) == (1, 0) else raw * piece.scale + piece.shift
    own, rails = piece.rails, piece.channel.rails
    if not own or not rails or joined.unit == "%":  # a saturation may rest at 100
        return values
    if joined.rails and own[0] <= joined.rails[0] and own[1] >= joined.rails[1]:
        return values
    at_rail = (raw <= rails[0]) | (raw >= rails[1])
    if not at_rail.any():
        return values
    fraction, least_s = _VOLTAGE_CLIPPING if microvolts(joined.unit) else _BREATHING_CLIPPING
    second = (origin + np.arange(raw.size)) * joined.rate_hz.denominator // joined.rate_hz.numerator
    second -= second[0]
    clipped = np.bincount(second, at_rail) >= fraction * np.bincount(second)
    return np.where(at_rail & in_runs(clipped, least_s)[second], np.nan, values)
