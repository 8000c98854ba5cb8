"""When a recording starts, from the text of its header, and where several lie on one clock."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from fractions import Fraction

from sominfer.featurize.recording import UNKNOWN_DATE

DAY_S = 86400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_THREE_NUMBERS = re.compile(r"(\d{1,2})\D+(\d{1,2})\D+(\d{1,2})", re.ASCII)
_EDF_PLUS_DATE = re.compile(rf"startdate (\d\d?)-({'|'.join(_MONTHS)})-(\d{{4}})\b", re.ASCII)
_WFDB_TIME = re.compile(r"(?:(?:(\d\d?):)?(\d\d?):)?(\d\d?)(?:\.(\d+))?", re.ASCII)
_WFDB_DATE = re.compile(r"(\d\d?)/(\d\d?)/(\d{4})", re.ASCII)


def edf_start(recording_field: str, date_field: str, time_field: str) -> datetime | None:
    """EDF+'s Startdate comes first, because it has the century. Any separator will do."""
    day = None
    if found := _EDF_PLUS_DATE.match(recording_field.lower()):
        day = _date(int(found[3]), _MONTHS.index(found[2]) + 1, int(found[1]))
    if day is None and (found := _THREE_NUMBERS.fullmatch(date_field)):
        year = int(found[3])
        day = _date(year + (1900 if year >= 85 else 2000), int(found[2]), int(found[1]))
    found = _THREE_NUMBERS.fullmatch(time_field)
    return _combine(day, int(found[1]), int(found[2]), int(found[3])) if found else None


def wfdb_start(time_field: str = "", date_field: str = "") -> datetime | None:
    """The base time is HH:MM:SS, MM:SS or SS, with any decimals. The date is DD/MM/YYYY."""
    if not (clock := _WFDB_TIME.fullmatch(time_field)):
        return None
    found = _WFDB_DATE.fullmatch(date_field)
    day = _date(int(found[3]), int(found[2]), int(found[1])) if found else None
    microsecond = int((clock[4] or "")[:6].ljust(6, "0"))
    return _combine(day, int(clock[1] or 0), int(clock[2] or 0), int(clock[3]), microsecond)


def _date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day) if 1800 <= year < 9000 else None
    except ValueError:
        return None


def _combine(
    day: date | None, hour: int, minute: int, second: int, microsecond: int = 0
) -> datetime | None:
    try:
        return datetime.combine(day or UNKNOWN_DATE, time(hour, minute, second, microsecond))
    except ValueError:
        return None


def seconds_between(earlier: datetime, later: datetime) -> Fraction:
    return Fraction((later - earlier) // timedelta(microseconds=1), 10**6)


def are_dated(*starts: datetime) -> bool:
    return all(start.date() != UNKNOWN_DATE for start in starts)


def offsets_s(starts: Sequence[datetime], durations_s: Sequence[Fraction]) -> list[Fraction]:
    """How long after the first of these recordings each one starts.

    Without dates, the first is the one that makes the night shortest, so 23:00 precedes 02:00.
    """
    if are_dated(*starts):
        first = min(starts)
        return [seconds_between(first, start) for start in starts]
    orders = ([seconds_between(first, start) % DAY_S for start in starts] for first in starts)
    return min(orders, key=lambda order: max(map(sum, zip(order, durations_s, strict=True))))
