"""The rows of one step as tensors, with nights of different lengths padded to one."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sominfer.featurize.night import Night
from sominfer.models.bin.spec import SignalShape

PATCH_SECONDS = 30


class Signal(NamedTuple):
    """One modality of B nights, padded to T seconds.

    data: (B, rows, rate * T), float16.
    mask: (B, mask_rows, T), False on padding, on unusable seconds and for a night without it.
    """

    data: Tensor
    mask: Tensor


class Batch(NamedTuple):
    """B rows. `signals` is empty for a plain table.

    values: (B, nodes) float32 from `Schema.encode`, NaN where unknown.
    covariates: (B, width) float32 from `Schema.encode_covariates`.
    rows: (B,) each row's position in its Dataset.
    """

    signals: dict[str, Signal]
    covariates: Tensor
    values: Tensor
    rows: Tensor

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        rest = (part.to(device, non_blocking=True) for part in self[1:])
        return Batch(signals_on(device, self.signals), *rest)


def signals_on(device: torch.device, signals: Mapping[str, Signal]) -> dict[str, Signal]:
    return {
        name: Signal(*(part.to(device, non_blocking=True) for part in signal))
        for name, signal in signals.items()
    }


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
