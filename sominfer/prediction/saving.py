"""The model folder: safetensors weights, JSON and a model card. Nothing in it is a pickle."""

import hashlib
import json
from pathlib import Path
from typing import Any

from safetensors import torch as safetensors
from torch import Tensor

from sominfer import __version__
from sominfer.errors import SominferError

FORMAT = 1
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
