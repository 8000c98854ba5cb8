"""The table of standard measures, with a row for each recording of a store."""

from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.featurize.flags import flags_cell
from sominfer.featurize.measures.events import ahi_rule
from sominfer.featurize.measures.night import night_measures
from sominfer.featurize.window import sleep_window
from sominfer.pipeline.cohort.config import Cohort, is_cohort_file, load_cohort
from sominfer.pipeline.cohort.lights import with_lights
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.pipeline.store.read import FeatureStore
from sominfer.progress import tracked


def measures(store: str | PathLike[str]) -> pd.DataFrame:
    """Compute the standard sleep measures of every recording in a store.

    docs/measures.md defines each column, with its unit and source.

    Parameters
    ----------
    store : path or URL
        A store made by `ingest`, or a cohort YAML, whose label table may give the lights.

    Returns
    -------
    pandas.DataFrame
        A row for each recording, named by the column `id`. What cannot be known is NaN.

    Examples
    --------
    >>> table = si.measures("nights.zarr")
    >>> table[["id", "tst_min", "ahi", "odi3"]].shape
    (12, 4)
    """
    cohort = load_cohort(str(store)) if is_cohort_file(store) else None
    features = FeatureStore(cohort.store if cohort else store)
    lights = _table_lights(cohort, str(store)) if cohort else {}
    rows = []
    for id in tracked(features.ids, "Measuring", "recordings"):
        night = features.load(id)
        if id in lights:
            night = replace(night, scoring=with_lights(night.scoring, lights[id]))
        start_s, stop_s, source = sleep_window(night.scoring, night.seconds)
        about = {
            "id": id,
            "flags": flags_cell(night.flags),
            "stages": features.entries[id].stages or None,
            "window": source,
            "recording_min": night.seconds / 60,
            "window_min": (stop_s - start_s) / 60,
            "ahi_rule": ahi_rule(night.scoring),
        }
        rows.append(about | night_measures(night, features.recipe))
    return pd.DataFrame(rows)


def _table_lights(cohort: Cohort, file: str) -> dict[str, NDArray[np.float64]]:
    if not (cohort.labels and (cohort.labels.lights_off or cohort.labels.lights_on)):
        return {}
    data = load_cohorts([file])
    return dict(zip(data.ids, data.lights, strict=True))
