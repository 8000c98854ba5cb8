"""Nights' fixed descriptions: each is made once and kept, for as many as memory allows."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from sominfer.featurize.night import Night
from sominfer.models.encoders.base import Encoder
from sominfer.models.summaries.summarise import Description, Summariser

if TYPE_CHECKING:
    from sominfer.pipeline.cohort.dataset import Dataset

# About 20,000 nights of 8 hours with every signal.
MOST_KEPT_BYTES = 2**32


@dataclass
class Kept:
    """Descriptions by what they were made from, and the bytes that they take."""

    descriptions: dict[Hashable, Description] = field(default_factory=dict)
    size: int = 0


@dataclass(frozen=True)
class Described:
    """Each row's description. `keys` are equal where nights are, across all that share `kept`.

    hidden: signals, or the hypnogram, that every night is described without.
    """

    summariser: Summariser
    night: Callable[[int], Night | None]
    keys: Sequence[Hashable]
    kept: Kept = field(default_factory=Kept)
    hidden: Collection[str] = ()

    def __getitem__(self, row: int) -> Description:
        whole = self._whole(row)
        if not self.hidden:
            return whole
        shown = [source not in self.hidden for source in self.summariser.sources]
        return whole._replace(present=whole.present & shown)

    def _whole(self, row: int) -> Description:
        kept, key = self.kept, self.keys[row]
        if key in kept.descriptions:
            return kept.descriptions[key]
        description = self.summariser(self.night(row))
        size = sum(part.nbytes for part in description)
        if kept.size + size <= MOST_KEPT_BYTES:
            kept.descriptions[key] = description
            kept.size += size
        return description


def described_nights(data: "Dataset", encoder: Encoder | None, window: str) -> Described | None:
    """Every model that is trained on a part of one Dataset shares its descriptions."""
    if encoder is None or (summariser := encoder.summariser) is None:
        return None
    reading = repr((summariser.inputs, window))
    keys = [
        (reading, cohort, id, lights.tobytes())
        for cohort, id, lights in zip(data.cohort_of.tolist(), data.ids, data.lights, strict=True)
    ]
    night = partial(data.night, modalities=list(summariser.inputs), window=window)
    return Described(summariser, night, keys, data.described.setdefault(Kept, Kept()))
