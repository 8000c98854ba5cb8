"""What the user asks of one report. No torch here, so that a mistake is told at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.evaluation import baselines
from sominfer.settings import read_yaml, validate
from sominfer.training.experiment import Evaluation

MOST_WORKERS = 256


@dataclass(frozen=True)
class Resources:
    """What a report may use. None of it changes the result, beyond rounding.

    scheduler: a Dask client, a scheduler's address, or "slurm".
    out: the report's folder, beside which finished jobs are kept.
    """

    workers: int | None = None
    scheduler: Any = None
    progress: bool = True
    out: Path | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MOST_WORKERS:
            raise SominferError(
                f"--workers is {self.workers}. Give a number from 1 to {MOST_WORKERS}."
            )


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
