"""The default encoder: fixed summaries of a night, beside a small learnt path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from sominfer.featurize.night import Night
from sominfer.models.bin.factors.base import sum_of_squares
from sominfer.models.bin.spec import SignalInput, SignalShape
from sominfer.models.encoders.base import Encoder, Signals
from sominfer.models.encoders.layers import Standardise
from sominfer.models.encoders.learnt import LearntPath
from sominfer.models.encoders.summaries.summarise import HYPNOGRAM, Summariser
from sominfer.models.encoders.summary_extractor import SummaryExtractor

# In deviations of the training nights, over all of a signal's summaries. Their own is about one.
OUTLIER_DEVIATIONS = 3.0
# The learnt path's share of the weight penalty.
PENALTY = 0.002
# The learnt path's output grows from nothing to its whole between these numbers of nights.
FEWEST_NIGHTS, ENOUGH_NIGHTS = 100, 1000


class SummaryEncoder(Encoder):
    """The learnt path's output, then the standardised summaries, which are NaN where unknown.

    To clear a source's flag in a description's `present` is to describe the night without it.

    pretrained: the learnt path starts from another's. A copy of that stays fixed, and its output
        is one more block of summaries, which a few labelled nights can already use.
    needs: (sources, columns), 1 where a summary is made from a source.
    seen: the summaries that some training night had. The rest count as absent.
    gain: scales the learnt path, which would only memorise a few nights.
    """

    steady = True
    extractor: SummaryExtractor
    needs: Tensor
    seen: Tensor
    gain: Tensor

    def __init__(
        self, inputs: Mapping[str, SignalInput], width: int, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.summariser = own = Summariser(inputs)
        self.extractor = SummaryExtractor(own)
        self.summary_blocks = own.group_sizes + (width,) * pretrained
        self.width = width + sum(self.summary_blocks)
        self.scale = Standardise(own.width)
        self.learnt = LearntPath(own, width)
        self.fixed = LearntPath(own, width).requires_grad_(False) if pretrained else None
        needs = [[source in block.needs for block in own.blocks] for source in own.sources]
        sizes = torch.tensor([block.size for block in own.blocks])
        by_column = torch.tensor(needs).float().repeat_interleave(sizes, 1)
        self.register_buffer("needs", by_column, persistent=False)
        self.register_buffer("seen", torch.ones(own.width, dtype=torch.bool))
        self.register_buffer("gain", torch.ones(()))

    def read(self, nights: Sequence[Night | None], shapes: Mapping[str, SignalShape]) -> Signals:
        return self.extractor.stack([self.extractor(night) for night in nights])

    def forward(self, signals: Signals) -> Tensor:
        return torch.cat([self.gain * self.learnt(signals).float(), self.summaries(signals)], 1)

    def summaries(self, signals: Signals) -> Tensor:
        own = self._standardised(signals)
        if self.fixed is None:
            return own
        recorded = signals["summaries"].mask[:, :-1].any(1, keepdim=True)
        return torch.cat([own, self.fixed(signals).float().masked_fill(~recorded, torch.nan)], 1)

    def _standardised(self, signals: Signals) -> Tensor:
        values, present = signals["summaries"]
        known = ((~present).float() @ self.needs == 0) & self.seen
        return self.scale(values, known).masked_fill_(~known, torch.nan)

    def penalty(self) -> Tensor:
        return PENALTY * sum_of_squares([one for one in self.learnt.parameters() if one.dim() > 1])

    def informative(self) -> Tensor:
        flags = self.seen.new_ones(self.width)
        learnt = self.width - sum(self.summary_blocks)
        flags[:learnt] = self.gain > 0
        flags[learnt : learnt + len(self.seen)] = self.seen
        return flags

    def outliers(self, signals: Signals) -> dict[str, Tensor]:
        squares, alone = self._standardised(signals).square(), self.needs.sum(0) == 1
        return {
            name: squares[:, alone & (needs > 0)].nanmean(1) > OUTLIER_DEVIATIONS**2
            for name, needs in zip(self.summariser.sources, self.needs, strict=True)
            if name != HYPNOGRAM
        }

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Signals]) -> None:
        """A pretrained path keeps the scales that it was trained with."""
        sums: dict[Standardise, Tensor] = {}
        for signals in batches:
            found = {self.scale: Standardise.sums(signals["summaries"].data[:, None])}
            for layer, part in (found | ({} if self.fixed else self.learnt.sums(signals))).items():
                sums[layer] = part + sums.get(layer, 0)
        for layer, measured in sums.items():
            layer.adopt(measured)
        counts = sums[self.scale][0] if sums else torch.zeros(len(self.seen))
        self.seen.copy_(counts > 0)
        grown = (counts.max() - FEWEST_NIGHTS) / (ENOUGH_NIGHTS - FEWEST_NIGHTS)
        self.gain.copy_(grown.clamp(0, 1))
        if self.learnt.epochs.scale in sums:
            self.learnt.seen.copy_(sums[self.learnt.epochs.scale][0] > 0)

    def adopt(self, pretrained: Self) -> None:
        assert self.fixed is not None
        self.learnt.adopt(pretrained.learnt)
        self.fixed.adopt(pretrained.learnt)
