"""Every other format, through MNE: FIF, BrainVision, EEGLAB and any `mne.io.Raw`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from sominfer.errors import SominferError
from sominfer.featurize.recording import Channel, Recording, Samples, check_limits, exact

# MNE fills the pauses of a recording with zeros or stale samples, and marks them so.
_NOT_RECORDED = "bad_acq_skip"


class MneRecording(Recording):
    def __init__(self, raw: Any, path: Path | None = None) -> None:
        if not isinstance(raw, mne.io.BaseRaw):
            raise SominferError(
                f"Cannot read a {type(raw).__name__} as a recording. Give a path or an mne.io.Raw."
            )
        self._raw = raw
        files = [Path(name) for name in (path, *raw.filenames) if name]
        self.files = tuple(dict.fromkeys(files))
        self.name = str(files[0]) if files else "the mne.io.Raw"
        rate_hz = exact(raw.info["sfreq"])
        self.duration_s = int(raw.n_times) / rate_hz
        check_limits(self.name, self.duration_s, len(raw.ch_names))
        self.channels = tuple(
            Channel(
                channel["ch_name"],
                rate_hz,
                "V" if channel["unit"] == FIFF.FIFF_UNIT_V else "",
                fault="it is marked as bad" if channel["ch_name"] in raw.info["bads"] else None,
            )
            for channel in raw.info["chs"]
        )
        notes = raw.annotations
        self.start = _start(raw)
        self.notes = tuple(
            (float(onset - raw.first_time), float(length), str(text))
            for onset, length, text in zip(
                notes.onset, notes.duration, notes.description, strict=True
            )
        )
        self._pauses = [
            (round(onset_s * rate_hz), round(length_s * rate_hz))
            for onset_s, length_s, text in self.notes
            if text.lower() == _NOT_RECORDED
        ]

    def read(self, indices: Sequence[int], start_s: int, stop_s: int) -> list[Samples]:
        start, stop = self.span(indices[0], start_s, stop_s)
        try:
            rows = self._raw.get_data(list(indices), start, stop, verbose="error")
        except Exception as error:
            raise _refused(self.name, error) from None
        rows = np.where(np.isfinite(rows), rows, np.nan)
        for first, length in self._pauses:
            rows[:, max(first - start, 0) : max(first + length - start, 0)] = np.nan
        return list(rows)


def _start(raw: mne.io.BaseRaw) -> datetime | None:
    """MNE calls a header's local time UTC, unless the file also gives its offset from UTC."""
    began: datetime | None = raw.info["meas_date"]
    if began is None:
        return None
    with suppress(ValueError):
        began = began.astimezone(datetime.strptime(raw.info.get("utc_offset") or "", "%z").tzinfo)
    return began.replace(tzinfo=None) + timedelta(seconds=float(raw.first_time))


def open_with_mne(path: Path) -> MneRecording:
    try:
        raw = mne.io.read_raw(path, verbose="error")
        # A file that is cut short opens, and `check` must refuse it as `ingest` would.
        raw.get_data(start=max(0, raw.n_times - 1), verbose="error")
    except Exception as error:  # each of MNE's readers fails in its own way
        raise _refused(path, error) from None
    return MneRecording(raw, path)


def _refused(name: object, error: Exception) -> SominferError:
    # MNE's own message may quote a header's names and dates, and a store keeps this one.
    cause = type(error).__name__
    if isinstance(error, OSError) and error.filename:
        cause = f"{error.filename}: {error.strerror}"
    return SominferError(
        f"MNE cannot read it as a recording ({cause}). Open it with mne.io.read_raw to see why, "
        "or export it as EDF.",
        file=name,
    )
