"""Random changes to a training night. The caller seeds them by run, epoch and row."""

import numpy as np

from sominfer.featurize.night import Night
from sominfer.models.encoders.patch_extractor import kept_signals
from sominfer.training.settings import Training


def augment(night: Night, training: Training, random: np.random.Generator) -> Night:
    if training.crop_seconds:
        night = random_crop(night, training.crop_seconds, random)
    if training.modality_dropout and night.signals:
        night = night.only(kept_signals(night.signals, training.modality_dropout, random))
    return night


def random_crop(night: Night, seconds: int, random: np.random.Generator) -> Night:
    if night.seconds <= seconds:
        return night
    start = int(random.integers(night.seconds - seconds + 1))
    return night.cut(start, start + seconds)
