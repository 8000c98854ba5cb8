"""Dask workers as SLURM jobs, which are submitted again when they reach their time limit."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client

from sominfer.errors import SominferError, count

SECONDS_BETWEEN_LOOKS = 10
MOST_FAILED_STARTS = 3


class SlurmWorkers:
    """`cluster` is dask-jobqueue's. It submits each job once, and never asks what became of it."""

    def __init__(self, cluster: Any, workers: int) -> None:
        self.cluster = cluster
        self._workers = workers
        self.error: SominferError | None = None
        self._jobs: dict[str, str] = {}  # each job's id, by Dask's name for it
        self._joined: set[str] = set()
        self._failed_starts = 0
        self._submit()

    def resubmit(self, client: Client, done: threading.Event) -> None:
        """Replace the jobs that end, until `done`.

        If no worker will come, it closes the client, so that nobody waits.
        """
        next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
        while not done.wait(0.2):
            workers = list(self.cluster.scheduler_info["workers"].values())
            self._joined.update(str(worker["name"]) for worker in workers)
            if len(workers) < self._workers and time.monotonic() > next_look:
                try:
                    self._replace_ended()
                except SominferError as error:
                    self.error = error
                    client.close()
                    return
                next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS

    def _replace_ended(self) -> None:
        if (queued := _queued()) is None:
            return
        ended = {name: job for name, job in self._jobs.items() if job not in queued}
        if not ended:
            return
        for name in ended:
            # A job of several processes numbers them.
            has_joined = any(f"{one}-".startswith(f"{name}-") for one in self._joined)
            self._failed_starts = 0 if has_joined else self._failed_starts + 1
            del self._jobs[name], self.cluster.worker_spec[name]
        if self._failed_starts < MOST_FAILED_STARTS:
            print(f"{count(len(ended), 'SLURM job')} ended. Submitting more.", file=sys.stderr)
            self._submit()
        elif not self._jobs:
            raise SominferError(
                f"{self._failed_starts} SLURM jobs in a row ended before their worker reached "
                f"{self.cluster.scheduler_address}. Read the log of job {ended.popitem()[1]}, and "
                "mend jobqueue.yaml. Then run this again: finished work is kept."
            )

    def _submit(self) -> None:
        try:
            self.cluster.sync(self._scale)
        except RuntimeError as error:
            raise SominferError(f"SLURM refused the job. Mend jobqueue.yaml.\n{error}") from None
        self._jobs |= {name: job.job_id for name, job in list(self.cluster.workers.items())}

    async def _scale(self) -> None:
        self.cluster.scale(self._workers)
        await self.cluster  # until the jobs are submitted


def _queued() -> set[str] | None:
    """The ids of the user's jobs that wait or run. None if the controller is too busy to say."""
    unfiltered = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    command = ("squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}")
    try:
        return set(subprocess.check_output(command, text=True, env=unfiltered, timeout=60).split())
    except (OSError, subprocess.SubprocessError):
        return None


@contextmanager
def slurm_client(workers: int) -> Iterator[Client]:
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
    with (
        SLURMCluster(scheduler_options=options, **unset) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        jobs = SlurmWorkers(cluster, workers)
        done = threading.Event()
        watcher = threading.Thread(target=jobs.resubmit, args=(client, done), daemon=True)
        watcher.start()
        try:
            yield client
        finally:
            done.set()
            watcher.join()
            if jobs.error:
                raise jobs.error from None
