"""Writing a model's `TrainingRecord`, and finding its experiment again."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytorch_lightning
import torch

from sominfer import __version__
from sominfer.errors import SominferError
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.record import (
    SPLITS,
    BySplit,
    Split,
    TrainingRecord,
    person_hashes,
    relative,
    row_contents,
    with_paths,
)
from sominfer.settings import locate, study_folder, validate
from sominfer.training.experiment import Experiment, Plan
from sominfer.training.feed.sampler import Positions
from sominfer.training.settings import Training
from sominfer.variables.schema import Schema


def start_record(
    schema: Schema, data: Dataset, splits: Mapping[Split, Positions], plan: Plan, settled: Training
) -> TrainingRecord:
    """All that is known before the first step."""
    contents = [] if data.names_people else row_contents(data, schema)
    distinct = len(set(contents)) == len(set(zip(contents, data.people, strict=False)))

    def by_split(keys: Iterable[str]) -> BySplit:
        of_row = np.array(list(keys), dtype=object)
        return {split: sorted(set(of_row[splits[split]]) - {""}) for split in SPLITS}

    ids = person_hashes(data, data.persons, schema, distinct)
    nights = list(filter(None, data.take(splits["train"]).entries))
    return TrainingRecord(
        plan=plan.model_dump(mode="json"),
        settings=asdict(settled),
        cohorts=data.cohorts,
        traces=sorted({trace for night in nights for trace in night.usable if night.usable[trace]}),
        stages=Counter(night.stages for night in nights if night.stages),
        people=by_split(person_hashes(data, data.people, schema, distinct)),
        populations={
            name: by_split(np.where(data.populations == name, ids, "").tolist())
            for name in dict.fromkeys(data.populations)
        },
        recordings=by_split(entry.signal_hash if entry else "" for entry in data.entries),
        rows={split: len(splits[split]) for split in SPLITS},
        rows_are_distinct=distinct,
        hashes=data.fingerprint,
        simulated=data.simulated,
        versions={
            "sominfer": __version__,
            "torch": str(torch.__version__),
            "pytorch-lightning": pytorch_lightning.__version__,
            "numpy": np.__version__,
        },
    )


def with_experiment(
    record: TrainingRecord, written: Experiment, study: Path, folder: Path
) -> TrainingRecord:
    """A model inside its study holds no whole path, so that a clone trains to the same bytes."""
    inside = folder.absolute().is_relative_to(study)
    return record.model_copy(
        update={
            "plan": written.plan.model_dump(mode="json"),
            "experiment": written.model_dump(mode="json"),
            "study": [relative(study, folder) if inside else str(study)],
        }
    )


def recorded_experiment(record: TrainingRecord, folder: Path) -> Experiment:
    """The experiment of the model in `folder`, in its own study or else in the current one."""
    if record.experiment is None:
        raise SominferError(f"{folder}: was fitted from Python, so name the table to evaluate on.")
    studies = [Path(os.path.normpath(folder.absolute() / study)) for study in record.study]
    studies.append(study_folder(Path("here")))

    def found(path: str) -> str:
        places = []
        for study in studies:
            with suppress(ValueError):  # this study does not define the path's ${name}
                places.append(os.path.normpath(locate(path, study)))
        return next((place for place in places if Path(place).exists()), [*places, path][0])

    return validate(Experiment, with_paths(record.experiment, found), folder)
