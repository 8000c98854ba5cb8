"""How far a long step has come, on stderr: a bar in a terminal or a notebook, lines in a log."""

import sys
from collections.abc import Iterable, Iterator, Sized
from multiprocessing import parent_process
from time import monotonic
from typing import Self, TypeVar

from sominfer.errors import duration

T = TypeVar("T")

SILENT_S, LINE_S = 2, 10


class Progress:
    """Shows nothing for a step that is over in `SILENT_S`, or that runs in a worker process.

    done: how much was done before, as by a run that is resumed.
    """

    def __init__(
        self, title: str, total: float, unit: str, done: float = 0, quiet: bool = False
    ) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.done = self._done_before = done
        self._began, self._starting = monotonic(), True
        self._due = self._began + SILENT_S
        self._quiet, self._bar = quiet or parent_process() is not None, None
        if not self._quiet and _redraws():
            from tqdm import tqdm

            layout = "{desc}: {n:,.4g} of {total:,} {unit} |{bar}| {remaining} left{postfix}"
            self._bar = tqdm(
                desc=title,
                total=total,
                unit=unit,
                initial=done,
                bar_format=layout if total < 10_000 else layout.replace(".4g", ".0f"),
                delay=SILENT_S,
                miniters=0,
                leave=False,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: float = 1) -> None:
        self.reach(self.done + amount)

    def reach(self, done: float, note: str = "") -> None:
        self.done, now = done, monotonic()
        if self._starting and now < self._began + LINE_S:
            # The first piece of work holds the start-up, so the pace is taken from its end.
            self._began, self._done_before, self._due = now, done, now + SILENT_S
        self._starting = False
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(round(done, 1) - self._bar.n)
        elif not self._quiet and now >= self._due and self._done_before < done < self.total:
            self._due = now + LINE_S
            left_s = (now - self._began) * (self.total - done) / (done - self._done_before)
            where = f"{self.title}: {round(done, 1):,} of {self.total:,} {self.unit}"
            left = f"about {duration(left_s)} left"
            print(*filter(None, (where, left, note)), sep=", ", file=sys.stderr, flush=True)


def tracked(
    items: Iterable[T], title: str, unit: str, total: int | None = None, quiet: bool = False
) -> Iterator[T]:
    """The items, with their progress shown. `total` is needed if they have no length."""
    if total is None:
        assert isinstance(items, Sized)
        total = len(items)
    with Progress(title, total, unit, quiet=quiet) as progress:
        for item in items:
            yield item
            progress.advance()


def _redraws() -> bool:
    """A notebook's stream is no terminal, but a carriage return starts its line again too."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
