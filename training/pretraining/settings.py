"""What decides a pretrained encoder's weights. No torch here."""

from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from sominfer.errors import SominferError, listing
from sominfer.pipeline.cohort.config import is_cohort_file, load_cohort
from sominfer.pipeline.cohort.dataset import CohortRecord, Dataset, Part
from sominfer.settings import Location, Settings
from sominfer.training.settings import Training


class Pretraining(Settings):
    """pretrain_on: stores, or the YAML files of cohorts. Every stored recording is used.

    modalities, window, seed, training: as in an experiment.
    encoder_width: the length of what it learns of a night.
    """

    pretrain_on: tuple[Location, ...] = ()
    modalities: tuple[str, ...] | None = None
    window: Literal["sleep", "recording"] = "sleep"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    encoder_width: Annotated[int, Field(ge=1, le=4096)] = 64
    training: Training = Training()


def all_nights(sources: tuple[str, ...]) -> Dataset:
    """A row for each recording of each store."""
    from sominfer.pipeline.store.read import FeatureStore  # slow to import

    if not sources:
        raise SominferError("pretrain_on: name at least one store or cohort YAML.")
    places = [load_cohort(Path(one)).store if is_cohort_file(one) else one for one in sources]
    stores = [FeatureStore(place) for place in places]
    for place, store in zip(places, stores, strict=True):
        for other in stores:
            if differences := store.recipe.differences(other.recipe):
                raise SominferError(
                    f"{place}: was made with other feature settings than {other.location} "
                    f"({listing(differences, 3)}). Give both the same `features` and ingest again."
                )
    parts = [Part(CohortRecord(), store, store.ids, None) for store in stores]
    table = pd.DataFrame(index=range(sum(len(store.ids) for store in stores)))
    return Dataset.of_parts(table, " + ".join(map(str, places)), parts)
