"""Where the recordings are read, and how many go to a task."""

import os
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from sominfer.parallel.tasks import run
from sominfer.pipeline.ingest.job import Job, JobSettings, Outcome, run_job

if TYPE_CHECKING:
    from distributed import Client

# One worker finishes this much before more would have paid for their start.
FEW_FILES = 100
FEW_BYTES = 64 * 2**20
# A task should take much longer than Dask takes to schedule it, and leave work for every worker.
MOST_FILES_A_TASK = 64
MOST_BYTES_A_TASK = 8 * 2**20
FEWEST_TASKS = 64


def run_jobs(
    jobs: Sequence[Job],
    settings: JobSettings,
    workers: int | None,
    scheduler: Any,
    only_recording: bool,
) -> Generator[tuple[Job, Outcome]]:
    """Yield each job with its outcome, in any order.

    A source's only recording is read in this process, unless workers are asked for: if it kills
    the process, nothing else is lost. Any other file is read by a worker.
    """
    on_disk = []
    for job in jobs:
        if isinstance(job.source, str):
            on_disk.append(job)
        else:  # a Raw may hold gigabytes, and is in this process already
            yield job, run_job(job, settings)
    if not on_disk:
        return
    sizes = [_size_bytes(job) for job in on_disk]
    batches = _batches(on_disk, sizes)
    is_small = len(on_disk) <= FEW_FILES and sum(sizes) <= FEW_BYTES
    cluster: AbstractContextManager[Client | None]
    if only_recording and workers is None and scheduler is None:
        cluster = nullcontext()
    else:
        cluster = _open_cluster(workers, scheduler, len(batches), is_small)
    work = partial(run_job, settings=settings)
    with cluster as client, closing(run(client, work, batches)) as results:
        for job, outcome in results:
            yield job, outcome or _killed(job)


def _open_cluster(
    workers: int | None, scheduler: Any, tasks: int, is_small: bool
) -> AbstractContextManager["Client"]:
    # Imported here, so that an ingest with nothing to read does not wait for Dask.
    from sominfer.parallel.clusters import CORES, local_client, remote_client

    if workers is None:
        workers = CORES if scheduler is None and not is_small else 1
    workers = min(workers, tasks)
    if scheduler is None:
        return local_client(workers)
    return remote_client(scheduler, slurm_workers=workers)


def _batches(jobs: Sequence[Job], sizes: Sequence[int]) -> list[list[Job]]:
    most_files = min(MOST_FILES_A_TASK, len(jobs) // FEWEST_TASKS)
    batches: list[list[Job]] = []
    batch_bytes = 0
    for job, size in zip(jobs, sizes, strict=True):
        batch_bytes += size
        if not batches or len(batches[-1]) >= most_files or batch_bytes > MOST_BYTES_A_TASK:
            batches.append([])
            batch_bytes = size
        batches[-1].append(job)
    return batches


def _size_bytes(job: Job) -> int:
    # A WFDB or BrainVision header is tiny, and its samples are beside it.
    stem = job.source.rpartition(".")[0]
    size = 0
    for path in {job.source, *job.files, f"{stem}.dat", f"{stem}.eeg"}:
        with suppress(OSError):
            size += os.stat(path).st_size  # noqa: PTH116 (thousands of Path objects are slow)
    return size


def _killed(job: Job) -> Outcome:
    return Outcome(
        reason=f"{job.source}: the worker died each time it read this file. "
        "Give the workers more memory, or export the file again.",
    )
