"""Every method's answer for each scored row and variable, in the user's own levels and units."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.evaluation.scoring.metrics import Prediction
from sominfer.evaluation.scoring.results import Results
from sominfer.prediction.answers import decode
from sominfer.variables.columns import Column, Floats
from sominfer.variables.survival import horizon_name


def predictions(results: Results, ids: list[str], people: NDArray) -> pd.DataFrame:
    """`ids` and `people` name the rows of `results`. A method's columns are as `infer` has them."""
    parts = []
    for column in results.schema.variables:
        own = results.single("model", column.name)
        cells = {"id": ids, "person": people, "fold": own.fold + 1, "variable": column.name}
        cells["truth"] = _values(column, own.truth)
        if column.survival:
            event = pd.Series(own.truth > 0, dtype="Int8").mask(np.isnan(own.truth))
            cells |= {"truth": abs(own.truth), "event": event}
        for method, answers in results.answers(column.name).items():
            cells[method] = _values(column, answers.point)
            cells |= {f"{method}_{k}": v for k, v in _uncertainty(column, answers).items()}
        parts.append(pd.DataFrame(cells))
    table = pd.concat(parts, ignore_index=True)
    first = ["id", "person", "fold", "variable", "truth"]
    first += [name for name in table if name in results.methods]
    return table[[*first, *(name for name in table if name not in first)]]


def _values(column: Column, codes: Floats) -> pd.Series:
    """Levels stay objects, or the level 1 would be written 1.0 beside a gap or a number."""
    if not column.discrete:
        return pd.Series(codes)
    return pd.Series(decode(column, np.nan_to_num(codes)), dtype=object).where(~np.isnan(codes))


def _uncertainty(column: Column, answers: Prediction) -> Mapping[str, Floats]:
    if answers.probabilities is not None:
        return {f"p_{level}": answers.probabilities[:, i] for i, level in enumerate(column.levels)}
    if answers.risks is not None:
        return dict(zip(map(horizon_name, answers.horizons), answers.risks.T, strict=True))
    if answers.low is None or answers.high is None:
        return {}
    return {"low": answers.low, "high": answers.high}
