"""Whether probabilities and intervals mean what they say, with all other variables given."""

from dataclasses import asdict

import numpy as np

from sominfer.evaluation.scoring.resampling import (
    FEWEST_PEOPLE,
    TOO_FEW_TO_SCORE,
    Floats,
    Positions,
)
from sominfer.evaluation.scoring.results import Record, Results
from sominfer.featurize.masks import Mask

BINS = 10
CHANCE_DRAWS = 200


def _forecasts(results: Results, names: list[str]) -> tuple[Positions, Floats, Mask]:
    """The row, probability and outcome of each forecast: one for a binary, else one a level."""
    parts = []
    for name in names:
        answers = results.single("model", name)
        rows = answers.labelled()
        for level, probability in answers.by_level.items():
            parts.append((rows, probability[rows], answers.truth[rows] == level))
    rows, forecasts, outcomes = map(np.concatenate, zip(*parts, strict=True))
    return rows, forecasts, outcomes


def _bins(forecasts: Floats) -> Positions:
    return np.minimum((forecasts * BINS).astype(np.intp), BINS - 1)


def calibration_error(forecasts: Floats, outcomes: Mask) -> float:
    """The gap between forecast and frequency in bins of equal width, weighted by their counts."""
    return float(np.abs(np.bincount(_bins(forecasts), forecasts - outcomes)).sum() / len(outcomes))


def reliability(results: Results) -> list[Record]:
    """The observed frequency in each bin that has several people, over all discrete variables."""
    if "accuracy" not in results.leads:
        return []
    rows, forecasts, outcomes = _forecasts(results, results.leads["accuracy"])
    bins, table = _bins(forecasts), []
    for members in (bins == k for k in np.unique(bins)):
        if results.draws.people(rows[members]) < FEWEST_PEOPLE:
            continue
        observed = results.draws.mean(rows[members], outcomes[members]).estimate()
        predicted = float(forecasts[members].mean())
        table.append({"predicted": predicted, "answers": int(members.sum()), **asdict(observed)})
    return table


def calibration_errors(results: Results, seed: int) -> list[Record]:
    """For each discrete variable and then for all, beside what chance alone would give.

    With few people even perfect probabilities show an error. `by_chance` is its 95th percentile,
    found by drawing outcomes from the probabilities, with one draw for all of a person's rows.
    """
    names = results.leads.get("accuracy", [])
    random, person = np.random.default_rng(seed), results.draws.person
    table = []
    groups: dict[str | None, list[str]] = {name: [name] for name in names}
    if len(names) > 1:
        groups[None] = names
    for name, group in groups.items():
        rows, forecasts, outcomes = _forecasts(results, group)
        record: Record = {"variable": name, "value": None, "by_chance": None, "undefined": ""}
        table.append(record)
        if results.draws.people(rows) < FEWEST_PEOPLE:
            record["undefined"] = TOO_FEW_TO_SCORE
            continue
        # Rows rise within one variable's level, so a fall or a repeat starts the next.
        series = np.cumsum(np.diff(rows, prepend=0) <= 0)
        size = (series[-1] + 1, person.max() + 1)
        chance = [
            calibration_error(forecasts, random.random(size)[series, person[rows]] < forecasts)
            for _ in range(CHANCE_DRAWS)
        ]
        record["value"] = calibration_error(forecasts, outcomes)
        record["by_chance"] = np.quantile(chance, 0.95)
    return table


def coverages(results: Results) -> list[Record]:
    return [
        {"variable": name, "metric": metric}
        | asdict(results.score("model", name, metric).estimate())
        for name in results.leads.get("r2", [])
        for metric in ("coverage", "interval_width")
    ]
