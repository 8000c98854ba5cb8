"""NPN against TGGM as a BIN's factor, on the same folds or seeds and with all else at its default.

The protocols are those of experiments/paper, which must be on PYTHONPATH.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import mean_and_error, parser_for, write_results
from dermatology import errors
from simulated import Trial, accuracy, calibration_error
from sklearn.model_selection import RepeatedKFold

from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.training.experiment import Experiment, load_experiment
from sominfer.training.fit import fit_plan

Run = dict[str, object]


def each_factor(experiment: Experiment, seed: int) -> Iterator[tuple[str, Experiment]]:
    for factor in "npn", "tggm":
        model = replace(experiment.model, factor=factor)
        yield factor, experiment.model_copy(update={"model": model, "seed": seed})


def cross_validated(experiment: Experiment) -> Iterator[Run]:
    table, folds = pd.read_csv(experiment.table), experiment.evaluation
    splits = RepeatedKFold(n_splits=folds.folds, n_repeats=folds.repeats, random_state=0)
    for fold, (train, test) in enumerate(splits.split(table)):
        data = Dataset(table.fillna({"age": table.age.iloc[train].median()}))
        for factor, variant in each_factor(experiment, fold):
            began = time.process_time()
            model = fit_plan(data.take(train), variant.plan, quiet=True)
            seconds = time.process_time() - began
            rmse = errors(model, model.schema.names, model.prepare(data.take(test)))["mean"]
            yield {"run": fold, "factor": factor, "rmse": rmse, "cpu_seconds": seconds}


def on_extra_people(experiment: Experiment, extra: Dataset, seeds: int) -> Iterator[Run]:
    for seed in range(seeds):
        for factor, variant in each_factor(experiment, seed):
            began = time.process_time()
            trial = Trial(variant, extra)
            seconds = time.process_time() - began
            asked = trial.asked(trial.model, experiment.evaluation.subsets)
            yield {
                "run": seed,
                "factor": factor,
                "accuracy": accuracy(asked),
                "calibration_error": calibration_error(*np.hstack(asked)),
                "cpu_seconds": seconds,
            }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("--extra", type=Path, help="a cohort to judge on, in place of folds")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    experiment = load_experiment(args.experiment)
    if args.extra:
        runs = pd.DataFrame(on_extra_people(experiment, load_cohorts([args.extra]), args.seeds))
    else:
        runs = pd.DataFrame(cross_validated(experiment))
    npn, tggm = (part.drop(columns="factor").set_index("run") for _, part in runs.groupby("factor"))
    columns = {"npn": npn, "tggm": tggm, "tggm_less_npn": tggm - npn}
    summary = {
        measure: {name: mean_and_error(frame[measure]) for name, frame in columns.items()}
        for measure in npn
    }
    write_results(args.out, runs, summary)


if __name__ == "__main__":
    main()
