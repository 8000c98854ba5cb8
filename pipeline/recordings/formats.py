"""Open a recording in any format. Only its header is read until samples are asked for."""

import os
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.featurize.recording import Recording


def open_recording(source: Any) -> Recording:
    """Open a path or an `mne.io.Raw`. A file with no waveforms raises NotARecording."""
    # Each reader is imported when first needed: mne alone would double a worker's memory.
    if not isinstance(source, str | os.PathLike):
        from sominfer.pipeline.recordings.mne import MneRecording

        return MneRecording(source)
    path = Path(source)
    suffix = path.suffix.lower()
    try:
        if suffix in (".edf", ".bdf", ".rec"):
            from sominfer.pipeline.recordings.edf import EdfRecording

            return EdfRecording(path)
        if suffix == ".hea":
            from sominfer.pipeline.recordings.wfdb import WfdbRecording

            return WfdbRecording(path)
        if suffix in ("", ".dat") and path.with_suffix(".hea").is_file():
            raise SominferError(f"{path}: name this WFDB record by its header, {path.stem}.hea.")
        if not suffix and path.is_dir():
            raise SominferError(
                f"{path}: a folder, where one recording is needed. For many, ingest them, and "
                "give `sominfer infer` a table and --signals."
            )
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    from sominfer.pipeline.recordings.mne import open_with_mne

    return open_with_mne(path)


def unreadable(name: object, error: OSError) -> SominferError:
    return SominferError(
        f"{error.filename or name}: {error.strerror or error}. Check the path and its permissions."
    )
