"""The model folder: safetensors weights, JSON and a model card. Nothing in it is a pickle."""

import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import torch as safetensors
from torch import Tensor

from sominfer import __version__
from sominfer.errors import SominferError
from sominfer.featurize.recipe import Recipe
from sominfer.models.encoders.base import PlugIn
from sominfer.models.spec import Architecture
from sominfer.prediction.model import Model
from sominfer.prediction.record import TrainingRecord
from sominfer.variables.schema import Schema

FORMAT = 2
MANIFEST, WEIGHTS, CARD = "model.json", "weights.safetensors", "README.md"


def check_destination(folder: Path) -> None:
    """Refuse a place that holds anything but a model, or what a cut-off save left of one."""
    if folder.is_dir():
        if all(file.name.endswith(".partial") for file in folder.iterdir()):
            return
        try:
            _manifest(folder)
            return
        except SominferError:
            pass
    if folder.exists():
        raise SominferError(
            f"{folder}: exists and is not a sominfer model, so it is left alone. "
            "Name a new folder, or an empty one."
        )


def save_model(model: Model, folder: Path) -> None:
    description = {
        "schema": model.schema.model_dump(mode="json"),
        "architecture": asdict(model.architecture),
        "modalities": model.modalities,
        "signals": model.recipe.rows(),
        "recipe": model.recipe.blocks(),
        "training": model.record.model_dump(mode="json"),
    }
    write_model(folder, description, model.network.state_dict(), model.card)


def load_model(folder: Path) -> Model:
    saved, weights, card = read_model(folder)
    try:
        recipe = Recipe.from_saved(saved["recipe"] or {}, saved.get("signals"), folder / MANIFEST)
        shape = saved["architecture"]
        with torch.random.fork_rng(devices=[]):
            model = Model.build(
                Schema.model_validate(saved["schema"]),
                Architecture(**shape | {"hidden": tuple(shape["hidden"])}),
                recipe.only(saved["modalities"]),
            )
        if saved["sominfer_model"] == 1:
            model.record = TrainingRecord.from_format_1(saved["training"], saved["channels"])
            if isinstance(model.network.encoder, PlugIn):  # it was saved without its wrapper
                weights = {
                    re.sub(r"^encoder\.", "encoder.module.", k): w for k, w in weights.items()
                }
        else:
            model.record = TrainingRecord.model_validate(saved["training"])
        model.network.load_state_dict(weights)
    except SominferError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise SominferError(
            f"{folder / MANIFEST}: does not describe these weights ({error}). "
            "Restore the file as it was saved."
        ) from error
    model.card = card
    model.network.eval()
    return model


def write_model(
    folder: Path, description: dict[str, Any], weights: dict[str, Tensor], card: str
) -> None:
    """Write every file aside, then rename them. Other files in the folder stay."""
    check_destination(folder)
    packed = safetensors.save({name: w.detach().cpu().contiguous() for name, w in weights.items()})
    manifest = {
        "sominfer_model": FORMAT,
        "written_by": __version__,
        "weights_sha256": hashlib.sha256(packed).hexdigest(),
        **description,
    }
    files = {
        MANIFEST: json.dumps(manifest, indent=1).encode(),
        WEIGHTS: packed,
        CARD: card.encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.partial").write_bytes(content)
    for name in files:
        (folder / f"{name}.partial").replace(folder / name)


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor], str]:
    """What `write_model` was given."""
    manifest = _manifest(folder)
    if manifest["sominfer_model"] > FORMAT:
        raise SominferError(
            f"{folder}: has model format {manifest['sominfer_model']}, and this sominfer reads up "
            f"to {FORMAT}. Upgrade sominfer."
        )
    packed = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).is_file() else b""
    if hashlib.sha256(packed).hexdigest() != manifest.get("weights_sha256"):
        raise SominferError(
            f"{folder / WEIGHTS}: missing, damaged or from another model. Copy the folder again."
        )
    card = (folder / CARD).read_text("utf-8") if (folder / CARD).is_file() else ""
    return manifest, safetensors.load(packed), card


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        manifest = None
    if not (isinstance(manifest, dict) and isinstance(manifest.get("sominfer_model"), int)):
        raise SominferError(
            f"{folder}: not a model, because it has no readable {MANIFEST}. "
            "Name the folder that `sominfer train --out` wrote."
        )
    return manifest
