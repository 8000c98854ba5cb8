"""The processes that read recordings on this machine: `python -m sominfer.pipeline.ingest.worker`.

They are programs of their own. multiprocessing would import the user's script again in each, which
fails without a `__main__` guard. loky's processes import from the current folder, and one death
among them fails every job of the pool.
"""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import cast

from sominfer.errors import SominferError
from sominfer.pipeline.ingest.job import Job, Order, Outcome, run_job

# Each job with its outcome, or with a fault of the store, or with None if its worker died.
Replies = Generator[tuple[Job, Outcome | Exception | None], None, None]
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def try_job(job: Job, order: Order) -> Outcome | Exception:
    """A fault of the store is returned, so that the driver can tell it from a lost connection."""
    try:
        return run_job(job, order)
    except (OSError, SominferError) as error:
        return error


def on_this_machine(workers: int, jobs: Sequence[Job], order: Order) -> Replies:
    """A worker holds one job at a time, and asks for the next by replying."""
    waiting, held, false_starts = deque(jobs), dict[Connection, Job](), 0
    processes: dict[Connection, subprocess.Popen[bytes]] = {}
    try:
        while waiting or held:
            while len(processes) < min(workers, len(waiting) + len(held)):
                processes.update([_start()])
            for pipe in cast(list[Connection], wait(processes)):
                job, reply = held.pop(pipe, None), None
                try:
                    reply = pipe.recv()
                    if job is None:
                        # Once, because a new copy has to work out the recipe's tables again.
                        pipe.send(order)
                    if waiting:
                        pipe.send(waiting[0])
                        held[pipe] = waiting.popleft()
                except (EOFError, OSError):
                    _stop(pipe, processes.pop(pipe))
                    false_starts += job is None
                if job is not None:
                    yield job, reply
            if false_starts > 3 * workers:
                raise SominferError("The workers die as they start. Try fewer, with --workers.")
    finally:
        for pipe, process in processes.items():
            _stop(pipe, process)


def _start() -> tuple[Connection, subprocess.Popen[bytes]]:
    environment = {
        **os.environ,
        **dict.fromkeys(_ONE_THREAD, "1"),
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
    }
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        return ours, subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, pass_fds=[theirs.fileno()], env=environment
        )


def _stop(pipe: Connection, process: subprocess.Popen[bytes]) -> None:
    with pipe, process:
        process.kill()


def _leave_with_driver() -> None:
    os.read(0, 1)  # returns when the driver's end closes, even by kill -9
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    threading.Thread(target=_leave_with_driver, daemon=True).start()
    with Connection(int(sys.argv[1])) as _driver, suppress(EOFError, ConnectionError):
        _driver.send(None)
        _order = _driver.recv()
        while True:
            _driver.send(try_job(_driver.recv(), _order))
