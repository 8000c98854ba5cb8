"""Trains the rivals, and puts the report's questions to them and to the model."""

import sys
from collections.abc import Iterable
from typing import Any

from sominfer.answers import Answer
from sominfer.errors import SominferError
from sominfer.pipeline.dataset import Dataset
from sominfer.predictor import Predictor
from sominfer.rows import Rows
from sominfer.training.baselines import fit_baseline
from sominfer.training.baselines.best_possible import why_not
from sominfer.training.evaluation import rivals
from sominfer.training.evaluation.questions import Hidden, Questions
from sominfer.training.evaluation.results import Trial, prediction
from sominfer.training.evaluation.settings import Evaluation
from sominfer.training.experiment import Plan
from sominfer.training.fit import fit_plan
from sominfer.training.options import Machine

BEST = "best_possible"


class Examiner:
    """Runs trials that ask the same questions under the same settings."""

    def __init__(
        self, plan: Plan, settings: Evaluation, questions: Questions, machine: Machine
    ) -> None:
        self.plan, self.settings, self.questions, self.machine = plan, settings, questions, machine

    def fit(self, data: Dataset, plan: Plan) -> Predictor:
        return fit_plan(data, plan, self.machine, quiet=True)

    def trial(self, model: Predictor, train: Dataset | None, test: Dataset, fold: int = 0) -> Trial:
        """Without `train`, only what needs no training is asked."""
        trial, asks, seed = Trial(), self.questions, self.plan.seed
        rows = model.prepare(test)

        def record(method: str, hidden: Hidden, answers: dict[str, Answer]) -> None:
            for name in hidden:
                truth = rows.codes[:, model.schema.names.index(name)]
                column = model.schema.columns[name]
                trial.predictions[method, hidden, name] = prediction(
                    column, answers[name], truth, fold
                )

        def ask(method: str, who: Any, given: Rows, sets: Iterable[Hidden]) -> None:
            for hidden in dict.fromkeys(sets):
                record(method, hidden, who.answer(given, hidden))

        everything = [*asks.singles, *asks.subsets, *asks.curve]
        ask("model", model, rows, everything)
        constant = rivals.from_nothing(model.schema, train, len(test))
        for hidden in [*asks.singles, *asks.subsets]:
            record("nothing", hidden, constant)
        if rivals.context_of(model):
            ask("swapped", model, rivals.swapped(model, rows, test.people, seed), asks.singles)
        if train is None:
            return trial

        trial.trained_on["model"] = len(set(train.people))
        for rival in rivals.rivals(model, self.plan, train, self.settings):
            say(f"  training: {rival.method}")
            try:
                fitted = self.fit(rival.data, rival.plan)
            except SominferError as error:
                trial.failures[rival.method] = str(error)
                continue
            trial.trained_on[rival.method] = len(set(rival.data.people))
            sets = [*asks.singles, *asks.curve] if rival.method == "others" else asks.singles
            ask(rival.method, fitted, fitted.prepare(test), sets)

        names = [*self.settings.baselines, *([] if why_not(model, test.truth) else [BEST])]
        train_rows = model.prepare(train) if self.settings.baselines else rows
        for name in dict.fromkeys(names):
            say(f"  baseline: {name}")
            try:
                baseline = fit_baseline(
                    name, model, train_rows, test if name == BEST else train, seed
                )
                ask(name, baseline, rows, everything if name == BEST else asks.subsets)
            except SominferError as error:
                trial.failures[name] = str(error)
        return trial


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
