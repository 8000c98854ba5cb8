"""The learnt path of the summary encoder: small networks on the median beats and on the epochs.

It needs no label and no summary, so it can be trained by itself.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from sominfer.models.encoders.layers import MaskedConvolution, Standardise
from sominfer.models.summaries.summarise import BEAT_SAMPLES

CHANNELS = 32
# arcsinh is linear under this and logarithmic over it, so a P wave counts beside a QRS complex.
BEAT_SCALE_MV = 0.1
# Epochs are averaged in runs of this many before they are mixed, which saves most of the work.
RUN_EPOCHS = 4


class Halving(nn.Module):
    """A convolution of stride 2 over (B, steps, channels), as one matrix product."""

    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.taps = taps
        self.mix = nn.Linear(channels * taps, CHANNELS)

    def forward(self, steps: Tensor) -> Tensor:
        reach = self.taps // 2 - 1
        wide = torch.cat([steps[:, :1]] * reach + [steps] + [steps[:, -1:]] * reach, 1)
        return gelu(self.mix(wide.unfold(1, self.taps, 2).flatten(2)))


class BeatNetwork(nn.Module):
    """(B, leads, BEAT_SAMPLES) in mV, NaN for an absent lead -> (B, width)."""

    def __init__(self, leads: int, width: int) -> None:
        super().__init__()
        self.first = Halving(2 * leads, 8)
        self.rest = nn.Sequential(Halving(CHANNELS, 4), Halving(CHANNELS, 4), nn.Flatten())
        self.out = nn.Linear(CHANNELS * BEAT_SAMPLES // 8, width)

    def forward(self, beats: Tensor) -> Tensor:
        absent = beats.isnan()
        steps = torch.cat([(beats.nan_to_num(0) / BEAT_SCALE_MV).asinh(), absent], 1)
        return self.out(self.rest(self.first(steps.transpose(1, 2)))) * ~absent.all(1)[:, :1]


class EpochNetwork(nn.Module):
    """(B, epochs, channels), NaN where unknown -> (B, width). It sees all signals together."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.scale = Standardise(channels)
        self.embed = nn.Linear(channels, CHANNELS)
        self.mix = MaskedConvolution(CHANNELS, 1)
        self.out = nn.Linear(CHANNELS, width, bias=False)

    def forward(self, epochs: Tensor) -> Tensor:
        real = (epochs == epochs).any(-1, keepdim=True)
        steps = gelu(self.embed(self.scale(epochs))) * real
        counts = _run_sums(real.float())
        runs = self.mix(_run_sums(steps) / counts.clamp(min=1), counts > 0)
        return self.out((runs * counts).sum(1) / counts.sum(1).clamp(min=1))


def _run_sums(steps: Tensor) -> Tensor:
    whole = nn.functional.pad(steps, (0, 0, 0, -steps.shape[1] % RUN_EPOCHS))
    return whole.unflatten(1, (-1, RUN_EPOCHS)).sum(2)


class LearntPath(nn.Module):
    """The sum of both networks, (B, width). It is zero for a row without a recording."""

    def __init__(self, channels: int, leads: int, width: int) -> None:
        super().__init__()
        self.epochs = EpochNetwork(channels, width)
        self.beats = BeatNetwork(leads, width) if leads else None

    def forward(self, epochs: Tensor, beats: Tensor) -> Tensor:
        found = self.epochs(epochs) * EPOCH_GAIN
        return found if self.beats is None else found + self.beats(beats) * BEAT_GAIN


EPOCH_GAIN, BEAT_GAIN = 1.0, 1.0
