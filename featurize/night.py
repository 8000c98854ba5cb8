"""One recording's features: what ingest makes, the store keeps and the encoders read."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.scoring import Scoring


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
    """Features of `seconds` whole seconds, by signal. An absent signal is in neither mapping.

    signals: (rows, rate * seconds), as each one's form says. All are finite.
    masks: (traces, seconds), True where a second is real and usable.
        What a signal holds under a False mask means nothing.
    """

    seconds: int
    signals: dict[str, NDArray[np.float16]]
    masks: dict[str, NDArray[np.bool_]]
    beats: dict[str, Beats] = field(default_factory=dict)
    scoring: Scoring = field(default_factory=Scoring)
