"""Random changes to a training night. The caller seeds them by run, epoch and row."""

import numpy as np

from sominfer.featurize.night import Night
from sominfer.models.summaries.summarise import BEAT_SAMPLES, HYPNOGRAM, Description, Summariser
from sominfer.training.settings import Training

DESCRIPTION_DROPOUT = 0.1
# Deviations of a beat's log gain, and in mV of its noise and of its baseline's rise.
BEAT_GAIN, BEAT_NOISE_MV, BEAT_TILT_MV = 0.1, 0.02, 0.04
_RAMP = np.linspace(-1, 1, BEAT_SAMPLES, dtype=np.float32)


def augment(night: Night, training: Training, random: np.random.Generator) -> Night:
    if training.crop_seconds:
        night = random_crop(night, training.crop_seconds, random)
    if training.modality_dropout and night.signals:
        night = drop_modalities(night, training.modality_dropout, random)
    return night


def random_crop(night: Night, seconds: int, random: np.random.Generator) -> Night:
    if night.seconds <= seconds:
        return night
    start = int(random.integers(night.seconds - seconds + 1))
    return night.cut(start, start + seconds)


def drop_modalities(night: Night, chance: float, random: np.random.Generator) -> Night:
    """Hide each modality with the given chance, but never the last one."""
    names = sorted(night.signals)
    draws = random.random(len(names))
    kept = [name for name, draw in zip(names, draws, strict=True) if draw >= chance]
    return night.only(kept or [names[draws.argmax()]])


def vary(
    description: Description,
    summariser: Summariser,
    chance: float | None,
    random: np.random.Generator,
) -> Description:
    """Hide some sources, and record the beats as another pair of electrodes might.

    Each channel, with all that is made from it, and the hypnogram are lost with the given chance.
    The whole recording is lost with half of it, and a single signal with a quarter.
    """
    chance = DESCRIPTION_DROPOUT if chance is None else chance
    channels = [one.channel or name for name, one in summariser.inputs.items()] + [HYPNOGRAM]
    by_channel, by_signal = random.random((2, len(channels)))
    kept = (by_channel[list(map(channels.index, channels))] >= chance) & (by_signal >= chance / 4)
    present = description.present & kept & (random.random() >= chance / 2)
    draws = random.standard_normal((len(description.beats), BEAT_SAMPLES + 2), np.float32)
    gain, tilt, noise = draws[:, :1], draws[:, 1:2], draws[:, 2:]
    beats = description.beats * np.exp(BEAT_GAIN * gain)
    beats += BEAT_TILT_MV * tilt * _RAMP + BEAT_NOISE_MV * noise
    return description._replace(present=present, beats=beats)
