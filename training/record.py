"""What a model remembers of its training: `Predictor.training`, which is plain JSON.

plan, experiment: the settings as given; only `sominfer train` records an experiment.
settings: the training block with its defaults filled in.
people, recordings: hashes for each of train, validation and test. No id is kept.
roles: the channels that some training night had, such as eeg and airflow.
rows: the number of rows in each of them.
history: epoch, phase, updates, train_loss and validation_loss (or None) of each round.
kept_epoch: the epoch whose weights the model has.
hashes: `Dataset.fingerprint` of all the data, test rows included.
reading: how the table was read and matched to its recordings.
"""

import hashlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytorch_lightning
import torch
from numpy.typing import NDArray

from sominfer import __version__
from sominfer.errors import SominferError, SominferWarning
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.predictor import Predictor
from sominfer.settings import validate
from sominfer.training.experiment import Experiment
from sominfer.training.sampler import Positions

SPLITS = ("train", "validation", "test")


def describe_data(model: Predictor, data: Dataset, splits: Mapping[str, Positions]) -> None:
    contents = [] if data.names_people else _contents(model, data)
    model.training["rows_are_distinct"] = len(set(contents)) == len(contents)
    people, recordings = person_keys(model, data), _recording_keys(data)
    nights = filter(None, data.take(splits["train"]).entries)
    model.training |= {
        "roles": sorted(
            {role for night in nights for role, share in night.usable.items() if share}
        ),
        "people": {name: sorted(set(people[splits[name]])) for name in SPLITS},
        "recordings": {name: sorted(set(recordings[splits[name]]) - {""}) for name in SPLITS},
        "rows": {name: len(splits[name]) for name in SPLITS},
        "hashes": data.fingerprint,
        "simulated": data.simulated,
        "reading": {
            "id": data.id_column,
            "person": data.person_column,
            "pattern": data.pattern,
            "missing": data.missing,
            "replace": data.replace,
            "rename": data.rename,
        },
        "versions": {
            "sominfer": __version__,
            "torch": str(torch.__version__),
            "pytorch-lightning": pytorch_lightning.__version__,
            "numpy": np.__version__,
        },
    }


def person_keys(model: Predictor, data: Dataset) -> NDArray[np.object_]:
    """A hash of each row's person.

    In a table that names nobody, a row is known by its values. If those repeated in the training
    table they would in any other too, so then the row's number must match as well.
    """
    if data.names_people:
        keys = [str(person).encode(errors="replace") for person in data.people]
    else:
        keys = _contents(model, data)
        if not model.training["rows_are_distinct"]:
            keys = [row.encode() + key for row, key in zip(data.people, keys, strict=True)]
    return np.array([hashlib.sha256(key).hexdigest()[:16] for key in keys], dtype=object)


def split_of(model: Predictor, data: Dataset) -> NDArray[np.object_]:
    """For each row, the split that its person or its recording was in, or "" for a stranger."""
    found = np.full(len(data), "", dtype=object)
    keys = {"people": person_keys(model, data), "recordings": _recording_keys(data)}
    for name in reversed(SPLITS):
        for kind, own in keys.items():
            known = set(model.training[kind][name])
            found[np.array([key in known for key in own], dtype=bool)] = name
    return found


def describe_experiment(model: Predictor, experiment: Experiment, folder: Path) -> None:
    model.training["experiment"] = experiment.model_dump(mode="json")
    model.training["saved_in"] = str(folder.absolute())


def recorded_experiment(model: Predictor, folder: Path) -> Experiment:
    """The experiment of the model in `folder`. Paths follow a study that has moved as a whole."""
    if "experiment" not in model.training:
        raise SominferError(f"{folder}: was fitted from Python, so name the table to evaluate on.")

    def moved(path: str) -> str:
        beside = os.path.normpath(folder / os.path.relpath(path, model.training["saved_in"]))
        return beside if "://" not in path and Path(beside).exists() else path

    folder, given = folder.absolute(), dict(model.training["experiment"])
    given["cohorts"] = [moved(path) for path in given["cohorts"]]
    for key in ("table", "signals", "frozen_encoder"):
        given[key] = given[key] and moved(given[key])
    return validate(Experiment, given, folder)


def _contents(model: Predictor, data: Dataset) -> list[bytes]:
    """Each row's values as the model reads them, so that "1.0" and 1 are the same."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SominferWarning)
        parts = [model.schema.encode(data.table), model.schema.encode_covariates(data.table)]
    return [row.tobytes() for row in np.nan_to_num(np.hstack(parts), nan=np.inf)]


def _recording_keys(data: Dataset) -> NDArray[np.object_]:
    return np.array([entry.signal_hash if entry else "" for entry in data.entries], dtype=object)
