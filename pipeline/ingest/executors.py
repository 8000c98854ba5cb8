"""Where jobs run. Whichever way, a recording that kills its process costs only itself."""

import os
import pickle
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

from sominfer.pipeline.ingest import worker
from sominfer.pipeline.ingest.job import Job, Order, Outcome, run_job, unpack

# One process finishes this much before a cluster would have started.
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
    if scheduler is None and (len(files) == 1 or (workers in (None, 1) and _is_little(files))):
        yield from _in_one_process(files, order)
    else:
        from sominfer.pipeline.ingest.cluster import on_cluster

        yield from on_cluster(files, order, workers, scheduler)


def killer(job: Job) -> Outcome:
    return Outcome(
        job.id,
        reason=f"{job.source}: the worker died each time it read this file. "
        "Give the workers more memory, or export the file again.",
    )


def _is_little(jobs: Sequence[Job]) -> bool:
    if len(jobs) > FEW_FILES:
        return False
    size = 0
    for job in jobs:
        # A WFDB or BrainVision header is tiny, and its samples are beside it.
        stem = job.source.rpartition(".")[0]
        for path in (job.source, f"{stem}.dat", f"{stem}.eeg"):
            with suppress(OSError):
                size += os.stat(path).st_size  # noqa: PTH116
    return size <= FEW_BYTES


def _in_one_process(jobs: Sequence[Job], order: Order) -> Generator[Outcome]:
    process, packed_order = worker.start(), pickle.dumps(order)
    try:
        for job in jobs:
            for _ in range(2):  # the first death may have had another cause
                assert process.stdin and process.stdout
                try:
                    pickle.dump((pickle.dumps(job), packed_order), process.stdin)
                    process.stdin.flush()
                    reply = pickle.load(process.stdout)
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    worker.stop(process)
                    process = worker.start()
                else:
                    yield unpack(reply)
                    break
            else:
                yield killer(job)
    finally:
        worker.stop(process)
