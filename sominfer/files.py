"""The one rule for every output, and the one way to write it whole or not at all.

A command calls `check_file` or `check_folder` before its long work, and writes through `replacing`
or `replacing_folder`. It never replaces one of its inputs, a recording, an annotation file, or a
part of a model or store. In a folder it replaces only what it wrote itself.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sominfer.errors import SominferError, choices, listing, warn
from sominfer.file_kinds import NOT_CSV, PICTURES, Inputs, named_by, store_around, what_is

Written = Mapping[str, str | None]
"""Files by their path in a folder, each with its SHA-256 as it was written, if that is known."""

WRITTEN = ".sominfer.json"
DRAFT, _READY, _OUTDATED = ".sominfer-draft-", ".sominfer-ready", ".outdated.json"


@dataclass(frozen=True)
class FolderKind:
    """A folder that one command writes.

    noun: for messages, such as "a sominfer report".
    names: the files that it may write, as far as they are known beforehand.
    recognise: which files are its own, in a folder that has no list of them.
    keeps_list: whether it leaves such a list, as `WRITTEN`.
    shares: whether it may be written into a folder that holds only other files.
    accumulates: whether its earlier files stay until one of the same name is written.
    """

    noun: str
    names: tuple[str, ...]
    recognise: Callable[[Path], Written] = lambda folder: {}
    keeps_list: bool = True
    shares: bool = False
    accumulates: bool = False


def check_file(out: Path, inputs: Inputs = (), picture: bool = False) -> None:
    """Refuse a place for a CSV table, or a picture, unless it is free or holds an ordinary one.

    inputs: what the command reads. A YAML among them stands for the files that it names too.
    """
    if _is_stream(out):
        return
    if out.is_dir():
        raise SominferError(f"{out}: is a folder. Name a file.")
    if out.exists():
        _refuse_inputs([out], inputs)
    refuse_inside_store(out)
    wanted = listing(PICTURES) if picture else ".csv"
    if what := what_is(out, picture):
        raise SominferError(
            f"{out}: is {what}, so it is left alone. Name another file, ending in {wanted}."
        )
    if picture and out.suffix.lower() not in PICTURES:
        raise SominferError(f"{out}: not a picture's name. {choices(out.suffix, PICTURES)}")
    if not picture and out.suffix.lower() in NOT_CSV:
        raise SominferError(f"{out}: the table is written as CSV. Name a file ending in .csv.")
    check_writable(out.parent)


def check_new(out: Path) -> None:
    """Refuse any place that is taken. This is for a file that its user will go on to edit."""
    if os.path.lexists(out):
        raise SominferError(f"{out}: already exists. Remove it, or choose another name.")
    refuse_inside_store(out)
    check_writable(out.parent)


def check_folder(out: Path, kind: FolderKind, inputs: Inputs = ()) -> None:
    """Refuse a folder in which writing would replace anything but an earlier output of `kind`."""
    refuse_inside_store(out)
    if out.is_dir():
        _finish(out)
        own = _own_files(out, kind)
        _refuse_inputs([out, *(out / name for name in own)], inputs)
        if not (own or kind.shares) and any(_is_content(one, out) for one in out.rglob("*")):
            raise SominferError(
                f"{out}: holds files and is not {kind.noun}, so it is left alone. "
                "Name a new folder, or an empty one."
            )
        _refuse_others(out, kind.names, own)
    elif os.path.lexists(out):
        raise SominferError(
            f"{out}: exists and is not {kind.noun}, so it is left alone. "
            "Name a new folder, or an empty one."
        )
    check_writable(out)


def check_writable(folder: Path) -> None:
    existing = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise SominferError(f"{folder}: cannot write in {existing}. Name another place.")


def refuse_inside_store(out: Path, may_be_one: bool = False) -> None:
    if store := store_around(out.resolve().parent if may_be_one else out):
        raise SominferError(
            f"{out}: is part of the store {store}, which is left alone. Name a place outside it."
        )


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which becomes `file` if the block ends well. It has the same name."""
    if _is_stream(file):
        yield file
        return
    with _draft_in(file.parent, file.name) as draft:
        yield draft / file.name
        _settle(draft / file.name, file)
        (draft / file.name).replace(file)


def write_file(file: Path, content: bytes) -> None:
    with replacing(file) as draft:
        draft.write_bytes(content)


@contextmanager
def replacing_folder(folder: Path, kind: FolderKind, inputs: Inputs = ()) -> Iterator[Path]:
    """An empty folder to write in. If the block ends well, its files replace the earlier output.

    Other files stay. One rename makes the new output count: `current` finds it from then on, and
    the next write completes what a kill cut short. Old and new files never lie side by side.
    """
    check_folder(folder, kind, inputs)
    with _draft_in(folder, kind.noun) as draft:
        yield draft
        _commit(draft, folder, kind)


def current(folder: Path, name: str) -> Path:
    """Where a file of the folder's output is, even after a kill during `replacing_folder`."""
    waiting = folder / _READY / name
    return waiting if waiting.exists() else folder / name


def sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def _draft_in(folder: Path, purpose: str) -> Iterator[Path]:
    """What a killed run left for the same purpose is cleared away first."""
    prefix = f"{DRAFT}{hashlib.sha256(os.fsencode(purpose)).hexdigest()[:8]}-"
    is_new = not folder.exists()
    for stale in folder.glob(f"{prefix}*"):
        shutil.rmtree(stale, ignore_errors=True)
    draft = folder / f"{prefix}{uuid.uuid4().hex[:8]}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # succeeds only if nothing was written


def _commit(draft: Path, folder: Path, kind: FolderKind) -> None:
    names, own = _files_in(draft), _own_files(folder, kind)
    _refuse_others(folder, names, own)
    new = {name: sha256(draft / name) for name in names}
    earlier = {name: own[name] for name in own if name in new or not kind.accumulates}
    edited = {
        name
        for name, digest in earlier.items()
        if digest and sha256(folder / name) not in (digest, new.get(name))
    }
    if kind.keeps_list:
        staying = {name: own[name] for name in own.keys() - earlier.keys() - {WRITTEN}}
        listed = json.dumps({"kind": kind.noun, "files": staying | new}, indent=1, sort_keys=True)
        (draft / WRITTEN).write_text(listed + "\n", "ascii")
    (draft / _OUTDATED).write_text(json.dumps(sorted(earlier.keys() - edited)), "ascii")
    for name in _files_in(draft):
        _settle(draft / name, folder / name)
    for name in sorted(edited & new.keys()):
        _keep_edited(folder / name)
    draft.rename(folder / _READY)
    _finish(folder)


def _finish(folder: Path) -> None:
    """Any step may be repeated."""
    ready = folder / _READY
    if ready.is_symlink() or not ready.is_dir():
        return
    if (ready / _OUTDATED).exists():
        for name in json.loads((ready / _OUTDATED).read_bytes()):
            if _lies_in(folder, name):
                (folder / name).unlink(missing_ok=True)
        (ready / _OUTDATED).unlink()
    for name in _files_in(ready):
        if _lies_in(folder, name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (ready / name).replace(folder / name)
    shutil.rmtree(ready)


def _settle(draft: Path, file: Path) -> None:
    """On the disk before the rename, and no more widely readable than the file it replaces."""
    with draft.open("rb") as content:
        os.fsync(content.fileno())
    if file.is_file():
        draft.chmod(file.stat().st_mode & 0o777 | 0o600)


def _keep_edited(file: Path) -> None:
    kept, number = file.with_stem(f"{file.stem}.edited"), 1
    while os.path.lexists(kept):
        number += 1
        kept = file.with_stem(f"{file.stem}.edited{number}")
    warn(f"{file}: was changed after sominfer wrote it. That version is kept as {kept.name}.")
    file.rename(kept)


def _own_files(folder: Path, kind: FolderKind) -> dict[str, str | None]:
    try:
        listed = json.loads((folder / WRITTEN).read_bytes())
        whose, files = listed["kind"], dict(listed["files"]) | {WRITTEN: None}
    except (OSError, ValueError, LookupError, TypeError):
        whose, files = None, {}
    # A model keeps no list, so another output may lie beside it.
    if whose is None or not kind.keeps_list:
        files = dict(kind.recognise(folder))
    elif whose != kind.noun:
        raise SominferError(f"{folder}: holds {whose}, so it is left alone. Name another folder.")
    return {
        name: digest
        for name, digest in files.items()
        if _lies_in(folder, name) and (folder / name).is_file()
    }


def _refuse_others(folder: Path, names: Iterable[str], own: Written) -> None:
    for name in names:
        if not _lies_in(folder, name):
            raise SominferError(
                f"{(folder / name).parent}: is a link out of {folder}, so it is left alone. "
                "Name another folder."
            )
        if name not in own and os.path.lexists(folder / name):
            raise SominferError(
                f"{folder / name}: was not written by this command, so it is left alone. "
                "Move it, or name another folder."
            )
    for parent in {(folder / name).parent for name in names}:
        check_writable(parent)


def _refuse_inputs(places: Iterable[Path], inputs: Inputs) -> None:
    """By inode, so that no link or other spelling of a path hides an input."""
    by_inode = {_inode(place): place for place in places}
    for source in named_by(inputs):
        if source.exists() and (place := by_inode.get(_inode(source))):
            alias = "" if place.absolute() == source.absolute() else f" as {source}"
            raise SominferError(
                f"{place}: is read by this command{alias}, so it is left alone. Name another place."
            )


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _lies_in(folder: Path, name: str) -> bool:
    """A list of files may come from anyone, and a subfolder may be a link to anywhere."""
    parent = Path(os.path.realpath((folder / name).parent))
    return parent.is_relative_to(os.path.realpath(folder))


def _files_in(folder: Path) -> list[str]:
    files = (one for one in folder.rglob("*") if one.is_file())
    return sorted(one.relative_to(folder).as_posix() for one in files)


def _is_content(path: Path, folder: Path) -> bool:
    """DVC deletes a stage's files before a rerun, and leaves their folders."""
    first = path.relative_to(folder).parts[0]
    is_leftover = first.startswith(DRAFT) or first.endswith(".partial")
    return not is_leftover and (path.is_symlink() or not path.is_dir())


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced, wherever the shell has pointed it."""
    if re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(path)):
        return True
    return path.is_fifo() or path.is_char_device()
