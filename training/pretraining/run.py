"""From stores to a pretrained encoder's folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from sominfer import __version__
from sominfer.errors import SominferError, listing
from sominfer.files import check_folder
from sominfer.models.pretext import Pretext
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.pool import all_nights
from sominfer.prediction.feature_cache import feature_cache_for
from sominfer.prediction.saved.data_source import absolute, portable
from sominfer.prediction.saved.manifest import MODEL_FOLDER, refuse_trained_model
from sominfer.prediction.saved.pretrained import PretrainingRecord, new_encoder, save_encoder
from sominfer.prediction.saved.scorer import TrainedScorer
from sominfer.settings import validate
from sominfer.training.checkpoint import resumable_run
from sominfer.training.cluster.machine import Machine, one_device
from sominfer.training.experiment import Pretraining
from sominfer.training.feed.datamodule import NightsDataModule
from sominfer.training.feed.dataset import Source
from sominfer.training.pretraining.module import PretrainingModule, with_defaults
from sominfer.training.pretraining.scorer import ScorerTraining, scored_rows
from sominfer.training.splits import hold_out
from sominfer.training.tracking import OneOrMany, refuse_writing_in, tracking_for
from sominfer.training.trainer import Tracking

Place = str | PathLike[str]
VALIDATION_FRACTION = 0.05


def pretrain(
    stores: Place | Sequence[Place] | Dataset,
    out: Place,
    *,
    modalities: Sequence[str] | None = None,
    window: Literal["sleep", "recording"] = "sleep",
    encoder_width: int = 64,
    size: Literal["tiny", "small", "base", "large"] | None = None,
    encoder: dict[str, Any] | None = None,
    training: dict[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
    logger: OneOrMany = None,
    callbacks: OneOrMany = None,
    overwrite: bool = False,
) -> Path:
    """Learn an encoder from recordings, and from whatever stages and events they have.

    Parameters
    ----------
    stores : path, list of paths, or Dataset
        Stores or cohort YAMLs, of which every recording is used; or only a Dataset's recordings.
    out : path
        The encoder's folder, new or empty.
    modalities : list of str, optional
        The signals to read. By default, all that are stored.
    window : {"sleep", "recording"}
        The part of each recording that is read.
    encoder_width : int
        The length of what it learns of a night.
    size : {"tiny", "small", "base", "large"}, optional
        Of the encoder of waveforms. By default tiny, which suits a laptop.
    encoder : dict, optional
        Its other settings, such as ``{"steps": 2000, "learning_rate": 0.001}``.
    training : dict, optional
        As in an experiment, such as ``{"epochs": 50}``.
    seed : int
        Every random draw follows from it.
    progress : bool
        Show how far a long run has come, on stderr.
    logger, callbacks : object, class name, dict, or a list of them, optional
        Lightning's loggers and callbacks, as for `fit`.
    overwrite : bool
        Replace an earlier encoder in `out`.

    Returns
    -------
    pathlib.Path
        `out`, to be given to `score`, or to `fit` as `pretrained_encoder` or `frozen_encoder`.

    Examples
    --------
    >>> encoder = si.pretrain("nights.zarr", "encoder", modalities=["eeg"], training={"epochs": 2})
    >>> people = si.Dataset(pd.read_csv("labels.csv"), "nights.zarr", id="id")
    >>> si.fit(people, ["pain"], pretrained_encoder=encoder, training={"epochs": 2})
    <sominfer model of pain; signals: eeg>
    """
    if isinstance(stores, str | PathLike):
        stores = [stores]
    if isinstance(modalities, str):
        modalities = [modalities]
    given = {
        "pretrain_on": [] if isinstance(stores, Dataset) else [fspath(one) for one in stores],
        "modalities": modalities,
        "window": window,
        "encoder_width": encoder_width,
        "encoder": (encoder or {}) | ({"size": size} if size else {}),
        "training": training or {},
        "seed": seed,
    }
    plan = validate(Pretraining, given, "pretrain")
    tracking = tracking_for(logger, callbacks, "pretrain", progress=progress)
    data = stores if isinstance(stores, Dataset) else all_nights(plan.pretrain_on, with_people=True)
    run_pretraining(data, plan, Path(out), one_device(), tracking, overwrite)
    return Path(out)


def run_pretraining(
    data: Dataset,
    plan: Pretraining,
    out: Path,
    machine: Machine,
    tracking: Tracking,
    overwrite: bool,
) -> tuple[PretrainingRecord, TrainedScorer | None] | None:
    """What was learnt, on the rank that saved the encoder."""
    refuse_trained_model(out)
    check_folder(out, MODEL_FOLDER, overwrite, plan.pretrain_on)
    refuse_writing_in(out, tracking)
    data = data.take(data.seconds > 0)
    if len(data) < 2:
        raise SominferError(f"{data.origin}: pretraining needs at least 2 recordings.")
    if absent := [name for name in plan.modalities or () if name not in data.modalities]:
        raise SominferError(
            f"modalities: no recording has {listing(absent)}. They have {listing(data.modalities)}."
        )
    recipe = data.recipe.only(plan.modalities or data.modalities)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        model = Pretext(new_encoder(recipe, plan.encoder_width), plan.encoder_width)
    source = _source(data, model, plan.window)
    rows = hold_out(data.people, VALIDATION_FRACTION, plan.seed, "validation")
    feed = NightsDataModule(source, *rows, with_defaults(plan.training), plan.seed, machine)
    local = [one for one in plan.pretrain_on if "://" not in one]
    record = PretrainingRecord(
        width=plan.encoder_width,
        plan=plan.model_dump(mode="json", exclude={"pretrain_on"}),
        settings=asdict(feed.training),
        recordings=sorted({entry.signal_hash for entry in data.entries if entry}),
        stores=[portable(absolute(one), absolute(out)) for one in local],
        simulated=data.simulated,
    )
    module = PretrainingModule(model, feed)
    identity = {**record.plan, "data": data.fingerprint["signals"], "sominfer": __version__}
    scored = scored_rows(data, recipe)
    # A logger or a callback follows one training, and that of the waveforms is the long one.
    own_tracking = Tracking(progress=tracking.progress) if len(scored) else tracking
    scoring = ScorerTraining(scored, recipe, plan, machine) if len(scored) else None
    with ExitStack() as runs:
        is_first_rank = runs.enter_context(resumable_run(module.job(), own_tracking, identity))
        record = record.model_copy(update=module.outcome())
        scorer = runs.enter_context(scoring.run(tracking, identity)) if scoring else None
        if not is_first_rank:
            return None
        save_encoder(out, model.encoder, recipe, record, scorer, overwrite)
    return record, scorer


def _source(data: Dataset, model: Pretext, window: str) -> Source:
    cache = feature_cache_for(data, model.encoder, window)
    assert cache is not None
    no_columns = np.empty((len(data), 0), np.float32)
    return Source(
        values=no_columns,
        covariates=no_columns,
        seconds=data.seconds,
        shapes={name: one.shape for name, one in model.encoder.summariser.inputs.items()},
        night=cache.night,
        name=lambda row: data.ids[row],
        feature_cache=cache,
    )
