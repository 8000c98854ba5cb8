"""A client of a Dask cluster: one that is started on this machine or under SLURM, or the user's."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

import dask
import joblib
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from sominfer.errors import SominferError
from sominfer.parallel.slurm import slurm_client

CORES = joblib.cpu_count()  # it heeds affinity and a container's quota
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LOCAL_SETTINGS: dict[str, object] = {
    # `run` finds out which item killed a worker, so Dask need not try its task again.
    "distributed.scheduler.allowed-failures": 0,
    # A slow worker is waited for, but not workers that never come back.
    "distributed.scheduler.worker-ttl": None,
    "distributed.deploy.lost-worker-timeout": "5 minutes",
    "distributed.scheduler.no-workers-timeout": "5 minutes",
    # A few tasks all go to the worker that holds what they share, until the others take them.
    "distributed.scheduler.work-stealing-interval": "250ms",
    "distributed.scheduler.bandwidth": "10GB",
    # A task may start processes of its own, as a DataLoader does.
    "distributed.worker.daemon": False,
    # The default has the allocator return freed memory at once, which slows numpy.
    "distributed.nanny.pre-spawn-environ": {},
    # Nobody watches this cluster, and watching it takes time from the workers.
    "distributed.client.scheduler-info-interval": "1 minute",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1 minute",
    "distributed.admin.tick.cycle": "1 minute",
    "distributed.admin.system-monitor.interval": "1 minute",
    "distributed.diagnostics.nvml": False,
}


@contextmanager
def local_client(workers: int, threads: int = 1, gpus: Sequence[str] = ()) -> Iterator[Client]:
    """Start worker processes, which run one task at a time and end when this process does.

    `threads` is for each worker's numerical libraries. The workers take `gpus` in turn, one each.
    """
    # Without a key, anyone who is logged in to this machine could run code as the user.
    security = Security.temporary()
    private = {
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    nannies = {}
    for number in range(workers):
        options: dict[str, object] = {
            "nthreads": 1,
            "memory_limit": None,
            "preload": ["sominfer.parallel.preload"],
            "silence_logs": logging.CRITICAL,
        }
        if gpus:
            options["env"] = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]}
        nannies[number] = {"cls": Nanny, "options": private | options}
    scheduler = {"cls": Scheduler, "options": private}
    with dask.config.set(LOCAL_SETTINGS), _inherited_by_workers(threads), ExitStack() as stack:
        try:
            cluster = SpecCluster(
                nannies, scheduler, security=security, silence_logs=logging.CRITICAL
            )
        except (RuntimeError, OSError) as error:
            raise SominferError(
                f"The workers cannot be started ({error}). Try fewer, with --workers."
            ) from error
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _inherited_by_workers(threads: int) -> Iterator[None]:
    """Set what a new process takes from this one, and put it back afterwards."""
    main = sys.modules["__main__"]
    spec, environment = main.__spec__, dict(os.environ)
    # Under this name, multiprocessing does not run the user's script again in each worker.
    main.__spec__ = ModuleSpec("__main__", None)
    for name in THREAD_VARIABLES:
        os.environ.setdefault(name, str(threads))
    os.environ["PYTHONSAFEPATH"] = "1"  # or a signal.py in the current folder would be imported
    # A task runs in a thread, whose own arena would hand freed memory back to the system.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")
    # A worker that dies leaves its locks to this process, which removes them, but with a warning.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def remote_client(scheduler: Any, slurm_workers: int) -> Iterator[Client]:
    """`scheduler` is an address, a cluster, "slurm", or a client, which stays open."""
    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        elif scheduler == "slurm":
            client = stack.enter_context(slurm_client(slurm_workers))
        else:
            client = stack.enter_context(_connect(scheduler))
        if not client.nthreads():
            print("Waiting for the cluster's workers.", file=sys.stderr)
        yield client


def _connect(address: Any) -> Client:
    try:
        return Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError, TypeError) as error:
        raise SominferError(
            f"{address}: no Dask scheduler answers there ({error}). Give the address "
            'that `dask scheduler` prints, such as tcp://HOST:8786, or "slurm".'
        ) from None
