"""Where jobs run. Whichever way, a recording that kills its process costs only itself."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from sominfer.pipeline.ingest.job import Job, Order, Outcome, run_job
from sominfer.pipeline.ingest.worker import Replies, on_this_machine

# One process finishes this much before more would have paid for their start.
FEW_FILES, FEW_BYTES = 100, 64 * 2**20


def run_jobs(
    jobs: Sequence[Job], order: Order, workers: int | None, scheduler: Any
) -> Generator[Outcome]:
    """Yield one outcome for each job, in any order."""
    files = [job for job in jobs if isinstance(job.source, str)]
    # A Raw may hold gigabytes, and is in this process already.
    yield from (run_job(job, order) for job in jobs if not isinstance(job.source, str))
    if not files:
        return
    with ExitStack() as stack:
        run: Callable[[Sequence[Job], Order], Replies]
        if scheduler is None:
            run = partial(on_this_machine, workers or _processes_for(files))
        else:
            from sominfer.pipeline.ingest.cluster import connect, on_cluster

            client = stack.enter_context(connect(scheduler, min(workers or 1, len(files))))
            run = partial(on_cluster, client)
        suspects = []
        for job, reply in stack.enter_context(closing(run(files, order))):
            if reply is None:
                suspects.append(job)
            else:
                yield _outcome(job, reply)
        # The death may have been another job's doing. Alone, only the guilty one dies again.
        for job in suspects:
            [(_, reply)] = run([job], order)
            yield _outcome(job, reply)


def _outcome(job: Job, reply: Outcome | Exception | None) -> Outcome:
    if isinstance(reply, Exception):
        raise reply
    return reply or Outcome(
        job.id,
        reason=f"{job.source}: the worker died each time it read this file. "
        "Give the workers more memory, or export the file again.",
    )


def _processes_for(jobs: Sequence[Job]) -> int:
    if len(jobs) == 1 or (len(jobs) <= FEW_FILES and sum(map(_size_bytes, jobs)) <= FEW_BYTES):
        return 1
    from dask.system import CPU_COUNT  # it heeds affinity and a container's quota

    return CPU_COUNT


def _size_bytes(job: Job) -> int:
    # A WFDB or BrainVision header is tiny, and its samples are beside it.
    size, stem = 0, job.source.rpartition(".")[0]
    for path in {job.source, *job.parts, f"{stem}.dat", f"{stem}.eeg"}:
        with suppress(OSError):
            size += os.stat(path).st_size  # noqa: PTH116
    return size
