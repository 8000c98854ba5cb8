"""What decides a pretrained encoder's weights. No torch here."""

from typing import Annotated, Literal

from pydantic import Field

from sominfer.settings import Location, Settings
from sominfer.training.settings import Training


class Pretraining(Settings):
    """pretrain_on: stores, or the YAML files of cohorts. Every stored recording is used.

    modalities, window, seed, training: as in an experiment.
    encoder_width: the length of what it learns of a night.
    """

    pretrain_on: tuple[Location, ...] = ()
    modalities: tuple[str, ...] | None = None
    window: Literal["sleep", "recording"] = "sleep"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    encoder_width: Annotated[int, Field(ge=1, le=4096)] = 64
    training: Training = Training()
