"""One Dask task for each recording: on local workers, on a running scheduler, or under SLURM."""

import logging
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
from sominfer.pipeline import worker
from sominfer.pipeline.runners import killer
from sominfer.pipeline.task import Job, Order, Outcome, run_job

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
        for job, outcome in _stream(client, tend, jobs, order):
            if outcome:
                yield outcome
            else:
                suspects.append(job)
        # A worker's death fails every task that it held. Alone, only the guilty one dies again.
        for job in suspects:
            [(_, outcome)] = _stream(client, tend, [job], order)
            yield outcome or killer(job)


def _stream(
    client: Client, tend: Tend, jobs: Sequence[Job], order: Order
) -> Iterator[tuple[Job, Outcome | None]]:
    """Each job with its outcome, or None if its worker died. Futures are released as they end."""
    waiting, running = deque(jobs), dict[Future, Job]()
    ended: SimpleQueue[Future] = SimpleQueue()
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
                for future, job in zip(_submit(client, batch, order, keys), batch, strict=True):
                    running[future] = job
                    future.add_done_callback(ended.put)
            done = _drain(ended)
            for future, outcome in zip(done, _collect(client, done), strict=True):
                yield running.pop(future), outcome
                future.release()
    finally:
        for future in running:
            future.release()


def _submit(client: Client, batch: list[Job], order: Order, keys: list[str]) -> list[Future]:
    return list(client.map(_Task(order), [_Opaque(job) for job in batch], key=keys, pure=False))


class _Task:
    def __init__(self, order: Order) -> None:
        self.order = order

    def __call__(self, argument: "_Opaque") -> Outcome:
        return run_job(argument.job, self.order)


class _Opaque:
    """Keeps Dask from searching a job's fields for futures, which takes longer than the job."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _drain(ended: SimpleQueue[Future]) -> list[Future]:
    try:
        first = ended.get(timeout=0.2)
    except Empty:
        return []
    return [first, *(ended.get() for _ in range(ended.qsize()))]


def _collect(client: Client, done: list[Future]) -> list[Outcome | None]:
    fetched = client.gather([f for f in done if f.status == "finished"], errors="skip")
    outcomes = {future: outcome for future, outcome in zip(done, fetched, strict=False)}
    if len(fetched) == len(done):
        return list(outcomes.values())
    return [_result(future) for future in done]


def _result(future: Future) -> Outcome | None:
    try:
        outcome: Outcome = future.result()
    except KilledWorker:
        return None
    except (SominferError, OSError):
        raise
    except Exception as error:
        raise SominferError(
            f"The cluster failed: {error!r}. Check that the scheduler runs, and that it and its "
            "workers have this version of sominfer. Then run this again: finished work is kept."
        ) from None
    return outcome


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
                client = Client(scheduler, set_as_default=False)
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
        failure: list[int] = []

        def replace_the_dead() -> None:
            while not closing.wait(0.1):
                for place, process in enumerate(processes):
                    if process.poll() is not None:
                        failure.append(process.returncode)
                        worker.stop(process)
                        processes[place] = worker.start(address)

        def tend() -> None:
            if len(failure) > 3 * workers and not cluster.scheduler.n_tasks:
                raise SominferError("The workers die as they start.")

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
    defaults = {"cores": 1, "memory": "2GB"}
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
