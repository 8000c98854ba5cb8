"""A trained encoder of waveforms with its heads, and its scoring of one night."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue
from torch import Tensor
from torch.utils.data import default_collate

from sominfer.featurize.masks import runs
from sominfer.featurize.recording import MAX_SECONDS
from sominfer.featurize.scoring import EPOCH_S, Event, EventKind, Scoring, Stage
from sominfer.models.encoders.build import user_module
from sominfer.models.encoders.waveform import PATCH_S, WaveformEncoder, recorded_epochs
from sominfer.models.scorer import ScoringNetwork
from sominfer.models.windows import Channel, Waveforms, waveforms_of
from sominfer.waveforms.targets import RESPIRATORY_EVENT
from sominfer.waveforms.windows import StoredNight, WindowReader

Floats = NDArray[np.float32]

# The built-in encoder takes any length. It reads this many of its training windows at once.
WINDOWS_AT_ONCE = 8
SHORTEST_RESPIRATORY_S = 9
BREATHING_TYPES = ("apnoea", "hypopnoea")


class Usual(BaseModel):
    """What the training nights were like.

    labels: each channel's labels in their files. spreads: the median of its nights' spreads.
    centre, radius: the mean of the nights' vectors, and their root mean square distance from it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: dict[str, list[str]] = {}
    spreads: dict[str, float] = {}
    centre: list[float] = []
    radius: float = 0


class ScorerSpec(BaseModel):
    """The `scorer` block of model.json: all that builds a scorer, and what it was trained on.

    by_minute: its respiratory events were scored only as whole minutes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    channels: dict[str, Channel]
    size: str
    module: str | None
    arguments: dict[str, JsonValue]
    window_s: int = Field(ge=EPOCH_S, le=MAX_SECONDS, multiple_of=EPOCH_S)
    stages: bool
    events: list[str]
    by_minute: bool
    usual: Usual = Usual()


class Probabilities(NamedTuple):
    """Of one night. They are NaN in an epoch that has no usable signal.

    stages: (epochs, 5), or None. in_epoch: for each kind, (epochs,). in_patch: for each 3 s.
    vector: (width,), the mean of its epochs' vectors. recorded: (epochs,).
    """

    stages: Floats | None
    in_epoch: dict[str, Floats]
    in_patch: dict[str, Floats]
    vector: Floats
    recorded: NDArray[np.bool_]


@dataclass(eq=False)
class Scorer:
    spec: ScorerSpec
    network: ScoringNetwork

    @classmethod
    def build(cls, spec: ScorerSpec) -> Self:
        """Untrained, from torch's global generator."""
        if spec.module:
            encoder = user_module("encoder.module", spec.module, spec.channels, **spec.arguments)
        else:
            encoder = WaveformEncoder(spec.channels, spec.size)
        width = cast(int, encoder.width)
        return cls(spec, ScoringNetwork(encoder, width, spec.stages, spec.events))

    @torch.no_grad()
    def probabilities(self, night: StoredNight) -> Probabilities:
        self.network.eval()
        parts = []
        for window, kept in self._windows(night):
            outputs = (*self.network(window), recorded_epochs(window))
            parts.append([output[0, kept].cpu() for output in outputs])
        vectors, stages, in_epoch, in_patch, recorded = map(torch.cat, zip(*parts, strict=True))

        def where_recorded(values: Tensor) -> Floats:
            values[~recorded] = torch.nan
            return values.numpy()

        by_epoch = where_recorded(in_epoch.sigmoid())
        by_patch = where_recorded(in_patch.sigmoid())
        return Probabilities(
            where_recorded(stages.softmax(1)) if self.spec.stages else None,
            {kind: by_epoch[:, index] for index, kind in enumerate(self.spec.events)},
            {kind: by_patch[:, index].ravel() for index, kind in enumerate(self.spec.events)},
            vectors[recorded].float().mean(0).numpy(),
            recorded.numpy(),
        )

    def _windows(self, night: StoredNight) -> Iterator[tuple[Waveforms, slice]]:
        """Overlapping windows, each with those of its epochs that are not near a cut."""
        epochs = math.ceil(night.entry.seconds / EPOCH_S)
        length = self.spec.window_s // EPOCH_S
        margin = length // 4
        if not self.spec.module:
            margin = length // 2
            length = min(WINDOWS_AT_ONCE * length, epochs)
        reader = WindowReader(self.spec.channels)
        device = self.network.heads.weight.device
        done = 0
        while done < epochs:
            first = max(done - margin, 0)
            last = epochs if first + length >= epochs else first + length - margin
            window = waveforms_of(reader.read(night, first * EPOCH_S, length * EPOCH_S))
            batch = {
                part: {name: tensor.to(device) for name, tensor in tensors.items()}
                for part, tensors in default_collate([window]).items()
            }
            yield cast(Waveforms, batch), slice(done - first, last - first)
            done = last

    def scoring(self, found: Probabilities, seconds: int) -> Scoring:
        """The likeliest stages, and the events that are likelier than not."""
        stages = None
        if found.stages is not None:
            likeliest = np.nan_to_num(found.stages).argmax(1)
            likeliest[np.isnan(found.stages[:, 0])] = Stage.UNSCORED
            stages = np.repeat(likeliest, EPOCH_S)[:seconds].astype(np.int8)
        events: list[Event] = []
        sought: list[EventKind] = []
        for group in self.spec.events:
            if group == RESPIRATORY_EVENT and self.spec.by_minute:
                events += _minutes(found.in_epoch[group])
                sought.append("apnoea_minute")
            elif group == RESPIRATORY_EVENT:
                types = [cast(EventKind, one) for one in BREATHING_TYPES if one in found.in_patch]
                events += _respiratory_events(found, types)
                sought += types
            elif group not in BREATHING_TYPES:
                events += _events(cast(EventKind, group), found.in_patch[group])
                sought.append(cast(EventKind, group))
        within = [
            event._replace(duration_s=min(event.duration_s, seconds - event.onset_s))
            for event in sorted(events, key=lambda event: event.onset_s)
            if event.onset_s < seconds
        ]
        return Scoring(stages, tuple(within), frozenset(sought), automatic=True)


def _events(kind: EventKind, in_patch: Floats) -> list[Event]:
    return [
        Event(kind, int(start) * PATCH_S, int(stop - start) * PATCH_S)
        for start, stop in zip(*runs(in_patch > 0.5), strict=True)
    ]


def _respiratory_events(found: Probabilities, types: list[EventKind]) -> list[Event]:
    """Each takes the type that is likelier over its length."""
    events = []
    for event in _events("apnoea", found.in_patch[RESPIRATORY_EVENT]):
        if event.duration_s >= SHORTEST_RESPIRATORY_S:
            span = slice(int(event.onset_s) // PATCH_S, int(event.end_s) // PATCH_S)
            chances = [found.in_patch[kind][span].mean() for kind in types]
            events.append(event._replace(kind=types[int(np.argmax(chances))]))
    return events


def _minutes(in_epoch: Floats) -> list[Event]:
    halves = np.pad(in_epoch, (0, len(in_epoch) % 2), mode="edge").reshape(-1, 2)
    minutes = np.flatnonzero(halves.mean(1) > 0.5)
    return [Event("apnoea_minute", 60 * int(minute), 60) for minute in minutes]
