"""Hearing that the job is about to be killed, and asking SLURM to run it again."""

import os
import signal
import subprocess
import sys
import threading


class Preempted(Exception):
    """The run saved a checkpoint and stopped, because a signal told it to."""


class Signals:
    """Notes SIGTERM, and the SIGUSR1 that `sbatch --signal` sends ahead of the time limit."""

    def __init__(self) -> None:
        self.terminated = self.warned = 0

    @property
    def heard(self) -> list[float]:
        return [float(self.terminated), float(self.warned)]

    def listen(self) -> None:
        """Replace Lightning's handlers, which stop without saving. It restores the originals."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", 1))
            if sys.platform != "win32":
                signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "warned", 1))


def requeue(only_if_running: bool) -> None:
    """Put this SLURM job, if it is one, back in the queue.

    `scancel` sends SIGTERM too. That job is no longer running, and must stay cancelled.
    """
    job = os.environ.get("SLURM_JOB_ID")
    if job is None:
        return
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        state = ("squeue", "--noheader", "--format=%T", f"--jobs={job}")
        if only_if_running and _output(*state) != "RUNNING":
            return
        _output("scontrol", "requeue", job)
        print(f"Requeued SLURM job {job}.", file=sys.stderr)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"warning: job {job} was not requeued: {error} Submit it again.", file=sys.stderr)


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=20).strip()
