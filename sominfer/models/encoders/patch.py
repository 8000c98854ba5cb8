"""Whole nights to one context vector. Neither padding nor anything under a mask changes it."""

from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from sominfer.models.batch import PATCH_SECONDS, Signal
from sominfer.models.bin.factors.base import sum_of_squares
from sominfer.models.bin.spec import SignalInput
from sominfer.models.encoders.base import Encoder, Signals
from sominfer.models.encoders.layers import (
    Attention,
    BothWays,
    MaskedConvolution,
    Standardise,
    fit_scales,
)
from sominfer.models.encoders.patch_extractor import PATCHES, PatchExtractor
from sominfer.models.encoders.patch_features import (
    Steps,
    patch_features,
    patch_width,
    second_features,
)

CHANNELS = 32
# Scales the night's mean against the weight penalty. Chosen on a simulated development cohort.
MEAN_GAIN = 0.4
# In deviations of the training patches. A training night's mean patch is typically within one.
OUTLIER_DEVIATIONS = 3.0


class Branch(nn.Module):
    """One modality, by two paths that are added.

    The first is linear in the night's mean patch, which a few hundred nights can already fit.
    The second mixes neighbouring steps and pools them by attention. It starts at nothing, and
    under the weight penalty it grows only as far as the nights bear it out.
    """

    def __init__(self, name: str, input: SignalInput, width: int, fine: bool) -> None:
        super().__init__()
        self.name = name
        self.input = input
        self.patches = Standardise(patch_width(input))
        self.seconds = Standardise(input.shape.rows * input.shape.rate) if fine else None
        self.from_mean = nn.Linear(patch_width(input), width)
        self.embed = nn.Linear(len((self.seconds or self.patches).scale), CHANNELS)
        self.blocks = nn.ModuleList([MaskedConvolution(CHANNELS, reach) for reach in (1, 2)])
        if fine:
            self.blocks.append(BothWays(CHANNELS))
        self.attend = Attention(CHANNELS)
        self.from_steps = nn.Linear(CHANNELS, width, bias=False)
        nn.init.zeros_(self.from_steps.weight)

    def forward(self, signals: Signals) -> Tensor:
        """The modality's part of the context, (B, width)."""
        features = self.features(signals)
        scaled = [layer(steps.values, steps.usable) for layer, steps in features.items()]
        fractions = [steps.fraction for steps in features.values()]
        mean = _mean_patch(scaled[0], fractions[0], MEAN_GAIN)

        real = fractions[-1].ceil()  # (B, steps, 1), of the finest steps
        steps = gelu(self.embed(scaled[-1])) * real
        for block in self.blocks:
            steps = block(steps, real)
        pooled = self.attend(steps, fractions[-1]).mT.bmm(steps).squeeze(1)
        return (self.from_mean(mean) + self.from_steps(pooled)) * real.amax(1)

    def features(self, signals: Signals) -> dict[Standardise, Steps]:
        """The patches and, if fine, the seconds, each under the layer that scales it."""
        if extracted := signals.get(PATCHES.format(self.name)):
            return {self.patches: Steps(extracted.data, None, extracted.mask)}
        signal = signals[self.name]
        if extra := -signal.mask.shape[-1] % PATCH_SECONDS:
            data = pad(signal.data, (0, extra * self.input.shape.rate))
            signal = Signal(data, pad(signal.mask, (0, extra)))
        with torch.autocast(signal.data.device.type, enabled=False):
            features = {self.patches: patch_features(signal, self.input)}
            if self.seconds is not None:
                features[self.seconds] = second_features(signal, self.input)
        return features


def _mean_patch(patches: Tensor, fraction: Tensor, gain: float = 1) -> Tensor:
    weights = fraction * (gain / fraction.sum(1, keepdim=True).clamp(min=1e-6))
    return weights.mT.bmm(patches).squeeze(1)


class PatchEncoder(Encoder):
    """The sum of one branch for each modality. An absent modality adds nothing."""

    steady = True

    def __init__(self, inputs: Mapping[str, SignalInput], width: int, fine: bool) -> None:
        super().__init__()
        self.width = width
        if not fine:
            self.extractor = PatchExtractor(inputs)
        branches = {name: Branch(name, input, width, fine) for name, input in inputs.items()}
        self.branches = cast(dict[str, Branch], nn.ModuleDict(branches))

    def forward(self, signals: Signals) -> Tensor:
        return torch.stack([branch(signals).float() for branch in self.branches.values()]).sum(0)

    def outliers(self, signals: Signals) -> dict[str, Tensor]:
        """For each modality, (B,): whether a night's mean patch is far from the training ones."""
        found = {}
        for name, branch in self.branches.items():
            steps = branch.features(signals)[branch.patches]
            mean = _mean_patch(branch.patches(steps.values, steps.usable), steps.fraction)
            found[name] = mean.square().mean(1) > OUTLIER_DEVIATIONS**2
        return found

    def penalty(self) -> Tensor:
        return sum_of_squares([weight for weight in self.parameters() if weight.dim() > 1])

    def calibrate(self, batches: Iterable[Signals]) -> None:
        fit_scales(
            (layer, steps.with_gaps())
            for signals in batches
            for branch in self.branches.values()
            for layer, steps in branch.features(signals).items()
        )
