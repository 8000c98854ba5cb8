"""One Dask task for each recording, on a running scheduler or under SLURM."""

import operator
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, as_completed

from sominfer.errors import SominferError
from sominfer.pipeline.ingest.job import Job, Order
from sominfer.pipeline.ingest.worker import Replies, try_job

TASKS_A_THREAD = 16  # in flight: enough to hide the scheduler's latency, and memory stays flat


def on_cluster(client: Client, jobs: Sequence[Job], order: Order) -> Replies:
    waiting, running, window = iter(jobs), dict[Future, Job](), 0
    ended = as_completed(loop=client.loop, with_results=True, raise_errors=False)
    try:
        if not client.nthreads():
            print("Waiting for the cluster's workers.", file=sys.stderr)
        while True:
            if len(running) == window // 2:
                window = max(window, TASKS_A_THREAD * (sum(client.nthreads().values()) or 1))
                batch = list(islice(waiting, window - len(running)))
                # In a partial, or Dask would search every field for futures, which is slow.
                tasks = [partial(try_job, job, order) for job in batch]
                keys = [f"ingest-{uuid.uuid4().hex}" for _ in batch]
                futures = client.map(operator.call, tasks, key=keys) if batch else []
                running.update(zip(futures, batch, strict=True))
                ended.update(futures)
            if not running:
                return
            future, reply = next(ended)
            if future.status != "finished":
                try:
                    reply = future.result()
                except KilledWorker:
                    reply = None
            future.release()
            yield running.pop(future), reply
    except Exception as error:  # a task returns its own faults, so this one is the cluster's
        raise SominferError(
            f"The cluster failed: {error!r}. Check that the scheduler runs, and that it and its "
            "workers have this version of sominfer. Then run this again: finished work is kept."
        ) from None
    finally:
        for future in running:
            future.release()


@contextmanager
def connect(scheduler: Any, slurm_workers: int) -> Iterator[Client]:
    """A Client that is given stays open."""
    with ExitStack() as stack:
        if scheduler == "slurm":
            scheduler = stack.enter_context(_slurm(slurm_workers))
        if not isinstance(scheduler, Client):
            try:
                client = Client(scheduler, set_as_default=False, timeout=10)
            except (OSError, ValueError, TypeError) as error:
                raise SominferError(
                    f"{scheduler}: no Dask scheduler answers there ({error}). Give the address "
                    'that `dask scheduler` prints, such as tcp://HOST:8786, or "slurm".'
                ) from None
            scheduler = stack.enter_context(client)
        yield scheduler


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
