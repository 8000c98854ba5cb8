"""One recording's features: what ingest makes, the store keeps and the encoders read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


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
