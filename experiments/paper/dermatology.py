"""Both Dermatology tables: RMSE on levels divided by 3, by repeated 5-fold cross-validation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from common import PAPER, mean_and_error, parser_for, trained_further, write_results
from sklearn.model_selection import RepeatedKFold
from tqdm import tqdm

from sominfer.evaluation.baselines import NAMES, Baseline, fit_baseline
from sominfer.models.bin.spec import Composite
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows
from sominfer.training.experiment import Plan, load_experiment
from sominfer.training.fit import fit_plan

BASELINES = [name for name in NAMES if name not in ("map", "best_possible")]
# The variables hidden, and those scored.
TASKS = {
    "1": ((0,), (0,)),
    "2": ((1,), (1,)),
    "1,2": ((0, 1), (0, 1)),
    "1,3": ((0, 2), (0, 2)),
    "1 from X": ((0, 1, 2), (0,)),
    "1,2 from X": ((0, 1, 2), (0, 1)),
    "1,2,3 from X": ((0, 1, 2), (0, 1, 2)),
}


def methods(
    train: Dataset, plan: Plan, baselines: Sequence[str]
) -> Iterator[tuple[str, Model, Baseline]]:
    def fitted(**changes: object) -> Model:
        return fit_plan(train, plan.model_copy(update=changes), quiet=True)

    default, plain = fitted(), fitted(model=PAPER)
    rows, settings = plain.prepare(train), plain.record.settings
    updates = plain.record.history[-1]["updates"] // 3
    composite = trained_further(plain, rows, updates, 0.002, settings["penalty"], Composite())
    yield "posterior", default, default
    yield "BIN posterior", plain, plain
    yield "BIN", plain, fit_baseline("map", plain, rows, train, plan.seed)
    yield "CBIN", composite, fit_baseline("map", composite, rows, train, plan.seed)
    for name in baselines:
        yield name, plain, fit_baseline(name, plain, rows, train, plan.seed)


def errors(method: Baseline, names: list[str], test: Rows) -> dict[str, float]:
    """Each task's RMSE, pooled over rows and scored variables."""
    found = {}
    for task, (hidden, scored) in TASKS.items():
        answers = method.answer(test, [names[d] for d in hidden])
        misses = [answers[names[d]].mean - test.codes[:, d] for d in scored]
        found[task] = np.sqrt(np.square(misses).mean()) / 3
    return found | {"mean": np.mean(list(found.values()))}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("--baselines", nargs="*", default=BASELINES, choices=BASELINES)
    args = parser.parse_args()
    experiment = load_experiment(args.experiment)
    table, folds = pd.read_csv(experiment.table), experiment.evaluation
    splits = RepeatedKFold(n_splits=folds.folds, n_repeats=folds.repeats, random_state=0)
    records = []
    for fold, (train, test) in enumerate(tqdm(list(splits.split(table)), disable=None)):
        data = Dataset(table.fillna({"age": table.age.iloc[train].median()}))
        plan = experiment.plan.model_copy(update={"seed": fold})
        for name, model, method in methods(data.take(train), plan, args.baselines):
            found = errors(method, model.schema.names, model.prepare(data.take(test)))
            records.append({"fold": fold, "method": name} | found)
    runs = pd.DataFrame(records)
    means = runs.pivot(index="fold", columns="method", values="mean")
    summary = {
        name: part[[*TASKS, "mean"]].mean().round(4).to_dict()
        | {
            "sd_over_folds": round(means[name].std(), 4),
            "above_posterior": mean_and_error(means[name] - means.posterior),
            "worse_than_posterior_in": int((means[name] > means.posterior).sum()),
        }
        for name, part in runs.groupby("method", sort=False)
    }
    write_results(args.out, runs, summary)


if __name__ == "__main__":
    main()
