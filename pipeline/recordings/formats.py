"""Open a recording in any format. Only its header is read until samples are asked for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.featurize.recording import AnnotationsOnly, NoSamples, NotARecording, Recording
from sominfer.pipeline.recordings import edf_header

MAX_PARTS = 1024


def open_recording(source: Any) -> Recording:
    """Open a path, an `mne.io.Raw`, or a list of those that make one night.

    A file with no waveforms raises NotARecording.
    """
    if isinstance(source, list | tuple):
        return open_recording(source[0]) if len(source) == 1 else _open_joined(source)
    # Each reader is imported when first needed: mne alone would double a worker's memory.
    if not isinstance(source, str | os.PathLike):
        from sominfer.pipeline.recordings.mne import MneRecording

        return MneRecording(source)
    path = Path(source)
    suffix = path.suffix.lower()
    try:
        if suffix in edf_header.SUFFIXES:
            from sominfer.pipeline.recordings.edf import EdfRecording

            return EdfRecording(path)
        if suffix == ".hea":
            from sominfer.pipeline.recordings.wfdb import open_wfdb

            return open_wfdb(path)
        if suffix in ("", ".dat") and path.with_suffix(".hea").is_file():
            raise SominferError(f"name this WFDB record by its header, {path.stem}.hea.", file=path)
        if not suffix and path.is_dir():
            raise SominferError(
                "a folder, where one recording is needed. Name a file in it.",
                file=path,
            )
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    from sominfer.pipeline.recordings.mne import open_with_mne

    return open_with_mne(path)


def _open_joined(sources: Sequence[Any]) -> Recording:
    from sominfer.pipeline.recordings.joined import join_files

    if not sources:
        raise SominferError("An empty list is not a recording. Name the night's files.")
    if len(sources) > MAX_PARTS:
        raise SominferError(
            f"{sources[0]}: one of {len(sources):,} files for one night, and the limit is "
            f"{MAX_PARTS:,}. Change `join`, so that {{id}} tells the nights apart."
        )
    parts, sidecars, empty = [], [], []
    reasons: list[SominferError] = []
    for source in sources:
        try:
            part = open_recording(source)
        except NoSamples as error:
            empty.append(Path(source))
            reasons.insert(0, error)  # a night that lacks its samples is set aside, not skipped
        except NotARecording as error:
            if isinstance(error, AnnotationsOnly):
                sidecars.append((Path(source), error.start))
            reasons.append(error)
        else:
            if part.duration_s:
                parts.append(part)
            else:
                empty.append(Path(part.name))
                reasons.insert(0, NoSamples("holds no samples. Export it again.", file=part.name))
    if not parts:
        raise reasons[0]
    return join_files(parts, sidecars, empty)


def unreadable(name: object, error: OSError) -> SominferError:
    return SominferError(
        f"{error.strerror or error}. Check the path and its permissions.",
        file=error.filename or name,
    )
