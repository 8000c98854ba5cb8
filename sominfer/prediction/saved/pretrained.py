"""An encoder that another training may start from: a pretrained one, or a trained model's."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel, ConfigDict, JsonValue

from sominfer.errors import SominferError
from sominfer.featurize.recipe import Recipe
from sominfer.models.encoders.base import Encoder
from sominfer.models.encoders.summary import SummaryEncoder
from sominfer.prediction.model import Model, signal_input
from sominfer.prediction.record import Round
from sominfer.prediction.saved.manifest import MANIFEST, PRETRAINING, SCORER, read_manifest
from sominfer.prediction.saved.saving import load_model, read_model, write_model
from sominfer.prediction.saved.scorer import PREFIX, TrainedScorer
from sominfer.prediction.saved.untrusted import Allowance
from sominfer.waveforms.agreement import agreement_lines


class PretrainingRecord(BaseModel):
    """The `pretraining` block of model.json.

    recordings: hashes of their features. stores: where they were, as seen from the folder.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: int
    plan: dict[str, JsonValue]
    settings: dict[str, float | int | None]
    recordings: list[str]
    stores: list[str] = []
    simulated: bool
    history: list[Round] = []
    kept_epoch: int = 0


class PretrainedEncoder(NamedTuple):
    """name, width: as `model.encoder` and `model.encoder_width`. recordings: those it has met.

    window, traces: as a `Model` has them.
    """

    encoder: Encoder | None
    name: str
    width: int
    recipe: Recipe
    recordings: list[str]
    window: str
    traces: list[str]


def as_pretrained(model: Model) -> PretrainedEncoder:
    shape, seen = model.architecture, model.record.recordings
    met = [*seen.get("train", ()), *seen.get("validation", ()), *model.record.pretrained_on]
    kind = shape.encoder, shape.encoder_width
    return PretrainedEncoder(
        model.network.encoder, *kind, model.recipe, met, model.window, model.traces
    )


def new_encoder(recipe: Recipe, width: int) -> SummaryEncoder:
    return SummaryEncoder({kind.name: signal_input(kind) for kind in recipe.kinds}, width)


def save_encoder(
    folder: Path,
    encoder: SummaryEncoder,
    recipe: Recipe,
    record: PretrainingRecord,
    scorer: TrainedScorer | None,
    overwrite: bool,
) -> None:
    description = {
        "modalities": list(recipe.signals),
        "signals": recipe.rows(),
        "recipe": recipe.blocks(),
        PRETRAINING: record.model_dump(mode="json"),
    }
    kind = "simulated recordings" if record.simulated else "recordings"
    card = (
        f"# Pretrained encoder\n\nsominfer learnt it from {len(record.recordings):,} {kind}. Name "
        "this folder as an experiment's `pretrained_encoder` or `frozen_encoder`.\n"
    )
    weights = encoder.state_dict()
    validation = ""
    if scorer:
        description[SCORER] = scorer.block()
        weights |= scorer.weights()
        card += "\n`sominfer score` gives a new night its stages or events with it.\n"
    if scorer and scorer.agreement:
        validation = json.dumps({"agreement": scorer.agreement}, indent=1) + "\n"
        lines = "\n".join(agreement_lines(scorer.agreement))
        card += f"\nIts agreement with the scorer, on {scorer.held_out}:\n\n```\n{lines}\n```\n"
    write_model(folder, overwrite, description, weights, card, validation)


def load_pretrained(folder: Path) -> PretrainedEncoder:
    if PRETRAINING not in read_manifest(folder):
        return as_pretrained(load_model(folder))
    saved, weights, _ = read_model(folder)
    weights = {name: one for name, one in weights.items() if not name.startswith(PREFIX)}
    try:
        record = PretrainingRecord.model_validate(saved[PRETRAINING])
        recipe = Recipe.from_saved(saved["recipe"], saved["signals"], folder / MANIFEST)
        recipe = recipe.only(saved["modalities"])
        with torch.random.fork_rng(devices=[]), Allowance(sum(w.numel() for w in weights.values())):
            encoder = new_encoder(recipe, record.width)
        encoder.load_state_dict(weights)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise SominferError(
            f"{folder / MANIFEST}: does not describe these weights ({error}). "
            "Restore the file as it was saved."
        ) from error
    reading = str(record.plan["window"]), list(recipe.traces)
    return PretrainedEncoder(encoder, "summary", record.width, recipe, record.recordings, *reading)
