"""Fixed features of a signal, patch by patch or second by second. Nothing here is learned.

They drop what differs between amplifiers and says nothing of the sleeper: a spectrogram's gain
and a waveform's offset. A level is in a physical unit, and keeps its value.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sominfer.models.batch import PATCH_SECONDS, Signal
from sominfer.models.bin.spec import SignalInput

DOUBLINGS_PER_DB = math.log2(10) / 10
WAVE_BINS = 20
ENVELOPE_SECONDS = 9
CACHED_VALUES = 2**19
_VALUES_A_ROW = {"spectrogram": 2, "waveform": WAVE_BINS + 3, "level": 4}


class Steps(NamedTuple):
    """values: (B, steps, F). fraction: (B, steps, 1), 0 to 1.

    usable: bool, (B, steps, F or 1); or None, if the other values are NaN.
    """

    values: Tensor
    usable: Tensor | None
    fraction: Tensor

    def with_gaps(self) -> Tensor:
        """The values, NaN where they are not usable."""
        if self.usable is None:
            return self.values
        return torch.where(self.usable, self.values, torch.nan)


def patch_width(input: SignalInput) -> int:
    return input.shape.rows * _VALUES_A_ROW[input.view]


def patch_features(signal: Signal, input: SignalInput) -> Steps:
    """One step for every 30 s. The signal's length is a whole number of patches."""
    if input.view == "spectrogram":
        return _spectra(signal)
    mask = signal.mask.float()
    if input.view == "waveform":
        values = _in_cache(_spectrum_and_envelope, signal.data, mask)
    else:
        values = _levels(signal.data, mask)
    values = values.transpose(1, 2)  # (B, patches, rows, values of a row)
    count = _patch_sums(mask).mT.unsqueeze(-1)
    usable = (count > 0).expand_as(values)
    return Steps(values.flatten(2), usable.flatten(2), count.amax(2) / PATCH_SECONDS)


def second_features(signal: Signal, input: SignalInput) -> Steps:
    """One step a second, holding that second's rows * rate values."""
    values = signal.data.unflatten(-1, (-1, input.shape.rate)).float()  # (B, rows, seconds, rate)
    usable = signal.mask.unsqueeze(-1).expand_as(values)
    if input.view == "spectrogram":
        values = values - _mean(values, usable, (1, 2, 3))
    elif input.view == "waveform":
        values = values - _mean(values, usable, (2, 3))
    return Steps(
        values.transpose(1, 2).flatten(2),
        usable.transpose(1, 2).flatten(2),
        signal.mask.any(1).unsqueeze(-1).float(),
    )


def _mean(values: Tensor, weight: Tensor, over: tuple[int, ...]) -> Tensor:
    total = weight.expand_as(values).sum(over, keepdim=True)
    return (values * weight).sum(over, keepdim=True) / total.clamp(min=1e-6)


def _spectra(signal: Signal) -> Steps:
    """Each bin's mean log power, and how far bursts lift the log of its mean power above that."""
    mask = signal.mask.float()
    count = _patch_sums(mask)
    sums = _in_cache(_logs_and_powers, signal.data, mask)
    typical, power = (sums / count.clamp(min=1).unsqueeze(-1)).unbind(-1)  # (B, bins, patches)
    bursts = (power.log() - typical).clamp(0, 30)
    gain = _mean(typical, count, (1, 2))
    values = torch.cat([typical - gain, bursts], dim=1)
    fraction = count.mT / PATCH_SECONDS
    return Steps(values.mT, fraction > 0, fraction)


def _logs_and_powers(decibels: Tensor, mask: Tensor) -> Tensor:
    doublings = decibels.float().mul_(mask * DOUBLINGS_PER_DB)
    logs = _patch_sums(doublings) * math.log(2)
    powers = _patch_sums(doublings.exp2_().mul_(mask))
    return torch.stack([logs, powers], dim=-1)


def _patch_sums(seconds: Tensor) -> Tensor:
    patches = seconds.unflatten(-1, (-1, PATCH_SECONDS))
    # On a CPU, a product with ones is several times as fast as summing so short an axis.
    return patches @ patches.new_ones(PATCH_SECONDS)


def _in_cache(function: Callable[[Tensor, Tensor], Tensor], data: Tensor, mask: Tensor) -> Tensor:
    """`function`, which treats each row of each night alone, on parts that fit a CPU's cache."""
    has_cache = data.device.type == "cpu" and not torch.compiler.is_compiling()
    if not has_cache or data.numel() <= CACHED_VALUES or data.shape[:2] == (1, 1):
        return function(data, mask)
    axis = 0 if len(data) > 1 else 1
    size = max(1, CACHED_VALUES * data.shape[axis] // data.numel())
    parts = data.split(size, axis)
    masks = mask.split(size, axis) if mask.shape[axis] > 1 else repeat(mask)
    return torch.cat(list(map(_in_cache, repeat(function), parts, masks)), axis)


def _spectrum_and_envelope(samples: Tensor, mask: Tensor) -> Tensor:
    """Each row's log spectrum, and the mean, least and greatest of its log envelope."""
    rate = samples.shape[-1] // mask.shape[-1]
    count = _patch_sums(mask).clamp(min=1).unsqueeze(-1)
    mask = mask.unflatten(-1, (-1, PATCH_SECONDS))  # (B, rows, patches, seconds)
    real = mask.unsqueeze(-1).expand(*mask.shape, rate).flatten(-2)
    waves = samples.unflatten(-1, (-1, PATCH_SECONDS * rate)).float().mul_(real)
    offset = waves.sum(-1, keepdim=True) / (rate * count)
    waves.addcmul_(real, offset, value=-1)

    cosines, sines = (waves @ _fourier_basis(waves)).square().chunk(2, dim=-1)
    spectrum = ((cosines + sines) / (rate**2 * count) + 1e-2).log()

    energy = waves.square().unflatten(-1, (PATCH_SECONDS, rate)) @ waves.new_ones(rate)
    power = _moving_sum(energy) / (rate * _moving_sum(mask).clamp(min=1))
    envelope = (power + 1e-3).log().view_as(mask)
    mean = (envelope * mask).sum(-1, keepdim=True) / count
    return torch.cat([spectrum, mean, *_extremes(envelope, mean, mask)], dim=-1)


def _moving_sum(patches: Tensor) -> Tensor:
    """(..., patches, seconds of a patch) -> (..., seconds), over ENVELOPE_SECONDS."""
    seconds = patches.flatten(-2)
    wide = pad(seconds, (ENVELOPE_SECONDS // 2,) * 2)
    return reduce(torch.add, wide.unfold(-1, seconds.shape[-1], 1).unbind(-2))


def _extremes(values: Tensor, mean: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest of each patch's usable values."""
    filled = torch.lerp(mean, values, mask)
    return filled.amin(-1, keepdim=True), filled.amax(-1, keepdim=True)


def _fourier_basis(waves: Tensor) -> Tensor:
    """(samples, 2 * WAVE_BINS): cosines, then sines, of 1 to WAVE_BINS cycles in a patch.

    An FFT would be planned afresh on a GPU for each new length of night, and cannot be compiled.
    """
    samples = waves.shape[-1]
    time = torch.arange(samples, device=waves.device)
    cycles = torch.arange(1, WAVE_BINS + 1, device=waves.device)
    phase = torch.outer(time, cycles) % samples * (2 * math.pi / samples)
    return torch.cat([phase.cos(), phase.sin()], dim=1)


def _levels(seconds: Tensor, mask: Tensor) -> Tensor:
    """Each row's mean, deviation, least and greatest value."""
    values = seconds.float().unflatten(-1, (-1, PATCH_SECONDS))
    mask = mask.unflatten(-1, (-1, PATCH_SECONDS))
    mean = _mean(values, mask, (3,))
    deviation = _mean((values - mean).square(), mask, (3,)).sqrt()
    return torch.cat([mean, deviation, *_extremes(values, mean, mask)], dim=-1)
