"""The `encoder` block of a pretraining: the encoder of waveforms, and how it is trained."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import Field, JsonValue, model_validator

from sominfer.featurize.scoring import EPOCH_S
from sominfer.settings import Settings

PASSES = 15
# A few nights get more passes, since the network needs some hundreds of steps whatever it reads.
ENOUGH_STEPS, MOST_PASSES = 600, 60
FEWEST_STEPS = 10
MOST_EPOCHS = 10


class Schedule(NamedTuple):
    """Windows are drawn at random, so an epoch is only the steps between two validations."""

    window_s: int
    batch_windows: int
    learning_rate: float
    epochs: int
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


class _Defaults(NamedTuple):
    window_s: int
    batch_windows: int
    learning_rate: float
    most_steps: int


_BY_SIZE = {
    "tiny": _Defaults(960, 16, 4e-3, 4_000),
    "small": _Defaults(1920, 16, 2e-3, 20_000),
    "base": _Defaults(3840, 32, 6e-4, 100_000),
    "large": _Defaults(3840, 64, 3e-4, 200_000),
}


class EncoderTraining(Settings):
    """What is None follows from the size and the amount of data.

    module, arguments: the user's own encoder, as package.module:Class, and its keyword arguments.
    optimiser: a class in torch.optim. warmup: the fraction of the steps over which the rate rises.
    validation: the fraction of the people that is held out, to measure agreement with the scorer.
    """

    size: Literal["tiny", "small", "base", "large"] = "tiny"
    module: str | None = None
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    window_s: int | None = Field(default=None, ge=EPOCH_S, le=12 * 3600, multiple_of=EPOCH_S)
    batch_windows: int | None = Field(default=None, ge=1, le=4096)
    steps: int | None = Field(default=None, ge=1, lt=2**24)
    optimiser: Literal["AdamW", "Adam", "NAdam", "RAdam", "RMSprop", "SGD"] = "AdamW"
    learning_rate: float | None = Field(default=None, gt=0)
    warmup: float = Field(default=0.15, ge=0, lt=1)
    weight_decay: float = Field(default=0.05, ge=0)
    channel_dropout: float = Field(default=0.1, ge=0, lt=1)
    validation: float = Field(default=0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _arguments_need_a_module(self) -> Self:
        if self.arguments and not self.module:
            raise ValueError("arguments are for your own encoder. Name it as `module`")
        return self

    def schedule(self, seconds: list[int], passes: int | None) -> Schedule:
        """For training nights of these lengths."""
        usual = _BY_SIZE[self.size]
        longest_s = math.ceil(max(seconds) / EPOCH_S) * EPOCH_S
        window_s = self.window_s or min(usual.window_s, longest_s)
        batch_windows = self.batch_windows or usual.batch_windows
        steps_a_pass = sum(seconds) / (window_s * batch_windows)
        learning_rate = self.learning_rate or usual.learning_rate
        if passes and not self.steps:
            return Schedule(window_s, batch_windows, learning_rate, passes, math.ceil(steps_a_pass))
        least = max(min(ENOUGH_STEPS, MOST_PASSES * steps_a_pass), FEWEST_STEPS)
        steps = self.steps or min(max(PASSES * steps_a_pass, least), usual.most_steps)
        epochs = min(MOST_EPOCHS, math.ceil(steps / FEWEST_STEPS))
        return Schedule(window_s, batch_windows, learning_rate, epochs, math.ceil(steps / epochs))
