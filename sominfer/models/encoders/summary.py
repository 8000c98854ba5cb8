"""The default encoder: fixed summaries of a night, beside a small learnt path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from sominfer.featurize.night import Night
from sominfer.models.encoders.base import Encoder, Signals
from sominfer.models.encoders.layers import Standardise
from sominfer.models.encoders.learnt import LearntPath
from sominfer.models.encoders.summary_describer import SummaryDescriber
from sominfer.models.factors.base import sum_of_squares
from sominfer.models.spec import SignalInput, SignalShape
from sominfer.models.summaries.summarise import HYPNOGRAM, Summariser

# In deviations of the training nights, over all of a signal's summaries. Their own is about one.
STRANGE = 3.0
# The learnt path's share of the weight penalty.
PENALTY = 0.02


class SummaryEncoder(Encoder):
    """The learnt path's output, then the standardised summaries, which are NaN where unknown.

    To clear a source's flag in a description's `present` is to describe the night without it.

    needs: (sources, columns), 1 where a summary is made from a source.
    seen, seen_channels: what some training night had. The rest counts as absent.
    """

    steady = True
    describer: SummaryDescriber
    needs: Tensor
    channel_sources: Tensor
    lead_sources: Tensor
    seen: Tensor
    seen_channels: Tensor

    def __init__(self, inputs: Mapping[str, SignalInput], width: int) -> None:
        super().__init__()
        self.summariser = own = Summariser(inputs)
        self.describer = SummaryDescriber(own)
        self.width, self.summary_blocks = width + own.width, own.group_sizes
        self.scale = Standardise(own.width)
        self.learnt = LearntPath(len(own.channels), len(own.leads), width)
        needs = [[source in block.needs for block in own.blocks] for source in own.sources]
        sizes = torch.tensor([block.size for block in own.blocks])
        for name, value in {
            "needs": torch.tensor(needs).float().repeat_interleave(sizes, 1),
            "channel_sources": _places([name for name, _ in own.channels], own.sources),
            "lead_sources": _places(own.leads, own.sources),
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("seen", torch.ones(own.width, dtype=torch.bool))
        self.register_buffer("seen_channels", torch.ones(len(own.channels), dtype=torch.bool))

    def read(self, nights: Sequence[Night | None], shapes: Mapping[str, SignalShape]) -> Signals:
        return self.describer.stack([self.describer(night) for night in nights])

    def forward(self, signals: Signals) -> Tensor:
        learnt = self.learnt(*self.learnt_inputs(signals))
        return torch.cat([learnt.float(), self.summaries(signals)], 1)

    def learnt_inputs(self, signals: Signals) -> tuple[Tensor, Tensor]:
        """The epochs and the beats, with NaN for whatever is hidden."""
        (epochs, present), beats = signals["epochs"], signals["beats"].data
        shown = present[:, None, self.channel_sources] & self.seen_channels
        return (
            torch.where(shown, epochs.float(), torch.nan),
            torch.where(present[:, self.lead_sources, None], beats, torch.nan),
        )

    def summaries(self, signals: Signals) -> Tensor:
        values, present = signals["summaries"]
        known = ((~present).float() @ self.needs == 0) & self.seen
        return torch.where(known, self.scale(values, known), torch.nan)

    def penalty(self) -> Tensor:
        return PENALTY * sum_of_squares([one for one in self.parameters() if one.dim() > 1])

    def strangers(self, signals: Signals) -> dict[str, Tensor]:
        squares, alone = self.summaries(signals).square(), self.needs.sum(0) == 1
        return {
            name: squares[:, alone & (needs > 0)].nanmean(1) > STRANGE**2
            for name, needs in zip(self.summariser.sources, self.needs, strict=True)
            if name != HYPNOGRAM
        }

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Signals]) -> None:
        columns = torch.zeros(3, len(self.seen), dtype=torch.float64)
        channels = torch.zeros(3, len(self.seen_channels), dtype=torch.float64)
        for signals in batches:
            for sums, values in (
                (columns, signals["summaries"].data[:, None]),
                (channels, signals["epochs"].data.float()),
            ):
                sums += Standardise.sums(values)
        self.scale.adopt(columns)
        self.learnt.epochs.scale.adopt(channels)
        self.seen.copy_(columns[0] > 0)
        self.seen_channels.copy_(channels[0] > 0)

    def adopt(self, donor: Self) -> None:
        weights = donor.state_dict()
        own, theirs = self.summariser, donor.summariser
        columns, channels = (
            _places(own.columns, theirs.columns),
            _places(own.channels, theirs.channels),
        )
        for name in ("seen", "scale.centre", "scale.scale"):
            weights[name] = weights[name][columns]
        # Without the donor's first EEG lead, the states come from another, and are new to it.
        weights["seen"] &= columns >= 0
        epochs = ("scale.centre", "scale.scale", "embed.weight")
        for name in ("seen_channels", *(f"learnt.epochs.{part}" for part in epochs)):
            weights[name] = weights[name][..., channels]
        if own.leads:
            kept = torch.tensor([lead in own.leads for lead in theirs.leads])
            taps = weights["learnt.beats.first.mix.weight"].unflatten(1, (2, len(kept), -1))
            weights["learnt.beats.first.mix.weight"] = taps[:, :, kept].flatten(1)
            # The flag of a lead that is always absent is a constant.
            flags = taps[:, 1, ~kept].sum((1, 2))
            weights["learnt.beats.first.mix.bias"] = weights["learnt.beats.first.mix.bias"] + flags
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


def _places(own: Sequence[object], theirs: Sequence[object]) -> Tensor:
    """Where each of `own` is in `theirs`, or -1."""
    places = {item: place for place, item in enumerate(theirs)}
    return torch.tensor([places.get(item, -1) for item in own], dtype=torch.long)
