"""An encoder of waveforms with the heads that give each epoch's stage and events."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sominfer.errors import SominferError
from sominfer.featurize.scoring import EPOCH_S, STAGES
from sominfer.models.encoders.waveform import PATCH_S, PATCHES, recorded_epochs
from sominfer.models.windows import Waveforms, Window, waveforms_of


class Logits(NamedTuple):
    """vectors: (windows, epochs, width), the encoder's output.

    stages: (windows, epochs, 5), or with no last column if stages were not learnt.
    in_epoch: (windows, epochs, kinds), for some part of an event in the epoch.
    in_patch: (windows, epochs, kinds, patches), for an event in each 3 s.
    """

    vectors: Tensor
    stages: Tensor
    in_epoch: Tensor
    in_patch: Tensor


class ScoringNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, stages: bool, events: Sequence[str]) -> None:
        super().__init__()
        self.encoder = encoder
        self.width = width
        self.events = events
        self.sizes = [len(STAGES) if stages else 0, len(events), len(events) * PATCHES]
        self.heads = nn.Linear(width, sum(self.sizes))
        self.patch_width: int = getattr(encoder, "patch_width", 0) if events else 0
        if self.patch_width:
            self.patch_head = nn.Linear(self.patch_width, len(events), bias=False)

    def forward(self, windows: Waveforms) -> Logits:
        vectors = self.encoder(windows)
        count, seconds = next(iter(windows["usable"].values())).shape
        expected = (count, seconds // EPOCH_S, self.width)
        if vectors.shape != expected:
            raise SominferError(
                f"encoder.module: its output has shape {tuple(vectors.shape)}, not {expected}. "
                "It must return (windows, epochs of 30 s, self.width)."
            )
        stages, in_epoch, in_patch = self.heads(vectors).float().split(self.sizes, 2)
        in_patch = in_patch.unflatten(2, (len(self.events), PATCHES))
        if self.patch_width:
            patches = vectors[..., -PATCHES * self.patch_width :].unflatten(2, (PATCHES, -1))
            in_patch = in_patch + self.patch_head(patches).transpose(2, 3)
        return Logits(vectors, stages, in_epoch, in_patch)

    def loss(self, windows: Window) -> Tensor:
        """(windows, epochs). Each head learns only where its kind was scored."""
        waveforms = waveforms_of(windows)
        logits = self(waveforms)
        loss = torch.zeros(logits.stages.shape[:2], device=logits.stages.device)
        if logits.stages.shape[2]:
            stages = windows["stages"][:, EPOCH_S // 2 :: EPOCH_S]
            by_class = logits.stages.transpose(1, 2)
            loss = loss + cross_entropy(by_class, stages, ignore_index=-1, reduction="none")
        for index, kind in enumerate(self.events):
            seconds = windows["events"][kind].unflatten(1, (-1, PATCHES, PATCH_S)).float()
            in_patch = _event_loss(logits.in_patch[:, :, index], seconds.mean(3), seconds.amin(3))
            whole = seconds.flatten(2)
            in_epoch = _event_loss(logits.in_epoch[:, :, index], whole.amax(2), whole.amax(2))
            loss = loss + (in_epoch + in_patch.mean(2)) / 2
        return loss * recorded_epochs(waveforms)


def _event_loss(logits: Tensor, share: Tensor, label: Tensor) -> Tensor:
    """Nothing where `label` is negative, which means unknown."""
    loss = binary_cross_entropy_with_logits(logits, share.clamp(min=0), reduction="none")
    return loss * (label >= 0)
