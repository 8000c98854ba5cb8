"""Cox's model, with Breslow's ties and baseline, and a ridge penalty if its inputs are many."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from sominfer.prediction.answers import Answer
from sominfer.training.splits import person_folds
from sominfer.variables.cells import Floats

EVENTS_AN_INPUT, FOLDS = 10, 4
RIDGES, NO_RIDGE = (1e4, 1e3, 300, 100, 30, 10, 1), 1e-3


def cox_risks(
    inputs: Floats, codes: Floats, people: NDArray, asked: Floats, horizons: Floats, seed: int
) -> Answer:
    """`inputs` and `asked` are (rows, features), standardised and whole."""
    ridge = NO_RIDGE
    if inputs.shape[1] * EVENTS_AN_INPUT > (codes > 0).sum() and len(set(people)) >= FOLDS:
        folds = person_folds(people, FOLDS, seed)

        def held_out_loss(ridge: float) -> float:
            total = 0.0
            for kept, held in folds:
                beta = coefficients(inputs[kept], codes[kept], ridge)
                total += _loss(inputs[held] @ beta, codes[held])[0]
            return total

        ridge = min(RIDGES, key=held_out_loss)
    beta = coefficients(inputs, codes, ridge)
    steps = np.exp(-_log_at_risk(inputs @ beta, codes))
    had_event = (codes[:, None] > 0) & (codes[:, None] <= horizons)  # (rows, horizons)
    relative_hazards = np.exp((asked @ beta).clip(max=50))
    risks = -np.expm1(-np.outer(relative_hazards, steps @ had_event))
    return Answer(risks[:, -1], risks=risks)


def coefficients(inputs: Floats, codes: Floats, ridge: float) -> Floats:
    def objective(beta: Floats) -> tuple[float, Floats]:
        loss, slopes = _loss(inputs @ beta, codes)
        return loss + ridge * float(beta @ beta) / 2, inputs.T @ slopes + ridge * beta

    start = np.zeros(inputs.shape[1])
    if start.size == 0:
        return start
    return minimize(objective, start, jac=True, method="L-BFGS-B").x


def _log_at_risk(scores: Floats, codes: Floats) -> Floats:
    """For each row, the log of the summed relative hazards of all who lasted as long."""
    return _log_sums_up_to(-abs(codes), scores)


def _log_sums_up_to(keys: Floats, logs: Floats) -> Floats:
    """For each row, the log of the sum over all rows whose key is no greater."""
    order = np.argsort(keys)
    running = np.logaddexp.accumulate(logs[order])
    return running[np.searchsorted(keys[order], keys, "right") - 1]


def _loss(scores: Floats, codes: Floats) -> tuple[float, Floats]:
    """Minus the log partial likelihood, and its slope in each score."""
    scores = scores - logsumexp(scores)
    event = codes > 0
    at_risk = _log_at_risk(scores, codes)
    log_hazard = _log_sums_up_to(abs(codes), np.where(event, -at_risk, -np.inf))
    return float((at_risk - scores)[event].sum()), np.exp(scores + log_hazard) - event
