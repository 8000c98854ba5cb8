"""Named jobs, run with progress and the time left."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from sominfer.errors import duration
from sominfer.evaluation.running.pools import Pool, Work

LINE_SECONDS = 10


class Job(NamedTuple):
    name: str
    work: Work


def run_jobs(
    pool: Pool,
    shared: object,
    jobs: Sequence[Job],
    title: str | None,
    keep: Callable[[Job, Any], None] = lambda job, result: None,
) -> list[Any]:
    """Each job's result, in order. `keep` gets each as it comes. Without a title it is silent.

    A terminal gets a bar. A log or a notebook gets a line every so often.
    """
    results: dict[int, Any] = {}
    started = printed = time.monotonic()
    with tqdm(
        desc=title,
        total=len(jobs),
        bar_format="{desc}: {n} of {total} |{bar}| {elapsed}<{remaining}{postfix}",
        disable=None if title else True,
        smoothing=0,
        leave=False,
    ) as bar:
        for position, result in pool(shared, [job.work for job in jobs]):
            keep(jobs[position], result)
            results[position] = result
            bar.set_postfix_str(jobs[position].name, refresh=False)
            bar.update()
            done, now = len(results), time.monotonic()
            if title and bar.disable and now - printed >= LINE_SECONDS and done < len(jobs):
                printed, left = now, duration((now - started) * (len(jobs) / done - 1))
                print(f"{title}: {done} of {len(jobs)} done, about {left} left", file=sys.stderr)
    return [results[position] for position in range(len(jobs))]
