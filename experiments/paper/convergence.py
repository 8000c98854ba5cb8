"""Iterations and accuracy of MAP inference against CBIN's inner steps, on simulated scores.

As in the paper, two binarised scores are inferred from a third. The true signal traits stand in
for an encoder's output, so that the run measures inference alone.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import PAPER, mean_and_error, parser_for, trained_further, write_results
from matplotlib.figure import Figure
from tqdm import tqdm

from sominfer.models.bin.point_inference import Descent, forward_fill
from sominfer.models.bin.spec import Composite
from sominfer.prediction.model import Model
from sominfer.simulation.people import SCORES, TRAITS, draw_person
from sominfer.variables.schema import Schema

WEIGHTS, INNER_STEPS = (0.1, 0.3), (1, 3, 8)
PEOPLE, PENALTY = 800, 0.005
RATE, STEPS, SETTLED_NATS = 0.1, 60, 0.01


def people(rng: np.random.Generator) -> pd.DataFrame:
    drawn = [draw_person(rng) for _ in range(PEOPLE)]
    return pd.DataFrame([one.traits | one.scores for one in drawn])


def infer(model: Model, test: pd.DataFrame) -> dict[str, float]:
    """Mean iterations until the loss stays near its final value, and accuracy in percent."""
    rows, network = model.prepare(test), model.network.members[0]
    values = model.values(rows, SCORES[:2])[:, None]
    known, prepared = ~values.isnan(), network.prepare(rows.context)
    start = forward_fill(network, prepared, network.embed(values), known)
    descent = Descent(network, prepared, start, ~known, known | True)
    losses = torch.cat([descent.step(RATE) for _ in range(STEPS)], dim=1)
    away = (losses - losses[:, -1:]).abs() > SETTLED_NATS
    answers = model.point_answers(descent.best[:, 0], [0, 1])
    guesses = np.column_stack([answer.mean > 0.5 for answer in answers.values()])
    return {
        "iterations": float((away * torch.arange(1.0, STEPS + 1)).amax(dim=1).mean()),
        "accuracy": 100 * float((guesses == rows.codes[:, :2]).mean()),
    }


def repeat(seed: int, updates: int) -> list[dict[str, float]]:
    """Weight 0 is BIN."""
    rng = np.random.default_rng(seed)
    train, test = people(rng), people(rng)
    torch.manual_seed(seed)
    schema = Schema.fit(train, [{"name": s, "binarize": "mean"} for s in SCORES[:3]], list(TRAITS))
    fresh = Model.build(schema, PAPER)
    rows = fresh.prepare(train)
    warm = trained_further(fresh, rows, 3 * updates, 0.005, PENALTY)
    records = []
    for weight, steps in [(0, 0), *product(WEIGHTS, INNER_STEPS)]:
        cbin = Composite(weight=weight, inner_steps=steps, inner_rate=RATE) if weight else None
        model = trained_further(warm, rows, updates, 0.003, PENALTY, cbin)
        records.append({"seed": seed, "weight": weight, "inner_steps": steps} | infer(model, test))
    return records


def draw(runs: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    labels = {"iterations": "iterations at test time", "accuracy": "accuracy (%)"}
    for axis, (measure, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        plain = runs[runs.weight == 0][measure].mean()
        axis.axhline(plain, color="k", linestyle="--", label="BIN")
        for weight in WEIGHTS:
            change = runs[runs.weight == weight].groupby("inner_steps")[f"{measure}_change"]
            name = rf"CBIN, $\lambda_c$ = {weight}"
            axis.errorbar(INNER_STEPS, plain + change.mean(), change.sem(), fmt="o-", label=name)
        axis.set(xlabel="inner steps in training", ylabel=label, xticks=INNER_STEPS)
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="simulated cohorts")
    parser.add_argument("--updates", type=int, default=80, help="after a warm-up thrice as long")
    args = parser.parse_args()
    seeds = tqdm(range(args.repeats), disable=None)
    runs = pd.DataFrame([record for seed in seeds for record in repeat(seed, args.updates)])
    plain = runs[runs.weight == 0].set_index("seed")
    for measure in ("iterations", "accuracy"):
        runs[f"{measure}_change"] = runs[measure] - runs.seed.map(plain[measure])
    summary = {"BIN": {m: mean_and_error(plain[m]) for m in ("iterations", "accuracy")}}
    for (weight, steps), part in runs[runs.weight > 0].groupby(["weight", "inner_steps"]):
        summary[f"CBIN, weight {weight}, {steps} inner steps"] = {
            measure: mean_and_error(part[measure])
            for measure in ("iterations_change", "accuracy_change")
        }
    write_results(args.out, runs, summary)
    draw(runs, args.out / "convergence.png")


if __name__ == "__main__":
    main()
