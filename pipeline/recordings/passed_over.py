"""Files that look like recordings and are not read, so that none is left out without a word."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from sominfer.errors import count, listing
from sominfer.pipeline.recordings.edf_header import is_edf

_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".rar", ".tar", ".tgz", ".edfz")
_UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".filepart", ".tmp", ".icloud")
_READ_BY_MNE = (".cnt", ".lay", ".cdt", ".nedf", ".ns3", ".ns5", ".eeg")
# Embla, Nox, Compumedics, Natus, Nicolet, Micromed, Biopac, Spike2, and general containers.
_FOREIGN = (
    ".ebm", ".ndf", ".slp", ".erd", ".e", ".trc", ".acq", ".smr", ".smrx", ".mff", ".mefd",
    ".nwb", ".xdf", ".dcm", ".scp", ".ecg", ".h5", ".hdf5", ".mat",
)  # fmt: skip
_HEADERS = (".hea", ".vhdr", ".set")
_SAMPLES = (".dat", ".fdt", ".eeg", ".mat")
# Tables, notes, annotations and checksums. They are many, and need not be opened.
_OTHER = (
    ".csv", ".tsv", ".txt", ".xml", ".json", ".md", ".html", ".pdf", ".png", ".jpg", ".yaml",
    ".xlsx", ".xls", ".parquet", ".annot", ".eannot", ".rml", ".vmrk", ".atr", ".qrs", ".apn",
    ".st", ".hyp", ".arousal", ".md5", ".sha256", ".crc", ".idx", ".dvc", ".log", ".py",
)  # fmt: skip


def passed_over(
    unread: Sequence[str], present: Sequence[str], suffixes: Sequence[str]
) -> list[str]:
    """A warning for each cause. `present` is every file, and `suffixes` are those that are read."""
    headers = defaultdict(list)
    for path in present:
        if path.lower().endswith(_HEADERS):
            headers[path.rpartition(os.sep)[0]].append(path)
    stems = {path.rpartition(".")[0] for paths in headers.values() for path in paths}

    @cache
    def words(folder: str) -> set[str]:
        return {word for header in headers.get(folder, ()) for word in _words(header)}

    def has_header(path: str) -> bool:
        folder, _, name = path.rpartition(os.sep)
        return path.rpartition(".")[0] in stems or name in words(folder)

    by_cause = defaultdict(list)
    for path in unread:
        if cause := _cause(path, tuple(suffixes), has_header):
            by_cause[cause].append(Path(path).name)
    return [
        f"{count(len(names), 'file')} not read ({listing(names, 4)}): {cause}, "
        "or add to `exclude` in the cohort YAML."
        for cause, names in by_cause.items()
    ]


def _cause(path: str, suffixes: tuple[str, ...], has_header: Callable[[str], bool]) -> str | None:
    name = path.rpartition(os.sep)[2].lower()
    # macOS leaves a "._" file beside each file on a shared disk.
    if name.startswith("._") or name.endswith(_OTHER):
        return None
    if name.endswith(_SAMPLES) and has_header(path):
        return None
    was_recording = any(f"{suffix}." in name for suffix in suffixes)
    if name.endswith(_PACKED):
        return None if name.rpartition(".")[0].endswith(_OTHER) else "compressed. Unpack"
    if name.endswith(_UNFINISHED) and was_recording:
        return "not yet whole. Finish the download"
    if name.startswith("."):
        return "hidden by the leading dot. Rename" if name.endswith(suffixes) else None
    if _starts_like_edf(path):
        return "EDF or BDF under another suffix. Rename to .edf or .bdf"
    if name.endswith(_READ_BY_MNE):
        return "not a format that is sought. Export as EDF, list under `files` for MNE to try"
    if name.endswith(_FOREIGN):
        return "not a format that can be read. Export as EDF"
    return "perhaps samples, but no header names them. Add it" if name.endswith(_SAMPLES) else None


def _words(header: str) -> list[str]:
    """Among them are the names of the files that hold a WFDB or BrainVision header's samples."""
    with suppress(OSError), Path(header).open(errors="replace") as file:
        return re.split(r"[\s=]+", file.read(2**16))
    return []


def _starts_like_edf(path: str) -> bool:
    if Path(path).is_file():  # to open a pipe would wait for ever
        with suppress(OSError), Path(path).open("rb") as file:
            start = file.read(256)
            return is_edf(start) and start[252:].strip().isdigit()
    return False
