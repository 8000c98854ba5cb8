"""A model's figures on its validation rows, by which settings can be chosen with no test row."""

import json
import warnings

import numpy as np
import torch

from sominfer.errors import SominferWarning
from sominfer.evaluation.scoring.metrics import Prediction, lead_metric, measure
from sominfer.evaluation.scoring.resampling import Resampler
from sominfer.evaluation.scoring.results import prediction
from sominfer.prediction.model import Model
from sominfer.training.fit import Validation

MOST_ROWS = 2000
RESAMPLES = 2


def validation_metrics(model: Model, validation: Validation) -> str:
    """JSON for DVC: the loss, and each variable's score when all of them are hidden."""
    figures: dict[str, object] = {"rows": len(validation.data)}
    if len(validation.data):
        kept = next(one for one in model.record.history if one["epoch"] == model.record.kept_epoch)
        with warnings.catch_warnings(action="ignore", category=SominferWarning):
            figures |= {"loss": kept["validation_loss"], **_scores(model, validation)}
    return json.dumps({"validation": figures}, indent=1) + "\n"


def _scores(model: Model, validation: Validation) -> dict[str, dict[str, float]]:
    step = -(-len(validation.data) // MOST_ROWS)
    data, folds = (
        validation.data.take(range(0, len(validation.data), step)),
        validation.folds[::step],
    )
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
