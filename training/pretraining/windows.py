"""Random windows for each step. They follow from the seed and the step, never from the devices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, default_collate

from sominfer.featurize.scoring import EPOCH_S
from sominfer.models.windows import Channel, Window
from sominfer.prediction.feature_cache import MAX_CACHE_BYTES
from sominfer.training.cluster.machine import Machine
from sominfer.training.encoder_settings import Schedule
from sominfer.training.experiment import Pretraining
from sominfer.training.feed.loader import ThreadedLoader
from sominfer.waveforms.windows import StoredNight, WindowReader

GAIN_DEVIATION = 0.2
MOST_LOG_STRETCH = 0.25
# A header does not tell the polarity of these.
EITHER_POLARITY = ("eeg", "eog", "emg", "airflow")
VALIDATION_STEPS = 4


class Piece(NamedTuple):
    """The windows of a step that one rank computes at once."""

    step: int
    places: Sequence[int]


class RandomWindows(torch.utils.data.Dataset[Window]):
    """Each item is a batch. channel_dropout: None to leave the signals as they were recorded."""

    def __init__(
        self,
        nights: Sequence[StoredNight],
        reader: WindowReader,
        seconds: int,
        seed: int,
        channel_dropout: float | None,
    ) -> None:
        self.nights = nights
        self.reader = reader
        self.seconds = seconds
        self.seed = seed
        self.channel_dropout = channel_dropout
        # An event may be quicker or slower in another person. The rhythms of a stage are not.
        self.stretches = not any(night.entry.stages == "scorer" for night in nights)
        self.ends_s = np.cumsum([night.entry.seconds for night in nights])

    def __getitem__(self, piece: Piece) -> Window:
        return default_collate([self._window(piece.step, place) for place in piece.places])

    def _window(self, step: int, place: int) -> Window:
        random = np.random.default_rng([self.seed, step, place])
        night = self.nights[np.searchsorted(self.ends_s, random.integers(self.ends_s[-1]), "right")]
        # It may overhang either end, so that a night's first and last epochs are seen as often.
        latest_s = max(night.entry.seconds - self.seconds, 0)
        onset_s = random.integers(-self.seconds // 4, latest_s + self.seconds // 4 + 1)
        onset_s = int(np.clip(onset_s, 0, latest_s))
        if night.entry.stages:
            onset_s -= onset_s % EPOCH_S
        if self.channel_dropout is None:
            return self.reader.read(night, onset_s, self.seconds)
        if self.stretches:
            factor = np.exp(random.uniform(-MOST_LOG_STRETCH, MOST_LOG_STRETCH))
            window = self.reader.read(night, onset_s, round(self.seconds * factor))
            _stretch(window, self.seconds)
        else:
            window = self.reader.read(night, onset_s, self.seconds)
        self._vary(window, self.channel_dropout, random)
        return window

    def _vary(self, window: Window, dropout: float, random: np.random.Generator) -> None:
        """As other sensors might have recorded it. One of its channels always stays."""
        present = [name for name, usable in window["usable"].items() if usable.any()]
        hidden = [name for name in present if random.random() < dropout]
        for name in present:
            samples, median = window["signals"][name], window["median"][name]
            gain = random.lognormal(0, GAIN_DEVIATION)
            if self.reader.channels[name].kind in EITHER_POLARITY:
                gain *= random.choice([-1, 1])
            if name in hidden and hidden != present:
                window["usable"][name][:] = False
            samples.sub_(median).mul_(gain).add_(median)
            samples.view(self.seconds, -1).mul_(window["usable"][name][:, None])


def _stretch(window: Window, seconds: int) -> None:
    """To another length, with its scoring."""
    own_seconds = len(window["stages"])
    nearest = ((torch.arange(seconds) + 0.5) * own_seconds / seconds).long()
    for name, samples in window["signals"].items():
        usable = window["usable"][name]
        by_second = samples.view(own_seconds, -1)
        by_second[~usable] = window["median"][name]
        length = seconds * by_second.shape[1]
        window["signals"][name] = interpolate(samples[None, None], length, mode="linear")[0, 0]
        window["usable"][name] = usable[nearest]
    window["stages"] = window["stages"][nearest]
    window["events"] = {kind: labels[nearest] for kind, labels in window["events"].items()}


class WindowsDataModule(LightningDataModule):
    """One of Lightning's epochs is `steps_per_epoch` steps. A resume needs only `global_step`."""

    def __init__(
        self,
        channels: Mapping[str, Channel],
        train: Sequence[StoredNight],
        validation: Sequence[StoredNight],
        plan: Pretraining,
        schedule: Schedule,
        machine: Machine,
    ) -> None:
        super().__init__()
        seconds = sum(night.entry.seconds for night in (*train, *validation))
        size = 2 * seconds * sum(channel.rate_hz for channel in channels.values())
        reader = WindowReader(channels, keeps_nights=size <= MAX_CACHE_BYTES)
        dropout = plan.encoder.channel_dropout
        self.train = RandomWindows(train, reader, schedule.window_s, plan.seed, dropout)
        self.validation = RandomWindows(validation, reader, schedule.window_s, plan.seed, None)
        self.batch_windows = schedule.batch_windows
        self.steps_per_epoch = schedule.steps_per_epoch
        self.machine = machine

    def train_dataloader(self) -> DataLoader[Window]:
        return ThreadedLoader(self.train, _RestOfEpoch(self), self._threads)

    def val_dataloader(self) -> DataLoader[Window]:
        pieces = [piece for step in range(VALIDATION_STEPS) for piece in self.pieces(step)]
        return ThreadedLoader(self.validation, pieces, self._threads)

    def pieces(self, step: int) -> list[Piece]:
        assert self.trainer
        ranks, rank = self.trainer.world_size, self.trainer.global_rank
        parts = np.array_split(range(self.batch_windows), ranks * self.machine.accumulate)
        return [Piece(step, places.tolist()) for places in parts[rank::ranks]]

    def _threads(self) -> int:
        assert self.trainer
        if self.machine.loader_workers is not None:
            return self.machine.loader_workers
        return 0 if self.trainer.strategy.root_device.type == "cpu" else 4


class _RestOfEpoch(torch.utils.data.Sampler[Piece]):
    def __init__(self, data: WindowsDataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Piece]:
        assert self.data.trainer
        first = self.data.trainer.global_step
        remaining = self.data.steps_per_epoch - first % self.data.steps_per_epoch
        for step in range(first, first + remaining):
            yield from self.data.pieces(step)
