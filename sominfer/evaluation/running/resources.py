"""What a report may use. None of it changes the result, beyond rounding."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError

MOST_WORKERS = 256


@dataclass(frozen=True)
class Resources:
    """scheduler: a Dask client, a scheduler's address, or "slurm".

    out: the report's folder, beside which finished jobs are kept.
    """

    workers: int | None = None
    scheduler: Any = None
    progress: bool = True
    out: Path | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MOST_WORKERS:
            raise SominferError(
                f"--workers is {self.workers}. Give a number from 1 to {MOST_WORKERS}."
            )
