"""The stored waveforms as a torch Dataset of windows."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import NamedTuple

import numpy as np
import soxr
import torch
from numpy.typing import NDArray

from sominfer.errors import SominferError, choices, listing
from sominfer.featurize.recording import MAX_SECONDS
from sominfer.featurize.waveforms import MASKED
from sominfer.models.windows import Channel, Window
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.pool import all_nights
from sominfer.pipeline.store.layout import Entry
from sominfer.pipeline.store.read import FeatureStore
from sominfer.waveforms.targets import UNKNOWN, Targets, targets_of

Place = str | PathLike[str]

MOST_KEPT_TARGETS = 1024


class StoredNight(NamedTuple):
    store: FeatureStore
    id: str

    @property
    def entry(self) -> Entry:
        return self.store.entries[self.id]


class Windows(torch.utils.data.Dataset[Window]):
    """Every night's waveforms, stages and events, in windows that follow one another.

    Each window has every channel, so any `DataLoader` can stack them. A night's last is padded.

    Parameters
    ----------
    stores : path, list of paths, or Dataset
        Stores or cohort YAMLs, of which every recording is used; or only a Dataset's recordings.
    seconds : int
        The length of a window.
    channels : list of str, optional
        By default, all that some night has.

    Attributes
    ----------
    channels : dict
        Each channel's `kind`, `rate_hz` and `unit`. A slower night is resampled to that rate.

    Examples
    --------
    >>> window = si.Windows("nights.zarr", seconds=60)[0]
    >>> list(window)
    ['id', 'onset_s', 'signals', 'usable', 'median', 'spread', 'stages', 'events']
    >>> window["signals"]["eeg"].shape, window["stages"].shape
    (torch.Size([6000]), torch.Size([60]))
    """

    def __init__(
        self,
        stores: Place | Sequence[Place] | Dataset,
        seconds: int = 300,
        channels: Sequence[str] | None = None,
    ) -> None:
        if not (isinstance(seconds, int) and 1 <= seconds <= MAX_SECONDS):
            raise SominferError(
                f"seconds is {seconds!r}. Give a whole number from 1 to {MAX_SECONDS:,}."
            )
        if isinstance(stores, str | PathLike):
            stores = [stores]
        data = (
            stores if isinstance(stores, Dataset) else all_nights([fspath(one) for one in stores])
        )
        self.seconds = seconds
        self.nights = [night for night in stored_nights(data) if night]
        self.channels = channels_of(self.nights, data.origin, channels)
        self._reader = WindowReader(self.channels)
        counts = [-(-night.entry.seconds // seconds) for night in self.nights]
        self._firsts = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> Window:
        index = range(len(self))[index]
        night = int(np.searchsorted(self._firsts, index, side="right")) - 1
        onset_s = int(index - self._firsts[night]) * self.seconds
        return self._reader.read(self.nights[night], onset_s, self.seconds)


def stored_nights(data: Dataset) -> list[StoredNight | None]:
    """For each row, its night, if that has waveforms."""
    nights: list[StoredNight | None] = []
    for row, entry in enumerate(data.entries):
        store = data.store_of(row) if entry and entry.waveforms else None
        nights.append(
            StoredNight(store, data.ids[row]) if isinstance(store, FeatureStore) else None
        )
    return nights


def channels_of(
    nights: Sequence[StoredNight], origin: str, names: Sequence[str] | None = None
) -> dict[str, Channel]:
    """Each at the highest rate that any night has."""
    if not nights:
        raise SominferError(
            f'{origin}: has no waveforms. Ingest again, with "waveforms" among the modalities '
            "if you name any."
        )
    found: dict[str, set[Channel]] = {}
    for night in nights:
        for name, saved in night.entry.waveforms.items():
            found.setdefault(name, set()).add(Channel(**saved))
    channels = {}
    for name in [names] if isinstance(names, str) else names or sorted(found):
        if name not in found:
            raise SominferError(f'{origin}: has no waveform "{name}". {choices(name, found)}')
        if len(units := {channel.unit for channel in found[name]}) > 1:
            raise SominferError(
                f'{origin}: "{name}" has several units: {listing(sorted(units))}. Leave it out, '
                "or give it a role under `channels` in the cohort's YAML and ingest again."
            )
        channels[name] = max(found[name])
    return channels


class WindowReader:
    """keeps_nights: hold each night in memory once it is read, for a small cohort in training."""

    def __init__(self, channels: Mapping[str, Channel], keeps_nights: bool = False) -> None:
        self.channels = channels
        self.keeps_nights = keeps_nights
        self._steps: dict[StoredNight, dict[str, NDArray[np.int16]]] = {}
        self._targets: dict[StoredNight, Targets] = {}

    def read(self, night: StoredNight, onset_s: int, seconds: int) -> Window:
        stop_s = min(onset_s + seconds, night.entry.seconds)
        targets = self._targets_of(night)

        def padded(labels: NDArray[np.int8]) -> torch.Tensor:
            whole = np.full(seconds, UNKNOWN, np.int64)
            whole[: stop_s - onset_s] = labels[onset_s:stop_s]
            return torch.from_numpy(whole)

        window = Window(
            id=night.id,
            onset_s=onset_s,
            signals={},
            usable={},
            median={},
            spread={},
            stages=padded(targets.stages),
            events={kind: padded(labels) for kind, labels in targets.events.items()},
        )
        headers = night.store.waveform_headers(night.id)
        stored = self._steps_of(night, onset_s, stop_s)
        for name, channel in self.channels.items():
            samples = np.zeros((seconds, channel.rate_hz), np.float32)
            usable = np.zeros(seconds, np.bool_)
            median, spread = 0.0, 1.0
            if name in stored:
                steps = stored[name]
                median, spread, step = headers[name].scale
                usable[: len(steps)] = steps[:, 0] != MASKED
                samples[: len(steps)] = _at_rate(steps, step, channel.rate_hz)
                samples += median
                samples[~usable] = 0
            window["signals"][name] = torch.from_numpy(samples.ravel())
            window["usable"][name] = torch.from_numpy(usable)
            window["median"][name] = torch.tensor(median, dtype=torch.float32)
            window["spread"][name] = torch.tensor(spread, dtype=torch.float32)
        return window

    def _steps_of(
        self, night: StoredNight, onset_s: int, stop_s: int
    ) -> dict[str, NDArray[np.int16]]:
        if not self.keeps_nights:
            return night.store.waveforms(night.id, self.channels, onset_s, stop_s)
        if night not in self._steps:
            whole = night.store.waveforms(night.id, self.channels, 0, night.entry.seconds)
            self._steps[night] = {name: steps.copy() for name, steps in whole.items()}
        return {name: steps[onset_s:stop_s] for name, steps in self._steps[night].items()}

    def _targets_of(self, night: StoredNight) -> Targets:
        targets = self._targets.get(night)
        if targets is None:
            targets = targets_of(night.store.scoring(night.id), night.entry.seconds)
            if len(self._targets) < MOST_KEPT_TARGETS:
                self._targets[night] = targets
        return targets


def _at_rate(steps: NDArray[np.int16], step: float, rate_hz: int) -> NDArray[np.float32]:
    """(seconds, rate_hz): the distance from the night's median."""
    seconds, stored_hz = steps.shape
    centred = steps * np.float32(step)
    if stored_hz == rate_hz:
        return centred
    centred[steps[:, 0] == MASKED] = 0
    # The filter takes all beyond the ends for zero, so an offset would ring there.
    longer = np.pad(centred.ravel(), stored_hz, mode="edge")
    resampled = soxr.resample(longer, stored_hz, rate_hz)
    return resampled[rate_hz : rate_hz * (seconds + 1)].reshape(seconds, rate_hz)
