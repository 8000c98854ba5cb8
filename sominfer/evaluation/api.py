"""`sominfer.evaluate`."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from sominfer.evaluation.evaluate import make_report
from sominfer.evaluation.folders import REPORT_FOLDER
from sominfer.evaluation.report.finished import Report
from sominfer.evaluation.running.finished_jobs import forget_jobs
from sominfer.evaluation.running.options import Resources, overrides
from sominfer.evaluation.sources import Data, Sources
from sominfer.files import check_folder
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.predictor import Predictor
from sominfer.prediction.saved.saving import load_model


def evaluate(
    model: Predictor | str | PathLike[str],
    data: Data | None = None,
    *,
    signals: str | PathLike[str] | None = None,
    train: pd.DataFrame | Dataset | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Report:
    """Score a model on people it has not seen, beside models trained without each source.

    Parameters
    ----------
    model : Predictor or path
        A trained model, or its folder.
    data : DataFrame, Dataset or path, optional
        The people to score: a table, or a cohort YAML. By default, those that `sominfer train`
        held out. The very data that `fit` was given is cross-validated.
    signals : path or URL, optional
        The store with a table's recordings.
    train : DataFrame or Dataset, optional
        What `fit` was given, when `data` holds other people. The baselines are trained on it.
    out : path, optional
        A folder to save the report in. A run that is stopped then resumes.
    overwrite : bool
        Replace an earlier report in `out`.
    workers : int, optional
        Models trained at once. By default one for each GPU, or for each core up to 4.
    scheduler : distributed.Client or str, optional
        A Dask cluster to train them on: its client, its address, or "slurm".
    progress : bool
        Show how far it has come and the time left, on stderr.
    **settings
        Keys of an experiment's `evaluation` block, such as ``folds=5`` or ``groups=["sex"]``.

    Returns
    -------
    Report
        With `predictions`, `tables`, `flags` and `save`. A notebook shows it as the page.

    Examples
    --------
    >>> people = pd.read_csv("labels.csv")
    >>> model = si.fit(people, ["energy", "pain"], training={"epochs": 2})
    >>> report = si.evaluate(model, people, folds=2, training_shares=[], workers=1)
    >>> list(report.predictions)[:6]
    ['id', 'person', 'fold', 'variable', 'truth', 'model']
    """
    for key in ("baselines", "groups", "confounds"):
        if isinstance(settings.get(key), str):
            settings[key] = [settings[key]]
    overrides(None, settings, external=data is not None)
    loaded = model._model if isinstance(model, Predictor) else load_model(Path(model))
    sources = Sources.of(data, signals)._replace(train=train)
    folder = None if out is None else Path(out)
    if folder:
        check_folder(folder, REPORT_FOLDER, overwrite, (loaded.folder, *sources.files))
    report = make_report(loaded, sources, settings, Resources(workers, scheduler, progress, folder))
    if folder:
        report.save(folder, overwrite=overwrite)
        forget_jobs(folder)
    return report
