"""Remember which source files are unchanged, so that a rerun need not open them.

This is only a cache. Without it every file is read again, and features that come out the same
are kept. It lies beside the store, so that the store's bytes depend on content alone.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

Stamp = dict[str, str]


def stamp_of(files: Iterable[str | Path]) -> Stamp:
    return {os.fspath(file): _status(file) for file in files}


def _status(file: str | Path) -> str:
    try:
        status = os.stat(file)  # noqa: PTH116 (thousands of Path objects are slow)
    except OSError:
        return "absent"
    # A copy can keep the size and the modification time of what it replaces, but not ctime.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Stamps:
    """For each source file: its stamp, and its result, which is a hash or a reason to skip it."""

    def __init__(self, file: Path, settings: str) -> None:
        self._file, self.settings = file, settings
        self._old: dict[str, tuple[Stamp, str, bool]] = {}
        self._new: dict[str, tuple[Stamp, str, bool]] = {}
        self.paths: dict[str, list[str]] = {}  # of each result, even under other settings
        try:
            header, *lines = file.read_text("ascii").split("\n")[:-1]
            saved = {path: rest for path, *rest in json.loads(f"[{','.join(lines)}]")}
            self.paths = {rest[1]: path.split("\n") for path, rest in saved.items()}
            if header == json.dumps(settings):
                self._old = saved
        except (OSError, ValueError):
            pass

    def recall(self, path: str) -> tuple[str, bool] | None:
        """The result and whether the file was skipped, if nothing has changed since."""
        if path not in self._old or stamp_of(self._old[path][0]) != self._old[path][0]:
            return None
        self._new[path] = self._old[path]
        return self._old[path][1], self._old[path][2]

    def begin(self) -> None:
        """Drop what was not recalled. From here on lines are appended, so a kill loses none."""
        if self._new != self._old or not self._old:
            lines = [self.settings, *([path, *rest] for path, rest in self._new.items())]
            self._file.write_text("".join(json.dumps(line) + "\n" for line in lines), "ascii")
        else:
            os.truncate(self._file, self._file.read_bytes().rindex(b"\n") + 1)
        self._old.clear()
        self._new.clear()

    def record(self, path: str, stamp: Stamp, result: str, skipped: bool) -> None:
        with self._file.open("a", encoding="ascii") as file:
            file.write(json.dumps([path, stamp, result, skipped]) + "\n")
