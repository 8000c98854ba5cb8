"""Nights of different lengths, as one set of tensors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from sominfer.featurize.night import Night
from sominfer.models.batch import Signal
from sominfer.models.bin.spec import SignalShape

PATCH_SECONDS = 30


def padded_seconds(seconds: int) -> int:
    """The length that `pad` gives a batch whose longest night lasts `seconds`."""
    return max(1, math.ceil(seconds / PATCH_SECONDS)) * PATCH_SECONDS


def pad_steps(nights: Sequence[NDArray[np.float16]], value: float) -> NDArray[np.float16]:
    """(steps, channels) each -> (B, the most steps or 1, channels), filled up with `value`."""
    longest = max(1, *map(len, nights))
    stacked = np.empty((len(nights), longest, nights[0].shape[1]), np.float16)
    for row, night in zip(stacked, nights, strict=True):
        row[: len(night)] = night
        row[len(night) :] = value
    return stacked


def pad(
    nights: Sequence[Night | None], shapes: Mapping[str, SignalShape], pinned: bool = False
) -> dict[str, Signal]:
    """Stack nights, padded with masked zeros to a whole number of patches.

    Every modality in `shapes` is in the result, even if no night has it, so that every step uses
    the same weights. None is a row without a recording. A mask cannot hide single bins, so a
    spectrogram that lacks some counts as absent.
    """
    seconds = padded_seconds(max((night.seconds for night in nights if night), default=0))
    signals = {}
    for name, (rows, rate, mask_rows) in shapes.items():
        size = (len(nights), rows, rate * seconds)
        if pinned:
            data = torch.empty(size, dtype=torch.float16, pin_memory=True)
        else:
            # numpy asks for huge pages, which fill five times as fast as torch's.
            data = torch.from_numpy(np.empty(size, np.float16))
        mask = torch.zeros((len(nights), mask_rows, seconds), dtype=torch.bool, pin_memory=pinned)
        for night, values, usable in zip(nights, data.numpy(), mask.numpy(), strict=True):
            end = 0
            if night and name in night.signals and night.has_every_bin(name):
                end = rate * night.seconds
                values[:, :end] = night.signals[name]
                usable[:, : night.seconds] = night.masks[name]
            values[:, end:] = 0
        signals[name] = Signal(data, mask)
    return signals
