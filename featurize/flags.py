"""Why a night's measures or answers are empty or in doubt."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class Flag(NamedTuple):
    """A fault of one part of a night.

    subject: "recording", "annotations", "stages", "events", "lights", a signal or a trace.
    reason: one of the product's fixed phrases. It never quotes a file, since flags are stored.
    """

    subject: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"

    @classmethod
    def parse(cls, text: str) -> Self:
        subject, _, reason = text.partition(": ")
        return cls(subject, reason)


def flags_cell(flags: Iterable[Flag | str]) -> str | None:
    """The cell of a table's column `flags`, which is empty for a clean row."""
    return "; ".join(dict.fromkeys(map(str, flags))) or None
