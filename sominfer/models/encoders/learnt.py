"""The learnt path of the summary encoder: small networks on the median beats and on the epochs."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from sominfer.models.encoders.base import Signals
from sominfer.models.encoders.layers import MaskedConvolution, Standardise
from sominfer.models.encoders.summaries.shapes import BEAT_SAMPLES, BEAT_SCALE_MV
from sominfer.models.encoders.summaries.statistics import INTERVALS
from sominfer.models.encoders.summaries.summarise import Summariser

CHANNELS = 32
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
        wide = nn.functional.pad(steps, (0, 0, reach, reach))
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
        encoded = self.out(self.rest(self.first(steps.mT)))
        has_a_lead = ~absent.all(1)[:, :1]
        return encoded * has_a_lead


class EpochNetwork(nn.Module):
    """(B, epochs, channels), NaN where unknown -> (B, width). It sees all signals together."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.scale = Standardise(channels)
        self.embed = nn.Linear(channels, CHANNELS)
        self.mix = MaskedConvolution(CHANNELS, 1)
        self.out = nn.Linear(CHANNELS, width, bias=False)

    def forward(self, epochs: Tensor) -> Tensor:
        real = ~epochs.isnan().all(-1, keepdim=True)
        steps = gelu(self.embed(self.scale(epochs))) * real
        counts = _run_sums(real.float())
        runs = self.mix(_run_sums(steps) / counts.clamp(min=1), counts > 0)
        return self.out((runs * counts).sum(1) / counts.sum(1).clamp(min=1))


def _run_sums(steps: Tensor) -> Tensor:
    whole = nn.functional.pad(steps, (0, 0, 0, -steps.shape[1] % RUN_EPOCHS))
    return whole.unflatten(1, (-1, RUN_EPOCHS)).sum(2)


class LearntPath(nn.Module):
    """Both networks and the beats' timing, joined: (B, width). It is zero without a recording.

    seen: the channels that some training night had. The rest count as absent.
    """

    def __init__(self, summariser: Summariser, width: int) -> None:
        super().__init__()
        self.channels, self.leads = summariser.channels, summariser.leads
        self.epochs = EpochNetwork(len(self.channels), width)
        if self.leads:
            self.beats = BeatNetwork(len(self.leads), width)
            self.timing_scale = Standardise(len(self.leads) * len(INTERVALS))
            self.timing = nn.Linear(len(self.leads) * len(INTERVALS), width, bias=False)
        self.seen = nn.Buffer(torch.ones(len(self.channels), dtype=torch.bool))
        signals = [name for name, _ in self.channels]
        self.channel_sources = nn.Buffer(_places(signals, summariser.sources), persistent=False)
        self.lead_sources = nn.Buffer(_places(self.leads, summariser.sources), persistent=False)

    def forward(self, signals: Signals) -> Tensor:
        epochs, present = signals["epochs"]
        shown = present[:, None, self.channel_sources] & self.seen
        found = self.epochs(epochs.masked_fill(~shown, torch.nan))
        if self.leads:
            hidden = ~present[:, self.lead_sources, None]
            beats = signals["beats"].data.masked_fill(hidden, torch.nan)
            intervals = signals["intervals"].data.masked_fill(hidden, torch.nan)
            found = found + self.beats(beats) + self.timing(self.timing_scale(intervals.flatten(1)))
        return gelu(found)

    def scaled_inputs(self, signals: Signals) -> Iterator[tuple[Standardise, Tensor]]:
        yield self.epochs.scale, signals["epochs"].data
        if self.leads:
            yield self.timing_scale, signals["intervals"].data.flatten(1)[:, None]

    def adopt(self, pretrained: Self) -> None:
        """The pretrained path may read more signals. This answers as that would without them."""
        weights = pretrained.state_dict()
        channels = _places(self.channels, pretrained.channels)
        for name in ("seen", "epochs.scale.centre", "epochs.scale.scale", "epochs.embed.weight"):
            weights[name] = weights[name][..., channels]
        if self.leads:
            kept = torch.tensor([lead in self.leads for lead in pretrained.leads])
            for name in ("timing_scale.centre", "timing_scale.scale", "timing.weight"):
                weights[name] = weights[name][..., kept.repeat_interleave(len(INTERVALS))]
            taps = weights["beats.first.mix.weight"].unflatten(1, (2, len(kept), -1))
            weights["beats.first.mix.weight"] = taps[:, :, kept].flatten(1)
            # The flag of a lead that is always absent is a constant.
            flags = taps[:, 1, ~kept].sum((1, 2))
            weights["beats.first.mix.bias"] = weights["beats.first.mix.bias"] + flags
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


def _places(own: Sequence[object], theirs: Sequence[object]) -> Tensor:
    return torch.tensor([theirs.index(item) for item in own], dtype=torch.long)
