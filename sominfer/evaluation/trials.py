"""Trains the ablations, and puts the report's questions to them and to the model."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial

from joblib import Parallel, delayed

from sominfer.errors import SominferError, SominferWarning
from sominfer.evaluation import ablations
from sominfer.evaluation.baselines import Baseline, fit_baseline
from sominfer.evaluation.baselines.best_possible import why_not
from sominfer.evaluation.questions import Hidden, Questions
from sominfer.evaluation.results import Trial, prediction
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows
from sominfer.processes import leave_with
from sominfer.training.evaluation_settings import Evaluation
from sominfer.training.experiment import Plan
from sominfer.training.fit import fit_plan

Job = tuple[str, Callable[[], Trial]]

BEST = "best_possible"


@dataclass(frozen=True)
class Examiner:
    """Runs trials that ask the same questions under the same settings."""

    plan: Plan
    settings: Evaluation
    questions: Questions

    def jobs(self, model: Model, train: Dataset | None, test: Dataset) -> list[Job]:
        """The parts of one trial, the slow ones first. Without `train`, nothing is trained."""
        jobs: list[Job] = [("the model", partial(self._model, model, train, test))]
        if train is None:
            return jobs
        names = [*self.settings.baselines, *([] if why_not(model, test.truth) else [BEST])]
        if names:
            jobs.insert(0, ("baselines", partial(self._baselines, names, model, train, test)))
        found = ablations.planned(model, self.plan, train, self.settings)
        found.sort(key=lambda ablation: -len(ablation.data) * ablation.data.has_signals)
        return [
            (ablation.method, partial(self._ablation, ablation, test)) for ablation in found
        ] + jobs

    def fold(self, plan: Plan, train: Dataset, test: Dataset) -> Trial:
        """A whole trial, of a model trained afresh."""
        model = fit_plan(train, plan, quiet=True)
        return Trial.merge([job() for _, job in self.jobs(model, train, test)])

    @property
    def _everything(self) -> list[Hidden]:
        return [*self.questions.singles, *self.questions.subsets, *self.questions.curve]

    def _model(self, model: Model, train: Dataset | None, test: Dataset) -> Trial:
        trial, asks, rows = Trial(), self.questions, model.prepare(test)
        trial.trained_on["model"] = 0 if train is None else len(set(train.people))
        _ask(trial, "model", model, model, rows, self._everything)
        constant = ablations.Constant(model.schema, train)
        _ask(trial, "nothing", constant, model, rows, [*asks.singles, *asks.subsets])
        if ablations.context_of(model):
            swapped = ablations.swapped(model, rows, test.people, self.plan.seed)
            _ask(trial, "swapped", model, model, swapped, asks.singles)
        return trial

    def _ablation(self, ablation: ablations.Ablation, test: Dataset) -> Trial:
        try:
            model = fit_plan(ablation.data, ablation.plan, quiet=True)
        except SominferError as error:
            return Trial(failures={ablation.method: str(error)})
        trial = Trial(trained_on={ablation.method: len(set(ablation.data.people))})
        sets = self.questions.singles + self.questions.curve * (ablation.method == "others")
        _ask(trial, ablation.method, model, model, model.prepare(test), sets)
        return trial

    def _baselines(self, names: list[str], model: Model, train: Dataset, test: Dataset) -> Trial:
        """One job, since they share the encoding of the training rows."""
        trial, rows = Trial(), model.prepare(test)
        fitted_on = model.prepare(train) if self.settings.baselines else rows
        for name in dict.fromkeys(names):
            data, sets = (
                (test, self._everything) if name == BEST else (train, self.questions.subsets)
            )
            try:
                baseline = fit_baseline(name, model, fitted_on, data, self.plan.seed)
                _ask(trial, name, baseline, model, rows, sets)
            except SominferError as error:
                trial.failures[name] = str(error)
        return trial


def _ask(
    trial: Trial, method: str, who: Baseline, model: Model, rows: Rows, sets: Iterable[Hidden]
) -> None:
    """`rows` are as `model` prepared them."""
    truth = dict(zip(model.schema.names, rows.codes.T, strict=True))
    for hidden in dict.fromkeys(sets):
        answers = who.answer(rows, hidden)
        for name in hidden:
            found = prediction(model.schema.columns[name], answers[name], truth[name])
            trial.predictions[method, hidden, name] = found


def run_jobs(jobs: Sequence[Job], workers: int) -> list[Trial]:
    """Each job's result, in order. Small models keep one core busy, so they run side by side."""
    pool = Parallel(
        min(workers, len(jobs)),
        return_as="generator",
        max_nbytes=None,
        batch_size=1,
        initializer=leave_with,
        initargs=(os.getpid(),),
    )
    print(
        f"Evaluating: {', '.join(name for name, _ in jobs[:12])}{', ...' * (len(jobs) > 12)}",
        file=sys.stderr,
    )
    done = []
    try:
        for (name, _), trial in zip(
            jobs, pool(delayed(_quietly)(job) for _, job in jobs), strict=True
        ):
            done.append(trial)
            print(f"  {len(done)} of {len(jobs)} done: {name}", file=sys.stderr, flush=True)
    except BrokenProcessPool:
        raise SominferError(
            "A worker was killed, probably for lack of memory. Try again with --workers 1."
        ) from None
    return done


def _quietly(job: Callable[[], Trial]) -> Trial:
    with warnings.catch_warnings():
        # Each ablation and each question would repeat what reading the data has already said.
        warnings.simplefilter("ignore", SominferWarning)
        return job()
