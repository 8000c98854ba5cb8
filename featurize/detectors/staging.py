"""Automatic sleep stages by YASA, for a night that has no hypnogram."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.featurize.masks import Mask
from sominfer.featurize.scoring import EPOCH_S, Stage

RATE_HZ = 100
MIN_SECONDS = 300
STAGES = {"W": Stage.WAKE, "N1": Stage.N1, "N2": Stage.N2, "N3": Stage.N3, "R": Stage.REM}


def check_installed() -> None:
    """Refuse to go on without YASA. This imports nothing."""
    if find_spec("yasa") is None:
        raise SominferError(
            "Automatic staging needs YASA, which is not installed. Run: pip install yasa"
        )


def stage_night(
    eeg_uv: NDArray[np.float32],
    eog_uv: NDArray[np.float32] | None,
    emg_uv: NDArray[np.float32] | None,
    usable: Mask,
) -> NDArray[np.int8]:
    """Each second's Stage, (seconds,). Leads are (RATE_HZ * seconds,), and `usable` is the EEG's.

    An epoch that is flat, mostly masked or cut short is unscored. So is the whole night, if the
    other epochs make less than MIN_SECONDS.
    """
    check_installed()
    stages = np.full(usable.size, Stage.UNSCORED, np.int8)
    epochs = usable.size // EPOCH_S
    # YASA scales its features over all that it is given, so it is given only these.
    scored = _by_epoch(usable, epochs, 1).mean(axis=1) >= 0.5
    scored &= np.ptp(_by_epoch(eeg_uv, epochs, RATE_HZ), axis=1) > 0
    if scored.sum() * EPOCH_S < MIN_SECONDS:
        return stages
    leads = {}
    for kind, lead in (("eeg", eeg_uv), ("eog", eog_uv), ("emg", emg_uv)):
        if lead is not None:
            kept = _by_epoch(lead, epochs, RATE_HZ)[scored].ravel()
            if np.ptp(kept) > 0:
                leads[kind] = kept
    with _quiet():
        labels = _classify(leads)
    _by_epoch(stages, epochs, 1)[scored] = [[STAGES[label]] for label in labels]
    return stages


def _by_epoch(values: NDArray[np.generic], epochs: int, rate_hz: int) -> NDArray[np.generic]:
    return values[: epochs * EPOCH_S * rate_hz].reshape(epochs, EPOCH_S * rate_hz)


def _classify(leads_uv: dict[str, NDArray[np.float32]]) -> list[str]:
    import mne
    import yasa
    from threadpoolctl import threadpool_limits

    kinds = list(leads_uv)
    volts = np.stack(list(leads_uv.values()), dtype=np.float64)
    volts *= 1e-6
    with threadpool_limits(1), mne.use_log_level("critical"):
        raw = mne.io.RawArray(volts, mne.create_info(kinds, RATE_HZ, kinds))
        stager = yasa.SleepStaging(raw, **{f"{kind}_name": kind for kind in kinds})
        del raw, volts
        features = stager.get_features()
        # YASA's own `predict` runs on as many threads as its classifier was trained with.
        classifier = stager._load_model("auto")
        return list(classifier.predict(features[classifier.feature_name_], num_threads=1))


@contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
