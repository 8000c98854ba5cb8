"""Methods to set beside the model. All but the oracle read the model's own frozen context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from sominfer.errors import SominferError, choices

if TYPE_CHECKING:
    from sominfer.pipeline.cohort.dataset import Dataset
    from sominfer.prediction.answers import Answer
    from sominfer.prediction.model import Model
    from sominfer.prediction.rows import Rows

DESCRIPTIONS = {
    "map": "the same model, answering by the paper's MAP inference",
    "prior_only": "the same model, predicting each unknown from its parents alone",
    "random_start": "the same model, answering by MAP inference from a random start",
    "retrain": "a fresh natural-parameter network for each question",
    "spen": "a structured prediction energy network",
    "espen": "an energy network trained end to end",
    "svae": "a conditional variational autoencoder, answering by gradient",
    "dnade": "an orderless deep NADE",
    "iterative_imputer": "scikit-learn's IterativeImputer",
    "boosted_trees": "gradient-boosted trees for each question",
    "random_forest": "a random forest for each question",
    "best_possible": "the simulated cohort's own generative model, given the true traits",
}
NAMES = tuple(DESCRIPTIONS)


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in NAMES:
            raise SominferError(f'"{name}" is not a baseline. {choices(name, NAMES)}')


class Baseline(Protocol):
    def answer(self, rows: Rows, hidden: Sequence[str]) -> dict[str, Answer]:
        """As `Model.answer`."""


def fit_baseline(name: str, model: Model, train: Rows, data: Dataset, seed: int) -> Baseline:
    """`train` is what the model was fitted on, and `data` a dataset that holds those rows."""
    # Imported here so that checking a name against NAMES loads neither torch nor scikit-learn.
    from sominfer.evaluation.baselines import best_possible, same_model, trained

    check_names([name])
    if any(column.survival for column in model.schema.variables):
        raise SominferError(
            "It cannot use a time to an event. Cox's model is the baseline for that."
        )
    if name == "best_possible":
        return best_possible.BestPossible(model, data.truth)
    if name == "random_start":
        return same_model.RandomStart(model, train, seed)
    if name in same_model.METHODS:
        return same_model.OtherMethod(model, same_model.METHODS[name])
    return trained.Trained(name, model, train, data, seed)
