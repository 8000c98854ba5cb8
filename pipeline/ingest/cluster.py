"""One Dask task for each recording: on local workers, on a running scheduler, or under SLURM."""

import logging
import pickle
import shutil
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import Empty, SimpleQueue
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster

from sominfer.errors import SominferError
from sominfer.pipeline.ingest import worker
from sominfer.pipeline.ingest.executors import killer
from sominfer.pipeline.ingest.job import Job, Order, Outcome, run_packed, unpack

TASKS_A_THREAD = 16  # in flight: enough to hide the scheduler's latency, and memory stays flat
_LOCAL = {
    "distributed.scheduler.allowed-failures": 0,  # suspects are tried again here, one by one
    "distributed.scheduler.worker-saturation": "inf",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.low-level-log-length": 10,
}
Tend = Callable[[], None]


def on_cluster(
    jobs: Sequence[Job], order: Order, workers: int | None, scheduler: Any
) -> Generator[Outcome]:
    with _connect(workers, scheduler, len(jobs)) as (client, tend):
        suspects = []
        for job, reply in _stream(client, tend, jobs, order):
            if reply is None:
                suspects.append(job)
            else:
                yield unpack(reply)
        # A worker's death fails every task that it held. Alone, only the guilty one dies again.
        for job in suspects:
            [(_, reply)] = _stream(client, tend, [job], order)
            yield killer(job) if reply is None else unpack(reply)


def _stream(
    client: Client, tend: Tend, jobs: Sequence[Job], order: Order
) -> Iterator[tuple[Job, bytes | None]]:
    """Each job with its reply, or None if its worker died. Futures are released as they end."""
    waiting, running = deque(jobs), dict[Future, Job]()
    ended: SimpleQueue[Future] = SimpleQueue()
    # As bytes, because Dask would search every field for futures and take longer than the job.
    packed_order = pickle.dumps(order)
    window, counted_at, told = TASKS_A_THREAD, 0.0, False
    try:
        while waiting or running:
            tend()
            if time.monotonic() - counted_at > 1:
                threads, counted_at = sum(client.nthreads().values()), time.monotonic()
                window = TASKS_A_THREAD * max(threads, 1)
                if not threads and not told and tend is _nothing:
                    print("Waiting for the cluster's workers.", file=sys.stderr)
                    told = True
            if waiting and len(running) <= window // 2:
                batch = [waiting.popleft() for _ in range(min(len(waiting), window - len(running)))]
                keys = [f"ingest-{uuid.uuid4().hex}" for _ in batch]
                packed = [pickle.dumps(job) for job in batch]
                futures = client.map(run_packed, packed, key=keys, order=packed_order)
                for future, job in zip(futures, batch, strict=True):
                    running[future] = job
                    future.add_done_callback(ended.put)
            done = _drain(ended)
            for future, reply in zip(done, _collect(client, done), strict=True):
                yield running.pop(future), reply
                future.release()
    except SominferError:
        raise
    except Exception as error:  # a task returns its own faults, so this one is the cluster's
        raise SominferError(
            f"The cluster failed: {error!r}. Check that the scheduler runs, and that it and its "
            "workers have this version of sominfer. Then run this again: finished work is kept."
        ) from None
    finally:
        for future in running:
            future.release()


def _drain(ended: SimpleQueue[Future]) -> list[Future]:
    try:
        first = ended.get(timeout=0.2)
    except Empty:
        return []
    return [first, *(ended.get() for _ in range(ended.qsize()))]


def _collect(client: Client, done: list[Future]) -> list[bytes | None]:
    fetched = client.gather(done, errors="skip") if done else []
    return list(fetched) if len(fetched) == len(done) else [_result(future) for future in done]


def _result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker:
        return None


def _nothing() -> None:
    """A cluster that is not ours replaces its own workers."""


@contextmanager
def _connect(workers: int | None, scheduler: Any, jobs: int) -> Iterator[tuple[Client, Tend]]:
    with ExitStack() as stack:
        tend: Tend = _nothing
        if scheduler is None:
            scheduler, tend = stack.enter_context(_local(min(workers or CPU_COUNT, jobs)))
        elif scheduler == "slurm":
            scheduler = stack.enter_context(_slurm(min(workers or 1, jobs)))
        if not isinstance(scheduler, Client):
            try:
                client = Client(scheduler, set_as_default=False, timeout=10)
            except (OSError, ValueError, TypeError) as error:
                raise SominferError(
                    f"{scheduler}: no Dask scheduler answers there ({error}). Give the address "
                    'that `dask scheduler` prints, such as tcp://HOST:8786, or "slurm".'
                ) from None
            scheduler = stack.enter_context(client)
        yield scheduler, tend


@contextmanager
def _local(workers: int) -> Iterator[tuple[str, Tend]]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL))
        cluster = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        address = stack.enter_context(cluster).scheduler_address
        processes = [worker.start(address) for _ in range(workers)]
        closing = threading.Event()
        false_starts = 0

        def replace_the_dead() -> None:
            nonlocal false_starts
            while not closing.wait(0.1):
                for place, process in enumerate(processes):
                    if process.poll() is not None:
                        false_starts += worker.stop(process) != worker.READY
                        processes[place] = worker.start(address)

        def tend() -> None:
            if false_starts > 3 * workers:
                raise SominferError("The workers die as they start. Try fewer, with --workers.")

        nanny = threading.Thread(target=replace_the_dead, daemon=True)
        nanny.start()
        try:
            yield address, tend
        finally:
            closing.set()
            nanny.join()
            for process in processes:
                worker.stop(process)


@contextmanager
def _slurm(workers: int) -> Iterator[Any]:
    """The jobs' queue, cores and memory come from dask-jobqueue's own configuration."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise SominferError(
            "--scheduler slurm needs dask-jobqueue. Run: pip install dask-jobqueue"
        ) from None
    if not shutil.which("sbatch"):
        raise SominferError("--scheduler slurm: there is no sbatch here. Run it on a login node.")
    defaults: dict[str, Any] = {"cores": 1, "memory": "2GB"}
    unset = {k: v for k, v in defaults.items() if not dask.config.get(f"jobqueue.slurm.{k}", None)}
    options = dask.config.get("jobqueue.slurm.scheduler-options", None) or {}
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0", **options}
    with SLURMCluster(scheduler_options=options, **unset) as cluster:
        try:
            cluster.scale(workers)
            cluster.sync(cluster._correct_state)
        except RuntimeError as error:
            raise SominferError(f"SLURM refused the job. Mend jobqueue.yaml.\n{error}") from None
        yield cluster
