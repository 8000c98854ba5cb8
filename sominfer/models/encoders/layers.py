"""Layers over time that ignore whatever is masked. Shapes are (B, steps, channels)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

LEAST_SCALE = 0.05
# cuDNN refuses a longer sequence, and a day-long recording is one.
LONGEST_STRETCH = 65_535


class Standardise(nn.Module):
    """Centres and scales each channel by fixed figures, measured once on training nights.

    Batch normalisation would make a night's result depend on its neighbours and on the ranks.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def forward(self, values: Tensor, usable: Tensor | None = None) -> Tensor:
        """What is not `usable` becomes 0. By default that is whatever is NaN."""
        # The clamp keeps one wild night from deciding an answer or a gradient.
        standard = (values - self.centre).div_(self.scale).clamp_(-8, 8)
        return standard.nan_to_num_(0) if usable is None else standard.mul_(usable)

    @staticmethod
    def sums(values: Tensor, usable: Tensor | None = None) -> Tensor:
        """Count, sum and sum of squares of each channel's usable values: (3, channels)."""
        # A broken night must not spoil the scale of all the others: training will name it.
        usable = values.isfinite() if usable is None else usable & values.isfinite()
        values = torch.where(usable, values, 0).double()
        return torch.stack([part.sum((0, 1)) for part in (usable.double(), values, values**2)])

    def adopt(self, sums: Tensor) -> None:
        mean, square = sums[1:] / sums[0].clamp(min=1)
        spread = (square - mean**2).clamp(min=LEAST_SCALE**2).sqrt()
        self.centre.copy_(mean)
        self.scale.copy_(torch.where(sums[0] > 1, spread, 1.0))


class MaskedConvolution(nn.Module):
    """A residual block. Masked steps stay zero, so padding looks like the night's edge."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.mix = nn.Linear(3 * channels, channels)

    def forward(self, steps: Tensor, usable: Tensor) -> Tensor:
        # One matrix product: oneDNN and cuDNN plan a convolution afresh for every new length.
        reach = min(self.dilation, steps.shape[1])
        before, after = (pad(steps, (0, 0, shift, -shift)) for shift in (reach, -reach))
        taps = torch.cat([before, steps, after], dim=-1)
        return (steps + gelu(self.mix(taps))) * usable


class BothWays(nn.Module):
    """A bidirectional LSTM whose backward pass starts at each night's last usable step."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.onward = nn.LSTM(channels, channels // 2, batch_first=True)
        self.backward = nn.LSTM(channels, channels // 2, batch_first=True)

    def forward(self, steps: Tensor, usable: Tensor) -> Tensor:
        # Mirroring by index needs no lengths on the host, which packed sequences would.
        time = torch.arange(steps.shape[1], device=steps.device).view(1, -1, 1)
        last = (time * (usable > 0)).amax(1, keepdim=True)
        mirror = torch.where(time <= last, last - time, time)
        back = _in_stretches(self.backward, steps.take_along_dim(mirror, 1))
        both = [_in_stretches(self.onward, steps), back.take_along_dim(mirror, 1)]
        return (steps + torch.cat(both, dim=-1)) * usable


def _in_stretches(lstm: nn.LSTM, steps: Tensor) -> Tensor:
    outputs, state = [], None
    # CUDA's autocast would run it in float16 even under bf16, where nothing scales the loss.
    with torch.autocast(steps.device.type, enabled=False):
        for stretch in steps.to(next(lstm.parameters()).dtype).split(LONGEST_STRETCH, dim=1):
            output, state = lstm(stretch.contiguous(), state)
            outputs.append(output)
    return torch.cat(outputs, dim=1)


class Attention(nn.Module):
    """Weights (B, steps, 1) that sum to one over a night, or to zero if nothing is usable."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.score = nn.Linear(channels, 1, bias=False)
        nn.init.zeros_(self.score.weight)

    def forward(self, steps: Tensor, fraction: Tensor) -> Tensor:
        """`fraction` (B, steps, 1) is how much of each step is usable."""
        # Bounded scores cannot overflow, nor rest a whole night on one step.
        weight = (4 * torch.tanh(self.score(steps).float() / 4)).exp() * fraction
        return weight / weight.sum(1, keepdim=True).clamp(min=1e-12)
