"""The jobs that a report has finished, kept beside its folder so that a stopped run resumes."""

import hashlib
import io
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from sominfer.evaluation.scoring.metrics import Prediction
from sominfer.evaluation.scoring.results import Key, Trial
from sominfer.files import refuse_inside_store, write_file

_ARRAYS = ("truth", "point", "fold", "probabilities", "low", "high", "risks")
_PATTERN = f"report-job-{'[0-9a-f]' * 32}.npz"


class FinishedJobs:
    """`identity` is all that decides the jobs' results. Without a report's folder, none is kept."""

    def __init__(self, report: Path | None, identity: object) -> None:
        self.folder = _folder_beside(report) if report else None
        self._identity = json.dumps(identity, sort_keys=True, default=str)
        if self.folder:
            refuse_inside_store(self.folder)

    def _file(self, job: str) -> Path:
        assert self.folder is not None
        digest = hashlib.sha256(f"{self._identity} {job}".encode()).hexdigest()
        return self.folder / f"report-job-{digest[:32]}.npz"

    def keep(self, job: str, trial: Trial) -> None:
        if not self.folder:
            return
        arrays: dict[str, Any] = {
            f"{number} {field}": array
            for number, one in enumerate(trial.predictions.values())
            for field in _ARRAYS
            if (array := getattr(one, field)) is not None
        }
        facts = {
            "predictions": [[key, one.horizons] for key, one in trial.predictions.items()],
            "learners": list(trial.learners.items()),
            "failures": trial.failures,
            "trained_on": trial.trained_on,
        }
        content = io.BytesIO()
        np.savez(content, facts=json.dumps(facts), **arrays)
        write_file(self._file(job), content.getvalue())

    def find(self, job: str) -> Trial | None:
        if not self.folder:
            return None
        try:
            with np.load(self._file(job)) as saved:
                arrays = dict(saved)
            facts = json.loads(str(arrays["facts"]))
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None
        trial = Trial(failures=facts["failures"], trained_on=facts["trained_on"])
        trial.learners = {_key(key): learner for key, learner in facts["learners"]}
        for number, (key, horizons) in enumerate(facts["predictions"]):
            fields: Any = {field: arrays.get(f"{number} {field}") for field in _ARRAYS}
            trial.predictions[_key(key)] = Prediction(**fields, horizons=tuple(horizons))
        return trial


def forget_jobs(report: Path) -> None:
    """Once the report is saved. Anything else in that folder stays."""
    folder = _folder_beside(report)
    for file in folder.glob(_PATTERN):
        file.unlink()
    with suppress(OSError):
        folder.rmdir()


def _folder_beside(report: Path) -> Path:
    return Path(f"{os.path.normpath(report.absolute())}.run")


def _key(saved: list[Any]) -> Key:
    return saved[0], tuple(saved[1]), saved[2]
