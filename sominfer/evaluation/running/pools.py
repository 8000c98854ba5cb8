"""Where jobs run: in this process, in one for each core or GPU, or on a Dask cluster."""

import os
import pickle
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import cycle, islice
from typing import Any

import torch
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from sominfer.errors import SominferError, SominferWarning
from sominfer.processes import leave_with

Work = Callable[[Any], Any]
Pool = Callable[[Any, Sequence[Work]], Iterator[tuple[int, Any]]]
"""Calls each piece of work on what they share. Yields positions and results, in any order."""

MOST_CPU_WORKERS = 4
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Training seeds torch's one generator, so a Dask worker's threads must take turns.
_TURN = threading.Lock()
# A worker's jobs share one copy, and so the nights that any of them has described.
_unpacked = lru_cache(maxsize=1)(pickle.loads)


@contextmanager
def open_pool(workers: int | None, gpus: int, scheduler: Any) -> Iterator[Pool]:
    """By default there is a worker for each of `gpus`, or without any for each core, up to 4."""
    with ExitStack() as stack:
        if scheduler is not None:
            from sominfer.pipeline.ingest.cluster import connect

            yield partial(_on_cluster, stack.enter_context(connect(scheduler, workers or 1)))
            return
        workers = workers or gpus or min(cpu_count(), MOST_CPU_WORKERS)
        if workers == 1:
            yield in_this_process
            return
        # loky replaces a worker whose memory has grown, as that of a training does. No job is lost.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        # An executor starts its process at its first job, so an idle one costs nothing.
        executors = [
            ProcessPoolExecutor(1, initializer=leave_with, initargs=(os.getpid(),), env=environment)
            for environment in environments(workers, gpus)
        ]
        for executor in executors:
            stack.callback(executor.shutdown, kill_workers=True)
        yield partial(_in_processes, executors)
        for executor in executors:
            executor.shutdown()  # a worker that is killed leaves a semaphore, and a warning


def environments(workers: int, gpus: int) -> list[dict[str, str]]:
    """Each worker sees one of the GPUs, and has its part of the cores."""
    threads = {name: os.environ.get(name, str(max(cpu_count() // workers, 1))) for name in THREADS}
    if not gpus:
        return [threads] * workers
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else map(str, range(torch.cuda.device_count()))
    turns = islice(cycle(islice(names, gpus)), workers)
    return [threads | {"CUDA_VISIBLE_DEVICES": name} for name in turns]


def in_this_process(shared: Any, jobs: Sequence[Work]) -> Iterator[tuple[int, Any]]:
    for position, job in enumerate(jobs):
        # Each ablation and each question would repeat what reading the data has already said.
        with warnings.catch_warnings(action="ignore", category=SominferWarning):
            result = job(shared)
        yield position, result


def _work(job: Work, packed: bytes) -> Any:
    with _TURN:
        [(_, result)] = in_this_process(_unpacked(packed), [job])
    return result


def _in_processes(
    executors: Sequence[Any], shared: Any, jobs: Sequence[Work]
) -> Iterator[tuple[int, Any]]:
    packed, waiting, idle = pickle.dumps(shared), deque(enumerate(jobs)), deque(executors)
    running: dict[Future[Any], tuple[int, Any]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (position, job), executor = waiting.popleft(), idle.popleft()
                running[executor.submit(_work, job, packed)] = position, executor
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                position, executor = running.pop(future)
                idle.appendleft(executor)
                yield position, future.result()
    except BrokenProcessPool:
        raise SominferError(
            "A worker was killed, probably for lack of memory. Try again with --workers 1."
        ) from None


def _on_cluster(client: Any, shared: Any, jobs: Sequence[Work]) -> Iterator[tuple[int, Any]]:
    from distributed import KilledWorker, as_completed

    run = f"report-{uuid.uuid4().hex}"
    # As a task's result, which the scheduler can make again if the workers that hold it die.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        packed = client.submit(bytes, pickle.dumps(shared), key=run)
    futures = {
        client.submit(partial(_work, job), packed, key=f"{run}-{at}", priority=-at): at
        for at, job in enumerate(jobs)
    }
    try:
        for future in as_completed(futures, loop=client.loop):
            yield futures[future], future.result()
    except KilledWorker:
        raise SominferError(
            "The cluster's workers died each time they ran one of the report's jobs. Give them "
            "more memory and time. Then run this again: finished work is kept."
        ) from None
    finally:
        for future in (packed, *futures):
            future.release()
