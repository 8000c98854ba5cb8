"""Keep a running stage's place in DVC's list of locks.

DVC judges a lock by its process id on the machine that looks. So `dvc status` on a login node, or
another job, drops the locks of a stage that runs elsewhere, and that stage's DVC fails at its end
when it comes to release them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sominfer.errors import warn

LOCKS = ".dvc/tmp/rwlock"

# "read" or "write", the path, and the holder's process id and command.
Lock = tuple[str, str, int, str]


@contextmanager
def keeping_locks(study: Path) -> Iterator[None]:
    """Put back, at the end, the locks that the DVC which started this command held."""
    import psutil

    ancestors = {process.pid for process in psutil.Process().parents()}
    held = {lock for lock in _locks(study) if lock[2] in ancestors}
    try:
        yield
    finally:
        if held - _locks(study):
            _restore(study, held)


def _saved(study: Path) -> dict[str, Any]:
    saved: dict[str, Any] = {"read": {}, "write": {}}
    with suppress(OSError, ValueError):
        saved |= json.loads((study / LOCKS).read_bytes())
    return saved


def _locks(study: Path) -> set[Lock]:
    saved = _saved(study)
    holders = [("write", path, one) for path, one in saved["write"].items()]
    holders += [("read", path, one) for path, all in saved["read"].items() for one in all]
    return {(mode, path, one["pid"], one["cmd"]) for mode, path, one in holders}


def _restore(study: Path, held: set[Lock]) -> None:
    from dvc.config import Config
    from dvc.lock import make_lock

    hardlink = Config(str(study / ".dvc"))["core"].get("hardlink_lock", False)
    file = study / LOCKS
    with make_lock(f"{file}.lock", tmp_dir=str(file.parent), hardlink_lock=hardlink):
        locks = _saved(study)
        for mode, path, pid, command in held - _locks(study):
            holder = {"pid": pid, "cmd": command}
            if mode == "read":
                locks["read"].setdefault(path, []).append(holder)
            elif locks["write"].setdefault(path, holder) != holder:
                warn(f"{path}: another job writes this too. Let it end, then run `dvc repro`.")
        file.write_text(json.dumps(locks))
