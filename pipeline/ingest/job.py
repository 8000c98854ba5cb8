"""The work for one recording. It never changes the store, so it may safely run twice or die."""

import shutil
import uuid
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sominfer.errors import SominferError
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.recording import NotARecording
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.ingest.file_cache import Stamp, stamp_of
from sominfer.pipeline.ingest.seals import Seal, seal_of
from sominfer.pipeline.recordings.channels import Channels
from sominfer.pipeline.recordings.wfdb_header import named_files
from sominfer.pipeline.store.layout import DEPTHS, EVENTS, STAGES, Entry

if TYPE_CHECKING:
    from sominfer.pipeline.annotations.read import Read
    from sominfer.pipeline.recordings.read_night import Extracted
    from sominfer.pipeline.store.group import Array


@dataclass(frozen=True)
class Order:
    """What all of a run's tasks share."""

    recipe: Recipe
    channels: Channels
    require: tuple[str, ...]
    staging: str
    store: str = ""
    annotations: Annotations = field(default_factory=Annotations)


@dataclass(frozen=True)
class Job:
    id: str
    source: Any  # a path, or an mne.io.Raw
    stored: Entry | None
    parts: tuple[str, ...] = ()  # every file of a night in several; `source` is the first
    annotations: tuple[str, ...] = ()
    same_samples: bool = False  # as when `stored` was made, so only its annotations can differ
    intact: bool = False  # the stored group is known to be as it was written


@dataclass(frozen=True)
class Outcome:
    """An entry, or else a reason. With an entry but no folder, the stored group is still right."""

    id: str
    entry: Entry | None = None
    folder: str | None = None
    reason: str = ""
    skipped: bool = False
    stamp: Stamp = field(default_factory=dict)
    scoring_stamp: Stamp = field(default_factory=dict)
    seal: Seal | None = None
    out_of_reach: bool = False  # the system would not give a file, whatever it holds
    warnings: list[str] = field(default_factory=list)  # of its annotations. They are not stored


def run_job(job: Job, order: Order) -> Outcome:
    """A fault of the recording is an Outcome. A fault of the store, like a full disk, raises."""
    # Imported here so that the driver, which only plans and renames, starts without numpy.
    from sominfer.pipeline.store.group import saved_scoring, scoring_arrays, write_group

    # Stamped before reading, so that a file that changes meanwhile is read again next time.
    stamp = stamp_of(job.parts or [job.source]) if isinstance(job.source, str) else {}
    scoring_stamp = stamp_of(job.annotations)
    try:
        files, entry, arrays, read = _read(job, order)
    except NotARecording as error:
        return Outcome(job.id, reason=str(error), skipped=True, stamp=stamp)
    except SominferError as error:
        return Outcome(job.id, reason=str(error), out_of_reach=_is_away(job, error))
    except Exception as error:  # one file, however odd, must not end a run of thousands
        cause = f"reading it failed unexpectedly ({type(error).__name__})"
        reason = f"{job.source}: {cause}. Please report this, with the file."
        return Outcome(job.id, reason=reason, out_of_reach=_is_away(job, error))
    stamp = stamp and stamp_of(files) | stamp
    scoring_stamp = stamp_of(read.files) | scoring_stamp
    scoring = saved_scoring(read.scoring, read.sources)
    entry = replace(entry, scoring=scoring, files=max(len(job.parts), 1))
    outcome = Outcome(
        job.id, entry, stamp=stamp, scoring_stamp=scoring_stamp, warnings=read.warnings
    )
    if entry == job.stored and job.intact:
        return outcome
    if not Path(order.staging).is_dir():
        raise SominferError(
            f"{order.staging}: a worker cannot see this folder. "
            "The workers must have the recordings and the store at the same paths as this machine."
        )
    folder = Path(order.staging, uuid.uuid4().hex)
    if arrays:
        folder.mkdir()
    else:
        ignore = shutil.ignore_patterns(STAGES, EVENTS, DEPTHS)
        shutil.copytree(Path(order.store, job.id), folder, ignore=ignore)
    write_group(folder, arrays | scoring_arrays(read.scoring), entry)
    seal = seal_of(folder)
    stored = seal_of(Path(order.store, job.id)) if entry == job.stored else None
    if seal and stored and seal.content == stored.content:
        shutil.rmtree(folder)
        return replace(outcome, seal=stored)
    return replace(outcome, folder=str(folder), seal=seal)


def _is_away(job: Job, error: BaseException | None) -> bool:
    """Whether the failure comes of a file that is absent or unreadable, and not of its content."""
    while error:
        if isinstance(error, FileNotFoundError) or (isinstance(error, OSError) and error.errno):
            return True
        error = error.__context__
    headers = [Path(file) for file in job.parts if file.lower().endswith(".hea")]
    return not all((one.parent / name).exists() for one in headers for name in named_files(one))


def _read(job: Job, order: Order) -> tuple[tuple[Path, ...], Entry, dict[str, "Array"], "Read"]:
    """The recording's files, entry, features and annotations. No features, if the stored hold."""
    from sominfer.pipeline.annotations import night
    from sominfer.pipeline.recordings.formats import open_recording
    from sominfer.pipeline.recordings.read_night import extract_night
    from sominfer.pipeline.store.group import content_hash, night_arrays

    recording = open_recording(job.parts or job.source)
    read = night.read_annotations(job.id, recording, job.annotations, order.annotations)
    needs_stages = night.wants_stages(read, order.annotations)
    if job.stored and job.same_samples and not needs_stages:
        return recording.files, job.stored, {}, read
    result = extract_night(recording, order.recipe, order.channels, order.require)
    if needs_stages:
        read = night.with_automatic_stages(read, recording, result)
    arrays = night_arrays(result.night, order.recipe)
    return recording.files, entry_of(result, content_hash(arrays), recording.start), arrays, read


def entry_of(result: "Extracted", signal_hash: str, start: datetime | None) -> Entry:
    picks, traces = result.picks.items(), result.traces.items()
    return Entry(
        seconds=result.night.seconds,
        modalities=list(result.night.signals),
        labels={name: pick.label for name, pick in picks},
        rates_hz={name: pick.rate_hz for name, pick in picks},
        usable={name: round(float(trace.usable.mean()), 6) for name, trace in traces},
        masked_s={name: trace.masked_s for name, trace in traces if trace.masked_s},
        amplitude={name: float(f"{trace.amplitude:.4g}") for name, trace in traces},
        warnings=result.warnings,
        signal_hash=signal_hash,
        start=start.time().isoformat() if start else None,
        signal_flags=list(map(str, result.night.signal_flags)),
    )
