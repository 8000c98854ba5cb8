"""Automatic sleep stages by YASA, for a night that has no hypnogram."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.featurize.masks import Mask
from sominfer.featurize.resampling import LEAD_HZ
from sominfer.featurize.scoring import EPOCH_S, Stage

MIN_SECONDS = 300
PIECE_S = 5
USUAL_UV = {"eeg": (8, 60), "eog": (5, 80), "emg": (0.3, 30)}  # the RMS of the median piece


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
    """Each second's Stage, (seconds,). Leads are (LEAD_HZ * seconds,), and `usable` is the EEG's.

    An epoch that is flat, mostly masked or cut short is unscored. So is the whole night, if the
    other epochs make less than MIN_SECONDS.
    """
    check_installed()
    stages = np.full(usable.size, Stage.UNSCORED, np.int8)
    epochs = usable.size // EPOCH_S
    # YASA scales its features over all that it is given, so it is given only these.
    scored = _by_epoch(usable, epochs, 1).mean(axis=1) >= 0.5
    scored &= np.ptp(_by_epoch(eeg_uv, epochs, LEAD_HZ), axis=1) > 0
    if scored.sum() * EPOCH_S < MIN_SECONDS:
        return stages
    leads = {}
    for kind, lead in (("eeg", eeg_uv), ("eog", eog_uv), ("emg", emg_uv)):
        if lead is not None:
            kept = _by_epoch(lead, epochs, LEAD_HZ)[scored].ravel()
            if np.ptp(kept) > 0:
                leads[kind] = _standardised(kept, USUAL_UV[kind])
    with _quiet():
        labels = _classify(leads)
    _by_epoch(stages, epochs, 1)[scored] = [[Stage[label]] for label in labels]
    return stages


def _by_epoch(values: NDArray[np.generic], epochs: int, rate_hz: int) -> NDArray[np.generic]:
    return values[: epochs * EPOCH_S * rate_hz].reshape(epochs, EPOCH_S * rate_hz)


def _standardised(
    lead_uv: NDArray[np.float32], usual_uv: tuple[float, float]
) -> NDArray[np.float32]:
    """The lead in the polarity and of a size that YASA was trained on, as its stages follow both.

    Within the usual range, a lead's size says something of the sleeper, and is kept.
    """
    pieces = lead_uv.reshape(-1, PIECE_S * LEAD_HZ)
    pieces = pieces - pieces.mean(axis=1, keepdims=True)
    squares = np.square(pieces)
    size_uv = np.sqrt(np.median(squares.mean(axis=1)))
    # A slow wave's trough is sharper than its crest.
    gain = -1.0 if np.median((squares * pieces).mean(axis=1)) > 0 else 1.0
    if size_uv and not usual_uv[0] <= size_uv <= usual_uv[1]:
        gain *= math.sqrt(math.prod(usual_uv)) / float(size_uv)
    return gain * lead_uv


def _classify(leads_uv: dict[str, NDArray[np.float32]]) -> list[str]:
    import mne
    import yasa
    from threadpoolctl import threadpool_limits

    kinds = list(leads_uv)
    # MNE refuses to pick a channel by a name that is also a type's.
    names = {f"{kind}_name": f"{kind} lead" for kind in kinds}
    volts = np.stack(list(leads_uv.values()), dtype=np.float64)
    volts *= 1e-6
    with threadpool_limits(1), mne.use_log_level("critical"):
        raw = mne.io.RawArray(volts, mne.create_info(list(names.values()), LEAD_HZ, kinds))
        stager = yasa.SleepStaging(raw, **names)
        del raw, volts
        return list(stager.predict().hypno)


@contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
