"""The report's tables, one record a figure. A `variable` of None is the mean over variables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sominfer.evaluation.baselines.measures import ALONE, COX, WITH_OTHERS
from sominfer.evaluation.questions import Questions
from sominfer.evaluation.scoring.metrics import METRICS_OF
from sominfer.evaluation.scoring.resampling import Draws
from sominfer.evaluation.scoring.results import Record, Results
from sominfer.evaluation.scoring.verdicts import Gain

CONDITIONS = ("nothing", "others", "signals", "covariates", "model", "best_possible")


def _present(results: Results, methods: Sequence[str]) -> list[str]:
    return [method for method in dict.fromkeys(methods) if method in results.methods]


def _figure(draws: Draws, **keys: Any) -> Record:
    return keys | asdict(draws.estimate())


def _beside_model(scores: Mapping[str, Draws], **keys: Any) -> Record:
    """One method's figure, and the model's lead over it on the same draws of people."""
    score = scores[keys["method"]]
    lead = (scores["model"] - score).estimate()
    return _figure(score, **keys) | {
        "lead": lead.value,
        "lead_low": lead.low,
        "lead_high": lead.high,
    }


def variables(results: Results) -> list[Record]:
    table = []
    for column in results.schema.variables:
        rows = results.single("model", column.name).labelled()
        table.append(
            {
                "variable": column.name,
                "kind": column.kind,
                "metric": results.lead(column.name),
                "threshold": column.threshold,
                "people": results.draws.people(rows),
            }
        )
    return table


def metrics(results: Results) -> list[Record]:
    """Every metric of every variable under each condition, with the model's paired lead."""
    asked: list[tuple[str | None, str]] = [
        (name, metric) for name in results.schema.names for metric in METRICS_OF[results.lead(name)]
    ]
    asked += [(None, metric) for metric in results.leads]
    table = []
    for name, metric in asked:
        methods = [*CONDITIONS, ALONE, WITH_OTHERS]
        if metric in METRICS_OF["concordance"]:
            methods.append(COX)
        scores = {
            method: results.score(method, name, metric) if name else results.average(method, metric)
            for method in _present(results, methods)
        }
        table += [_beside_model(scores, variable=name, method=m, metric=metric) for m in scores]
    return table


def gains(found: Sequence[Gain]) -> list[Record]:
    return [
        {"source": gain.source, "against": gain.against, "variable": gain.variable}
        | asdict(gain.error_removed)
        | {"verdict": gain.verdict}
        for gain in found
    ]


def against_measures(results: Results, leads: Sequence[Gain]) -> list[Record]:
    """With the learners that validation chose, from the most often to the least."""
    table = []
    for gain, record in zip(leads, gains(leads), strict=True):
        name = gain.variable
        chosen = results.learners[gain.against, (name,), name].most_common() if name else []
        table.append(record | {"learner": ", ".join(learner for learner, _ in chosen)})
    return table


def subsets(results: Results, questions: Questions, baselines: Sequence[str]) -> list[Record]:
    """A `subset` of None is the mean of the rows above it."""
    methods, table = _present(results, ["nothing", *baselines, "model", "best_possible"]), []
    for metric, names in results.leads.items():
        sets = [hidden for hidden in questions.subsets if set(hidden) & set(names)]
        rows: dict[str | None, dict[str, Draws]] = {
            ", ".join(hidden): {m: results.average(m, metric, [hidden]) for m in methods}
            for hidden in sets
        }
        if len(rows) > 1:
            rows[None] = {m: Draws.mean([row[m] for row in rows.values()]) for m in methods}
        for subset, scores in rows.items():
            table += [_beside_model(scores, subset=subset, method=m, metric=metric) for m in scores]
    return table


def known(results: Results, questions: Questions) -> list[Record]:
    return [
        _figure(results.average(method, metric, sets), known=count, method=method, metric=metric)
        for metric in results.leads
        for method in _present(results, ["model", "others", "best_possible"])
        for count, sets in questions.by_known.items()
    ]


def groups(results: Results, labels: Mapping[str, pd.Categorical]) -> list[Record]:
    table = []
    for metric in results.leads:
        for column, of_row in labels.items():
            for group in of_row.categories:
                among = np.asarray(of_row == group)
                keys = {"column": column, "group": group, "metric": metric}
                people = results.draws.people(np.flatnonzero(among))
                scores = {
                    method: results.average(method, metric, among=among)
                    for method in _present(results, CONDITIONS)
                }
                table += [_beside_model(scores, **keys, people=people, method=m) for m in scores]
    return table


def learning(results: Results, smaller: Sequence[str]) -> list[Record]:
    """The model, and the same plan trained on fewer people."""
    methods = _present(results, smaller)
    return [
        _figure(results.average(m, metric), training_people=results.trained_on[m], metric=metric)
        for metric in results.leads
        for m in sorted([*methods, "model"], key=results.trained_on.__getitem__)
        if methods
    ]
