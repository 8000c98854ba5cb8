"""Whole nights to one context vector. Neither padding nor anything under a mask changes it."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from sominfer.errors import SominferError, choices
from sominfer.models.batch import Signal
from sominfer.models.layers import Attention, BothWays, MaskedConvolution, Standardise
from sominfer.models.padding import PATCH_SECONDS
from sominfer.models.patches import describe_patches, describe_seconds, patch_width
from sominfer.models.spec import Architecture, SignalShape

BUILT_IN = ("patch", "fine")
CHANNELS = 32


class Branch(nn.Module):
    """One modality: describe each step, mix neighbouring steps, and pool over the night."""

    def __init__(self, shape: SignalShape, width: int, fine: bool) -> None:
        super().__init__()
        self.shape = shape
        self.describe = describe_seconds if fine else describe_patches
        self.step_seconds = 1 if fine else PATCH_SECONDS
        inputs = shape.rows * shape.rate if fine else patch_width(shape)
        self.standardise = Standardise(inputs, stage=0, least_scale=0.05)
        self.embed = nn.Linear(inputs, CHANNELS)
        self.blocks = nn.ModuleList([MaskedConvolution(CHANNELS, reach) for reach in (1, 2)])
        if fine:
            self.blocks.append(BothWays(CHANNELS))
        self.attend = Attention(CHANNELS)
        self.spread = Standardise(CHANNELS, stage=1, least_scale=0.01)
        self.out = nn.Linear(CHANNELS, width)

    def forward(self, signal: Signal) -> tuple[Tensor, Tensor]:
        """The modality's share of the context (B, width), and its attention (B, steps, 1)."""
        with torch.autocast(signal.data.device.type, enabled=False):
            values, usable, share = self.describe(self._whole_steps(signal), self.shape)
        real = share > 0
        steps = gelu(self.embed(self.standardise(values, usable))) * real
        for block in self.blocks:
            steps = block(steps, real)
        weights = self.attend(steps, share)
        present = real.any(1)
        return self.out(self.spread((weights * steps).sum(1), present)) * present, weights

    def _whole_steps(self, signal: Signal) -> Signal:
        extra = -signal.mask.shape[-1] % self.step_seconds
        if not extra:
            return signal
        return Signal(pad(signal.data, (0, extra * self.shape.rate)), pad(signal.mask, (0, extra)))


class NightEncoder(nn.Module):
    """The sum of one branch for each modality. An absent modality adds nothing."""

    def __init__(self, shapes: Mapping[str, SignalShape], width: int, fine: bool) -> None:
        super().__init__()
        self.width = width
        self.branches = nn.ModuleDict(
            {name: Branch(SignalShape(*shape), width, fine) for name, shape in shapes.items()}
        )

    def forward(self, signals: Mapping[str, Signal]) -> Tensor:
        shares = [branch(signals[name])[0].float() for name, branch in self.branches.items()]
        return torch.stack(shares).sum(0)

    def attention(self, signals: Mapping[str, Signal]) -> dict[str, Tensor]:
        """Each second's weight (B, T). A night's sum to one, or to zero without the modality."""
        weights = {}
        for name, branch in self.branches.items():
            usable = signals[name].mask.any(1)
            steps = branch(signals[name])[1]
            seconds = pad(usable, (0, -usable.shape[1] % branch.step_seconds))
            seconds = seconds.view(len(steps), steps.shape[1], -1)
            spread = steps * seconds / seconds.sum(-1, keepdim=True).clamp(min=1)
            weights[name] = spread.flatten(1)[:, : usable.shape[1]]
        return weights

    @torch.no_grad()
    def calibrate(self, sample: Callable[[], Iterable[Mapping[str, Signal]]]) -> None:
        """Measure the scaling on training nights. `sample` yields them afresh at each call."""
        sums: dict[Standardise, Tensor] = {}

        def gather(layer: Standardise, inputs: tuple[Tensor, Tensor]) -> None:
            sums[layer] = layer.sums(*inputs) + sums.get(layer, 0)

        layers = [layer for layer in self.modules() if isinstance(layer, Standardise)]
        for stage in sorted({layer.stage for layer in layers}):
            hooks = [one.register_forward_pre_hook(gather) for one in layers if one.stage == stage]
            for signals in sample():
                self(signals)
            for hook in hooks:
                hook.remove()
            while sums:
                layer, measured = sums.popitem()
                layer.adopt(measured)


def build_encoder(architecture: Architecture, shapes: Mapping[str, SignalShape]) -> nn.Module:
    """A built-in encoder, or the user's `package.module:Class`, built as Class(shapes, width)."""
    name, width = architecture.encoder, architecture.encoder_width
    if name in BUILT_IN:
        return NightEncoder(shapes, width, fine=name == "fine")
    if ":" not in name:
        raise SominferError(
            f'model.encoder: no encoder is called "{name}". {choices(name, BUILT_IN)} '
            "Name your own as package.module:Class."
        )
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SominferError(
            f'model.encoder: cannot import "{name}": {error}. '
            "Install its package, or add its folder to PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise SominferError(f'model.encoder: "{name}" must be a subclass of torch.nn.Module.')
    encoder = kind(dict(shapes), width)
    if not isinstance(getattr(encoder, "width", None), int):
        raise SominferError(
            f'model.encoder: "{name}" must set self.width to the length of the vector it returns.'
        )
    return encoder
