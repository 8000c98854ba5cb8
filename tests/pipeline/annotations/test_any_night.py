"""One night gives the same measures in every format and with every oddity, or empty ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scored_nights as nights
from scored_nights import HYPOPNOEA, OBSTRUCTIVE, OFF, ON, Row

import sominfer as si

pytestmark = pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")


def with_more(night, events=(), lights=()):
    lights = sorted([*night.lights, *lights])
    return replace(night, events=[*night.events, *events], lights=lights)


def a_break_with_the_lights_on(night):
    return with_more(
        night, lights=[Row(night.seconds // 3, 0, ON), Row(night.seconds // 3 + 45, 0, OFF)]
    )


def events_on_two_channels(night):
    return with_more(night, [row._replace(onset=row.onset + 1) for row in night.events[::3]])


def apnoeas_under_two_names(night):
    return with_more(
        night, [row._replace(label="Apnea") for row in night.events if row.label == OBSTRUCTIVE]
    )


def one_row_past_the_end(night):
    return with_more(night, [Row(night.seconds + 400, 15, HYPOPNOEA)])


def one_duration_in_milliseconds(night):
    first, *others = night.events
    return replace(night, events=[first._replace(duration=1000 * first.duration), *others])


def an_unknown_stage(night):
    return replace(
        night, epochs=["Paradox sleep" if stage == "R" else stage for stage in night.epochs]
    )


def one_unknown_epoch(night):
    return replace(night, epochs=[*night.epochs[:50], "X9", *night.epochs[51:]])


def an_unknown_event(night):
    first, *others = night.events
    return replace(night, events=[first._replace(label="OA"), *others])


HARMLESS = [lambda night: night, a_break_with_the_lights_on, events_on_two_channels]
OTHERS = [
    *(apnoeas_under_two_names, one_row_past_the_end, one_duration_in_milliseconds),
    *(an_unknown_stage, one_unknown_epoch, an_unknown_event),
]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("write", nights.FORMATS, ids=lambda write: write.__name__)
def test_a_measure_is_right_or_it_is_empty_and_flagged(tmp_path, write, seed):
    random = np.random.default_rng([seed, nights.FORMATS.index(write)])
    night = nights.random_night(random, bouts=[12, 50][seed])
    oddities = [*HARMLESS, *OTHERS]
    for number, oddity in enumerate(oddities):
        nights.write_recording(tmp_path / f"edf/n{number}.edf", night)
        write(tmp_path / f"edf/n{number}", oddity(night))
    table = si.measures(si.ingest(tmp_path / "edf", tmp_path / "store", workers=1))
    truth = nights.true_measures(night)
    if write not in nights.WITH_DEPTHS:
        assert table["ahi_4"].isna().all()
        del truth["ahi_4"]
    if write is nights.ucddb_and_dreem:
        del truth["arousal_index"]
    for oddity, (_, row) in zip(oddities, table.iterrows(), strict=True):
        found = row[list(truth)].dropna().to_dict()
        assert found == pytest.approx({name: truth[name] for name in found}), oddity.__name__
        if oddity in HARMLESS:
            assert found.keys() == truth.keys() and pd.isna(row["flags"]), oddity.__name__
        elif found.keys() != truth.keys():
            assert pd.notna(row["flags"]), oddity.__name__
