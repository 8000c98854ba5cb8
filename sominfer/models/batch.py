"""The rows of one step, as tensors."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Signal(NamedTuple):
    """One modality of B nights, padded to T seconds.

    data: (B, rows, rate * T), float16.
    mask: (B, mask_rows, T), False on padding, on unusable seconds and for a night without it.
    """

    data: Tensor
    mask: Tensor


class Batch(NamedTuple):
    """B rows. `signals` is empty for a plain table.

    values: (B, nodes) float32 from `Schema.encode`, NaN where unknown.
    covariates: (B, width) float32 from `Schema.encode_covariates`.
    rows: (B,) each row's position in its Dataset.
    """

    signals: dict[str, Signal]
    covariates: Tensor
    values: Tensor
    rows: Tensor

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        rest = (part.to(device, non_blocking=True) for part in self[1:])
        return Batch(signals_on(device, self.signals), *rest)


def signals_on(device: torch.device, signals: Mapping[str, Signal]) -> dict[str, Signal]:
    return {
        name: Signal(*(part.to(device, non_blocking=True) for part in signal))
        for name, signal in signals.items()
    }
