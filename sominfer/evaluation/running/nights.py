"""One pass over the nights, for what every job of a report shares: measures and descriptions."""

from functools import partial

import numpy as np
import pandas as pd

from sominfer.evaluation.baselines.measures import Measured, signals_to_measure, unscored_measures
from sominfer.evaluation.running.jobs import Job, run_jobs
from sominfer.evaluation.running.pools import Pool
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.described import MOST_KEPT_BYTES, Description, described_nights, size_of
from sominfer.prediction.model import Model

FEWEST_NIGHTS_A_JOB, MOST_JOBS = 32, 64
Read = tuple[dict[str, float], Description | None]


def read_nights(pool: Pool, model: Model, data: Dataset, title: str | None) -> Measured:
    count = min(-(-len(data) // FEWEST_NIGHTS_A_JOB), MOST_JOBS)
    parts = np.array_split(np.arange(len(data)), count)
    jobs = [Job("", partial(_read, rows=rows)) for rows in parts]
    found = run_jobs(pool, (model, data), jobs, title)
    nights = [night for part in found for night in part]
    if described := described_nights(data, model.network.encoder, model.window):
        for row, (_, description) in enumerate(nights):
            if description is not None:
                described.keep(row, description)
    return Measured(data, pd.DataFrame([measures for measures, _ in nights]))


def _read(shared: tuple[Model, Dataset], rows: np.ndarray) -> list[Read]:
    model, data = shared
    recipe = data.recipe
    signals = signals_to_measure(recipe, model.recipe)
    described, found = described_nights(data, model.network.encoder, model.window), []
    for row in rows:
        description = described[row] if described else None
        # All of them must fit in memory, or it is better that each job streams them.
        fits = description and size_of(description) * len(data) <= MOST_KEPT_BYTES
        found.append(
            (unscored_measures(data.night(row, signals), recipe), description if fits else None)
        )
    return found
