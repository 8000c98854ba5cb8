"""Find the recordings that a list of folders and files holds, and give each an id."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

from sominfer.errors import SominferError, listing
from sominfer.pipeline.recordings.parts import night_of, stem, unjoined_warnings
from sominfer.pipeline.recordings.wfdb_header import segment_names

SUFFIXES = (".edf", ".bdf", ".rec", ".hea", ".fif", ".fif.gz", ".vhdr", ".set", ".gdf")
__all__ = ["SUFFIXES", "Found", "find_recordings", "stem"]


@dataclass(frozen=True)
class Found:
    recordings: dict[str, Path | tuple[Path, ...]]  # by id, sorted; several files make one night
    skipped: dict[Path, str]  # files that are part of another recording, with the reason
    warnings: list[str]


def find_recordings(
    sources: Sequence[str | os.PathLike[str]],
    files: Sequence[str] = (),
    exclude: Sequence[str] = (),
    join: Sequence[str] = (),
) -> Found:
    """Search folders at any depth.

    Globs match a file's name or its path within the folder. Those of `exclude` match an id too.
    Files to which a pattern of `join` gives the same id are one night.
    """
    names: dict[str, str] = {}
    for source in (os.fspath(source) for source in sources):
        if "://" in source:
            raise SominferError(f"{source}: recordings must be on a disk. Download them first.")
        if Path(source).is_dir():
            names |= _search(source, files)
        elif Path(source).exists():
            names[os.path.abspath(source)] = Path(source).name  # noqa: PTH100 (keeps a link)
        else:
            raise SominferError(f"{source}: no such file or folder. Check the path.")
    if not names:
        raise SominferError("No source was given. Name a cohort YAML, a folder or recordings.")
    unwanted = {glob: _matching(glob, names) for glob in exclude}
    left_out = set().union(*unwanted.values())
    if not (found := [Path(path) for path in names if path not in left_out]):
        raise SominferError(f"{listing(sources)}: exclude leaves no recording. Mend it.")
    skipped = _segments(found)
    alone, nights, idle = _group([path for path in found if path not in skipped], join)
    named, warnings = _identify([*alone, *nights])
    recordings: dict[str, Path | tuple[Path, ...]] = {}
    for id_, path in named.items():
        parts = nights.get(path, [path])
        if path in nights and (globs := [g for g in exclude if _matcher([g]).match(id_)]):
            unwanted |= {glob: {id_} for glob in globs}
        else:
            recordings[id_] = tuple(parts) if len(parts) > 1 else parts[0]
    if not recordings:
        raise SominferError(f"{listing(sources)}: exclude leaves no recording. Mend it.")
    warnings += [f'exclude: "{glob}" matches no file.' for glob in exclude if not unwanted[glob]]
    warnings += [f'join: "{pattern}" matches no file.' for pattern in idle]
    return Found(recordings, skipped, warnings + unjoined_warnings(alone))


def _group(
    paths: list[Path], join: Sequence[str]
) -> tuple[list[Path], dict[Path, list[Path]], list[str]]:
    """The files that no pattern fits, each night's files, and the patterns that fit nothing.

    A night's key is the path that it would have as one file, so that it is named like one.
    """
    alone, nights, used = [], defaultdict(list), set()
    for path in paths:
        for pattern in join:
            if place := night_of(path, pattern):
                nights[Path(place[0], f"{place[1]}.night")].append(path)
                used.add(pattern)
                break
        else:
            alone.append(path)
    for path in alone if nights else ():
        if parts := nights.get(path.with_name(f"{stem(path.name)}.night")):
            raise SominferError(
                f'{path} and {parts[0]} would both be "{stem(path.name)}". If they are one night, '
                'add "{id}" as the last pattern of `join`. Otherwise rename or exclude one.'
            )
    return alone, dict(nights), [pattern for pattern in join if pattern not in used]


def _matching(glob: str, names: dict[str, str]) -> set[str]:
    pattern = _matcher([glob])

    def forms(within: str) -> tuple[str, ...]:
        name = within.rpartition("/")[2]
        return within, name, stem(name), stem(within).replace("/", "--")

    return {path for path, within in names.items() if any(map(pattern.match, forms(within)))}


def _search(folder: str, files: Sequence[str]) -> dict[str, str]:
    """Each file's whole path, and its path within the folder."""
    wanted = _matcher(files or [f"*{suffix}" for suffix in SUFFIXES])
    root = os.path.abspath(folder)  # noqa: PTH100
    found = {
        os.path.join(root, within): within  # noqa: PTH118 (thousands of Path objects are slow)
        for within, name in _walk(root, "", {os.path.realpath(root)})
        if wanted.match(within) or wanted.match(name)
    }
    if not found:
        sought = f"files matching {listing(files)}" if files else f"{listing(SUFFIXES)} files"
        raise SominferError(f"{folder}: holds no {sought}. Check the path.")
    return dict(sorted(found.items()))


def _matcher(globs: Sequence[str]) -> re.Pattern[str]:
    # "*" crosses folders here, so "**/" only adds the case of no folder at all.
    forms = [form for glob in globs for form in (glob, glob.replace("**/", ""))]
    return re.compile("|".join(map(translate, forms)) or "(?!)", re.IGNORECASE)


def _walk(folder: str, within: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Each visible file's path within the root, and its name. Links are followed once."""
    # An unreadable folder is an error: to pass over it would drop its recordings from the store.
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.endswith(".zarr") or entry.name == "lost+found":
            continue
        if not entry.is_dir():
            yield within + entry.name, entry.name
        elif (real := os.path.realpath(entry.path)) not in seen:
            seen.add(real)
            yield from _walk(entry.path, f"{within}{entry.name}/", seen)


def _segments(paths: list[Path]) -> dict[Path, str]:
    parts = {
        path.with_name(f"{name}.hea"): f"a segment of {path.name}, and read as part of it."
        for path in paths
        if path.name.lower().endswith(".hea")
        for name in segment_names(path)
        if name != path.stem
    }
    return {path: f"{path}: {parts[path]}" for path in paths if path in parts} if parts else {}


def _identify(paths: list[Path]) -> tuple[dict[str, Path], list[str]]:
    """The id is the file's stem. Files that share a stem get their folders in front of it."""
    by_stem = defaultdict(list)
    for path in paths:
        by_stem[stem(path.name)].append(path)
    recordings = {name: group[0] for name, group in by_stem.items() if len(group) == 1}
    renamed = []
    for name, group in by_stem.items():
        if len(group) == 1:
            continue
        common = os.path.commonpath([path.parent for path in group])
        ids = ["--".join((*path.parent.relative_to(common).parts, name)) for path in group]
        for path, id_ in zip(group, ids, strict=True):
            unique = id_ if ids.count(id_) == 1 else id_ + path.name.removeprefix(name)
            if recordings.setdefault(unique, path) != path:
                raise SominferError(
                    f'{path} and {recordings[unique]} would both be "{unique}". Rename one.'
                )
            renamed.append(unique)
    warning = f"Some files share a stem, so their ids are longer: {listing(renamed, 6)}."
    return dict(sorted(recordings.items())), [warning] if renamed else []
