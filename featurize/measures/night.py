"""Every measure of one night. The columns follow from the recipe, so all nights have the same."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.detectors import reasons
from sominfer.featurize.detectors.heart import normal_intervals
from sominfer.featurize.detectors.lines import without_lines
from sominfer.featurize.detectors.waves import BROAD_HZ
from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.masks import Mask
from sominfer.featurize.measures.eeg import BANDS_HZ, band_power_measures, wave_measures
from sominfer.featurize.measures.events import event_measures
from sominfer.featurize.measures.heart import heart_measures
from sominfer.featurize.measures.hypnogram import hypnogram_measures
from sominfer.featurize.measures.oximetry import oximetry_measures
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe

MOST_LINE_SHARE = 0.25


def night_measures(night: Night, recipe: Recipe) -> dict[str, float]:
    """NaN for what cannot be known."""
    has_signal = np.zeros(night.seconds, np.bool_)
    for mask in night.masks.values():
        has_signal |= mask.any(axis=0)
    measures = hypnogram_measures(night.scoring) | event_measures(night.scoring, has_signal)
    spo2 = night.signals["spo2"][0] if "spo2" in night.signals else None
    measures |= oximetry_measures(spo2, _usable(night, "spo2"), night.scoring)
    if reasons.AT_FLOOR in _faults(night, "spo2"):
        measures["spo2_lowest_pct"] = math.nan
    for lead in _leads(recipe, "eeg"):
        measures |= _eeg(night, recipe, lead)
    for lead in _leads(recipe, "ecg"):
        measures |= _heart(night, lead)
    return measures


def _leads(recipe: Recipe, first: str) -> list[str]:
    return list(dict.fromkeys([first, *(role for role in recipe.roles if role.startswith(first))]))


def _usable(night: Night, name: str) -> Mask | None:
    return night.masks[name][0] if name in night.masks else None


def _faults(night: Night, lead: str) -> set[str]:
    return {flag.reason for flag in night.signal_flags if flag.subject == lead}


def _heart(night: Night, lead: str) -> dict[str, float]:
    beats = night.beats.get(lead.replace("ecg", "heart", 1))
    if beats is None:
        return heart_measures(None, None, None, night.scoring, lead)
    measures = heart_measures(*normal_intervals(beats.times_s), night.scoring, lead)
    # Variability is that of a sinus rhythm, which neither of these is.
    if _faults(night, lead) & {reasons.PACED, reasons.FEW_NORMAL_BEATS}:
        measures |= {name: math.nan for name in measures if not name.endswith("_bpm")}
    return measures


def _eeg(night: Night, recipe: Recipe, lead: str) -> dict[str, float]:
    faults = _faults(night, lead)
    spoilt = {band for band in BANDS_HZ if reasons.HEARTBEAT.format(band) in faults}
    has_scale = not faults & {reasons.TOO_LARGE, reasons.TOO_SMALL}
    if "delta" in spoilt or not has_scale:
        spoilt.add("slow_waves")
    if "sigma" in spoilt or reasons.TOO_SMALL in faults:
        spoilt.add("spindles")

    power_db, hz, usable = night.signals.get(lead), None, _usable(night, lead)
    if power_db is not None and usable is not None:
        form = cast(Spectrogram, recipe.signals[lead].form)
        hz = np.array(form.frequencies_hz)
        if reasons.LINE in faults:
            stored_db, power_db = power_db, without_lines(power_db, usable, form)
            if _hides_spindles(stored_db[:, usable], power_db[:, usable], hz):
                spoilt.add("spindles")
    measures = band_power_measures(power_db, hz, usable, night.scoring, lead, spoilt, has_scale)

    waves = lead.replace("eeg", "waves", 1)
    counted = _usable(night, waves)
    if counted is not None and usable is not None:
        counted = counted & usable  # only the spectrogram's mask knows of hum and movement
    return measures | wave_measures(night.signals.get(waves), counted, night.scoring, lead, spoilt)


def _hides_spindles(
    with_db: NDArray[np.floating], without_db: NDArray[np.floating], hz: NDArray[np.floating]
) -> bool:
    """Whether lines are much, or an unknown part, of the power that a spindle is set against."""
    rows = (BROAD_HZ[0] <= hz) & (hz < BROAD_HZ[1])
    with_lines, without = (
        np.median((10 ** (power_db[rows].astype(np.float32) / 10)).sum(axis=0))
        for power_db in (with_db, without_db)
    )
    return bool(np.isnan(without) or without < (1 - MOST_LINE_SHARE) * with_lines)
