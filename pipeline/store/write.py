"""The one writer of a store. Every change is a rename, so a kill leaves each recording whole."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from sominfer.errors import SominferError
from sominfer.files import refuse_inside_store
from sominfer.pipeline.store.layout import METADATA, Catalog, Entry

_WORK = ".ingesting"


class StoreWriter:
    """`entries` is what the store holds now. Nothing changes before the first `put` or `commit`."""

    def __init__(self, root: Path, side: Path, catalog: Catalog) -> None:
        self.root, self.side, self._catalog = root, side, catalog
        self._old = _read_catalog(root)
        self._is_marked = False
        self.entries = _survey(root, self._old) if self._old else {}
        # Workers of a killed run may still be writing, so each run has a folder of its own.
        shutil.rmtree(root / _WORK, ignore_errors=True)
        self.staging = root / _WORK / uuid.uuid4().hex
        self.staging.mkdir(parents=True)

    def put(self, id: str, entry: Entry, folder: str) -> None:
        self._remove(id)
        Path(folder).rename(self.root / id)
        self.entries[id] = entry

    def commit(self, keep: set[str], set_aside: dict[str, str]) -> None:
        """Drop every other recording, and declare the store complete."""
        for id in self.entries.keys() - keep:
            self._remove(id)
        catalog = replace(self._catalog, complete=True, entries=self.entries, set_aside=set_aside)
        if self._is_marked or catalog != self._old:
            self._write(catalog)

    def _remove(self, id: str) -> None:
        if not self._is_marked:
            self._write(self._catalog)
            self._is_marked = True
        self.entries.pop(id, None)
        with suppress(FileNotFoundError):
            shutil.rmtree((self.root / id).rename(self.staging / "removed"))

    def _write(self, catalog: Catalog) -> None:
        draft = self.staging / METADATA
        with draft.open("wb") as file:
            file.write(catalog.to_bytes())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.root / METADATA)


@contextmanager
def open_writer(out: Path, catalog: Catalog) -> Iterator[StoreWriter]:
    """Lock a store, or make a new one. `catalog` has the settings that it will be left with."""
    root = out.resolve()
    refuse_inside_store(out, may_be_one=True)
    _read_catalog(root)  # refuses a stranger's folder before anything is made beside it
    side = root.with_name(f".{root.name}.ingest")
    side.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(side / "lock").acquire(blocking=False)
    except Timeout:
        raise SominferError(
            f"{out}: another ingest is writing to this store. Wait for it, then run this again."
        ) from None
    with lock:
        existed = root.exists()
        try:
            yield StoreWriter(root, side, catalog)
        finally:
            shutil.rmtree(root / _WORK, ignore_errors=True)
            if not existed:
                with suppress(OSError):
                    root.rmdir()  # succeeds only if nothing was stored


def _read_catalog(root: Path) -> Catalog | None:
    if (root / METADATA).is_file():
        return Catalog.from_bytes((root / METADATA).read_bytes(), root)
    if root.exists() and (not root.is_dir() or any(p.name != _WORK for p in root.iterdir())):
        raise SominferError(f"{root}: exists and is not a store. Choose a new folder for --out.")
    return None


def _survey(root: Path, catalog: Catalog) -> dict[str, Entry]:
    """The recordings that are really there. After a kill, only their own groups can tell."""
    names = {child.name for child in os.scandir(root)}
    if catalog.complete:
        return {id: entry for id, entry in catalog.entries.items() if id in names}
    entries = {}
    for id in names:
        with suppress(OSError, ValueError, LookupError, TypeError):
            entries[id] = Entry.from_saved(
                json.loads((root / id / METADATA).read_bytes())["attributes"]
            )
    return entries
