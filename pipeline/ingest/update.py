"""Bring a store up to date with its recordings."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sominfer import __version__
from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort.config import Cohort, is_cohort_file, load_cohort
from sominfer.pipeline.ingest.executors import run_jobs
from sominfer.pipeline.ingest.file_cache import Stamps
from sominfer.pipeline.ingest.job import Job, Order, Outcome
from sominfer.pipeline.recordings.find import stem
from sominfer.pipeline.store.layout import METADATA, Catalog, Entry
from sominfer.pipeline.store.write import StoreWriter, open_writer
from sominfer.settings import validate

MOST_LINES = 10


@dataclass(repr=False)
class Summary:
    """What an ingest did, by recording id. It can stand for the store's path."""

    store: Path
    simulated: bool = False
    new: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.store)

    def __repr__(self) -> str:
        total = len(self.new) + len(self.reused)
        kind = ("simulated " if self.simulated else "") + "recording" + "s" * (total != 1)
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return (
            f"{self.store}: {total} {kind}: {len(self.new)} new, {len(self.reused)} reused, "
            f"{len(self.removed)} removed, {len(self.set_aside)} set aside{skipped}"
        )


def ingest(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    join: str | Sequence[str] = (),
) -> Summary:
    """Compute the features of recordings into a Zarr store, reusing those that are up to date.

    A recording that cannot be used is set aside with a warning. If none can, this raises.

    Parameters
    ----------
    source : path, list of paths, mne.io.Raw or dict
        A cohort YAML; folders or files; a Raw; or a mapping of id to file or Raw, in which a list
        of files is one night. The store ends up holding these recordings and no others.
    out : path, optional
        The store. A cohort YAML has a default.
    workers : int, optional
        The number of processes. The default is one for each core.
    scheduler : str, distributed.Client or cluster, optional
        A Dask scheduler to run on, or "slurm".
    join : str or list of str
        Patterns that say which files make one night, such as "{id}_part*" or "{id}/*".

    Returns
    -------
    Summary
        The ids that are `new`, `reused`, `removed`, `set_aside` and `skipped`. It can stand for
        the store's path.

    Examples
    --------
    >>> si.ingest("edf", out="nights.zarr")
    nights.zarr: 12 recordings: 0 new, 12 reused, 0 removed, 0 set aside
    """
    summary = update_store(source, out, workers, scheduler, join)
    if summary.set_aside:
        warn(f"{len(summary.set_aside)} set aside:\n{_lines(summary.set_aside)}")
    return summary


def update_store(
    source: Any,
    out: str | os.PathLike[str] | None,
    workers: int | None,
    scheduler: Any,
    join: str | Sequence[str] = (),
) -> Summary:
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise SominferError(f"workers must be a whole number from 1 up, not {workers!r}.")
    cohort, recordings, skipped = _resolve(source, join)
    out = os.fspath(out or cohort.store)
    if not out or "://" in out:
        raise SominferError("Name a folder on a disk for the store, with --out or out=.")
    recipe = cohort.recipe()
    leads = cohort.channels.settled(recipe).model_dump(mode="json")
    settings = Catalog(recipe.blocks(), leads, cohort.simulated, recipe.rows())
    summary = Summary(Path(out), cohort.simulated, skipped=skipped)
    try:
        with open_writer(Path(out), settings) as writer:
            before = set(writer.entries)
            if before and not before & recordings.keys() and not cohort.simulated:
                raise SominferError(
                    f"{out}: none of its {len(before)} recordings is in this source, so all would "
                    "be removed. Check the source, or choose another --out, or delete the store."
                )
            order = Order(recipe, cohort.channels, cohort.require, str(writer.staging))
            stamps = Stamps(writer.side / "stamps", repr((__version__, settings, cohort.require)))
            jobs = list(_pending(recordings, writer, stamps, summary))
            stamps.begin()
            with closing(run_jobs(jobs, order, workers, scheduler)) as outcomes:
                for outcome in _with_progress(outcomes, len(jobs)):
                    _accept(outcome, recordings[outcome.id], writer, stamps, summary)
            _finish(writer, before, recordings, summary)
    except OSError as error:
        raise SominferError(
            f"{out}: cannot write the store: {error.strerror or error}. Check the free space and "
            "the permissions, then run this again: finished recordings are kept."
        ) from None
    _warn_of_doubts(writer.entries, summary.new)
    filled = {recipe.role_of(trace) for entry in writer.entries.values() for trace in entry.labels}
    for doubt in cohort.channels.doubts(recipe, filled):
        warn(doubt)
    return summary


def _resolve(
    source: Any, join: str | Sequence[str]
) -> tuple[Cohort, dict[str, Any], dict[str, str]]:
    """The settings, each id's path or Raw, and the files that were passed over."""
    plain = Cohort(name="", source=(), store="")
    if isinstance(source, Mapping):
        _refuse_join(join)
        return plain, {str(id): _path_or_raw(item) for id, item in source.items()}, {}
    is_one = isinstance(source, str | os.PathLike) or not hasattr(source, "__iter__")
    items = [source] if is_one else list(source)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        _refuse_join(join)
        named = {_id_of(item): _path_or_raw(item) for item in items}
        if len(named) < len(items):
            raise SominferError("Two recordings would share an id. Pass a mapping of id to Raw.")
        return plain, named, {}
    if not any(map(is_cohort_file, items)):
        content = {"name": "", "store": "", "source": list(map(os.fspath, items)), "join": join}
        cohort = validate(Cohort, content, "ingest")
    elif len(items) == 1:
        _refuse_join(join)
        cohort = load_cohort(items[0])
    else:
        raise SominferError(f"{listing(items)}: a cohort YAML must be the only source of a store.")
    found = cohort.find()
    for warning in found.warnings:
        warn(warning)
    recordings = {id: _path_or_raw(path) for id, path in found.recordings.items()}
    return cohort, recordings, {path.stem: reason for path, reason in found.skipped.items()}


def _refuse_join(join: str | Sequence[str]) -> None:
    if join:
        raise SominferError(
            "join is for folders and files. In a cohort YAML, add the key `join`. "
            "In a mapping, give each id a list."
        )


def _files(source: Any) -> tuple[str, ...]:
    """The paths of a source that is nothing but files."""
    items = source if isinstance(source, tuple) else (source,)
    return items if all(isinstance(item, str) for item in items) else ()


def _path_or_raw(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return tuple(map(_path_or_raw, item))
    return str(Path(item).absolute()) if isinstance(item, str | os.PathLike) else item


def _id_of(item: Any) -> str:
    names = [item] if isinstance(item, str | os.PathLike) else getattr(item, "filenames", [])
    return stem(Path(names[0]).name) if names and names[0] else "raw"


def _pending(
    recordings: dict[str, Any], writer: StoreWriter, stamps: Stamps, summary: Summary
) -> Iterator[Job]:
    """The recordings that must be read. The others go straight into the summary."""
    for id, source in recordings.items():
        stored = writer.entries.get(id)
        files = _files(source)
        known = stamps.recall("\n".join(files)) if files else None
        if id in ("", METADATA) or id.startswith((".", "__")) or "/" in id or "\\" in id:
            summary.set_aside[id] = f'{source}: Zarr does not allow the name "{id}". Rename it.'
        elif known and known[1]:
            summary.skipped[id] = known[0]
        elif known and stored and known[0] == stored.signal_hash:
            summary.reused.append(id)
        else:
            yield Job(id, files[0], stored, files) if files else Job(id, source, stored)


def _with_progress(outcomes: Iterator[Outcome], total: int) -> Iterator[Outcome]:
    if total < 2:
        return outcomes
    from tqdm import tqdm

    interval_s = 0.1 if os.isatty(2) else 10  # a log file needs no animation
    return iter(tqdm(outcomes, "ingest", total, unit=" recordings", mininterval=interval_s))


def _accept(
    outcome: Outcome, source: Any, writer: StoreWriter, stamps: Stamps, summary: Summary
) -> None:
    if outcome.entry is None:
        (summary.skipped if outcome.skipped else summary.set_aside)[outcome.id] = outcome.reason
    elif outcome.folder is None:
        summary.reused.append(outcome.id)
    else:
        writer.put(outcome.id, outcome.entry, outcome.folder)
        summary.new.append(outcome.id)
    if outcome.stamp:
        result = outcome.entry.signal_hash if outcome.entry else outcome.reason
        stamps.record("\n".join(_files(source)), outcome.stamp, result, outcome.skipped)


def _finish(
    writer: StoreWriter, before: set[str], recordings: dict[str, Any], summary: Summary
) -> None:
    summary.new.sort()
    summary.reused.sort()
    summary.set_aside = dict(sorted(summary.set_aside.items()))
    keep = {*summary.new, *summary.reused}
    if not keep:
        state = f"{summary.store} is unchanged" if before else "no store was made"
        reasons = _lines(summary.set_aside or summary.skipped)
        raise SominferError(f"No recording could be used, so {state}.\n{reasons}".strip())
    summary.removed = sorted(before - keep - summary.set_aside.keys())
    # A store is moved and shared, so it names files without this machine's folders.
    reasons_by_id = dict(summary.set_aside)
    for id in reasons_by_id:
        for file in _files(recordings[id]):
            reasons_by_id[id] = reasons_by_id[id].replace(str(Path(file).parent) + os.sep, "")
    writer.commit(keep, reasons_by_id)


def _warn_of_doubts(entries: dict[str, Entry], new: Sequence[str]) -> None:
    """Warn of the recordings just read, once for all that share a doubt."""
    by_doubt, by_content = defaultdict(list), defaultdict(list)
    for id in new:
        for doubt in entries[id].warnings:
            by_doubt[doubt].append(id)
    commonest = sorted(by_doubt, key=lambda doubt: -len(by_doubt[doubt]))
    for doubt in commonest[: 2 * MOST_LINES]:
        warn(f"{listing(by_doubt[doubt], 3)}: {doubt}")
    if rest := commonest[2 * MOST_LINES :]:
        warn(f"{len(rest)} more warnings are in the store, each with its recording.")
    for id in sorted(entries):
        by_content[entries[id].signal_hash].append(id)
    if copies := [listing(ids, 3).replace(", ", " = ") for ids in by_content.values() if ids[1:]]:
        warn(f"The same recording is stored under several names: {listing(copies, 5)}.")


def _lines(reasons: dict[str, str]) -> str:
    lines = list(reasons.values())
    more = [f"and {len(lines) - MOST_LINES} more."] if len(lines) > MOST_LINES else []
    return "\n".join(lines[:MOST_LINES] + more)
