"""One recording's features: what ingest makes, the store keeps and the encoders read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MODALITIES = ("eeg", "ecg", "breathing")
BREATHING_ROWS = ("airflow", "abdomen", "thorax")


@dataclass(frozen=True)
class Night:
    """Features of `seconds` whole seconds. An absent modality is in neither mapping.

    signals: eeg and ecg are (bins, seconds), breathing is (3, rate * seconds). All are finite.
    masks: True where a second is real and usable: (1, seconds), or (3, seconds) for breathing.
        What a signal holds under a False mask means nothing.
    """

    seconds: int
    signals: dict[str, NDArray[np.float16]]
    masks: dict[str, NDArray[np.bool_]]
