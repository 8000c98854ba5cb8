"""A model's figures on its validation rows, by which settings can be chosen with no test row."""

import math
import warnings
from typing import Any

import numpy as np
import torch

from sominfer.errors import SominferWarning
from sominfer.evaluation.scoring.metrics import Prediction, lead_metric, measure
from sominfer.evaluation.scoring.resampling import Resampler
from sominfer.evaluation.scoring.results import prediction
from sominfer.training.fit import Trained

MOST_ROWS = 2000
RESAMPLES = 2


def validation_scores(trained: Trained) -> dict[str, Any]:
    """The number of rows, the loss, and each variable's score when all of them are hidden."""
    record, rows = trained.model.record, len(trained.validation)
    figures: dict[str, Any] = {"rows": rows}
    if not rows:
        return figures
    # Otherwise the loss is partly of people whom the encoder had met.
    if rows == record.rows["validation"]:
        kept = next(past for past in record.history if past["epoch"] == record.kept_epoch)
        figures["loss"] = kept["validation_loss"]
    with warnings.catch_warnings(action="ignore", category=SominferWarning):
        return figures | _scores(trained)


def _scores(trained: Trained) -> dict[str, dict[str, float]]:
    model, step = trained.model, math.ceil(len(trained.validation) / MOST_ROWS)
    data = trained.validation.take(range(0, len(trained.validation), step))
    folds = trained.folds[::step]
    rows, path, names = model.prepare(data), model.network.path, model.schema.names
    parts: dict[str, list[Prediction]] = {name: [] for name in names}
    order = []
    for fold in folds.unique().tolist():
        order.append(np.flatnonzero(folds == fold))
        own = rows.take(order[-1])
        # The linear path was fitted on these rows too, but for the fold that held them out.
        with path.without(fold) if path else torch.no_grad():
            answers = model.answer(own, names)
        for column, truth in zip(model.schema.variables, own.codes.T, strict=True):
            parts[column.name].append(prediction(column, answers[column.name], truth))
    draws = Resampler(data.people[np.concatenate(order)], RESAMPLES, 0)
    scores: dict[str, dict[str, float]] = {}
    for column in model.schema.variables:
        pooled = Prediction.stack(parts[column.name])
        pooled.fold[:] = 0
        metric = "auroc" if column.discrete else lead_metric(column)
        if (value := measure(metric, pooled, draws).estimate().value) is not None:
            scores.setdefault(metric, {})[column.name] = round(value, 4)
    return scores
