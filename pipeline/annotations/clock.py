"""Clock times and dates, as seconds from a recording's first sample."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time
from typing import NamedTuple

from sominfer.pipeline.annotations.marks import IN_YAML, NightHeader, Unusable
from sominfer.pipeline.annotations.settings import Annotations

DAY_S = 86_400
SLACK_S = 60  # a last partial epoch, and scoring that starts on the next half minute
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(r"(\d{4}|\d\d?)[-/. ](\d\d?|[a-z]{3})[-/. ](\d{4}|\d\d?)(?:,? +|[t-]|$)")
_TIME = re.compile(r"(\d{1,3})[:.]([0-5]\d)[:.]([0-5]\d(?:[.,]\d+)?)\s*(?:([ap])\.?m\.?)?")
# What anonymisers and libraries write when they have no date.
_NO_DATES = (date(1985, 1, 1), date(1970, 1, 1), date(2000, 1, 1))


class Stamp(NamedTuple):
    day: tuple[str, str, str] | None
    seconds: float


def parse_stamp(text: str) -> Stamp | None:
    """hh:mm:ss or hh.mm.ss, with or without a date before it."""
    text = text.strip().lower()
    day = None if _TIME.fullmatch(text) else _DATE.match(text)
    # A spreadsheet gives midnight as the date alone.
    clock = _TIME.fullmatch((text[day.end() :] or "0:00:00") if day else text)
    if not clock:
        return None
    hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
    seconds = 3600 * hours + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    return Stamp((day[1], day[2], day[3]) if day else None, seconds)


def time_of_day_s(moment: datetime | time) -> float:
    return 3600 * moment.hour + 60 * moment.minute + moment.second + moment.microsecond / 1e6


def place(stamps: Sequence[Stamp], night: NightHeader, settings: Annotations) -> list[float]:
    """Each stamp's second in the recording. Two readings that both fit are refused."""
    elapsed = [stamp.seconds for stamp in stamps]
    dated = all(stamp.day for stamp in stamps)
    if not stamps or (settings.times == "elapsed" and not dated):
        return elapsed
    may_be_elapsed = settings.times is None and not any(stamp.day for stamp in stamps)
    if night.start is None:
        if may_be_elapsed and not elapsed[0]:
            return elapsed
        raise Unusable(
            "it gives clock times, and the recording does not say when it starts. Give seconds "
            f'from the start, or, if these are such times, add "times: elapsed" {IN_YAML}.'
        )
    if dated and settings.times != "clock":
        return _by_date(stamps, night, night.start, settings.day_first)
    clock = _by_time_of_day(elapsed, night, night.start)
    if not may_be_elapsed or clock == elapsed:
        return clock
    fits_clock, fits_elapsed = (_inside(times, night) == len(stamps) for times in (clock, elapsed))
    if fits_clock and fits_elapsed:
        raise Unusable(
            "its times fit the recording both as clock times and as time from the start. "
            f'Add "times: clock" or "times: elapsed" {IN_YAML}.'
        )
    return elapsed if fits_elapsed or not (fits_clock or elapsed[0]) else clock


def _inside(times_s: Sequence[float], night: NightHeader) -> int:
    return sum(-SLACK_S <= time_s <= night.seconds + SLACK_S for time_s in times_s)


def _by_time_of_day(clock_s: Sequence[float], night: NightHeader, start: datetime) -> list[float]:
    start_s = time_of_day_s(start)
    if night.seconds < DAY_S - 2 * SLACK_S:
        return [nearest(time_s - start_s, night.seconds / 2) for time_s in clock_s]
    # A time of day comes round again, so only the order of the rows tells the day.
    times_s = [nearest(clock_s[0] - start_s, DAY_S / 2 - SLACK_S)]
    for time_s in clock_s[1:]:
        times_s.append(nearest(time_s - start_s, times_s[-1] + DAY_S / 2 - 3600))
    return times_s


def nearest(time_s: float, target_s: float) -> float:
    """The same time of day, on the day that brings it nearest to the target."""
    return time_s + DAY_S * round((target_s - time_s) / DAY_S)


def _by_date(
    stamps: Sequence[Stamp], night: NightHeader, start: datetime, day_first: bool | None
) -> list[float]:
    readings = []
    for order in (True, False) if day_first is None else (day_first,):
        try:
            days = {d: _date(d, order, start.year) for d in {s.day for s in stamps} if d}
        except ValueError:
            continue
        midnights = {d: (datetime.combine(days[d], time()) - start).total_seconds() for d in days}
        readings.append([midnights[s.day] + s.seconds for s in stamps if s.day])
    if not readings:
        raise Unusable(f"some of its dates do not exist. Mend them, or day_first {IN_YAML}.")
    # The wrong order turns a night that crosses midnight into a month.
    best = max(readings, key=lambda times: (_inside(times, night), min(times) - max(times)))
    if not _inside(best, night):
        raise Unusable(
            f"it starts on {'/'.join(stamps[0].day or ())}, and nothing in it lies in the "
            f"recording, which starts on {start:%d %b %Y at %H:%M:%S}. If it is this night's, "
            f'check day_first, or add "times: clock" {IN_YAML} to go by the time of day alone.'
        )
    return best


def _date(parts: tuple[str, str, str], day_first: bool, near_year: int) -> date:
    if len(parts[0]) == 4:
        year, month, day = parts
    elif day_first or parts[1].isalpha():
        day, month, year = parts
    else:
        month, day, year = parts
    century = 0 if len(year) == 4 else 100 * round((near_year - int(year)) / 100)
    month_number = _MONTHS.index(month) + 1 if month.isalpha() else int(month)
    return date(century + int(year), month_number, int(day))


def lag_s(theirs: datetime | None, ours: datetime | None) -> float:
    """How much later a file's header starts than the recording's. 0 where either does not say."""
    if theirs is None or ours is None:
        return 0
    undated = [moment for moment in (theirs, ours) if moment.date() in _NO_DATES]
    if any(moment.time() == time() for moment in undated):
        return 0
    exact_s = (theirs - ours).total_seconds()
    return nearest(exact_s, 0) if undated else exact_s
