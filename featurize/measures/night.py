"""Every measure of one night. The columns follow from the recipe, so all nights have the same."""

import numpy as np

from sominfer.featurize.detectors.heart import normal_intervals
from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.measures.band_power import band_power_measures
from sominfer.featurize.measures.events import event_measures
from sominfer.featurize.measures.heart import heart_measures
from sominfer.featurize.measures.hypnogram import hypnogram_measures
from sominfer.featurize.measures.oximetry import oximetry_measures
from sominfer.featurize.measures.periods import Mask
from sominfer.featurize.measures.waves import wave_measures
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe


def night_measures(night: Night, recipe: Recipe) -> dict[str, float]:
    """NaN for what cannot be known."""
    has_signal = np.zeros(night.seconds, np.bool_)
    for mask in night.masks.values():
        has_signal |= mask.any(axis=0)
    measures = hypnogram_measures(night.scoring) | event_measures(night.scoring, has_signal)
    spo2 = night.signals["spo2"][0] if "spo2" in night.signals else None
    measures |= oximetry_measures(spo2, _usable(night, "spo2"), night.scoring)
    for lead in _leads(recipe, "eeg"):
        measures |= _eeg(night, recipe, lead)
    for lead in _leads(recipe, "ecg"):
        beats = night.beats.get(lead.replace("ecg", "heart", 1))
        ends_s, rr_s, normal = normal_intervals(beats.times_s) if beats else (None, None, None)
        measures |= heart_measures(ends_s, rr_s, normal, night.scoring, lead)
    return measures


def _leads(recipe: Recipe, first: str) -> list[str]:
    return list(dict.fromkeys([first, *(role for role in recipe.roles if role.startswith(first))]))


def _usable(night: Night, name: str) -> Mask | None:
    return night.masks[name][0] if name in night.masks else None


def _eeg(night: Night, recipe: Recipe, lead: str) -> dict[str, float]:
    form = recipe.signals[lead].form if lead in night.signals else None
    hz = form.frequencies_hz if isinstance(form, Spectrogram) else None
    usable = _usable(night, lead)
    measures = band_power_measures(night.signals.get(lead), hz, usable, night.scoring, lead)
    waves = lead.replace("eeg", "waves", 1)
    counted = _usable(night, waves)
    if counted is not None and usable is not None:
        counted = counted & usable  # only the spectrogram's mask knows of hum and movement
    return measures | wave_measures(night.signals.get(waves), counted, night.scoring, lead)
