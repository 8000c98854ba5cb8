"""Bring a store up to date with its recordings."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.ingest.file_cache import Stamps
from sominfer.pipeline.ingest.job import Job, Order, Outcome
from sominfer.pipeline.ingest.removal import Removal, out_of_reach
from sominfer.pipeline.ingest.seals import Seals
from sominfer.pipeline.ingest.software import feature_software
from sominfer.pipeline.ingest.source import annotation_files, files_of, resolve, with_choices
from sominfer.pipeline.ingest.workers import run_jobs
from sominfer.pipeline.store.layout import Catalog, Entry, name_fault
from sominfer.pipeline.store.write import StoreWriter, open_writer
from sominfer.progress import tracked

MOST_LINES = 10


@dataclass(repr=False)
class Summary:
    """What an ingest did, by recording id. It can stand for the store's path."""

    store: Path
    simulated: bool = False
    new: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    rescored: list[str] = field(default_factory=list)  # reused, but their annotations are new
    mended: list[str] = field(default_factory=list)  # new, because what was stored was damaged
    kept: dict[str, str] = field(default_factory=dict)  # as stored: their files are out of reach
    removed: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.store)

    def __repr__(self) -> str:
        total = len(self.new) + len(self.reused) + len(self.kept)
        kind = ("simulated " if self.simulated else "") + "recording" + "s" * (total != 1)
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        rescored = f" ({len(self.rescored)} with new annotations)" if self.rescored else ""
        kept = f", {len(self.kept)} kept but out of reach" if self.kept else ""
        return (
            f"{self.store}: {total} {kind}: {len(self.new)} new, "
            f"{len(self.reused)} reused{rescored}{kept}, "
            f"{len(self.removed)} removed, {len(self.set_aside)} set aside{skipped}"
        )


def ingest(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    join: str | Sequence[str] = (),
    *,
    modalities: str | Sequence[str] = (),
    stage_missing: bool = False,
    allow_removal: bool = False,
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
    modalities : list of str
        The signals to store, such as ``["eeg", "spo2"]``. The default is all that are found.
    stage_missing : bool
        Stage the nights that have no hypnogram with YASA. Such stages are marked as automatic.
    allow_removal : bool
        Drop the recordings that the source lacks, however many. By default more than a few are
        taken for a mistake, and refused.

    Returns
    -------
    Summary
        The ids that are `new`, `reused`, `removed`, `set_aside` and `skipped`, and those `kept`
        as they were because their files cannot be reached. It can stand for the store's path.

    Examples
    --------
    >>> si.ingest("edf", out="nights.zarr")
    nights.zarr: 12 recordings: 0 new, 12 reused, 0 removed, 0 set aside
    """
    summary = update_store(
        source, out, workers, scheduler, join, modalities, stage_missing, allow_removal
    )
    if summary.set_aside:
        warn(f"{len(summary.set_aside)} set aside:\n{_lines(summary.set_aside)}")
    return summary


def update_store(
    source: Any,
    out: str | os.PathLike[str] | None,
    workers: int | None,
    scheduler: Any,
    join: str | Sequence[str] = (),
    modalities: str | Sequence[str] = (),
    stage_missing: bool = False,
    allow_removal: bool = False,
) -> Summary:
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise SominferError(f"workers must be a whole number from 1 up, not {workers!r}.")
    cohort, recordings, skipped = resolve(source, join)
    cohort = with_choices(cohort, modalities, stage_missing)
    out = os.fspath(out or cohort.store)
    if not out or "://" in out:
        raise SominferError("Name a folder on a disk for the store, with --out or out=.")
    recipe = cohort.recipe()
    leads = cohort.channels.settled(recipe).model_dump(mode="json")
    settings = Catalog(recipe.blocks(), leads, cohort.simulated, recipe.rows())
    portable = cohort.annotations.portable().model_dump(mode="json", exclude_defaults=True)
    annotations = annotation_files(cohort, recordings)
    summary = Summary(Path(out), cohort.simulated, skipped=skipped)
    warnings: dict[str, list[str]] = {}
    try:
        with open_writer(Path(out), replace(settings, annotations=portable)) as writer:
            key = repr((feature_software(), settings, cohort.require))
            stamps = Stamps(writer.side / "stamps", key)
            scorings = Stamps(writer.side / "scorings", repr((stamps.settings, cohort.annotations)))
            caches = _Caches(stamps, scorings, Seals(writer.side / "seals", writer.root))
            origins = {id: stamps.paths.get(e.signal_hash, []) for id, e in writer.entries.items()}
            removal = Removal(out, cohort, writer.found, settings, origins, allow_removal)
            gone = removal.refuse_departures(recordings)
            removal.refuse_lost_files(recordings, annotations)
            writer.refuse_others_files(recordings)
            jobs = {
                job.id: job for job in _pending(recordings, annotations, writer, caches, summary)
            }
            removal.refuse_outdated(summary.kept)
            stamps.begin()
            scorings.begin()
            places = str(writer.staging), str(writer.root)
            order = Order(recipe, cohort.channels, cohort.require, *places, cohort.annotations)
            only_recording = len(recordings) == 1
            outcomes = run_jobs(list(jobs.values()), order, workers, scheduler, only_recording)
            with closing(outcomes):
                for outcome in tracked(outcomes, "Ingesting", "recordings", len(jobs)):
                    _accept(outcome, jobs[outcome.id], writer, caches, summary)
                    if outcome.entry:
                        warnings[outcome.id] = outcome.entry.warnings + outcome.warnings
            _finish(writer, removal, gone, recordings, summary)
    except OSError as error:
        raise SominferError(
            f"{out}: cannot write the store: {error.strerror or error}. Check the free space and "
            "the permissions, then run this again: finished recordings are kept."
        ) from None
    if summary.mended:
        warn(f"Damaged in the store, and so computed again: {listing(sorted(summary.mended), 5)}.")
    if summary.kept:
        reasons = _lines(summary.kept)
        warn(f"{len(summary.kept)} cannot be reached, so their stored features stay:\n{reasons}")
    _warn_by_cause(warnings)
    _warn_of_copies(writer.entries)
    filled = {recipe.role_of(trace) for entry in writer.entries.values() for trace in entry.labels}
    for doubt in cohort.channels.unfilled(recipe, filled):
        warn(doubt)
    return summary


class _Caches(NamedTuple):
    """What is known to be unchanged: recordings, their annotations, and their stored groups."""

    stamps: Stamps
    scorings: Stamps
    seals: Seals


def _pending(
    recordings: dict[str, Any],
    annotations: dict[str, tuple[str, ...]],
    writer: StoreWriter,
    caches: _Caches,
    summary: Summary,
) -> Iterator[Job]:
    """The recordings that must be read. The others go straight into the summary."""
    for id, source in recordings.items():
        stored = writer.entries.get(id)
        files = files_of(source)
        known = caches.stamps.recall("\n".join(files)) if files else None
        if fault := name_fault(id):
            summary.set_aside[id] = f"{source}: {fault}"
        elif known and known[1]:
            summary.skipped[id] = known[0]
        else:
            intact = bool(stored) and caches.seals.is_intact(id)
            same = bool(known and stored and intact and known[0] == stored.signal_hash)
            job = Job(
                id, files[0] if files else source, stored, files, annotations[id], same, intact
            )
            scored = caches.scorings.recall(_scoring_key(job)) if same else None
            if stored and scored == (stored.scoring_hash, False):
                summary.reused.append(id)
            elif reason := out_of_reach(job):
                summary.kept[id] = reason
            else:
                yield job


def _scoring_key(job: Job) -> str:
    return "\n".join([job.id, *job.annotations])


def _accept(
    outcome: Outcome,
    job: Job,
    writer: StoreWriter,
    caches: _Caches,
    summary: Summary,
) -> None:
    if job.stored and outcome.out_of_reach:
        summary.kept[outcome.id] = outcome.reason
    elif outcome.entry is None:
        (summary.skipped if outcome.skipped else summary.set_aside)[outcome.id] = outcome.reason
    elif outcome.folder is None:
        summary.reused.append(outcome.id)
    else:
        writer.put(outcome.id, outcome.entry, outcome.folder)
        if job.stored == outcome.entry:
            summary.new.append(outcome.id)
            summary.mended.append(outcome.id)
        elif job.stored and replace(job.stored, scoring=outcome.entry.scoring) == outcome.entry:
            summary.reused.append(outcome.id)
            summary.rescored.append(outcome.id)
        else:
            summary.new.append(outcome.id)
    if outcome.seal:
        caches.seals.record(outcome.id, outcome.seal)
    if outcome.stamp:
        result = outcome.entry.signal_hash if outcome.entry else outcome.reason
        caches.stamps.record("\n".join(job.parts), outcome.stamp, result, outcome.skipped)
        if outcome.entry:
            scoring_hash = outcome.entry.scoring_hash
            caches.scorings.record(_scoring_key(job), outcome.scoring_stamp, scoring_hash, False)


def _finish(
    writer: StoreWriter,
    removal: Removal,
    gone: set[str],
    recordings: dict[str, Any],
    summary: Summary,
) -> None:
    """`gone` are the stored recordings that have left the source without the user's say-so."""
    before = writer.found.entries.keys()
    summary.new.sort()
    summary.reused.sort()
    summary.rescored.sort()
    removal.refuse_outdated(summary.kept)
    for id in [id for id in summary.kept if not removal.can_keep(id)]:
        summary.set_aside[id] = summary.kept.pop(id)
    summary.kept = dict(sorted(summary.kept.items()))
    summary.set_aside = dict(sorted(summary.set_aside.items()))
    if not (summary.new or summary.reused):
        state = f"{summary.store} is unchanged" if before else "no store was made"
        reasons = _lines(summary.set_aside | summary.kept or summary.skipped)
        raise SominferError(f"No recording could be used, so {state}.\n{reasons}".strip())
    keep = {*summary.new, *summary.reused, *summary.kept}
    leaving = before - keep
    unusable = {
        id: reason
        for id, reason in (summary.set_aside | summary.skipped).items()
        if id in leaving and not removal.lacks_required(id)
    }
    if unusable and removal.are_many(gone | unusable.keys()):
        if all(map(removal.can_keep, leaving)):
            writer.commit(keep | before, {})
        raise removal.too_many_unusable(unusable)
    summary.removed = sorted(leaving)
    # A store is moved and shared, so it names files without this machine's folders.
    reasons_by_id = dict(summary.set_aside)
    for id in reasons_by_id:
        for file in files_of(recordings[id]):
            reasons_by_id[id] = reasons_by_id[id].replace(str(Path(file).parent) + os.sep, "")
    writer.commit(keep, reasons_by_id)


def _warn_by_cause(warnings: dict[str, list[str]]) -> None:
    """Warn once for all the recordings that share a warning."""
    ids_of = defaultdict(list)
    for id in sorted(warnings):
        for warning in warnings[id]:
            ids_of[warning].append(id)
    commonest = sorted(ids_of, key=lambda warning: -len(ids_of[warning]))
    for warning in commonest[: 2 * MOST_LINES]:
        warn(f"{listing(ids_of[warning], 3)}: {warning}")
    if rest := commonest[2 * MOST_LINES :]:
        warn(f"There are {len(rest)} more warnings. `sominfer check` and `sominfer qc` list them.")


def _warn_of_copies(entries: dict[str, Entry]) -> None:
    by_content = defaultdict(list)
    for id in sorted(entries):
        by_content[entries[id].signal_hash].append(id)
    if copies := [listing(ids, 3).replace(", ", " = ") for ids in by_content.values() if ids[1:]]:
        warn(f"The same recording is stored under several names: {listing(copies, 5)}.")


def _lines(reasons: dict[str, str]) -> str:
    lines = list(reasons.values())
    more = [f"and {len(lines) - MOST_LINES} more."] if len(lines) > MOST_LINES else []
    return "\n".join(lines[:MOST_LINES] + more)
