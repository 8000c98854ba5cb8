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
            fits = ((coefficients(inputs[a], codes[a], ridge), b) for a, b in folds)
            return sum(_loss(inputs[b] @ beta, codes[b])[0] for beta, b in fits)

        ridge = min(RIDGES, key=held_out_loss)
    beta = coefficients(inputs, codes, ridge)
    steps = np.exp(-_log_at_risk(inputs @ beta, codes))
    baseline = steps @ ((codes[:, None] > 0) & (codes[:, None] <= horizons))
    risks = -np.expm1(-np.exp((asked @ beta).clip(max=50))[:, None] * baseline)
    return Answer(risks[:, -1], risks=risks)


def coefficients(inputs: Floats, codes: Floats, ridge: float) -> Floats:
    def objective(beta: Floats) -> tuple[float, Floats]:
        loss, slopes = _loss(inputs @ beta, codes)
        return loss + ridge * float(beta @ beta) / 2, inputs.T @ slopes + ridge * beta

    start = np.zeros(inputs.shape[1])
    return minimize(objective, start, jac=True, method="L-BFGS-B").x if len(start) else start


def _log_at_risk(scores: Floats, codes: Floats) -> Floats:
    """For each row, the log of the summed relative hazards of all who lasted as long."""
    order = np.argsort(-abs(codes))
    running = np.logaddexp.accumulate(scores[order])
    return running[np.searchsorted(-abs(codes)[order], -abs(codes), "right") - 1]


def _loss(scores: Floats, codes: Floats) -> tuple[float, Floats]:
    """Minus the log partial likelihood, and its slope in each score."""
    scores = scores - logsumexp(scores)
    event, at_risk, order = codes > 0, _log_at_risk(scores, codes), np.argsort(abs(codes))
    running = np.logaddexp.accumulate(np.where(event, -at_risk, -np.inf)[order])
    log_hazard = running[np.searchsorted(abs(codes)[order], abs(codes), "right") - 1]
    return float((at_risk - scores)[event].sum()), np.exp(scores + log_hazard) - event
