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
from sominfer.pipeline.recordings.channels import Channels
from sominfer.pipeline.store.layout import EVENTS, STAGES, Entry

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
        return Outcome(job.id, reason=str(error))
    except Exception as error:  # one file, however odd, must not end a run of thousands
        cause = f"reading it failed unexpectedly ({error!r})"
        return Outcome(job.id, reason=f"{job.source}: {cause}. Please report this, with the file.")
    stamp = stamp and stamp_of(files) | stamp
    scoring_stamp = stamp_of(read.files) | scoring_stamp
    entry = replace(entry, scoring=saved_scoring(read.scoring, read.sources, read.warnings))
    if entry == job.stored:
        return Outcome(job.id, entry, stamp=stamp, scoring_stamp=scoring_stamp)
    if not Path(order.staging).is_dir():
        raise SominferError(
            f"{order.staging}: a worker cannot see this folder. "
            "The workers must have the recordings and the store at the same paths as this machine."
        )
    folder = Path(order.staging, uuid.uuid4().hex)
    if arrays:
        folder.mkdir()
    else:
        ignore = shutil.ignore_patterns(STAGES, EVENTS)
        shutil.copytree(Path(order.store, job.id), folder, ignore=ignore)
    write_group(folder, arrays | scoring_arrays(read.scoring), entry)
    return Outcome(job.id, entry, str(folder), stamp=stamp, scoring_stamp=scoring_stamp)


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
    return recording.files, _entry(result, content_hash(arrays), recording.start), arrays, read


def _entry(result: "Extracted", signal_hash: str, start: datetime | None) -> Entry:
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
        start=start.isoformat() if start else None,
    )
