"""Evaluation settings that replace a model's own. No torch here: a mistake is told at once."""

from pathlib import Path
from typing import Any

from sominfer.evaluation import baselines
from sominfer.settings import read_yaml, validate
from sominfer.training.experiment import Evaluation


def overrides(experiment: Path | None, flags: dict[str, Any], external: bool) -> dict[str, Any]:
    """An experiment's whole `evaluation` block as it is now, and over it the flags."""
    block: dict[str, Any] = {}
    if experiment:
        written = read_yaml(experiment).get("evaluation", {})
        settings = validate(Evaluation, written, f"{experiment}: evaluation")
        # A table is named to test the saved model on it, which cross-validation would not do.
        block = settings.model_dump(exclude={"folds", "repeats"} if external else None)
    # `repeats` needs folds, which the model's own block may yet supply.
    checked = validate(Evaluation, {"folds": 2} | block | flags, "evaluation")
    baselines.check_names(checked.baselines)
    return block | flags
