"""Nights' fixed features: each is made once and kept, for as many as memory allows."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import psutil
from numpy.typing import NDArray

from sominfer.featurize.night import Night
from sominfer.models.encoders.base import Encoder, FeatureExtractor

if TYPE_CHECKING:
    from sominfer.pipeline.cohort.dataset import Dataset

Features = tuple[NDArray[Any], ...]

# Of 8-hour nights, about 9,000 for `patch`, and 20,000 with every signal for `summary`.
MAX_CACHE_BYTES = min(2**32, psutil.virtual_memory().total // 8)


@dataclass
class SharedFeatures:
    """Features by what they were made from, and the bytes that they take."""

    features: dict[Hashable, Features] = field(default_factory=dict)
    size: int = 0
    is_full: bool = False


@dataclass(frozen=True)
class FeatureCache:
    """Each row's features. `keys` are equal where nights are, across all that share `kept`.

    hidden: signals, or the hypnogram, that are left out of every night.
    """

    extractor: FeatureExtractor
    night: Callable[[int], Night | None]
    keys: Sequence[Hashable]
    kept: SharedFeatures = field(default_factory=SharedFeatures)
    hidden: Collection[str] = ()

    def __getitem__(self, row: int) -> Features:
        whole = self._whole(row)
        return self.extractor.without(whole, self.hidden) if self.hidden else whole

    @property
    def is_kept(self) -> bool:
        """Whether features have been made, and all of them fit."""
        return bool(self.kept.features) and not self.kept.is_full

    def _whole(self, row: int) -> Features:
        kept, key = self.kept, self.keys[row]
        if key in kept.features:
            return kept.features[key]
        features: Features = self.extractor(self.night(row))
        self.keep(row, features)
        return features

    def keep(self, row: int, features: Features) -> None:
        kept, key, size = self.kept, self.keys[row], size_of(features)
        if key in kept.features:
            return
        if kept.size + size <= MAX_CACHE_BYTES:
            kept.features[key] = features
            kept.size += size
        else:
            kept.is_full = True


def size_of(features: Features) -> int:
    return sum(part.nbytes for part in features)


def feature_cache_for(data: "Dataset", encoder: Encoder | None, window: str) -> FeatureCache | None:
    """Every model that is trained on a part of one Dataset shares its features."""
    if encoder is None or (extractor := encoder.extractor) is None:
        return None
    reading = f"{extractor.key} {window}"
    keys = [
        (reading, cohort, id, lights.tobytes())
        for cohort, id, lights in zip(data.cohort_of.tolist(), data.ids, data.lights, strict=True)
    ]
    night = partial(data.night, modalities=extractor.signals, window=window)
    return FeatureCache(
        extractor, night, keys, data.feature_caches.setdefault(SharedFeatures, SharedFeatures())
    )
