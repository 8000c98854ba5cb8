"""One night's header, and its samples on demand, whatever the file's format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from sominfer.errors import SominferError
from sominfer.featurize.flags import Flag

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_SECONDS = 7 * 24 * 3600
MAX_CHANNELS = 1024
MAX_RATE_HZ = 32768
UNKNOWN_DATE = date(1985, 1, 1)  # what EDF+ writes for a date that is withheld

Samples: TypeAlias = "NDArray[Any]"
"""One channel's raw values: integers, or floats with NaN where nothing was recorded."""


class NotARecording(SominferError):
    """A sound file that holds no waveforms, such as a hypnogram. It is skipped, not set aside."""


class AnnotationsOnly(NotARecording):
    """An EDF+ or BDF+ file of annotations, whose first record is at `start`."""

    start: datetime | None = None


class NoSamples(SominferError):
    """A header that a recorder wrote and never followed with samples."""


@dataclass(frozen=True)
class Channel:
    """A channel's header. A raw value times `gain`, plus `offset`, is in `unit`."""

    label: str
    rate_hz: Fraction
    unit: str
    gain: float = 1.0
    offset: float = 0.0
    rails: tuple[float, float] | None = None  # a plateau at or beyond these raw values is clipped
    step: float = 0.0  # the raw distance between two levels of the converter, 0 if unknown
    fault: str | None = None  # why the channel cannot be used; the others still can
    calibrated: bool = True  # if not, its scale is only the format's default


@dataclass(frozen=True)
class Mix:
    """A signal as a weighted sum of channels' raw values, plus an offset. They share one rate."""

    indices: tuple[int, ...]
    weights: tuple[float, ...]  # to the signal's unit, with the lead's polarity
    offset: float


class Recording(ABC):
    """Channels at their own rates, on one clock that starts at the first sample and spans gaps.

    warnings: stores keep them, so they quote no text of a header but its channels' own.
    start: the local time of the first sample. If only the time of day is known, its date is
        UNKNOWN_DATE.
    annotated: its EDF+ and BDF+ files that have an annotation channel, each with the second of
        this clock at which the file's first record starts.
    notes: the onset on this clock, the duration and the text of each annotation that MNE read.
    """

    name: str
    files: tuple[Path, ...]  # every file that the samples depend on
    channels: tuple[Channel, ...]
    duration_s: Fraction
    warnings: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    start: datetime | None = None
    annotated: tuple[tuple[Path, float], ...] = ()
    notes: tuple[tuple[float, float, str], ...] = ()

    @property
    def seconds(self) -> int:
        return math.floor(self.duration_s)

    def span(self, index: int, start_s: int, stop_s: int) -> tuple[int, int]:
        """The first sample of a channel at or after each of two times, within the recording."""
        rate = self.channels[index].rate_hz
        end = math.ceil(self.duration_s * rate)
        return sample_at(start_s, rate), min(sample_at(stop_s, rate), end)

    @abstractmethod
    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        """The raw samples in `span` for each channel asked for."""


def sample_at(second: Any, rate_hz: Fraction) -> Any:
    """The first sample at or after a whole second, or after each in an array of them."""
    return -(-second * rate_hz.numerator // rate_hz.denominator)


def exact(value: float) -> Fraction:
    """The fraction that a rate or duration stands for, small enough for int64 arithmetic."""
    return Fraction(value).limit_denominator(10**6)


def check_limits(name: str, duration_s: Fraction | float, channels: int) -> None:
    remedy = "If that is wrong, the file is damaged: export it again. Otherwise split it."
    if channels > MAX_CHANNELS:
        raise SominferError(
            f"claims {channels:,} channels, and the limit is {MAX_CHANNELS:,}. {remedy}", file=name
        )
    if duration_s > MAX_SECONDS:
        days = float(duration_s) / 86400
        raise SominferError(f"claims {days:,.1f} days, and the limit is 7. {remedy}", file=name)
