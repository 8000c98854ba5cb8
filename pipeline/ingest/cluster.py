"""One Dask task for each recording, on a running scheduler or under SLURM."""

import operator
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from sominfer.errors import SominferError
from sominfer.pipeline.ingest.job import Job, Order
from sominfer.pipeline.ingest.slurm import slurm_client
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
            scheduler = stack.enter_context(slurm_client(slurm_workers))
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
