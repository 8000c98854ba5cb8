"""Whole nights to one context vector. Neither padding nor anything under a mask changes it."""

from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from sominfer.models.batch import Signal
from sominfer.models.bin.factors.base import sum_of_squares
from sominfer.models.bin.spec import SignalInput
from sominfer.models.encoders.base import Encoder, Signals
from sominfer.models.encoders.layers import Attention, BothWays, MaskedConvolution, Standardise
from sominfer.models.encoders.patch_extractor import PATCHES, PatchExtractor
from sominfer.models.encoders.patch_features import (
    Steps,
    patch_features,
    patch_width,
    second_features,
)
from sominfer.models.padding import PATCH_SECONDS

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
        self.name, self.input = name, input
        self.step_seconds = 1 if fine else PATCH_SECONDS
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
        described = [(layer(*steps[:2]), steps.fraction) for layer, steps in self.describe(signals)]
        mean = _mean_patch(*described[0], MEAN_GAIN)
        steps, fraction = described[-1]
        real = fraction.ceil()
        steps = gelu(self.embed(steps)) * real
        for block in self.blocks:
            steps = block(steps, real)
        weights = self.attend(steps, fraction)
        context = self.from_mean(mean) + self.from_steps(weights.mT.bmm(steps).squeeze(1))
        return context * real.amax(1)

    def describe(self, signals: Signals) -> list[tuple[Standardise, Steps]]:
        """The patches and, if fine, the seconds, each with the layer that scales it."""
        if patches := signals.get(PATCHES.format(self.name)):
            return [(self.patches, Steps(patches.data, None, patches.mask))]
        signal = signals[self.name]
        if extra := -signal.mask.shape[-1] % PATCH_SECONDS:
            data = pad(signal.data, (0, extra * self.input.shape.rate))
            signal = Signal(data, pad(signal.mask, (0, extra)))
        with torch.autocast(signal.data.device.type, enabled=False):
            described = [(self.patches, patch_features(signal, self.input))]
            if self.seconds is not None:
                described.append((self.seconds, second_features(signal, self.input)))
        return described


def _mean_patch(patches: Tensor, fraction: Tensor, gain: float = 1) -> Tensor:
    weights = fraction * (gain / fraction.sum(1, keepdim=True).clamp(min=1e-6))
    return weights.mT.bmm(patches).squeeze(1)


class PatchEncoder(Encoder):
    """The sum of one branch for each modality. An absent modality adds nothing."""

    steady = True

    def __init__(self, inputs: Mapping[str, SignalInput], width: int, fine: bool) -> None:
        super().__init__()
        self.width, self.extractor = width, None if fine else PatchExtractor(inputs)
        self.branches = nn.ModuleDict(
            {name: Branch(name, one, width, fine) for name, one in inputs.items()}
        )

    def forward(self, signals: Signals) -> Tensor:
        return torch.stack([branch(signals).float() for branch in self.branches.values()]).sum(0)

    def outliers(self, signals: Signals) -> dict[str, Tensor]:
        """For each modality, (B,): whether a night's mean patch is far from the training ones."""
        found = {}
        for name, branch in self._branches.items():
            layer, steps = branch.describe(signals)[0]
            mean = _mean_patch(layer(steps.values, steps.usable), steps.fraction)
            found[name] = mean.square().mean(1) > OUTLIER_DEVIATIONS**2
        return found

    def penalty(self) -> Tensor:
        return sum_of_squares([weight for weight in self.parameters() if weight.dim() > 1])

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Signals]) -> None:
        """Measure the inputs' centre and scale on training nights."""
        sums: dict[Standardise, Tensor] = {}
        for signals in batches:
            for branch in self._branches.values():
                for layer, steps in branch.describe(signals):
                    sums[layer] = layer.sums(steps.values, steps.usable) + sums.get(layer, 0)
        for layer, measured in sums.items():
            layer.adopt(measured)

    @property
    def _branches(self) -> dict[str, Branch]:
        return cast(dict[str, Branch], self.branches)
