"""A time to an event, with right censoring: its two columns, and its baseline hazard.

Its code is one number: the time of an event, or minus the time of a censoring.
"""

import math
from typing import Self

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, listing
from sominfer.settings import Settings
from sominfer.tables.names import need_column
from sominfer.variables import follow_up
from sominfer.variables.cells import Floats, Level, as_numbers, blank, place
from sominfer.variables.follow_up import EventCoding, FollowUp

MOST_HORIZONS = 16
FEWEST_EVENTS = 2
MOST_HAZARD = 30.0
AT_ONCE = 1e-9  # the code of an event at time 0, which must have a sign
# A time this many times as long as the training rows' follow-up is taken for another unit.
MOST_TIMES_FOLLOW_UP = 5
ROUND_NUMBERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
MOST_KNOTS, EVENTS_A_KNOT = 16, 10


class Survival(Settings):
    """time, event: the table's columns. event_is: the event's value, as the user declared it.

    coding: how the event column was read in training. Models of 0.2.0 have none.
    knots, hazards: times, and the training rows' cumulative hazard at each, from 0 to about the
        end of follow-up. Between and beyond them it is linear.
    events: the fraction of the training rows that had one.
    """

    time: str
    event: str
    event_is: Level | None = None
    horizons: tuple[float, ...] = ()
    coding: EventCoding | None = None
    knots: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()
    events: float = 0.0

    def fitted(self, table: pd.DataFrame, origin: str) -> Self:
        times, marks = self._columns(table, origin)
        outcomes = follow_up.read_follow_up(times, marks, origin, _values(self.event_is))
        codes = _signed(outcomes)
        codes = codes[~np.isnan(codes)]
        if (codes > AT_ONCE).sum() < FEWEST_EVENTS:
            raise SominferError(
                f'{origin}: "{self.event}" marks under {FEWEST_EVENTS} events with a time in the '
                "training rows, so no risk can be learnt. Check `event_is`, or leave it out."
            )

        durations = abs(codes[codes != AT_ONCE])
        horizons = self.horizons or (_round_numbers(float(np.median(durations)))[-1],)
        too_late = [f"{horizon:g}" for horizon in horizons if horizon > durations.max()]
        if too_late:
            raise SominferError(
                f'{origin}: "{self.time}" ends at {durations.max():g} in the training rows, so the '
                f"risk by {listing(too_late)} cannot be known. Give `horizons` within follow-up, "
                "in that column's unit."
            )

        knots, hazards = _baseline(codes)
        fitted = {
            "horizons": horizons,
            "coding": outcomes.coding,
            "knots": knots,
            "hazards": hazards,
            "events": float((codes > 0).mean()),
        }
        return self.model_copy(update=fitted)

    def codes(self, table: pd.DataFrame, origin: str) -> Floats:
        """Read any table as the training rows were read."""
        times, marks = self._columns(table, origin)
        codes = _signed(follow_up.read_rows(times, marks, self._coding(marks), origin))
        too_long = as_numbers(times) > MOST_TIMES_FOLLOW_UP * self.knots[-1]
        if too_long.any():
            raise SominferError(
                f"{place(times, too_long, origin)} is far beyond the training rows' follow-up, "
                f"which ends at about {self.knots[-1]:g}. Give a length of time in their unit, and "
                "no date. If it is right, censor it where they end."
            )
        return codes

    def _columns(self, table: pd.DataFrame, origin: str) -> tuple[pd.Series, pd.Series]:
        times = table[need_column(table, self.time, origin)]
        marks = table[need_column(table, self.event, origin)]
        return times, marks

    def _coding(self, marks: pd.Series) -> EventCoding:
        """A model of 0.2.0 took 1 for the event in any column, or all but `event_is` for none."""
        if self.coding:
            return self.coding
        if self.event_is is None:
            return EventCoding(
                events=(1.0, *follow_up.EVENT_WORDS), censorings=(0.0, *follow_up.CENSORING_WORDS)
            )
        events = follow_up.keys_of(_values(self.event_is))
        censorings = follow_up.keys_of(marks[~blank(marks)].unique()) - events
        if events & follow_up.DEATH_WORDS:
            censorings -= follow_up.DEATH_WORDS
        return EventCoding(events=tuple(events), censorings=tuple(censorings))

    def hazard(self, times: Floats) -> Floats:
        """The cumulative hazard by these times, when nothing is known of a person."""
        return _along(times, self.knots, self.hazards)

    def time_of(self, hazards: Floats) -> Floats:
        return _along(hazards, self.hazards, self.knots)

    def log_hazard(self, times: Floats) -> Floats:
        """An event at time 0 counts as a very early one, and not as minus infinity."""
        return np.log(self.hazard(times).clip(self.hazards[1] / (10 * EVENTS_A_KNOT), MOST_HAZARD))

    def residuals(self, codes: Floats) -> Floats:
        """Martingale residuals: events observed, less events expected."""
        return (codes > 0) - self.hazard(abs(codes))


def horizon_name(horizon: float) -> str:
    return f"risk_{horizon:.10g}"


def nelson_aalen(codes: Floats) -> tuple[Floats, Floats]:
    """The times of events, and the hazard at each."""
    times, counts = np.unique(codes[codes > 0], return_counts=True)
    return times, counts / (len(codes) - np.searchsorted(np.sort(abs(codes)), times))


def _values(declared: Level | None) -> tuple[Level, ...]:
    return () if declared is None else (declared,)


def _signed(outcomes: FollowUp) -> Floats:
    return np.where(outcomes.events == 1, outcomes.times.clip(AT_ONCE), -outcomes.times)


def _round_numbers(end: float) -> list[float]:
    """Those from a thousandth of `end` up to it, in rising order."""
    top = math.floor(math.log10(end))
    powers = range(top - 3, top + 1)
    numbers = [float(f"{number}e{power}") for power in powers for number in ROUND_NUMBERS]
    return [number for number in numbers if end / 1000 <= number <= end]


def _baseline(codes: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Knots at quantiles of the events. The last is moved to the end of follow-up."""
    times, steps = nelson_aalen(codes)
    later = codes[codes > AT_ONCE]
    count = int(np.clip(len(later) // EVENTS_A_KNOT, 1, MOST_KNOTS))
    knots = np.unique(np.quantile(later, np.arange(1, count + 1) / count, method="inverted_cdf"))
    hazards = steps.cumsum()[np.searchsorted(times, knots)]
    knots[-1] = abs(codes).max()
    return (0.0, *knots.tolist()), (0.0, *hazards.tolist())


def _along(at: Floats, xs: tuple[float, ...], ys: tuple[float, ...]) -> Floats:
    slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    return np.interp(at, xs, ys) + slope * (at - xs[-1]).clip(0)
