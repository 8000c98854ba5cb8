"""The keyword arguments of `sominfer.fit`. A test holds them to the settings that they become."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal, TypedDict


class TrainingOptions(TypedDict, total=False):
    epochs: int
    patience: int
    batch_rows: int
    batch_hours: float
    learning_rate: float
    penalty: float
    crop_seconds: int
    modality_dropout: float


class ModelOptions(TypedDict, total=False):
    factor: Literal["npn", "tggm"]
    hidden: Sequence[int]
    orders: int
    likelihood: Literal["matched", "gaussian"]
    variance_floor: float
    ordinal_floor: float
    encoder: str
    encoder_width: int
    wide_covariates: bool
    direct_inputs: int


class CbinOptions(TypedDict, total=False):
    subsets: Sequence[Sequence[str]]
    weight: float
    warmup_epochs: int
    inner_steps: int
    inner_rate: float


class SplitOptions(TypedDict, total=False):
    validation: float
    seed: int


class Options(TypedDict, total=False):
    """`Plan`'s keys as plain values, for the user's editor."""

    graph: Literal["chain", "none"]
    modalities: Sequence[str]
    window: Literal["sleep", "recording"]
    split: SplitOptions
    model: ModelOptions
    pretrained_encoder: str | PathLike[str]
    frozen_encoder: str | PathLike[str]
    training: TrainingOptions
    cbin: bool | CbinOptions
