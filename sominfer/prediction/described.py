"""Nights' fixed descriptions: each is made once and kept, for as many as memory allows."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import psutil
from numpy.typing import NDArray

from sominfer.featurize.night import Night
from sominfer.models.encoders.base import Describer, Encoder

if TYPE_CHECKING:
    from sominfer.pipeline.cohort.dataset import Dataset

Description = tuple[NDArray[Any], ...]

# Of 8-hour nights, about 9,000 for `patch`, and 20,000 with every signal for `summary`.
MOST_KEPT_BYTES = min(2**32, psutil.virtual_memory().total // 8)


@dataclass
class Kept:
    """Descriptions by what they were made from, and the bytes that they take."""

    descriptions: dict[Hashable, Description] = field(default_factory=dict)
    size: int = 0
    is_full: bool = False


@dataclass(frozen=True)
class Described:
    """Each row's description. `keys` are equal where nights are, across all that share `kept`.

    hidden: signals, or the hypnogram, that every night is described without.
    """

    describer: Describer
    night: Callable[[int], Night | None]
    keys: Sequence[Hashable]
    kept: Kept = field(default_factory=Kept)
    hidden: Collection[str] = ()

    def __getitem__(self, row: int) -> Description:
        whole = self._whole(row)
        return self.describer.without(whole, self.hidden) if self.hidden else whole

    @property
    def is_kept(self) -> bool:
        """Whether nights have been described, and none has had to be let go."""
        return bool(self.kept.descriptions) and not self.kept.is_full

    def _whole(self, row: int) -> Description:
        kept, key = self.kept, self.keys[row]
        if key in kept.descriptions:
            return kept.descriptions[key]
        description: Description = self.describer(self.night(row))
        self.keep(row, description)
        return description

    def keep(self, row: int, description: Description) -> None:
        kept, key, size = self.kept, self.keys[row], size_of(description)
        if key in kept.descriptions:
            return
        if kept.size + size <= MOST_KEPT_BYTES:
            kept.descriptions[key] = description
            kept.size += size
        else:
            kept.is_full = True


def size_of(description: Description) -> int:
    return sum(part.nbytes for part in description)


def described_nights(data: "Dataset", encoder: Encoder | None, window: str) -> Described | None:
    """Every model that is trained on a part of one Dataset shares its descriptions."""
    if encoder is None or (describer := encoder.describer) is None:
        return None
    reading = f"{describer.key} {window}"
    keys = [
        (reading, cohort, id, lights.tobytes())
        for cohort, id, lights in zip(data.cohort_of.tolist(), data.ids, data.lights, strict=True)
    ]
    night = partial(data.night, modalities=describer.signals, window=window)
    return Described(describer, night, keys, data.described.setdefault(Kept, Kept()))
