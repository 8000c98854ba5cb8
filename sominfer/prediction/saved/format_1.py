"""An older model in today's terms, so that it answers, and is trained again, as it was."""

import re
from collections import defaultdict
from typing import Any

from torch import Tensor

from sominfer.models.bin.ensemble import stacked

GUIDED = "guided_posterior"
_MODEL = {"wide_covariates": False, GUIDED: False}


def settings_of_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """model.json, with the settings that came later at the values that it had in effect."""
    training = dict(saved["training"])
    for key in ("plan", "experiment"):
        if plan := training.get(key):
            training[key] = plan | {"model": plan.get("model", {}) | _MODEL, "window": "recording"}
    if experiment := training.get("experiment"):  # its report scored the one split, however small
        block = experiment.get("evaluation", {})
        experiment["evaluation"] = block | {"folds": block.get("folds") or 1}
    return saved | {"architecture": saved["architecture"] | _MODEL, "training": training}


def update_plan(saved: dict[str, Any]) -> None:
    """Let an older model's plan be read, and train on the signals that the model has."""
    training = saved["training"]
    for key in ("plan", "experiment"):
        block = training.get(key) or {}
        block.get("model", {}).pop(GUIDED, None)
    has_own_encoder = ":" in saved["architecture"]["encoder"]
    if saved["sominfer_model"] <= 2 and has_own_encoder and training.get("plan"):
        training["plan"]["modalities"] = saved["modalities"] or None


def weights_of_format_1(weights: dict[str, Tensor], plug_in: bool) -> dict[str, Tensor]:
    """It kept each member's factor apart, and a user's own encoder without its wrapper."""
    members: dict[int, dict[str, Tensor]] = defaultdict(dict)
    found = {}
    for name, weight in weights.items():
        if member := re.fullmatch(r"networks\.(\d+)\.(.+)", name):
            members[int(member[1])][member[2]] = weight
        else:
            found[name.replace("encoder.", "encoder.module.", 1) if plug_in else name] = weight
    return found | stacked([members[m] for m in range(len(members))])
