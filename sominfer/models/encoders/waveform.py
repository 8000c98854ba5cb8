"""The encoder of waveforms: a stem for each kind of channel, then mixing over the epochs."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from sominfer.featurize.scoring import EPOCH_S
from sominfer.models.windows import Channel, Waveforms

PATCH_S = 3
PATCHES = EPOCH_S // PATCH_S
SLOW_HZ = 10
"""Breathing is read at this rate. A channel that is no faster is convolved across its patches."""
PATCH_WIDTH = 8
# An ECG's and an oximeter's own amplitude matters. Any other channel is scaled by its night.
FIXED_SCALES = {"ecg": 200.0, "spo2": 2.0, "heart": 5.0}


class Size(NamedTuple):
    """stem: the widths of a stem's layers. patches: of each epoch's ten, those read in training."""

    width: int
    blocks: int
    stem: tuple[int, ...]
    patches: int


SIZES = {
    "tiny": Size(64, 4, (16, 24, 32, 48), 3),
    "small": Size(160, 8, (32, 64, 96, 128), PATCHES),
    "base": Size(512, 12, (64, 128, 256, 384), PATCHES),
    "large": Size(1024, 20, (128, 256, 512, 768), PATCHES),
}


class WaveformEncoder(nn.Module):
    """Windows of whole epochs -> (windows, epochs, width).

    Neither padding, nor anything under a mask, nor the order of the channels changes its output.
    An epoch's vector ends with `patch_width` numbers for each of its patches, which time an event.
    """

    patch_width = PATCH_WIDTH

    def __init__(self, channels: Mapping[str, Channel], size: str = "tiny") -> None:
        super().__init__()
        shape = SIZES[size]
        self.width = shape.width + PATCHES * PATCH_WIDTH
        self.stems = nn.ModuleList(
            Stem(names, channels[names[0]], shape) for names in _groups(channels)
        )
        self.blocks = nn.ModuleList(
            MixingBlock(shape.width, dilation=2 ** (depth % 4)) for depth in range(shape.blocks)
        )
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, windows: Waveforms) -> Tensor:
        recorded = recorded_epochs(windows)[..., None]
        summed = torch.stack([stem(windows) for stem in self.stems]).sum(0) * recorded
        epochs, patches = summed.tensor_split([-PATCHES * PATCH_WIDTH], 2)
        for block in self.blocks:
            epochs = block(epochs, recorded)
        return torch.cat([self.norm(epochs) * recorded, patches], 2)


def recorded_epochs(windows: Waveforms) -> Tensor:
    """(windows, epochs): whether any channel has a usable patch."""
    usable = torch.stack(list(windows["usable"].values()), 1)
    return _usable_patches(usable).any(1).unflatten(1, (-1, PATCHES)).any(2)


def _usable_patches(usable: Tensor) -> Tensor:
    """(..., seconds) -> (..., patches)."""
    return usable.unflatten(-1, (-1, PATCH_S)).sum(-1) > PATCH_S / 2


def _groups(channels: Mapping[str, Channel]) -> list[list[str]]:
    """Leads of one kind and rate share a stem. A channel of no known kind has its own."""
    groups: dict[object, list[str]] = {}
    for name in sorted(channels):
        channel = channels[name]
        if channel.kind in ("airflow", "abdomen", "thorax"):
            channel = channel._replace(kind="breathing")
        groups.setdefault(name if channel.kind == "other" else channel, []).append(name)
    return list(groups.values())


class Stem(nn.Module):
    """Some leads -> (windows, epochs, width). It is zero in an epoch that has none of them."""

    def __init__(self, names: Sequence[str], channel: Channel, size: Size) -> None:
        super().__init__()
        self.names = names
        self.rate_hz = channel.rate_hz
        self.fixed_scale = FIXED_SCALES.get(channel.kind)
        self.is_slow = channel.rate_hz <= SLOW_HZ
        self.training_patches = PATCHES if self.is_slow else size.patches
        body = SlowBody if self.is_slow else FastBody
        self.body = body(len(names), channel.rate_hz, size.stem)
        features = size.stem[-1]
        self.timing = nn.Linear(features, PATCH_WIDTH, bias=False)
        self.out = nn.Linear(2 * features, size.width, bias=False)

    def forward(self, windows: Waveforms) -> Tensor:
        samples = torch.stack([windows["signals"][name] for name in self.names], 1)
        usable = torch.stack([windows["usable"][name] for name in self.names], 1)
        median = torch.stack([windows["median"][name] for name in self.names], 1)
        spread = torch.stack([windows["spread"][name] for name in self.names], 1)

        # (windows, leads, epochs, patches, seconds, samples)
        samples = samples.unflatten(2, (-1, PATCHES, PATCH_S, self.rate_hz))
        usable = usable.unflatten(2, (-1, PATCHES, PATCH_S))
        chosen = torch.arange(PATCHES, device=samples.device)
        if self.training and self.training_patches < PATCHES:
            chosen = torch.randperm(PATCHES)[: self.training_patches].to(samples.device)
            samples, usable = samples[:, :, :, chosen], usable[:, :, :, chosen]
        scaled = self._scaled(samples, usable[..., None], median, spread)

        present = _usable_patches(usable.flatten(2)).transpose(1, 2)
        patches = (scaled.flatten(4).flatten(2, 3).transpose(1, 2)) * present[..., None]
        any_lead = present.any(2, keepdim=True)
        features = self.body(patches, present) * any_lead
        by_epoch = (-1, len(chosen))
        return self._pooled(
            features.unflatten(1, by_epoch), any_lead.unflatten(1, by_epoch), chosen
        )

    def _scaled(self, samples: Tensor, usable: Tensor, median: Tensor, spread: Tensor) -> Tensor:
        to_samples = (..., None, None, None, None)
        centred = torch.where(usable, samples - median[to_samples], 0)
        if not self.is_slow:  # a drifting baseline means nothing in a fast lead
            count = usable.sum((-2, -1), keepdim=True).clamp(min=1) * self.rate_hz
            centred = (centred - centred.sum((-2, -1), keepdim=True) / count) * usable
        ratio = centred / (self.fixed_scale or spread[to_samples])
        # Small values stay as they are, and an artefact cannot drown the rest.
        return ratio.sign() * ratio.abs().log1p()

    def _pooled(self, features: Tensor, present: Tensor, chosen: Tensor) -> Tensor:
        """A mix of each epoch's mean and maximum, then a few numbers for each patch."""
        mean = features.sum(2) / present.sum(2).clamp(min=1)
        maximum = features.masked_fill(~present, -torch.inf).amax(2)
        maximum = torch.where(present.any(2), maximum, 0)
        own = self.timing(features)
        patches = own.new_zeros(*own.shape[:2], PATCHES, PATCH_WIDTH).index_copy(2, chosen, own)
        return torch.cat([self.out(torch.cat([mean, maximum], 2)), patches.flatten(2)], 2)


class FastBody(nn.Module):
    """(windows, patches, leads, samples) -> (windows, patches, features), each patch by itself."""

    def __init__(self, leads: int, rate_hz: int, widths: Sequence[int]) -> None:
        super().__init__()
        stride = math.ceil(rate_hz / 25)
        self.first = Strided(leads, widths[0], taps=2 * stride + 3, stride=stride)
        self.presence = nn.Linear(leads, widths[0], bias=False)
        self.rest = nn.ModuleList(Strided(*pair, taps=5, stride=2) for pair in pairwise(widths))
        self.out = nn.Linear(2 * widths[-1], widths[-1])

    def forward(self, patches: Tensor, present: Tensor) -> Tensor:
        leads = self.presence(present.flatten(0, 1).to(patches.dtype))
        steps = (self.first(patches.flatten(0, 1).transpose(1, 2)) + leads[:, None]).relu()
        for layer in self.rest:
            steps = layer(steps).relu()
        pooled = torch.cat([steps.mean(1), steps.amax(1)], 1)
        return gelu(self.out(pooled)).unflatten(0, patches.shape[:2])


class Strided(nn.Module):
    """A convolution over (batch, steps, channels), the layout that CPUs and GPUs are fastest on."""

    def __init__(self, inputs: int, outputs: int, taps: int, stride: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, (1, taps), (1, stride), (0, 1))
        nn.init.kaiming_normal_(self.convolution.weight, nonlinearity="relu")

    def forward(self, steps: Tensor) -> Tensor:
        return self.convolution(steps[:, None].permute(0, 3, 1, 2))[:, :, 0].transpose(1, 2)


class SlowBody(nn.Module):
    """As `FastBody`, but a patch sees 21 s to either side, since an apnoea is slow."""

    def __init__(self, leads: int, rate_hz: int, widths: Sequence[int]) -> None:
        super().__init__()
        width = widths[-1]
        self.embed = nn.Linear(leads * (PATCH_S * rate_hz + 1), width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 2, 4)
        )

    def forward(self, patches: Tensor, present: Tensor) -> Tensor:
        any_lead = present.any(2)[:, None]
        flagged = torch.cat([patches.flatten(2), present], 2)
        steps = gelu(self.embed(flagged)).transpose(1, 2) * any_lead
        for layer in self.layers:
            steps = steps + gelu(layer(steps)) * any_lead
        return steps.transpose(1, 2)


class MixingBlock(nn.Module):
    """A residual convolution over (windows, epochs, width)."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.out = nn.Linear(width, width)

    def forward(self, epochs: Tensor, recorded: Tensor) -> Tensor:
        mixed = self.convolution((self.norm(epochs) * recorded).transpose(1, 2))
        return epochs + self.out(gelu(mixed.transpose(1, 2))) * recorded
