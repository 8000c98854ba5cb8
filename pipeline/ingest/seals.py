"""Notice that a stored recording is no longer as it was written, without reading the whole store.

This is only a cache, beside the store. A recording that it cannot vouch for is computed again, and
compared with what is stored.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash


class Seal(NamedTuple):
    """Hashes of a group's files: of their sizes and times, and of their bytes."""

    status: str
    content: str


def seal_of(group: Path) -> Seal | None:
    """None if it cannot be read. Renaming the group changes neither hash."""
    try:
        status, content = _status(group), xxhash.xxh3_128()
        for name, file in _files(os.fspath(group)):
            content.update(os.fsencode(name))
            content.update(Path(file.path).read_bytes())
    except OSError:
        return None
    return Seal(status, content.hexdigest())


def _status(group: Path) -> str:
    found = [(name, file.stat()) for name, file in _files(os.fspath(group))]
    facts = [(name, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for name, one in found]
    return xxhash.xxh3_64_hexdigest(ascii(facts).encode())


def _files(folder: str, within: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path, f"{within}{entry.name}/")
        elif not entry.name.startswith("."):
            yield within + entry.name, entry


class Seals:
    """Each recording's seal. Lines are appended, so a kill loses none."""

    def __init__(self, file: Path, store: Path) -> None:
        self._file, self._store = file, store
        self._seals: dict[str, Seal] = {}
        with suppress(OSError, ValueError, TypeError):
            lines = file.read_text("ascii").split("\n")[:-1]
            self._seals = {id: Seal(*seal) for id, *seal in json.loads(f"[{','.join(lines)}]")}
        file.write_text("".join(_line(*pair) for pair in self._seals.items()), "ascii")

    def is_intact(self, id: str) -> bool:
        """The bytes are read only if a file's size or times have changed."""
        if (known := self._seals.get(id)) is None:
            return False
        with suppress(OSError):
            if _status(self._store / id) == known.status:
                return True
        now = seal_of(self._store / id)
        if now is None or now.content != known.content:
            return False
        self.record(id, now)
        return True

    def record(self, id: str, seal: Seal) -> None:
        with self._file.open("a", encoding="ascii") as file:
            file.write(_line(id, seal))


def _line(id: str, seal: Seal) -> str:
    return json.dumps([id, *seal]) + "\n"
