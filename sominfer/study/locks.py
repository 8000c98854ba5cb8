"""Keep a running stage's place in DVC's list of locks.

DVC judges a lock by its process id on the machine that looks. So `dvc status` on a login node, or
another job, drops the locks of a stage that runs elsewhere, and that stage's DVC fails at its end
when it comes to release them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sominfer.errors import warn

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


def _locks(study: Path) -> set[Lock]:
    try:
        saved = json.loads((study / ".dvc/tmp/rwlock").read_bytes())
    except (OSError, ValueError):
        return set()
    holders = [("write", path, one) for path, one in saved.get("write", {}).items()]
    holders += [("read", path, one) for path, all in saved.get("read", {}).items() for one in all]
    return {(mode, path, one["pid"], one["cmd"]) for mode, path, one in holders}


def _restore(study: Path, held: set[Lock]) -> None:
    from dvc.config import Config
    from dvc.fs import localfs
    from dvc.rwlock import _edit_rwlock

    hardlink = Config(str(study / ".dvc"))["core"].get("hardlink_lock", False)
    with _edit_rwlock(str(study / ".dvc/tmp"), localfs, hardlink) as locks:
        for mode, path, pid, command in held:
            holder = {"pid": pid, "cmd": command}
            if mode == "read" and holder not in locks["read"][path]:
                locks["read"][path].append(holder)
            if mode == "write" and locks["write"].setdefault(path, holder) != holder:
                warn(f"{path}: another job writes this too. Let it end, then run `dvc repro`.")
