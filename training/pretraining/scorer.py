"""From scored nights to a trained scorer, and its agreement with people whom it has not met."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sominfer.errors import SominferError, count
from sominfer.featurize.recipe import Recipe
from sominfer.models.encoders.waveform import SLOW_HZ
from sominfer.models.windows import Channel
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.recordings.channels import Channels, Lead
from sominfer.pipeline.recordings.waveforms import OTHER
from sominfer.pipeline.store.layout import Entry
from sominfer.prediction.saved.scorer import TrainedScorer
from sominfer.training.checkpoint import resumable_run
from sominfer.training.cluster.machine import Machine
from sominfer.training.experiment import Pretraining
from sominfer.training.pretraining.scoring_module import ScoringModule
from sominfer.training.pretraining.windows import WindowsDataModule
from sominfer.training.splits import hold_out
from sominfer.training.trainer import Job, Tracking
from sominfer.waveforms.agreement import agreement
from sominfer.waveforms.novelty import usual_of
from sominfer.waveforms.scorer import BREATHING_TYPES, Scorer, ScorerSpec
from sominfer.waveforms.targets import EVENT_GROUPS, RESPIRATORY_EVENT, scored_groups
from sominfer.waveforms.windows import StoredNight, channels_of, stored_nights

MOST_COMPARED_NIGHTS = 200
BREATHING = ("airflow", "abdomen", "thorax")


def scored_rows(data: Dataset, recipe: Recipe) -> Dataset:
    """The rows that have a waveform of these signals, and a scorer's stages or events."""

    def can_teach(entry: Entry | None) -> bool:
        if entry is None or not recipe.traces.keys() & entry.waveforms.keys():
            return False
        return entry.stages == "scorer" or bool(scored_groups(entry))

    return data.take(np.array([can_teach(entry) for entry in data.entries], bool))


class ScorerTraining:
    """Whatever is wrong with the settings is found here, before any training starts."""

    def __init__(self, data: Dataset, recipe: Recipe, plan: Pretraining, machine: Machine) -> None:
        self.data, self.recipe = data, recipe
        self.nights = [night for night in stored_nights(data) if night]
        kept, self.held = hold_out(data.people, plan.encoder.validation, 0, "validation")
        self.train = [self.nights[row] for row in kept]
        seconds = [night.entry.seconds for night in self.train]
        self.schedule = plan.encoder.schedule(seconds, plan.training.epochs)
        if self.schedule.batch_windows < machine.ranks * machine.accumulate:
            raise SominferError(
                f"encoder.batch_windows is {self.schedule.batch_windows}, too few to share among "
                f"{machine.ranks} devices with --accumulate {machine.accumulate}. Raise it."
            )
        self.settings = plan.encoder.model_dump(mode="json") | self.schedule._asdict()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(plan.seed)
            self.scorer = Scorer.build(self._spec(plan))
        self.job = self._job(plan, machine)

    @contextmanager
    def run(self, tracking: Tracking, identity: dict[str, Any]) -> Iterator[TrainedScorer | None]:
        """None on every rank but the one that saves it. The checkpoint outlasts the block."""
        own = {"channels": list(self.scorer.spec.channels), "held": self.held.tolist()}
        with resumable_run(self.job, tracking, identity | own) as is_first_rank:
            yield self._outcome() if is_first_rank else None

    def _spec(self, plan: Pretraining) -> ScorerSpec:
        groups = {group for night in self.train for group in scored_groups(night.entry)}
        return ScorerSpec(
            channels=_channels(self.train, self.recipe, plan, self.data.origin),
            size=plan.encoder.size,
            module=plan.encoder.module,
            arguments=plan.encoder.arguments,
            window_s=self.schedule.window_s,
            stages=any(night.entry.stages == "scorer" for night in self.train),
            events=[group for group in EVENT_GROUPS if group in groups],
            by_minute=RESPIRATORY_EVENT in groups and groups.isdisjoint(BREATHING_TYPES),
        )

    def _job(self, plan: Pretraining, machine: Machine) -> Job:
        validation = [self.nights[row] for row in self.held]
        feed = WindowsDataModule(
            self.scorer.spec.channels, self.train, validation, plan, self.schedule, machine
        )
        if machine.checkpoints:
            machine = machine._replace(checkpoints=machine.checkpoints / "waveforms")
        return Job(
            module=ScoringModule(self.scorer.network, plan.encoder, self.schedule, plan.seed),
            data=feed,
            machine=machine,
            epochs=self.schedule.epochs,
            steps_per_epoch=self.schedule.steps_per_epoch,
            validate_every=1 if validation else None,
            callbacks=[],
            has_signals=True,
            batch_limit=f"encoder.batch_windows ({self.schedule.batch_windows})",
        )

    def _outcome(self) -> TrainedScorer:
        scorer = self.scorer
        scorer.spec = scorer.spec.model_copy(update={"usual": usual_of(scorer, self.train)})
        compared = self.held[:MOST_COMPARED_NIGHTS]
        found = agreement(scorer, [self.nights[row] for row in compared])
        held_out = count(len(compared), "held-out recording")
        if self.data.names_people:
            people = len(set(self.data.people[compared]))
            held_out += " of one person" if people == 1 else f" of {people:,} people"
        roles = [
            self.recipe.role_of(name) for name in self.recipe.traces if name in scorer.spec.channels
        ]
        leads = _leads(self.train, roles)
        return TrainedScorer(scorer, leads, self.settings, found, held_out)


def _leads(nights: Sequence[StoredNight], roles: Sequence[str]) -> Channels:
    """For each role, the leads of each store in turn."""
    leads: dict[str, tuple[Lead, ...]] = dict.fromkeys(roles, ())
    for store in dict.fromkeys(night.store for night in nights):
        for role in leads:
            leads[role] = tuple(dict.fromkeys(leads[role] + store.channels.root.get(role, ())))
    return Channels.model_construct(leads)


def _channels(
    nights: Sequence[StoredNight], recipe: Recipe, plan: Pretraining, origin: str
) -> dict[str, Channel]:
    """The leads of the chosen signals. Unless signals were named, every other channel too."""
    names = {
        name
        for night in nights
        for name, saved in night.entry.waveforms.items()
        if name in recipe.traces or (saved["kind"] == OTHER and not plan.modalities)
    }
    channels = channels_of(nights, origin, sorted(names))
    for name, channel in channels.items():
        if channel.kind in BREATHING and not plan.encoder.module:
            channels[name] = channel._replace(rate_hz=min(channel.rate_hz, SLOW_HZ))
    return channels
