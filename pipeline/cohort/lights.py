"""Lights-off and lights-on from a label table's columns."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import time

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.scoring import EPOCH_S, Scoring
from sominfer.pipeline.annotations.lights import CONTRADICTED, is_too_early, is_too_late
from sominfer.pipeline.recordings.clock import DAY_S, HOUR_S, nearest, parse_stamp, time_of_day_s
from sominfer.tables.file_types import cell_text
from sominfer.tables.names import find_column
from sominfer.tables.table_format import TableFormat, fold
from sominfer.variables.columns import read_numbers

UNIT_S = {"s": 1, "min": 60, "h": 3600, "epoch": EPOCH_S}
UNUSABLE = math.inf  # a time that is given, but cannot be placed in the recording
_NO_SECONDS = re.compile(r"(?<![:\d])(\d\d?:\d\d)(?![:\d])")

Span = tuple[time | None, int]
"""The time of day at which a recording starts, and its seconds."""


def lights_columns(table: pd.DataFrame, how: TableFormat) -> list[str | None]:
    """The columns of lights-off and lights-on, under their first names or their new ones."""
    renamed = {fold(old): new for old, new in how.rename.items()}
    return [
        name and (find_column(table, renamed.get(fold(name), name)) or find_column(table, name))
        for name in (how.lights_off, how.lights_on)
    ]


def read_lights(
    table: pd.DataFrame, how: TableFormat, spans: Sequence[Span | None], origin: str
) -> NDArray[np.float64]:
    """(rows, 2): seconds from each row's first sample, NaN where unknown, and `UNUSABLE`."""
    lights = np.full((len(table), 2), np.nan)
    for end, column in enumerate(lights_columns(table, how)):
        if column and how.lights_unit:
            lights[:, end] = read_numbers(table[column], origin) * UNIT_S[how.lights_unit]
        elif column:
            lights[:, end] = _by_clock(table[column], spans, origin)
    seconds = np.array([span[1] if span else np.nan for span in spans])
    misplaced = (lights[:, 0] >= np.fmin(lights[:, 1], seconds)) | (lights[:, 1] <= 0)
    misplaced &= ~np.isinf(lights).any(axis=1)
    if misplaced.any():
        warn(
            f"{origin}, rows {listing(table.index[misplaced], 5)}: the lights enclose none of the "
            "recording, and are not used. Check their times, and labels.lights_unit."
        )
        lights[misplaced] = UNUSABLE
    return lights


def _by_clock(cells: pd.Series, spans: Sequence[Span | None], origin: str) -> list[float]:
    """Each time of day is put on the day that brings it nearest to the recording's middle."""
    times_s, undated = [math.nan] * len(cells), []
    for position, (row, span) in enumerate(zip(cells.index, spans, strict=True)):
        if not (text := cell_text(cells.iloc[position])) or span is None:
            continue
        if (stamp := parse_stamp(_NO_SECONDS.sub(r"\1:00", text))) is None:
            raise SominferError(
                f'{origin}, row {row}: "{cells.name}" is "{text}", which is no clock time such as '
                "22:30. For time from the recording's start, set labels.lights_unit to s, min, h "
                "or epoch."
            )
        start, seconds = span
        if start is None or seconds > DAY_S:
            undated.append(row)
            times_s[position] = UNUSABLE
            continue
        time_s = nearest(stamp.seconds - time_of_day_s(start), seconds / 2)
        is_far_outside = abs(time_s - seconds / 2) > seconds / 2 + HOUR_S
        if is_far_outside and stamp.may_be_twelve_hour:
            time_s = nearest(time_s, seconds / 2, DAY_S / 2)
        times_s[position] = time_s
    if undated:
        warn(
            f'{origin}, rows {listing(undated, 5)}: "{cells.name}" is not used, because the '
            "recording has no start time or lasts over a day. Give time from its start, with "
            "labels.lights_unit."
        )
    return times_s


def with_lights(scoring: Scoring, lights: NDArray[np.float64]) -> Scoring:
    """A table's lights, (2,), come before the annotations', unless the sleep belies them."""
    off_s, on_s = lights.tolist()
    off_is_wrong = off_s == UNUSABLE or is_too_late(off_s, scoring.stages)
    on_is_wrong = on_s == UNUSABLE or is_too_early(on_s, scoring.stages)
    if off_is_wrong or on_is_wrong:
        scoring = replace(scoring, flags=(*scoring.flags, CONTRADICTED))
    if not (off_is_wrong or math.isnan(off_s)):
        scoring = replace(scoring, lights_off_s=off_s)
    if not (on_is_wrong or math.isnan(on_s)):
        scoring = replace(scoring, lights_on_s=on_s)
    return scoring
