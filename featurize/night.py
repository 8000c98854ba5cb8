"""One recording's features: what ingest makes, the store keeps and the encoders read."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import Scoring

MODALITIES = ("eeg", "ecg", "breathing")
BREATHING_ROWS = ("airflow", "abdomen", "thorax")


@dataclass(frozen=True)
class Beats:
    """An ECG lead's heartbeats.

    times_s: (beats,) each R peak, in seconds from the night's start.
    shapes: (epochs, samples) the median beat of each 30 s in mV, NaN in an epoch without one.
    """

    times_s: NDArray[np.float64]
    shapes: NDArray[np.float16]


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
    beats: dict[str, Beats] = field(default_factory=dict)
    scoring: Scoring = field(default_factory=Scoring)
