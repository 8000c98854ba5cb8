"""The report's tables for times to an event: scores at each horizon, and calibration."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from sominfer.evaluation.baselines.measures import COX
from sominfer.evaluation.scoring.metrics import Prediction, measure
from sominfer.evaluation.scoring.resampling import FEWEST_PEOPLE
from sominfer.evaluation.scoring.results import Record, Results
from sominfer.evaluation.survival.scores import observed_risk

COMPARED = ("nothing", COX, "model")
MOST_GROUPS, EVENTS_A_GROUP = 10, 20
Z_95 = 1.96


def _at_each_horizon(results: Results) -> Iterator[tuple[Record, Prediction]]:
    for name in results.leads.get("concordance", []):
        for method, answers in results.answers(name).items():
            if method not in COMPARED:
                continue
            for at, horizon in enumerate(answers.horizons):
                assert answers.risks is not None
                one = replace(answers, risks=answers.risks[:, [at]], horizons=(horizon,))
                yield {"variable": name, "horizon": horizon, "method": method}, one


def _risk_groups(answers: Prediction) -> list[Record]:
    """Equal groups by predicted risk, each with enough events to say something."""
    assert answers.risks is not None
    rows = answers.labelled()
    [horizon] = answers.horizons
    risk = answers.risks[rows, 0]
    codes = answers.truth[rows]
    events = ((codes > 0) & (codes <= horizon)).sum()
    count = np.clip(events // EVENTS_A_GROUP, 1, MOST_GROUPS)
    groups = []
    for members in np.array_split(np.argsort(risk, kind="stable"), count):
        # Nobody in it was followed that long, so its curve ends too soon.
        if len(members) and (abs(codes[members]).max() >= horizon or (codes[members] > 0).all()):
            observed, error = observed_risk(codes[members], horizon)
            low, high = np.clip([observed - Z_95 * error, observed + Z_95 * error], 0, 1).tolist()
            found = {"rows": len(members), "predicted": float(risk[members].mean())}
            groups.append(found | {"observed": observed, "low": low, "high": high})
    return groups


def by_horizon(results: Results) -> list[Record]:
    """The calibration error is the mean gap between predicted and observed risk in the groups."""
    table = []
    for keys, answers in _at_each_horizon(results):
        for metric in ("time_auroc", "time_brier"):
            found = measure(metric, answers, results.draws).estimate()
            table.append(keys | {"metric": metric} | asdict(found))
        gaps = [abs(group["predicted"] - group["observed"]) for group in _risk_groups(answers)]
        error = {"value": float(np.mean(gaps)) if gaps else None, "low": None, "high": None}
        why = "" if gaps else "nobody was followed that long"
        table.append(keys | {"metric": "calibration"} | error | {"undefined": why})
    return table


def risk_groups(results: Results) -> list[Record]:
    return [
        keys | group
        for keys, answers in _at_each_horizon(results)
        if keys["method"] != "nothing"
        if results.draws.people(answers.labelled()) >= FEWEST_PEOPLE
        for group in _risk_groups(answers)
    ]
