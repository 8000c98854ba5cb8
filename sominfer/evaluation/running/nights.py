"""One pass over the nights, for what every job of a report shares."""

from functools import partial

import numpy as np
import pandas as pd

from sominfer.evaluation.baselines.measures import Measured, signals_to_measure, unscored_measures
from sominfer.evaluation.running.jobs import Job, run_jobs
from sominfer.evaluation.running.pools import Pool
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.model import Model

FEWEST_NIGHTS_A_JOB, MOST_JOBS = 32, 64


def read_nights(pool: Pool, model: Model, data: Dataset, title: str | None) -> Measured:
    count = min(-(-len(data) // FEWEST_NIGHTS_A_JOB), MOST_JOBS)
    parts = np.array_split(np.arange(len(data)), count)
    jobs = [Job("", partial(_read, rows=rows)) for rows in parts]
    found = run_jobs(pool, (model, data), jobs, title)
    return Measured(data, pd.DataFrame([measures for part in found for measures in part]))


def _read(shared: tuple[Model, Dataset], rows: np.ndarray) -> list[dict[str, float]]:
    model, data = shared
    recipe = data.recipe
    signals = signals_to_measure(recipe, model.recipe)
    return [unscored_measures(data.night(row, signals), recipe) for row in rows]
