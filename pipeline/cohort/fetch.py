"""Download an open PhysioNet database, checked against its published checksums."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter, Retry

from sominfer.errors import SominferError, listing
from sominfer.pipeline.recordings.find import SUFFIXES, matching
from sominfer.pipeline.recordings.wfdb_header import named_files
from sominfer.progress import tracked

MANIFEST = "SHA256SUMS.txt"
SERVER = "https://physionet.org/files/"
TIMEOUT_S = 30.0  # of silence from the server
RETRY = Retry(3, backoff_factor=3, status_forcelist=(429, 500, 502, 503, 504))
_UNFINISHED = ".fetching"
_CONNECTIONS = 2  # as wfdb's own downloader has, to spare the server
_SAMPLES = (".dat", ".mat", ".eeg", ".fdt", ".vmrk")
_LOGIN = "Only open databases can be fetched: download this one with your own login."
_REFUSALS = {401: _LOGIN, 403: _LOGIN, 404: "Check the name and version under `physionet`."}


@dataclass(frozen=True)
class Fetched:
    downloaded: int
    kept: int


def fetch(database: str, folder: Path, files: Sequence[str] = ()) -> Fetched:
    """Bring `folder` up to the database "NAME/VERSION". A file appears only when it is whole.

    With `files`, only the recordings that match are fetched, and all that is no recording.
    """
    if not re.fullmatch(r"[\w-]+/\d+(\.\d+)*", database):
        raise SominferError(
            f'physionet: "{database}" is not NAME/VERSION, such as eegmat/1.0.0. '
            "Both are in the address of the database's page."
        )
    sums = _manifest(database, folder)
    wanted = _chosen(sums, files, database) if files else set(sums)
    downloaded = _bring_all(database, wanted, sums, folder)
    # A header names its samples, or the headers of its segments, which name theirs.
    new = wanted
    while new := _named_by(new, folder) & sums.keys() - wanted:
        downloaded += _bring_all(database, new, sums, folder)
        wanted = wanted | new
    shutil.rmtree(folder / _UNFINISHED)
    return Fetched(downloaded, kept=len(wanted) - downloaded)


def _manifest(database: str, folder: Path) -> dict[str, str]:
    (folder / _UNFINISHED / MANIFEST).unlink(missing_ok=True)
    file = _download(database, MANIFEST, folder)
    sums = {}
    for line in filter(str.strip, file.read_text(errors="replace").splitlines()):
        entry = re.fullmatch(r"([0-9a-f]{64}) [ *]?(.+)", line)
        if not entry or entry[2].startswith("/") or ".." in PurePosixPath(entry[2]).parts:
            raise SominferError(
                f"{database}: {MANIFEST} has the line {line[:100]!r}, which is not a checksum and "
                "a file inside the database. Check the server's address."
            )
        sums[entry[2]] = entry[1]
    sums.pop(MANIFEST, None)
    return sums


def _chosen(sums: dict[str, str], files: Sequence[str], database: str) -> set[str]:
    names = {name: name for name in sums}
    matched = {name for glob in files for name in matching(glob, names)}
    if not matched:
        raise SominferError(
            f"{database}: no file matches files: {listing(files)}. It has {listing(sums, 6)}."
        )
    records = {name.rpartition(".")[0] for name in matched}
    return {
        name
        for name in sums
        if name in matched
        or name.lower().endswith("hypnogram.edf")
        or not name.lower().endswith(SUFFIXES + _SAMPLES)
        or (name.lower().endswith(_SAMPLES) and name.rpartition(".")[0] in records)
    }


def _named_by(names: set[str], folder: Path) -> set[str]:
    headers = [PurePosixPath(name) for name in names if name.endswith(".hea")]
    return {
        str(header.parent / file) for header in headers for file in named_files(folder / header)
    }


def _bring_all(database: str, names: set[str], sums: dict[str, str], folder: Path) -> int:
    absent = [name for name in sorted(names) if not _has(folder / name, sums[name], folder)]
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        jobs = pool.map(lambda name: _bring(database, name, sums[name], folder), absent)
        list(tracked(jobs, "Fetching", "files", len(absent)))
    return len(absent)


def _has(file: Path, digest: str, folder: Path) -> bool:
    if file.exists() and _sha256(file) != digest:
        raise SominferError(
            f"{file}: differs from the published file of that name, and was left as it is. "
            f"Move it out of {folder} and fetch again."
        )
    return file.exists()


def _bring(database: str, name: str, digest: str, folder: Path) -> None:
    part = _download(database, name, folder)
    if _sha256(part) != digest:
        part.unlink()
        raise SominferError(f"{database}: {name} arrived with a wrong checksum. Fetch again.")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    part.replace(folder / name)


def _download(database: str, name: str, folder: Path) -> Path:
    part = folder / _UNFINISHED / name
    part.parent.mkdir(parents=True, exist_ok=True)
    server = os.environ.get("SOMINFER_PHYSIONET_URL", SERVER).rstrip("/")
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=RETRY))
            _append_rest(session, f"{server}/{database}/{quote(name)}", part)
    except requests.RequestException as error:
        remedy = "Run the same command again: it goes on where it stopped."
        if error.response is not None:
            remedy = _REFUSALS.get(error.response.status_code, remedy)
        raise SominferError(f"{database}: could not get {name} ({error}). {remedy}") from None
    return part


def _append_rest(session: requests.Session, url: str, part: Path) -> None:
    held = part.stat().st_size if part.exists() else 0
    # A range of a compressed reply would not be a range of the file.
    headers = {"Accept-Encoding": "identity", "Range": f"bytes={held}-"}
    reply = session.get(url, headers=headers, stream=True, timeout=TIMEOUT_S)
    if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return part.touch()  # it was whole already, or is empty
    reply.raise_for_status()
    try:
        with part.open("ab" if reply.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            file.writelines(reply.iter_content(2**16))
    except requests.RequestException:
        # Retry does not cover a reply that breaks off. One that brought something is continued.
        if part.stat().st_size <= held:
            raise
        _append_rest(session, url, part)


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
