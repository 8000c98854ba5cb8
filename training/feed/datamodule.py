"""The DataModule: it streams each rank's share of each step, reading nights ahead in threads.

Threads, not processes: decompressing and copying release the GIL, a batch is built once, straight
in pinned memory, and there is no fork for an open store or a remote file system to deadlock in.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningDataModule

from sominfer.errors import warn
from sominfer.featurize.night import Night
from sominfer.models.batch import Batch, Signal
from sominfer.models.bin.spec import SignalShape
from sominfer.models.padding import pad
from sominfer.prediction.feature_cache import FeatureCache, Features
from sominfer.progress import Progress
from sominfer.training.cluster.machine import Machine
from sominfer.training.feed.augment import augment, random_crop
from sominfer.training.feed.sampler import Positions, Sampler, share
from sominfer.training.settings import Training

# With a few rows an epoch is a single step, and validating that often would cost the most.
STEPS_PER_ROUND = 16
CALIBRATION_NIGHTS = 256
GPU_LOADER_WORKERS = 8

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    """Every row, encoded, with its night a call away. `shapes` is empty for a plain table.

    feature_cache: for an encoder that reads fixed features.
    """

    values: NDArray[np.float32]
    covariates: NDArray[np.float32]
    seconds: NDArray[np.int64]
    shapes: Mapping[str, SignalShape]
    night: Callable[[int], Night | None]
    name: Callable[[int], str]
    feature_cache: FeatureCache | None = None


class Place(NamedTuple):
    """Step `step` of the `steps` in an epoch, counting from 0."""

    epoch: int = 0
    step: int = 0
    steps: int = 1

    def following(self) -> "Place":
        if self.step + 1 == self.steps:
            return Place(self.epoch + 1)
        return self._replace(step=self.step + 1)


class Piece(NamedTuple):
    """What one rank computes at once.

    rows: positions in the data. With none, `batch` is a stand-in that keeps the rank in step.
    weight: each row's share of the step's loss.
    gaps: whether any label is missing, known here so that the device need not be asked.
    opens, closes: whether this is the rank's first, or last, piece of the step.
    """

    batch: Batch
    rows: Positions
    weight: float
    gaps: bool
    place: Place
    opens: bool
    closes: bool


class Stream:
    """An iterable that starts afresh at each pass."""

    def __init__(self, start: Callable[[], Iterator[Piece]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Piece]:
        return self.start()


class NightsDataModule(LightningDataModule):
    """One Lightning epoch is a round: the epochs between two validations, from `place` on."""

    def __init__(
        self,
        source: Source,
        train: Positions,
        validation: Positions,
        training: Training,
        seed: int,
        machine: Machine,
        warmup_epochs: int = 0,
        summaries: bool = False,
        parents: int = 0,
    ) -> None:
        super().__init__()
        self.source, self.seed, self.machine = source, seed, machine
        signals = bool(source.shapes)
        most = training.rows_per_step(len(train), signals)
        budget = 3600 * training.hours_per_step
        cropped = source.seconds[train].clip(0, training.crop_seconds)
        self.train = Sampler(train, cropped, most, budget, seed)
        most = most if signals else max(most, 2048)
        self.validation = Sampler(validation, source.seconds[validation], most, budget, seed)
        steps = len(self.train.shuffled(0))
        self.training = training.settled(
            len(train), steps, signals, warmup_epochs, summaries, parents
        )
        self.epochs: int = self.training.epochs or 1
        self.round_epochs = max(1, min(STEPS_PER_ROUND // steps, self.epochs // 10))
        self.warmup_epochs = warmup_epochs
        self.place = Place()
        self.rank, self.ranks, self.pinned, self.quiet = 0, 1, False, True

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.rank, self.ranks = self.trainer.global_rank, self.trainer.world_size
        self.pinned = self.trainer.strategy.root_device.type == "cuda"
        usual = int(np.median([len(step) for step in self.train.shuffled(0)]))
        if self.rank == 0 and usual < self.ranks:
            warn(
                f"A step holds about {usual} rows, so {self.ranks - usual} of {self.ranks} devices "
                "will be idle. Raise training.batch_rows and batch_hours, or use fewer devices."
            )

    def train_dataloader(self) -> Stream:
        return Stream(lambda: self._ahead(self._round(self.place)))

    def val_dataloader(self) -> Stream:
        steps = self.validation.in_order()
        return Stream(lambda: self._ahead(self._jobs(steps, None, 0)))

    def calibration_sample(self) -> Iterator[dict[str, Signal]]:
        """Some training nights, the same on every rank, in batches small enough for any host."""
        recorded = self.train.rows[self.train.seconds > 0]
        rows = np.random.default_rng(self.seed).permutation(recorded)
        # Every night must be described anyway, and a signal that few have is then not missed.
        rows = rows if self.source.feature_cache else rows[:CALIBRATION_NIGHTS]
        steps = Sampler(rows, self.source.seconds[rows], 32, 8 * 3600, 0).in_order()
        with Progress("Reading the nights", len(rows), "nights", quiet=self.quiet) as progress:
            batches = self._ahead(partial(self._signals, step, None) for step in steps)
            for step, signals in zip(steps, batches, strict=True):
                yield signals
                progress.advance(len(step))

    def whole_batches(self, rows: Positions) -> Iterator[Batch]:
        """These rows as validation would see them, the same on every rank."""
        for step in Sampler(rows, self.source.seconds[rows], 256, 8 * 3600, 0).in_order():
            yield self._batch(step, None)

    def _round(self, start: Place) -> Iterator[Callable[[], Piece]]:
        end = min((start.epoch // self.round_epochs + 1) * self.round_epochs, self.epochs)
        if start.epoch < self.warmup_epochs:
            end = min(end, self.warmup_epochs)
        for epoch in range(start.epoch, end):
            skipped = start.step if epoch == start.epoch else 0
            yield from self._jobs(self.train.shuffled(epoch), epoch, skipped)

    def _jobs(
        self, steps: list[Positions], epoch: int | None, skipped: int
    ) -> Iterator[Callable[[], Piece]]:
        """Without an epoch, these are validation steps."""
        pieces = self.machine.accumulate
        # One weight for the whole epoch: a long night in a small step counts as any other.
        weight = len(steps) / len(self.train.rows)

        def build(rows: Positions, step: int, piece: int) -> Piece:
            place = Place(epoch or 0, step, len(steps))
            batch = self._batch(rows, epoch)
            gaps = bool(np.isnan(batch.values.numpy()).any())
            return Piece(batch, rows, weight, gaps, place, piece == 0, piece == pieces - 1)

        for step in range(skipped, len(steps)):
            for piece, rows in enumerate(share(steps[step], self.rank, self.ranks, pieces)):
                yield partial(build, rows, step, piece)

    def _batch(self, rows: Positions, epoch: int | None) -> Batch:
        source = self.source
        shown = rows if len(rows) else self.train.rows[:1]
        arrays = [source.covariates[shown], source.values[shown], shown]
        signals = self._signals(rows, epoch) if source.shapes else {}
        tensors = [torch.from_numpy(array) for array in arrays]
        return Batch(signals, *(one.pin_memory() if self.pinned else one for one in tensors))

    def _signals(self, rows: Positions, epoch: int | None) -> dict[str, Signal]:
        if feature_cache := self.source.feature_cache:
            found = [self._features(feature_cache, row, epoch) for row in rows.tolist()]
            signals = feature_cache.extractor.stack(found or [feature_cache.extractor(None)])
            if not self.pinned:
                return signals
            return {k: Signal(*(part.pin_memory() for part in one)) for k, one in signals.items()}
        nights = [self._night(row, epoch) for row in rows.tolist()] or [None]
        return pad(nights, self.source.shapes, self.pinned)

    def _features(self, feature_cache: FeatureCache, row: int, epoch: int | None) -> Features:
        if epoch is None:
            return feature_cache[row]
        random, longest = self._random(row, epoch), self.training.crop_seconds
        if longest and self.source.seconds[row] > longest and (night := self.source.night(row)):
            features = feature_cache.extractor(random_crop(night, longest, random))
        else:
            features = feature_cache[row]
        return feature_cache.extractor.vary(features, self.training.modality_dropout, random)

    def _random(self, row: int, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, epoch, row, 1])

    def _night(self, row: int, epoch: int | None) -> Night | None:
        night = self.source.night(row)
        if night is None or epoch is None:
            return night
        return augment(night, self.training, self._random(row, epoch))

    def _ahead(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        """The jobs' results in order, with one in the making for each worker."""
        workers = self.machine.loader_workers
        if workers is None:
            workers = GPU_LOADER_WORKERS if self.pinned else 1
        # Cached features are stacked in Python, where a thread would only fight for the GIL.
        feature_cache = self.source.feature_cache
        ready = (
            feature_cache
            and feature_cache.is_kept
            and not (self.pinned or self.training.crop_seconds)
        )
        if ready or not (workers and self.source.shapes):
            yield from (job() for job in jobs)
            return
        # A new thread starts on GPU 0, where pinning memory would open a context for every rank.
        start = partial(torch.cuda.set_device, torch.cuda.current_device()) if self.pinned else None
        waiting: deque[Future[T]] = deque()
        with ThreadPoolExecutor(workers, "sominfer-loader", start) as pool:
            for job in jobs:
                waiting.append(pool.submit(job))
                if len(waiting) > workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
