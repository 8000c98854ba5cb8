"""Download an open PhysioNet database through wfdb, checked against its published checksums."""

import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tqdm import tqdm
from wfdb.io import download

from sominfer.errors import SominferError

MANIFEST = "SHA256SUMS.txt"
_UNFINISHED = ".fetching"
_CONNECTIONS = 2  # as wfdb's own downloader has, to spare the server


@dataclass(frozen=True)
class Fetched:
    downloaded: int
    kept: int


def fetch(database: str, folder: Path) -> Fetched:
    """Bring `folder` up to the database "NAME/VERSION". A file appears only when it is whole."""
    if not re.fullmatch(r"[\w-]+/\d+(\.\d+)*", database):
        raise SominferError(
            f'physionet: "{database}" is not NAME/VERSION, such as eegmat/1.0.0. '
            "Both are in the address of the database's page."
        )
    before = download.config.db_index_url
    download.set_db_index_url(os.environ.get("SOMINFER_PHYSIONET_URL", before))
    try:
        sums = _manifest(database, folder)
        absent = [name for name, digest in sums.items() if not _has(folder / name, digest, folder)]
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            jobs = pool.map(lambda name: _bring(database, name, sums[name], folder), absent)
            list(tqdm(jobs, "fetch", len(absent), unit="file", disable=None))
    finally:
        download.set_db_index_url(before)
    shutil.rmtree(folder / _UNFINISHED)
    return Fetched(downloaded=len(absent), kept=len(sums) - len(absent))


def _manifest(database: str, folder: Path) -> dict[str, str]:
    file = _download(database, MANIFEST, folder, afresh=True)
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


def _has(file: Path, digest: str, folder: Path) -> bool:
    if file.exists() and _sha256(file) != digest:
        raise SominferError(
            f"{file}: differs from the published file of that name, and was left as it is. "
            f"Move it out of {folder} and fetch again."
        )
    return file.exists()


def _bring(database: str, name: str, digest: str, folder: Path) -> None:
    part = _download(database, name, folder, afresh=False)
    if _sha256(part) != digest:
        part.unlink()
        raise SominferError(f"{database}: {name} arrived with a wrong checksum. Fetch again.")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    part.replace(folder / name)


def _download(database: str, name: str, folder: Path, afresh: bool) -> Path:
    """wfdb asks only for the rest of a file that is partly there."""
    part, path = folder / _UNFINISHED / name, PurePosixPath(name)
    part.parent.mkdir(parents=True, exist_ok=True)
    inside = "/".join(path.parts[:-1])
    try:
        download.dl_pn_file((path.name, inside, database, str(folder / _UNFINISHED), True, afresh))
    except OSError as error:
        if error.errno:  # the disk, not the network
            raise
        if isinstance(error, PermissionError):
            remedy = "Only open databases can be fetched: download this one with your own login."
        elif isinstance(error, FileNotFoundError):
            remedy = "Check the name and version under `physionet`."
        else:
            remedy = "Run the same command again: finished files are kept."
        raise SominferError(f"{database}: could not get {name} ({error}). {remedy}") from None
    return part


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
