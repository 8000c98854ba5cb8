"""A time to an event, with right censoring: its two columns, and its baseline hazard.

Its code is one number: the time of an event, or minus the time of a censoring.
"""

from typing import Self

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.settings import Settings
from sominfer.tables.names import need_column, plain_text
from sominfer.variables.cells import Floats, Level, blank, level_key, place, read_numbers

MOST_HORIZONS, MOST_KNOTS, EVENTS_A_KNOT, FEWEST_EVENTS = 16, 16, 10, 2
MOST_HAZARD = 30.0
AT_ONCE = 1e-9  # the code of an event at time 0, which must have a sign
_HAPPENED = {1.0, "true", "yes", "y", "event", "dead", "died", "deceased"}
_CENSORED = {0.0, "false", "no", "n", "censored", "alive", "living"}
# In these columns 1 often marks the people who had no event, as in NSRR's `vital`.
_REVERSED_NAMES = {"vital", "vital_status", "alive", "survived", "censored"}


class Survival(Settings):
    """time, event: the table's columns. event_is: the event's value, if that is not 1 or yes.

    knots, hazards: times, and the training rows' cumulative hazard at each, from 0 to the end of
        follow-up. Between and beyond them it is linear.
    events: the fraction of the training rows that had one.
    """

    time: str
    event: str
    event_is: Level | None = None
    horizons: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()
    events: float = 0.0

    def codes(self, table: pd.DataFrame, origin: str) -> Floats:
        times, marks = (table[need_column(table, name, origin)] for name in (self.time, self.event))
        time, event = read_numbers(times, origin), self._events(marks, origin)
        if (negative := time < 0).any():
            raise SominferError(
                f"{place(times, negative, origin)} is below zero, so it is no time to an event. "
                "Mend the cell, or declare it as a missing-value code."
            )
        for cells, own, other in ((times, time, event), (marks, event, time)):
            if (alone := ~np.isnan(own) & np.isnan(other)).any():
                warn(
                    f'{place(cells, alone, origin)}: only one of "{self.time}" and "{self.event}" '
                    "is given, so the outcome counts as unknown."
                )
        codes = np.where(event == 1, time.clip(AT_ONCE), -time)
        return np.where(np.isnan(event) | (codes == 0), np.nan, codes)

    def _events(self, cells: pd.Series, origin: str) -> Floats:
        keys = [level_key(cell, fold=True) for cell in cells]
        filled = ~blank(cells)
        if self.event_is is not None:
            wanted = level_key(self.event_is, fold=True)
            return np.where(filled, [key == wanted for key in keys], np.nan)
        stray = filled & np.array([key not in _HAPPENED | _CENSORED for key in keys], bool)
        if stray.any():
            raise SominferError(
                f"{place(cells, stray, origin)} is neither 1 for an event nor 0 for a censoring. "
                "Give the event's value as `event_is`: any other then means censored."
            )
        return np.where(filled, [key in _HAPPENED for key in keys], np.nan)

    def fitted(self, table: pd.DataFrame, origin: str) -> Self:
        codes = self.codes(table, origin)
        codes = codes[~np.isnan(codes)]
        if (codes > AT_ONCE).sum() < FEWEST_EVENTS:
            raise SominferError(
                f'{origin}: "{self.event}" marks under {FEWEST_EVENTS} events in the training '
                "rows, so no risk can be learnt. Check `event_is`, or leave the outcome out."
            )
        is_numeric = 1.0 in map(level_key, table[need_column(table, self.event, origin)])
        if is_numeric and self.event_is is None and plain_text(self.event) in _REVERSED_NAMES:
            warn(
                f'{origin}: 1 in "{self.event}" is read as the event. Give `event_is: 0` if it '
                "means that there was none, or `event_is: 1` to confirm it."
            )
        knots, hazards = _baseline(codes)
        horizons = self.horizons or (float(f"{np.median(abs(codes)):.2g}"),)
        if late := [f"{horizon:g}" for horizon in horizons if horizon > knots[-1]]:
            warn(
                f'{origin}: "{self.time}" ends at {knots[-1]:g}, so the risk by {listing(late)} is '
                "an extrapolation. Give horizons in that column's unit."
            )
        fitted = {"knots": knots, "hazards": hazards, "events": float((codes > 0).mean())}
        return self.model_copy(update={"horizons": horizons, **fitted})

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
