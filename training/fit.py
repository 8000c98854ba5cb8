"""From data and a plan to a trained model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
import torch

from sominfer import __version__
from sominfer.errors import SominferError, listing, warn
from sominfer.featurize.signals import PAPER
from sominfer.models.encoders.build import BUILT_IN
from sominfer.models.loss import subset_masks
from sominfer.pipeline.cohort.dataset import Dataset, as_dataset
from sominfer.pipeline.cohort.people import warn_of_repeated_people
from sominfer.pipeline.values.findings import looked_at
from sominfer.prediction.described import described_nights
from sominfer.prediction.model import Model
from sominfer.prediction.predictor import Predictor
from sominfer.prediction.record import Split, TrainingRecord
from sominfer.prediction.saved.donor import Donor, load_donor
from sominfer.prediction.saved.saving import packed_weights
from sominfer.settings import validate
from sominfer.training import record
from sominfer.training.cluster.machine import one_device
from sominfer.training.experiment import Plan
from sominfer.training.feed.datamodule import NightsDataModule, Source
from sominfer.training.feed.sampler import Positions
from sominfer.training.module import BINModule
from sominfer.training.options import Options
from sominfer.training.settings import Machine
from sominfer.training.splits import hold_out
from sominfer.training.trainer import resumable_run
from sominfer.variables.schema import Declared, Schema

VALIDATION_FRACTION = 0.15
SMALL_TABLE_ROWS = 1000


class Validation(NamedTuple):
    """The rows that stopped a training, and the fold of the linear path that held each out."""

    data: Dataset
    folds: torch.Tensor


def fit(
    data: pd.DataFrame | Dataset,
    variables: Sequence[Declared],
    covariates: Sequence[Declared] = (),
    seed: int = 0,
    *,
    progress: bool = True,
    **settings: Unpack[Options],
) -> Predictor:
    """Train one model that infers any of the variables from the others, and from any recordings.

    No test rows are set aside, and no file is written. It uses one GPU if the data has signals,
    and follows SOMINFER_ACCELERATOR, SOMINFER_PRECISION and the other settings of one device.

    Parameters
    ----------
    data : DataFrame or Dataset
        The rows to learn from. Any cell may be empty.
    variables : list of str or dict
        The columns to infer: names, or declarations like ``{"name": "ahi", "kind": "positive"}``.
    covariates : list of str or dict
        Columns that are always given, and never inferred.
    seed : int
        Every random draw follows from it.
    progress : bool
        Show how far a long run has come, on stderr.
    **settings
        An experiment's other keys, such as ``training={"epochs": 50}`` or ``cbin=True``.

    Returns
    -------
    Predictor

    Examples
    --------
    >>> people = si.Dataset(pd.read_csv("labels.csv"), "nights.zarr", id="id")
    >>> si.fit(people, ["energy", "pain"], ["age"], modalities=["eeg"], training={"epochs": 2})
    <sominfer model of energy, pain; signals: eeg>
    """
    given: dict[str, object] = {"variables": variables, "covariates": covariates, "seed": seed}
    given |= settings
    for key in ("variables", "covariates", "modalities"):
        if isinstance(given.get(key), str):
            given[key] = [given[key]]
    for key in ("pretrained_encoder", "frozen_encoder"):
        if given.get(key):
            given[key] = str(given[key])
    plan = validate(Plan, given, "fit")
    if plan.split.test_cohorts or ("test" in plan.split.model_fields_set and plan.split.test):
        raise SominferError("fit: sets no test rows aside. Leave them out of the data instead.")
    data = as_dataset(data)
    how = data.cohorts[0].table_format
    if how.person is None:
        warn_of_repeated_people(data.table, how.id, data.origin)
    data = looked_at(data, (*plan.variables, *plan.covariates))
    return Predictor(fit_plan(data, plan, quiet=not progress))


def fit_plan(
    data: pd.DataFrame | Dataset,
    plan: Plan,
    machine: Machine | None = None,
    *,
    quiet: bool = False,
    split: tuple[Positions, Positions] | None = None,
    deliver: Callable[[Model, Validation], None] | None = None,
) -> Model:
    """Train on all of `data`, or with `split` on its first positions; the second are test rows.

    deliver: called with the model on one rank only. The checkpoint is kept until it returns.
    """
    data, plan, machine = as_dataset(data), plan.plan, machine or one_device()
    used, test = split or (np.arange(len(data)), np.arange(0))
    seen = data.take(used)
    model = _untrained(seen, plan)
    source = _source(seen, model, plan.window)
    train, validation = _train_and_validation(seen, source, plan)
    warmup = plan.cbin.warmup_epochs if plan.cbin else 0
    summaries = model.network.has_summaries
    parents = max(map(len, model.schema.parents))
    feed = NightsDataModule(
        source, train, validation, plan.training, plan.seed, machine, warmup, summaries, parents
    )
    feed.quiet = quiet
    module = BINModule(model.network, feed, plan.cbin, _subsets(model.schema, plan), seen.people)
    splits: dict[Split, Positions] = {
        "train": used[train],
        "validation": used[validation],
        "test": test,
    }
    started = record.start_record(model.schema, data, splits, plan, feed.training)
    model.record = started.model_copy(update={"pretrained_on": model.record.pretrained_on})
    with resumable_run(module, _identity(model, plan)) as first_rank:
        model.record = model.record.model_copy(update=module.outcome())
        if first_rank and deliver:
            deliver(model, Validation(seen.take(validation), module.folds[validation]))
    return model


def _untrained(data: Dataset, plan: Plan) -> Model:
    schema = plan.schema_of(data)
    covariates = schema.covariate_width - len(schema.gap_flags)
    architecture = plan.model.settled(len(data), covariates, len(set(data.people)))
    modalities = _modalities(data, plan)
    donor = _donor(plan.donor, data, modalities) if plan.donor and modalities else None
    architecture = replace(architecture, pretrained=donor is not None)
    if donor:
        architecture = replace(architecture, encoder=donor.name, encoder_width=donor.width)
        if unread := [name for name in modalities if name not in donor.recipe.signals]:
            warn(f"{plan.donor}: its encoder was not trained on {listing(unread)}: not used.")
        modalities = [name for name in modalities if name not in unread]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        model = Model.build(schema, architecture, data.recipe.only(modalities))
    if donor and donor.encoder and (encoder := model.network.encoder):
        encoder.adopt(donor.encoder)
        if plan.frozen_encoder:
            encoder.requires_grad_(False)
        model.record = TrainingRecord(pretrained_on=sorted(set(donor.recordings)))
    return model


def _modalities(data: Dataset, plan: Plan) -> list[str]:
    if plan.modalities is None or not data.has_signals:
        # A user's own encoder is given no signal beyond the paper's unless that is asked for.
        papers = [name for name in data.modalities if name in PAPER]
        return papers if papers and plan.model.encoder not in BUILT_IN else list(data.modalities)
    if absent := [name for name in plan.modalities if name not in data.modalities]:
        raise SominferError(
            f"modalities: no training recording has {listing(absent)}. Remove it, or run "
            f"`sominfer check` to see why. The recordings have: {listing(data.modalities)}."
        )
    return list(plan.modalities)


def _donor(folder: str, data: Dataset, modalities: list[str]) -> Donor:
    donor = load_donor(Path(folder))
    if not set(donor.recipe.signals) & set(modalities):
        raise SominferError(
            f"{folder}: its encoder was not trained on any of {listing(modalities)}. "
            "Name one that was."
        )
    if data.differences(donor.recipe.only(modalities)):
        raise SominferError(
            f"{folder}: its encoder was trained on another feature recipe than this store's. "
            "Ingest the recordings with that recipe."
        )
    return donor


def _source(data: Dataset, model: Model, window: str) -> Source:
    def name(row: int) -> str:
        return str(data.ids[row] or f"row {data.table.index[row]}")

    return Source(
        values=model.schema.encode(data.table, data.origin),
        covariates=model.schema.encode_covariates(data.table, origin=data.origin),
        seconds=data.seconds if model.shapes else np.zeros(len(data), np.int64),
        shapes=model.shapes,
        night=lambda row: data.night(row, model.modalities, window),
        name=name,
        described=described_nights(data, model.network.encoder, window),
    )


def _train_and_validation(data: Dataset, source: Source, plan: Plan) -> tuple[Positions, Positions]:
    """A row with no known variable teaches nothing, and is in neither."""
    rows = np.flatnonzero(~np.isnan(source.values).all(1))
    if len(rows) < 2:
        raise SominferError(f"{data.origin}: training needs at least 2 labelled rows.")
    fraction = plan.split.validation
    if fraction is None:
        # The penalty alone holds a narrow table in check, but not an encoder or a wide embedding.
        narrow = not source.shapes and 5 * source.covariates.shape[1] <= len(rows)
        fraction = 0 if narrow and len(rows) < SMALL_TABLE_ROWS else VALIDATION_FRACTION
    train, validation = hold_out(data.people[rows], fraction, plan.seed, "validation")
    return rows[train], rows[validation]


def _subsets(schema: Schema, plan: Plan) -> torch.Tensor | None:
    if not (plan.cbin and plan.cbin.subsets):
        return None
    try:
        positions = [schema.positions(names) for names in plan.cbin.subsets]
    except SominferError as error:
        raise SominferError(f"cbin.subsets: {error}") from None
    return subset_masks(positions, len(schema.names))


def _identity(model: Model, plan: Plan) -> dict[str, Any]:
    """What must be the same for a checkpoint to be this run's. No path and no machine is in it."""
    encoder = model.network.encoder
    # Packing also refuses, before any training, an encoder that could not be saved after it.
    weights = packed_weights(encoder.state_dict() if encoder else {})
    return {
        **model.record.plan,
        "training": model.record.settings,
        "frozen_encoder": bool(plan.frozen_encoder),
        "pretrained_encoder": hashlib.sha256(weights if plan.donor else b"").hexdigest(),
        "data": model.record.hashes,
        "sominfer version": __version__,
    }
