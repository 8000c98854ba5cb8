"""Fixed descriptions of a signal, patch by patch or second by second. Nothing here is learned.

They drop what differs between amplifiers and says nothing of the sleeper: a spectrogram's gain
and a waveform's offset.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from sominfer.models.batch import Signal
from sominfer.models.padding import PATCH_SECONDS
from sominfer.models.spec import SignalShape

NEPERS_PER_DB = math.log(10) / 10
WAVE_BINS = 20
ENVELOPE_SECONDS = 9


class Steps(NamedTuple):
    """values: (B, steps, F). usable: bool, (B, steps, F or 1). share: (B, steps, 1), 0 to 1."""

    values: Tensor
    usable: Tensor
    share: Tensor


def patch_width(shape: SignalShape) -> int:
    return shape.rows * (2 if shape.rate == 1 else WAVE_BINS + 3)


def describe_patches(signal: Signal, shape: SignalShape) -> Steps:
    """One step for every 30 s. The signal's length is a whole number of patches."""
    return _spectra(signal) if shape.rate == 1 else _waves(signal, shape.rate)


def describe_seconds(signal: Signal, shape: SignalShape) -> Steps:
    """One step a second, holding that second's rows * rate values."""
    values = signal.data.unflatten(-1, (-1, shape.rate)).float()
    usable = signal.mask.unsqueeze(-1).expand_as(values)
    over = (1, 2, 3) if shape.rate == 1 else (2, 3)
    values = values - _mean(values, usable, over)
    values, usable = (part.transpose(1, 2).flatten(2) for part in (values, usable))
    return Steps(values, usable, signal.mask.any(1).unsqueeze(-1).float())


def _mean(values: Tensor, weight: Tensor, over: tuple[int, ...]) -> Tensor:
    total = weight.expand_as(values).sum(over, keepdim=True)
    return (values * weight).sum(over, keepdim=True) / total.clamp(min=1e-6)


def _spectra(signal: Signal) -> Steps:
    """Each bin's mean log power, and how far bursts lift the log of its mean power above that."""
    mask = signal.mask.unflatten(-1, (-1, PATCH_SECONDS)).float()
    count = mask.sum(-1)
    weight = mask / count.clamp(min=1).unsqueeze(-1)
    logs = signal.data.unflatten(-1, (-1, PATCH_SECONDS)).float().mul_(NEPERS_PER_DB)
    typical = (logs * weight).sum(-1)
    power = logs.sub_(typical.unsqueeze(-1)).clamp_(-30, 30).exp_().mul_(weight).sum(-1)
    values = torch.cat([typical - _mean(typical, count, (1, 2)), power.clamp(min=1).log()], dim=1)
    share = count.transpose(1, 2) / PATCH_SECONDS
    return Steps(values.transpose(1, 2), share > 0, share)


def _waves(signal: Signal, rate: int) -> Steps:
    """Each row's log spectrum, and the least, mean and greatest of its log envelope."""
    mask = signal.mask.unflatten(-1, (-1, PATCH_SECONDS)).float()
    count = mask.sum(-1, keepdim=True)
    waves = signal.data.unflatten(-1, (-1, PATCH_SECONDS, rate)).float() * mask.unsqueeze(-1)
    offset = waves.sum((-2, -1)).unsqueeze(-1) / (rate * count.clamp(min=1))
    waves = waves - (offset * mask).unsqueeze(-1)

    lines = torch.view_as_real(torch.fft.rfft(waves.flatten(-2))[..., 1 : WAVE_BINS + 1])
    spectrum = (lines.square().sum(-1) / (rate**2 * count.clamp(min=1)) + 1e-2).log()

    def smooth(seconds: Tensor) -> Tensor:
        return avg_pool1d(seconds.flatten(-2), ENVELOPE_SECONDS, 1, ENVELOPE_SECONDS // 2)

    energy = smooth(waves.square().mean(-1)) / smooth(mask).clamp(min=1e-6)
    envelope = (energy + 1e-3).log().view_as(mask)
    mean = _mean(envelope, mask, (-1,))
    envelope = torch.where(mask > 0, envelope, mean)
    parts = [spectrum, envelope.amin(-1, keepdim=True), mean, envelope.amax(-1, keepdim=True)]
    values = torch.cat(parts, dim=-1).transpose(1, 2)
    count = count.transpose(1, 2)
    usable = (count > 0).expand_as(values)
    return Steps(values.flatten(2), usable.flatten(2), count.amax(2) / PATCH_SECONDS)
