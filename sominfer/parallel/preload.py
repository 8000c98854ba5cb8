"""Dask calls these two in each worker on this machine."""

import gc
import os
import signal
import threading

SECONDS_TO_CLOSE = 0.5


def dask_setup(worker: object) -> None:
    # Ctrl-C reaches every process of the terminal, and is the driver's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def dask_teardown(worker: object) -> None:
    gc.freeze()  # or Python would search every object for cycles as it exits
    # Dask would wait for a task that still runs, though nobody wants its result.
    timer = threading.Timer(SECONDS_TO_CLOSE, os._exit, [0])
    timer.daemon = True
    timer.start()
