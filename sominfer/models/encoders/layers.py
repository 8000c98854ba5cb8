"""Layers over time that ignore whatever is masked. Shapes are (B, steps, channels)."""

from collections.abc import Iterable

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

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(channels))
        self.scale = nn.Buffer(torch.ones(channels))

    def forward(self, values: Tensor, usable: Tensor | None = None) -> Tensor:
        """What is not `usable` becomes 0. By default that is whatever is NaN."""
        # The clamp keeps one wild night from deciding an answer or a gradient.
        standard = (values - self.centre).div_(self.scale).clamp_(-8, 8)
        if usable is None:
            return standard.nan_to_num_(0)
        return standard.mul_(usable)


@torch.no_grad()
def fit_scales(inputs: Iterable[tuple[Standardise, Tensor]]) -> dict[Standardise, Tensor]:
    """Fit each layer to the values that come with it, and count them by channel.

    Values are NaN where unknown. An infinite one is passed over too: a broken night must not
    spoil the scale of all the others, and training will name it.
    """
    sums: dict[Standardise, Tensor] = {}
    for layer, values in inputs:
        usable = values.isfinite()
        values = torch.where(usable, values, 0).double()
        powers = [part.sum((0, 1)) for part in (usable.double(), values, values**2)]
        sums[layer] = torch.stack(powers) + sums.get(layer, 0)

    for layer, (count, total, squares) in sums.items():
        mean = total / count.clamp(min=1)
        var = squares / count.clamp(min=1) - mean**2
        layer.centre.copy_(mean)
        layer.scale.copy_(torch.where(count > 1, var.clamp(min=LEAST_SCALE**2).sqrt(), 1.0))
    return {layer: count for layer, (count, _, _) in sums.items()}


class MaskedConvolution(nn.Module):
    """A residual block. Masked steps stay zero, so padding looks like the night's edge."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.mix = nn.Linear(3 * channels, channels)

    def forward(self, steps: Tensor, usable: Tensor) -> Tensor:
        # One matrix product: oneDNN and cuDNN plan a convolution afresh for every new length.
        reach = min(self.dilation, steps.shape[1])
        before = pad(steps, (0, 0, reach, -reach))
        after = pad(steps, (0, 0, -reach, reach))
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
        mirrored = _in_stretches(self.backward, steps.take_along_dim(mirror, 1))
        onward = _in_stretches(self.onward, steps)
        both = torch.cat([onward, mirrored.take_along_dim(mirror, 1)], dim=-1)
        return (steps + both) * usable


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
        scores = 4 * torch.tanh(self.score(steps).float() / 4)
        weight = scores.exp() * fraction
        return weight / weight.sum(1, keepdim=True).clamp(min=1e-12)
