"""The simulated cohort's oracle, asked like a model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sominfer.errors import SominferError, listing
from sominfer.prediction.answers import Answer
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows
from sominfer.simulation.oracle import Oracle
from sominfer.simulation.people import SCORES, TRAITS
from sominfer.tables.read import read_table

HALF_WIDTH = ndtri(0.95)


def why_not(model: Model, truth: str | None) -> str | None:
    """Why the oracle cannot bound this model, or None if it can."""
    if truth is None:
        return "it is known only for the simulated cohort"
    odd = [
        column.name
        for column in model.schema.variables
        if column.name not in SCORES or (column.discrete and column.threshold is None)
    ]
    odd += [c.name for c in model.schema.covariates if c.name in SCORES]
    if odd:
        return (
            "it is known only when the variables are simulated scores, continuous or binarised, "
            f"and no covariate is one. That rules out {listing(odd)}"
        )
    return None


def _read_truth(file: str) -> pd.DataFrame:
    numbers = ["age", *TRAITS]
    truth = read_table(file, ids=["id"]).reindex(columns=["id", "sex", *numbers]).set_index("id")
    truth[numbers] = truth[numbers].apply(pd.to_numeric, errors="coerce")
    whole = np.isfinite(truth[numbers]).all(axis=None) and truth["sex"].isin(["F", "M"]).all()
    if not (whole and truth.index.is_unique):
        raise SominferError(
            f"{file}: not the truth.csv that `sominfer simulate` writes, with one full row of id, "
            f"sex, {listing(numbers)} for each person. Simulate the cohort again, or remove "
            '"truth" from its YAML.'
        )
    return truth


class BestPossible:
    def __init__(self, model: Model, truth: str | None) -> None:
        if reason := why_not(model, truth):
            raise SominferError(f"best_possible: {reason}. Remove it from evaluation.baselines.")
        self._model = model
        self._file = str(truth)
        self._truth = _read_truth(self._file)
        self._places = [SCORES.index(name) for name in model.schema.names]
        self._thresholds = np.full(len(SCORES), np.nan)
        self._thresholds[self._places] = np.array([c.threshold for c in model.schema.variables])
        self._people: list[str] | None = None

    def answer(self, rows: Rows, hidden: Sequence[str]) -> dict[str, Answer]:
        schema = self._model.schema
        asked = [self._places[d] for d in schema.positions(hidden)]
        known = np.full((len(rows), len(SCORES)), np.nan)
        known[:, self._places] = rows.codes
        known[:, asked] = np.nan
        best = self._oracle_for(rows).answer(known)
        answers = {}
        for place in asked:
            mean, sd, above = (part[:, place] for part in best)
            if np.isnan(self._thresholds[place]):
                answer = Answer(mean, None, mean - HALF_WIDTH * sd, mean + HALF_WIDTH * sd, sd)
            else:
                answer = Answer(above, np.column_stack([1 - above, above]))
            answers[SCORES[place]] = answer
        return answers

    def _oracle_for(self, rows: Rows) -> Oracle:
        people = rows.table["recording"].tolist()
        if people != self._people:
            if absent := [name for name in people if name not in self._truth.index]:
                raise SominferError(
                    f"{self._file}: no truth for {listing(absent, 3)}. best_possible needs every "
                    "row to be of the simulated cohort that this file belongs to."
                )
            inputs = self._model.modalities
            if inputs and self._model.record.stages:
                inputs = [*inputs, "stages"]
            self._oracle = Oracle(self._truth.loc[people], inputs, self._thresholds)
            self._people = people
        return self._oracle
