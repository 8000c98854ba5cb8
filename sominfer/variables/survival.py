"""A time to an event, with right censoring: its two columns, and its baseline hazard.

Its code is one number: the time of an event, or minus the time of a censoring.
"""

import math
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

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
# Spread over the baseline, so that it keeps rising where training saw no event.
PRIOR_EVENTS = 0.25


def as_list(given: object) -> object:
    """Let a setting that takes a list take one value, or none."""
    if given is None:
        return []
    if isinstance(given, Level):
        return [given]
    return given


Marks = Annotated[tuple[Level, ...], BeforeValidator(as_list)]


class Survival(Settings):
    """time, event: the table's columns. event_is, censored_is: its values, as the user declared.

    coding: how the event column was read in training. Models of 0.2.0 have none.
    knots, hazards: times, and the training rows' cumulative hazard at each, from 0 to about the
        end of follow-up. Between and beyond them it is linear.
    grouped: whether the events between two knots count as tied. In older models they do not.
    events: the fraction of the training rows that had one.
    """

    time: str
    event: str
    event_is: Marks = ()
    censored_is: Marks = ()
    horizons: tuple[float, ...] = ()
    coding: EventCoding | None = None
    knots: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()
    grouped: bool = False
    events: float = 0.0

    def fitted(self, table: pd.DataFrame, origin: str) -> Self:
        times, marks = self._columns(table, origin)
        outcomes = follow_up.read_follow_up(times, marks, origin, self.event_is, self.censored_is)
        codes = _signed(outcomes)
        codes = codes[~np.isnan(codes)]
        if (codes > AT_ONCE).sum() < FEWEST_EVENTS:
            raise SominferError(
                f'{origin}: "{self.event}" marks under {FEWEST_EVENTS} events with a time in the '
                "training rows, so no risk can be learnt. Check `event_is`, or leave it out."
            )

        durations = abs(codes[codes != AT_ONCE])
        end = durations.max()
        horizons = self.horizons or (_round_down(float(np.median(durations))),)
        too_late = [f"{horizon:g}" for horizon in horizons if horizon > end]
        if too_late:
            raise SominferError(
                f'{origin}: "{self.time}" ends at {end:g} in the training rows, so the '
                f"risk by {listing(too_late)} cannot be known. Give `horizons` within follow-up, "
                "in that column's unit."
            )

        knots = _knots(end, horizons)
        fitted = {
            "horizons": horizons,
            "coding": outcomes.coding,
            "knots": tuple(knots.tolist()),
            "hazards": tuple(_life_table(codes, knots).tolist()),
            "grouped": True,
            "events": float((codes > 0).mean()),
        }
        return self.model_copy(update=fitted)

    def check_cohort(self, table: pd.DataFrame, origin: str) -> None:
        """Refuse outcomes that training would refuse, so that no score rests on them."""
        times, marks = self._columns(table, origin)
        follow_up.check_cohort(times, marks, self._coding(marks), origin)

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
        if not self.event_is:
            return EventCoding(
                events=(1.0, *follow_up.EVENT_WORDS), censorings=(0.0, *follow_up.CENSORING_WORDS)
            )
        events = follow_up.keys_of(self.event_is)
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
        """Time 0 counts as a very early time, and not as minus infinity."""
        return np.log(self.hazard(times).clip(self.hazards[1] / 100, MOST_HAZARD))

    def residuals(self, codes: Floats) -> Floats:
        """Martingale residuals: events observed, less events expected."""
        return (codes > 0) - self.hazard(abs(codes))


def horizon_name(horizon: float) -> str:
    return f"risk_{horizon:.10g}"


def _signed(outcomes: FollowUp) -> Floats:
    return np.where(outcomes.events == 1, outcomes.times.clip(AT_ONCE), -outcomes.times)


def _round_numbers(near: float) -> Floats:
    """From about a thousandth of a number to beyond it, in rising order."""
    top = math.floor(math.log10(near))
    powers = range(top - 3, top + 2)
    return np.array([float(f"{number}e{power}") for power in powers for number in ROUND_NUMBERS])


def _round_down(time: float) -> float:
    numbers = _round_numbers(time)
    return float(numbers[numbers <= time].max())


def _knots(end: float, horizons: tuple[float, ...]) -> Floats:
    """Zero, the horizons and round numbers up to the end: so none is one person's own time."""
    numbers = _round_numbers(end)
    last = numbers[numbers >= end].min()
    within = numbers[(last / 1000 <= numbers) & (numbers <= last)]
    return np.unique([0, *within, *horizons])


def _life_table(codes: Floats, knots: Floats) -> Floats:
    """The actuarial estimate of the cumulative hazard at each knot.

    Whoever has the event counts as exposed for that whole interval, and whoever is censored, for
    the part of it that they lasted.
    """
    starts, ends = knots[:-1], knots[1:]
    times = abs(codes)[:, None]
    had_event = (starts < codes[:, None]) & (codes[:, None] <= ends)  # (rows, intervals)
    lasted = ((times - starts) / (ends - starts)).clip(0, 1)
    exposed = np.where(had_event, 1, lasted).sum(0)
    # The half keeps the hazard finite where the last people all had the event.
    steps = -np.log1p(-had_event.sum(0) / (exposed + 0.5))
    prior = PRIOR_EVENTS / len(codes) / len(steps)
    return np.append(0, np.cumsum(steps + prior))


def _along(at: Floats, xs: tuple[float, ...], ys: tuple[float, ...]) -> Floats:
    slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    return np.interp(at, xs, ys) + slope * (at - xs[-1]).clip(0)
