"""From data and a plan to a trained model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback

from sominfer import __version__
from sominfer.errors import SominferError, listing, warn
from sominfer.models.loss import subset_masks
from sominfer.pipeline.cohort.dataset import Dataset, as_dataset
from sominfer.prediction.predictor import Predictor, load
from sominfer.settings import validate
from sominfer.tables.names import origin_of
from sominfer.training import record
from sominfer.training.checkpoint import Checkpoint, Checkpointing
from sominfer.training.datamodule import NightsDataModule, Source
from sominfer.training.experiment import Plan
from sominfer.training.module import BINModule
from sominfer.training.progress import Display, Logs
from sominfer.training.sampler import Positions
from sominfer.training.settings import Machine
from sominfer.training.splits import hold_out
from sominfer.training.trainer import run
from sominfer.variables.schema import Declared, Schema

ONE_DEVICE = Machine()
VALIDATION_SHARE = 0.15
SMALL_TABLE_ROWS = 1000


def fit(
    data: pd.DataFrame | Dataset,
    variables: Sequence[Declared],
    covariates: Sequence[Declared] = (),
    seed: int = 0,
    *,
    progress: bool = True,
    **settings: Any,
) -> Predictor:
    """Train one model that infers any of `variables` from the others, and from any recordings.

    covariates: columns that are always given, and never inferred.
    progress: show how far a long run has come, on stderr.
    settings: an experiment's other keys, such as `training={"epochs": 50}` or `cbin=True`.

    No test rows are set aside, and no file is written. It uses one GPU if the data has signals.
    """
    given = {"variables": variables, "covariates": covariates, "seed": seed, **settings}
    for key in ("variables", "covariates", "modalities"):
        if isinstance(given.get(key), str):
            given[key] = [given[key]]
    plan = validate(Plan, given, "fit")
    if plan.split.test_cohorts or ("test" in plan.split.model_fields_set and plan.split.test):
        raise SominferError("fit: sets no test rows aside. Leave them out of the data instead.")
    return fit_plan(data, plan, quiet=not progress)


def fit_plan(
    data: pd.DataFrame | Dataset,
    plan: Plan,
    machine: Machine = ONE_DEVICE,
    *,
    quiet: bool = False,
    split: tuple[Positions, Positions] | None = None,
    deliver: Callable[[Predictor], None] | None = None,
) -> Predictor:
    """Train on all of `data`, or with `split` on its first positions; the second are test rows.

    deliver: called with the model on one rank only. The checkpoint is kept until it returns.
    """
    data, plan = as_dataset(data), plan.plan
    used, test = split or (np.arange(len(data)), np.arange(0))
    seen = data.take(used)
    model = _untrained(seen, plan)
    source = _source(seen, model)
    train, validation = _train_and_validation(seen, source, plan)
    warmup = plan.cbin.warmup_epochs if plan.cbin else 0
    feed = NightsDataModule(source, train, validation, plan.training, plan.seed, machine, warmup)
    module = BINModule(model.network, feed, plan.cbin, _subsets(model.schema, plan))
    model.training = {"plan": plan.model_dump(mode="json"), "settings": asdict(feed.training)}
    splits = {"train": used[train], "validation": used[validation], "test": test}
    record.describe_data(model, data, splits)

    callbacks: list[Callback] = [] if quiet else [Display()]
    checkpoint = machine.checkpoints and Checkpoint(machine.checkpoints, _identity(model, plan))
    if checkpoint:
        callbacks.append(Checkpointing(checkpoint, machine.checkpoint_seconds))
    if machine.logs:
        callbacks.append(Logs(machine.logs))
    first_rank = run(module, callbacks)

    model.training["history"] = module.progress.history
    model.training["kept_epoch"] = module.progress.best_epoch or feed.place.epoch
    if first_rank and deliver:
        deliver(model)
    if first_rank and checkpoint:
        checkpoint.remove()
    return model


def _untrained(data: Dataset, plan: Plan) -> Predictor:
    schema = Schema.fit(data.table, plan.variables, plan.covariates, plan.graph)
    architecture, modalities, donor = plan.model.settled(len(data)), _modalities(data, plan), None
    if plan.frozen_encoder and modalities:
        donor = _donor(plan.frozen_encoder, data, modalities)
        theirs = donor.architecture
        architecture = replace(
            architecture, encoder=theirs.encoder, encoder_width=theirs.encoder_width
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        modalities = _with(donor, modalities, plan)
        model = Predictor.build(schema, architecture, data.recipe, data.channels, modalities)
    if donor and (encoder := model.network.encoder) and donor.network.encoder:
        # Not strict, because the plan may leave some of the donor's modalities out.
        encoder.load_state_dict(donor.network.encoder.state_dict(), strict=False)
        encoder.requires_grad_(False)
    return model


def _modalities(data: Dataset, plan: Plan) -> list[str]:
    if plan.modalities is None or not data.has_signals:
        return list(data.modalities)
    if absent := [name for name in plan.modalities if name not in data.modalities]:
        raise SominferError(
            f"modalities: no training recording has {listing(absent)}. Remove it, or run "
            f"`sominfer check` to see why. The recordings have: {listing(data.modalities)}."
        )
    return list(plan.modalities)


def _with(donor: Predictor | None, modalities: list[str], plan: Plan) -> list[str]:
    if donor is None:
        return modalities
    if unread := [name for name in modalities if name not in donor.modalities]:
        warn(f"{plan.frozen_encoder}: its encoder was not trained on {listing(unread)}: not used.")
    return [name for name in modalities if name in donor.modalities]


def _donor(folder: str, data: Dataset, modalities: list[str]) -> Predictor:
    donor = load(Path(folder))
    if not set(donor.modalities) & set(modalities):
        raise SominferError(
            f"frozen_encoder: {folder} was not trained on any of {listing(modalities)}. "
            "Name a model that was."
        )
    if donor.recipe != data.recipe:
        raise SominferError(
            f"frozen_encoder: {folder} was trained on another feature recipe than this store's. "
            "Ingest the recordings with that model's recipe."
        )
    return donor


def _source(data: Dataset, model: Predictor) -> Source:
    def name(row: int) -> str:
        return str(data.ids[row] or f"row {data.table.index[row]}")

    return Source(
        values=model.schema.encode(data.table),
        covariates=model.schema.encode_covariates(data.table),
        seconds=data.seconds if model.shapes else np.zeros(len(data), np.int64),
        shapes=model.shapes,
        night=lambda row: data.night(row, model.modalities),
        name=name,
    )


def _train_and_validation(data: Dataset, source: Source, plan: Plan) -> tuple[Positions, Positions]:
    """A row with no known variable teaches nothing, and is in neither."""
    rows = np.flatnonzero(~np.isnan(source.values).all(1))
    if len(rows) < 2:
        raise SominferError(f"{origin_of(data.table)}: training needs at least 2 labelled rows.")
    share = plan.split.validation
    if share is None:
        # The penalty alone holds a narrow table in check, but not an encoder or a wide embedding.
        narrow = not source.shapes and 5 * source.covariates.shape[1] <= len(rows)
        share = 0 if narrow and len(rows) < SMALL_TABLE_ROWS else VALIDATION_SHARE
    train, validation = hold_out(data.people[rows], share, plan.seed, "validation")
    return rows[train], rows[validation]


def _subsets(schema: Schema, plan: Plan) -> torch.Tensor | None:
    if not (plan.cbin and plan.cbin.subsets):
        return None
    try:
        positions = [schema.positions(names) for names in plan.cbin.subsets]
    except SominferError as error:
        raise SominferError(f"cbin.subsets: {error}") from None
    return subset_masks(positions, len(schema.names))


def _identity(model: Predictor, plan: Plan) -> dict[str, Any]:
    """What must be the same for a checkpoint to be this run's. No path and no machine is in it."""
    frozen = hashlib.sha256()
    if plan.frozen_encoder and model.network.encoder:
        for weight in model.network.encoder.state_dict().values():
            frozen.update(weight.numpy().tobytes())
    return {
        **model.training["plan"],
        "training": model.training["settings"],
        "frozen_encoder": frozen.hexdigest(),
        "data": model.training["hashes"],
        "sominfer version": __version__,
    }
