"""Random changes to a training night. The caller seeds them by run, epoch and row."""

import numpy as np

from sominfer.featurize.night import Night
from sominfer.training.settings import Training


def augment(night: Night, training: Training, random: np.random.Generator) -> Night:
    if training.crop_seconds and night.seconds > training.crop_seconds:
        start = int(random.integers(night.seconds - training.crop_seconds + 1))
        night = crop(night, start, training.crop_seconds)
    if training.modality_dropout and night.signals:
        night = drop_modalities(night, training.modality_dropout, random)
    return night


def crop(night: Night, start: int, seconds: int) -> Night:
    signals = {}
    for name, values in night.signals.items():
        rate = values.shape[1] // night.seconds
        signals[name] = values[:, rate * start : rate * (start + seconds)]
    masks = {name: mask[:, start : start + seconds] for name, mask in night.masks.items()}
    return Night(seconds, signals, masks)


def drop_modalities(night: Night, chance: float, random: np.random.Generator) -> Night:
    """Hide each modality with the given chance, but never the last one."""
    names = sorted(night.signals)
    draws = random.random(len(names))
    kept = [name for name, draw in zip(names, draws, strict=True) if draw >= chance]
    kept = kept or [names[draws.argmax()]]
    signals = {name: night.signals[name] for name in kept}
    return Night(night.seconds, signals, {name: night.masks[name] for name in kept})
