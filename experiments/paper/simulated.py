"""The simulated experiment over several seeds, judged on a second, larger simulated cohort.

The experiment's own test people are too few to tell a point of accuracy, or calibration.
"""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from common import mean_and_error, parser_for, write_results
from tqdm import tqdm

from sominfer.columns import Floats
from sominfer.models.spec import Composite
from sominfer.pipeline.dataset import Dataset, load_cohorts
from sominfer.predictor import Predictor
from sominfer.rows import Rows
from sominfer.training.baselines import NAMES, Baseline, fit_baseline
from sominfer.training.experiment import Experiment, load_data, load_experiment
from sominfer.training.fit import fit_plan
from sominfer.training.splits import set_test_aside

Subsets = Sequence[Sequence[str]]
Record = tuple[str, str, float]
CALIBRATION_BINS = 10
# The forests alone would take longer than all the other baselines together.
BASELINES = [name for name in NAMES if name not in ("random_forest", "best_possible")]


def every_subset(names: list[str]) -> Subsets:
    return [s for size in range(1, len(names) + 1) for s in combinations(names, size)]


def ask(method: Baseline, names: list[str], test: Rows, subset: Sequence[str]) -> Floats:
    """(2, answers): each answer's mean, which for a binary variable is a chance, and the truth."""
    answers = method.answer(test, subset)
    return np.hstack([[answers[name].mean, test.codes[:, names.index(name)]] for name in subset])


def accuracy(asked: Sequence[Floats]) -> float:
    """In percent: the mean over a subset's variables, then over subsets."""
    return 100 * float(np.mean([((mean > 0.5) == truth).mean() for mean, truth in asked]))


def calibration_error(chance: Floats, truth: Floats) -> float:
    bins = (chance * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, chance - truth)).sum() / len(chance))


class Trial:
    """One seed: the people that `sominfer train` would fit on, and the models made from them."""

    def __init__(self, experiment: Experiment, extra: Dataset) -> None:
        data = load_data(experiment)
        self.train = data.take(set_test_aside(data, experiment.split, experiment.seed)[0])
        self.experiment, self.extra = experiment, extra
        self.model = self.fitted()
        self.names, self.test = self.model.schema.names, self.model.prepare(extra)
        self.best = self.oracle(self.model, self.test)

    def fitted(self, **changes: object) -> Predictor:
        return fit_plan(self.train, self.experiment.plan.model_copy(update=changes), quiet=True)

    def oracle(self, model: Predictor, test: Rows) -> Baseline:
        return fit_baseline("best_possible", model, test, self.extra, 0)

    def asked(self, method: Baseline, subsets: Subsets, test: Rows | None = None) -> list[Floats]:
        return [ask(method, self.names, test or self.test, subset) for subset in subsets]

    def sources(self) -> list[Record]:
        """Each score from the other seven, the signals, or both. Each model is trained that way."""
        singles = [[name] for name in self.names]
        scores, signals = self.fitted(modalities=()), self.fitted(graph="none", cbin=None)
        scores_test = scores.prepare(self.extra)
        cases = {
            "scores alone": (scores, scores_test, singles),
            "signals alone": (signals, signals.prepare(self.extra), [self.names]),
            "both": (self.model, self.test, singles),
        }
        return [
            (case, name, accuracy(self.asked(method, subsets, test)))
            for case, (model, test, subsets) in cases.items()
            for name, method in (("posterior", model), ("best_possible", self.oracle(model, test)))
        ]

    def all_subsets(self) -> list[Record]:
        records, subsets = [], every_subset(self.names)
        for name, method in (("posterior", self.model), ("best_possible", self.best)):
            asked = self.asked(method, subsets)
            records.append(("all subsets", name, accuracy(asked)))
            records.append(("calibration error", name, calibration_error(*np.hstack(asked))))
        return records

    def seven(self, baselines: Sequence[str]) -> list[Record]:
        rows, seed = self.model.prepare(self.train), self.experiment.seed
        methods = {"posterior": (self.model, self.test), "best_possible": (self.best, self.test)}
        for name in baselines:
            methods[name] = fit_baseline(name, self.model, rows, self.train, seed), self.test
        cbin = self.fitted(cbin=Composite())
        cbin_test = cbin.prepare(self.extra)
        methods["CBIN posterior"] = cbin, cbin_test
        methods["CBIN map"] = fit_baseline("map", cbin, rows, self.train, seed), cbin_test
        subsets, records = self.experiment.evaluation.subsets, []
        for name, (method, test) in methods.items():
            asked = self.asked(method, subsets, test)
            for subset, one in zip(subsets, asked, strict=True):
                label = ",".join(str(self.names.index(variable) + 1) for variable in subset)
                records.append((label, name, accuracy([one])))
            records.append(("the seven", name, accuracy(asked)))
        return records

    def intervals(self) -> list[Record]:
        """The same experiment on the scores themselves, from 0 to 100."""
        plain = [v.model_copy(update={"binarize": None}) for v in self.experiment.variables]
        model = self.fitted(variables=tuple(plain))
        test, records = model.prepare(self.extra), []
        subsets = [*self.experiment.evaluation.subsets, self.names]
        for name, method in (("posterior", model), ("best_possible", self.oracle(model, test))):
            inside, misses = [], []
            for subset in subsets:
                for variable, answer in method.answer(test, subset).items():
                    truth = test.codes[:, self.names.index(variable)]
                    inside.append((answer.low <= truth) & (truth <= answer.high))
                    misses.append(answer.mean - truth)
            records.append(("90% coverage", name, 100 * np.mean(inside)))
            records.append(("RMSE", name, np.sqrt(np.square(misses).mean())))
        return records


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("extra", type=Path, help="the cohort YAML of the people to judge on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--baselines", nargs="*", default=BASELINES, choices=NAMES)
    args = parser.parse_args()
    extra, records = load_cohorts([args.extra]), []
    for seed in tqdm(range(args.seeds), disable=None):
        trial = Trial(load_experiment(args.experiment, seed=seed), extra)
        found = trial.sources() + trial.all_subsets() + trial.seven(args.baselines)
        records += [(seed, *record) for record in found + trial.intervals()]
    runs = pd.DataFrame(records, columns=["seed", "measure", "method", "value"])
    summary = {
        measure: {
            method: mean_and_error(values)
            for method, values in part.groupby("method", sort=False).value
        }
        for measure, part in runs.groupby("measure", sort=False)
    }
    write_results(args.out, runs, summary)


if __name__ == "__main__":
    main()
