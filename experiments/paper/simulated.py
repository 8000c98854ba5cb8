"""The simulated experiment over several seeds, judged on a second, larger simulated cohort.

The experiment's own test people are too few to tell a point of accuracy, or calibration.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import PAPER, mean_and_error, parser_for, trained_further, write_results
from tqdm import tqdm

from sominfer.evaluation.baselines import NAMES, Baseline, fit_baseline
from sominfer.featurize.signals import PAPER as PAPERS_SIGNALS
from sominfer.models.bin.spec import Architecture, Composite
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows
from sominfer.prediction.saved.data_source import load_data
from sominfer.training.experiment import Experiment, load_experiment
from sominfer.training.fit import fit_plan
from sominfer.training.splits import set_test_aside
from sominfer.variables.columns import Floats

Subsets = Sequence[Sequence[str]]
# A measure, a method, and a figure or each person's share of it.
Record = tuple[str, str, float | Floats]
CALIBRATION_BINS = 10
# The 255 subsets are dealt evenly among this many groups of people.
GROUPS = 5
# The forests alone would take longer than all the other baselines together.
BASELINES = [name for name in NAMES if name not in ("map", "random_forest", "best_possible")]


def every_subset(names: list[str]) -> Subsets:
    return [s for size in range(1, len(names) + 1) for s in combinations(names, size)]


def ask(method: Baseline, names: list[str], test: Rows, subset: Sequence[str]) -> Floats:
    """(2, variables * people): each answer's mean, here a chance or a side, and the truth."""
    answers = method.answer(test, subset)
    return np.hstack([[answers[name].mean, test.codes[:, names.index(name)]] for name in subset])


def by_person(asked: Sequence[Floats], people: int) -> Floats:
    """Accuracy in percent: the mean over a subset's variables, then over subsets."""
    hits = [((mean > 0.5) == truth).reshape(-1, people).mean(axis=0) for mean, truth in asked]
    return 100 * np.mean(hits, axis=0)


def accuracy(asked: Sequence[Floats]) -> float:
    return float(by_person(asked, 1)[0])


def calibration_error(chance: Floats, truth: Floats) -> float:
    bins = (chance * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, chance - truth)).sum() / len(chance))


class Trial:
    """One seed: the people that `sominfer train` would fit on, and the models made from them."""

    def __init__(self, experiment: Experiment, extra: Dataset) -> None:
        data = load_data(experiment)
        self.train = data.take(set_test_aside(data, experiment.split, experiment.seed)[0])
        self.experiment, self.extra, self.seed = experiment, extra, experiment.seed
        self.model = self.fitted()
        self.names, self.test = self.model.schema.names, self.model.prepare(extra)
        self.best = self.oracle(self.model, self.test)

    def fitted(self, **changes: object) -> Model:
        return fit_plan(self.train, self.experiment.plan.model_copy(update=changes), quiet=True)

    def oracle(self, model: Model, test: Rows) -> Baseline:
        return fit_baseline("best_possible", model, test, self.extra, 0)

    def asked(self, method: Baseline, subsets: Subsets, test: Rows | None = None) -> list[Floats]:
        return [ask(method, self.names, test or self.test, subset) for subset in subsets]

    def dealt(self, test: Rows, subsets: Subsets, groups: int) -> Iterator[tuple[Rows, Subsets]]:
        """Groups of people in order, each with its share of the questions, which turns by seed."""
        for group, at in enumerate(np.array_split(np.arange(len(test)), groups)):
            yield test.take(at), subsets[(group + self.seed) % groups :: groups]

    def sources(self) -> Iterator[Record]:
        """Each score from the other seven, the signals, or both. Each model is trained that way."""
        singles = [[name] for name in self.names]
        scores, signals = self.fitted(modalities=()), self.fitted(graph="none", cbin=None)
        cases = [
            ("posterior", self.model, self.test, singles),
            ("scores alone", scores, scores.prepare(self.extra), singles),
            # Without a graph the known scores are not read.
            ("signals alone", signals, signals.prepare(self.extra), singles),
        ]
        for name, model, test, subsets in cases:
            yield "one score", name, by_person(self.asked(model, subsets, test), len(test))
            hidden = [self.names] if model is signals else subsets
            best = self.asked(self.oracle(model, test), hidden, test)
            label = "best_possible" if model is self.model else f"best_possible, {name}"
            yield "one score", label, by_person(best, len(test))

    def all_subsets(self) -> Iterator[Record]:
        for name, method in (("posterior", self.model), ("best_possible", self.best)):
            people, answers, variables = [], [], []
            for test, subsets in self.dealt(self.test, every_subset(self.names), GROUPS):
                asked = self.asked(method, subsets, test)
                people.append(by_person(asked, len(test)))
                answers += asked
                variables += [np.repeat(subset, len(test)) for subset in subsets]
            pooled, owner = np.hstack(answers), np.concatenate(variables)
            each = [calibration_error(*pooled[:, owner == variable]) for variable in self.names]
            yield "all subsets", name, np.concatenate(people)
            yield "calibration error", name, calibration_error(*pooled)
            yield "calibration error, mean over scores", name, np.mean(each)

    def papers_methods(
        self, model: Model, baselines: Sequence[str]
    ) -> Iterator[tuple[str, Baseline]]:
        """BIN and CBIN as published, and the baselines. All read the model's frozen context."""
        rows = model.prepare(self.train)
        penalty, updates = model.record.settings["penalty"], 20 * len(rows) // 32
        torch.manual_seed(self.seed)
        encoder = {key: getattr(model.architecture, key) for key in ("encoder", "encoder_width")}
        shape = replace(PAPER, **encoder)
        fresh = Model.build(model.schema, shape, model.recipe)
        plain = trained_further(fresh, rows, updates, 0.005, penalty)
        composite = trained_further(plain, rows, updates // 5, 0.002, penalty, Composite())
        yield "BIN", fit_baseline("map", plain, rows, self.train, self.seed)
        yield "CBIN", fit_baseline("map", composite, rows, self.train, self.seed)
        for name in baselines:
            yield name, fit_baseline(name, plain, rows, self.train, self.seed)

    def seven(self, baselines: Sequence[str]) -> Iterator[Record]:
        subsets = self.experiment.evaluation.subsets
        patch = self.fitted(model=Architecture(encoder="patch"), modalities=PAPERS_SIGNALS)
        on_patches = patch.prepare(self.extra)
        ours = {"posterior": self.model, "best_possible": self.best}
        for name, method in (
            *ours.items(),
            ("patch", patch),
            *self.papers_methods(patch, baselines),
        ):
            asked = self.asked(method, subsets, self.test if name in ours else on_patches)
            yield "the seven", name, by_person(asked, len(self.test))
            for subset, one in zip(subsets, asked, strict=True):
                label = ",".join(str(self.names.index(variable) + 1) for variable in subset)
                yield label, name, accuracy([one])

    def intervals(self) -> Iterator[Record]:
        """The same experiment on the scores themselves, from 0 to 100. One question a person."""
        plain = [v.model_copy(update={"binarize": None}) for v in self.experiment.variables]
        model = self.fitted(variables=tuple(plain))
        rows = model.prepare(self.extra)
        questions = [*self.experiment.evaluation.subsets, self.names]
        for name, method in (("posterior", model), ("best_possible", self.oracle(model, rows))):
            inside, squares = [], []
            for test, (subset,) in self.dealt(rows, questions, len(questions)):
                answers = method.answer(test, subset)
                truth = test.codes[:, model.schema.positions(subset)].T
                mean, low, high = (
                    np.array([getattr(answers[variable], part) for variable in subset])
                    for part in ("mean", "low", "high")
                )
                inside.append(((low <= truth) & (truth <= high)).mean(axis=0))
                squares.append(np.square(mean - truth).mean(axis=0))
            yield "90% coverage", name, 100 * np.concatenate(inside)
            yield "RMSE", name, np.sqrt(np.concatenate(squares).mean())


def summarise(runs: pd.DataFrame) -> dict[str, Any]:
    """The mean and range over seeds. `error` is over people, paired where it is of a difference."""
    summary: dict[str, Any] = {}
    for measure, part in runs.groupby("measure", sort=False):
        by_method = {name: np.stack(v) for name, v in part.groupby("method", sort=False).figure}
        for name, values in by_method.items():
            seeds = values.reshape(len(values), -1).mean(axis=1).round(4)
            found = {"mean": round(seeds.mean(), 4), "lowest": seeds.min(), "highest": seeds.max()}
            if values.ndim == 2:
                gap = (values - by_method["posterior"]).mean(axis=0)
                found |= mean_and_error(values.mean(axis=0))
                found["above_posterior"] = mean_and_error(gap)
                if "BIN" in by_method:
                    found["above_BIN"] = mean_and_error((values - by_method["BIN"]).mean(axis=0))
            summary.setdefault(measure, {})[name] = found
    return summary


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("extra", type=Path, help="the cohort YAML of the people to judge on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--baselines", nargs="*", default=BASELINES, choices=NAMES)
    args = parser.parse_args()
    extra, records = load_cohorts([args.extra]), []
    for seed in range(args.seeds):
        trial = Trial(load_experiment(args.experiment, seed=seed), extra)
        parts = trial.sources(), trial.all_subsets(), trial.intervals(), trial.seven(args.baselines)
        for part in tqdm(parts, f"seed {seed}"):
            records += [(seed, *record) for record in part]
        runs = pd.DataFrame(records, columns=["seed", "measure", "method", "figure"])
        write_results(args.out, runs.assign(figure=runs.figure.map(np.mean)), summarise(runs))


if __name__ == "__main__":
    main()
