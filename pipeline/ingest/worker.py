"""The processes that read recordings on this machine: `python -m sominfer.pipeline.ingest.worker`.

They are started as programs of their own. multiprocessing would import the user's script again
in each, which fails without a `__main__` guard and brings torch into every worker.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import BinaryIO

READY = b"ready"
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def start(*scheduler: str) -> subprocess.Popen[bytes]:
    """A Dask worker of this scheduler or, without one, a process that takes jobs on a pipe."""
    environment = {
        **os.environ,
        **dict.fromkeys(_ONE_THREAD, "1"),
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
    }
    command = [sys.executable, "-P", "-m", "sominfer.pipeline.ingest.worker", *scheduler]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def stop(process: subprocess.Popen[bytes]) -> bytes:
    """End a process, and return what it had yet to say."""
    process.kill()
    return process.communicate()[0]


def _serve_pipe(replies: BinaryIO) -> None:
    from sominfer.pipeline.ingest.job import run_packed

    with suppress(EOFError, BrokenPipeError):  # the driver has gone
        while True:
            pickle.dump(run_packed(*pickle.load(sys.stdin.buffer)), replies)


def _serve_dask(scheduler: str, replies: BinaryIO) -> None:
    def leave_with_driver() -> None:
        os.read(0, 1)  # returns when the driver's end closes, even by kill -9
        os._exit(0)

    threading.Thread(target=leave_with_driver, daemon=True).start()
    import asyncio
    import logging

    import dask
    from distributed import Worker

    async def serve() -> None:
        async with Worker(
            scheduler, nthreads=1, memory_limit=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as worker:
            replies.write(READY)
            await worker.finished()

    logging.disable(logging.ERROR)
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        asyncio.run(serve())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    _replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a library that prints must not corrupt the replies
    if len(sys.argv) > 1:
        _serve_dask(sys.argv[1], _replies)
    else:
        _serve_pipe(_replies)
