"""Fixed descriptions of a signal, patch by patch or second by second. Nothing here is learned.

They drop what differs between amplifiers and says nothing of the sleeper: a spectrogram's gain
and a waveform's offset. A level is in a physical unit, and keeps its value.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sominfer.models.batch import Signal
from sominfer.models.bin.spec import SignalInput
from sominfer.models.padding import PATCH_SECONDS

DOUBLINGS_PER_DB = math.log2(10) / 10
WAVE_BINS = 20
ENVELOPE_SECONDS = 9
CACHED_VALUES = 2**19


class Steps(NamedTuple):
    """values: (B, steps, F). fraction: (B, steps, 1), 0 to 1.

    usable: bool, (B, steps, F or 1); or None, if the other values are NaN.
    """

    values: Tensor
    usable: Tensor | None
    fraction: Tensor


def patch_width(input: SignalInput) -> int:
    return input.shape.rows * _VIEWS[input.view][1]


def patch_features(signal: Signal, input: SignalInput) -> Steps:
    """One step for every 30 s. The signal's length is a whole number of patches."""
    return _VIEWS[input.view][0](signal)


def second_features(signal: Signal, input: SignalInput) -> Steps:
    """One step a second, holding that second's rows * rate values."""
    values = signal.data.unflatten(-1, (-1, input.shape.rate)).float()
    usable = signal.mask.unsqueeze(-1).expand_as(values)
    if input.view != "level":
        values = values - _mean(
            values, usable, (1, 2, 3) if input.view == "spectrogram" else (2, 3)
        )
    values, usable = (part.transpose(1, 2).flatten(2) for part in (values, usable))
    return Steps(values, usable, signal.mask.any(1).unsqueeze(-1).float())


def _mean(values: Tensor, weight: Tensor, over: tuple[int, ...]) -> Tensor:
    total = weight.expand_as(values).sum(over, keepdim=True)
    return (values * weight).sum(over, keepdim=True) / total.clamp(min=1e-6)


def _spectra(signal: Signal) -> Steps:
    """Each bin's mean log power, and how far bursts lift the log of its mean power above that."""
    mask = signal.mask.float()
    count = _patch_sums(mask)
    logs, powers = _in_cache(_logs_and_powers, signal.data, mask)
    typical = logs / count.clamp(min=1)
    bursts = ((powers / count.clamp(min=1)).log() - typical).clamp(0, 30)
    values = torch.cat([typical - _mean(typical, count, (1, 2)), bursts], dim=1)
    fraction = count.transpose(1, 2) / PATCH_SECONDS
    return Steps(values.transpose(1, 2), fraction > 0, fraction)


def _logs_and_powers(decibels: Tensor, mask: Tensor) -> list[Tensor]:
    logs = decibels.float().mul_(mask * DOUBLINGS_PER_DB)
    return [_patch_sums(logs) * math.log(2), _patch_sums(logs.exp2_().mul_(mask))]


def _patch_sums(seconds: Tensor) -> Tensor:
    patches = seconds.unflatten(-1, (-1, PATCH_SECONDS))
    # On a CPU, a product with ones is several times as fast as summing so short an axis.
    return patches @ patches.new_ones(PATCH_SECONDS)


def _in_cache(
    function: Callable[[Tensor, Tensor], list[Tensor]], data: Tensor, mask: Tensor
) -> list[Tensor]:
    """`function`, which treats each row of each night alone, on parts that fit a CPU's cache."""
    if data.device.type != "cpu" or torch.compiler.is_compiling():
        return function(data, mask)
    if data.numel() <= CACHED_VALUES or data.shape[:2] == (1, 1):
        return function(data, mask)
    axis = 0 if len(data) > 1 else 1
    size = max(1, CACHED_VALUES * data.shape[axis] // data.numel())
    parts = data.split(size, axis)
    masks = mask.split(size, axis) if mask.shape[axis] > 1 else [mask] * len(parts)
    results = [_in_cache(function, *pair) for pair in zip(parts, masks, strict=True)]
    return [torch.cat(pieces, axis) for pieces in zip(*results, strict=True)]


def _waves(signal: Signal) -> Steps:
    """Each row's log spectrum, and the least, mean and greatest of its log envelope."""
    mask = signal.mask.float()
    [values] = _in_cache(_spectrum_and_envelope, signal.data, mask)
    values, count = values.transpose(1, 2), _patch_sums(mask).transpose(1, 2).unsqueeze(-1)
    usable = (count > 0).expand_as(values)
    return Steps(values.flatten(2), usable.flatten(2), count.amax(2) / PATCH_SECONDS)


def _spectrum_and_envelope(samples: Tensor, mask: Tensor) -> list[Tensor]:
    rate = samples.shape[-1] // mask.shape[-1]
    count = _patch_sums(mask).clamp(min=1).unsqueeze(-1)
    mask = mask.unflatten(-1, (-1, PATCH_SECONDS))
    real = mask.unsqueeze(-1).expand(*mask.shape, rate).flatten(-2)
    waves = samples.unflatten(-1, (-1, PATCH_SECONDS * rate)).float().mul_(real)
    waves.addcmul_(real, waves.sum(-1, keepdim=True) / (rate * count), value=-1)

    squares = (waves @ _fourier_basis(waves)).square()
    power = squares[..., :WAVE_BINS] + squares[..., WAVE_BINS:]
    spectrum = (power / (rate**2 * count) + 1e-2).log()

    def smooth(seconds: Tensor) -> Tensor:
        wide = pad(seconds.flatten(-2), (ENVELOPE_SECONDS // 2,) * 2)
        end = mask.shape[-2] * PATCH_SECONDS
        return reduce(torch.add, (wide[..., at : at + end] for at in range(ENVELOPE_SECONDS)))

    energy = waves.square().unflatten(-1, (PATCH_SECONDS, rate)) @ waves.new_ones(rate)
    envelope = (smooth(energy) / (rate * smooth(mask).clamp(min=1)) + 1e-3).log().view_as(mask)
    mean = (envelope * mask).sum(-1, keepdim=True) / count
    envelope = torch.lerp(mean, envelope, mask)
    ends = envelope.amin(-1, keepdim=True), envelope.amax(-1, keepdim=True)
    return [torch.cat([spectrum, mean, *ends], dim=-1)]


def _fourier_basis(waves: Tensor) -> Tensor:
    """(samples, 2 * WAVE_BINS): cosines, then sines, of 1 to WAVE_BINS cycles in a patch.

    An FFT would be planned afresh on a GPU for each new length of night, and cannot be compiled.
    """
    samples = waves.shape[-1]
    time, cycles = (torch.arange(n, device=waves.device) for n in (samples, WAVE_BINS))
    phase = torch.outer(time, cycles + 1) % samples * (2 * math.pi / samples)
    return torch.cat([phase.cos(), phase.sin()], dim=1)


def _levels(signal: Signal) -> Steps:
    """Each row's mean, deviation, least and greatest value."""
    values = signal.data.float().unflatten(-1, (-1, PATCH_SECONDS))
    mask = signal.mask.unflatten(-1, (-1, PATCH_SECONDS)).expand_as(values)
    mean = _mean(values, mask.float(), (3,))
    values = torch.where(mask, values, mean)
    deviation = _mean((values - mean).square(), mask.float(), (3,)).sqrt()
    ends = values.amin(-1, keepdim=True), values.amax(-1, keepdim=True)
    described = torch.cat([mean, deviation, *ends], dim=-1).transpose(1, 2)
    count = mask.sum(-1, keepdim=True).transpose(1, 2)
    usable = (count > 0).expand_as(described)
    return Steps(described.flatten(2), usable.flatten(2), count.amax(2) / PATCH_SECONDS)


# How a patch is described, and by how many numbers for each row.
_VIEWS: dict[str, tuple[Callable[[Signal], Steps], int]] = {
    "spectrogram": (_spectra, 2),
    "waveform": (_waves, WAVE_BINS + 3),
    "level": (_levels, 4),
}
