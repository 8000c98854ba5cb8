"""The faults of an electrical lead as a whole: a wrong scale, a line, and the heartbeat."""

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.builders import Trace
from sominfer.featurize.detectors import reasons
from sominfer.featurize.detectors.heartbeat import beats_in_eeg, heartbeat_shares
from sominfer.featurize.detectors.lines import find_lines
from sominfer.featurize.extract import excerpt
from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.measures.eeg import BANDS_HZ
from sominfer.featurize.recording import Mix, Recording

# RMS from 2 Hz up, in µV. Delta is left out, as drift and a child's slow waves can be any size.
PLAUSIBLE_UV = {"eeg": (1.5, 80), "eog": (0.5, 150), "ecg": (5, 1500)}
SCALE_FROM_HZ = 2
SCALE_SECONDS = 500
MOST_HEARTBEAT = 0.2  # of a band's power
EXCERPTS, EXCERPT_S = 6, 60


def lead_faults(
    recording: Recording,
    role: str,
    mix: Mix,
    trace: Trace,
    form: Spectrogram,
    beats_s: NDArray[np.float64] | None,
) -> list[str]:
    """The reasons to flag a lead of EEG, EOG or ECG. `beats_s` are the night's, if it has any."""
    if not trace.usable.any():
        return []
    sort, found = role[:3], []
    least_uv, most_uv = PLAUSIBLE_UV.get(sort, (0, np.inf))
    size_uv = _size_uv(trace, form)
    if size_uv < least_uv:
        found.append(reasons.TOO_SMALL)
    if size_uv > most_uv:
        found.append(reasons.TOO_LARGE)
    if sort == "eeg":
        if find_lines(trace.values, trace.usable, form).any():
            found.append(reasons.LINE)
        bands = _heartbeat_bands(recording, mix, trace, beats_s)
        found += [reasons.HEARTBEAT.format(band) for band in bands]
    return found


def _size_uv(trace: Trace, form: Spectrogram) -> float:
    """The RMS of the median usable second. NaN if the lead has no bin to take it from."""
    seconds = np.flatnonzero(trace.usable)
    seconds = seconds[:: 1 + seconds.size // SCALE_SECONDS]
    rows = (np.array(form.frequencies_hz) >= SCALE_FROM_HZ) & ~np.isnan(trace.values[:, 0])
    if not rows.any():
        return np.nan
    power = 10 ** (trace.values[:, seconds][rows].astype(np.float32) / 10)
    return float(np.sqrt(np.median(power.sum(axis=0)) * form.step_hz))


def _heartbeat_bands(
    recording: Recording, mix: Mix, trace: Trace, beats_s: NDArray[np.float64] | None
) -> list[str]:
    """The bands that the heartbeat spoils, judged on minutes from all over the night."""
    nyquist_hz = recording.channels[mix.indices[0]].rate_hz / 2
    bands_hz = {band: hz for band, hz in BANDS_HZ.items() if hz[1] <= nyquist_hz}
    count = min(EXCERPTS, recording.seconds // EXCERPT_S)
    shares = []
    for number in range(count if bands_hz else 0):
        start_s = (recording.seconds * (2 * number + 1) // count - EXCERPT_S) // 2
        usable = trace.usable[start_s : start_s + EXCERPT_S]
        if usable.mean() < 0.5:
            continue
        eeg_uv = excerpt(recording, mix, start_s, start_s + EXCERPT_S)
        own_s = beats_in_eeg(eeg_uv, usable) if beats_s is None else beats_s - start_s
        shares.append(heartbeat_shares(eeg_uv, usable, own_s, bands_hz))
    if not shares:
        return []
    means = np.mean(shares, axis=0)
    return [band for band, share in zip(bands_hz, means, strict=True) if share > MOST_HEARTBEAT]
