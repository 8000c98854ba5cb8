"""What is asked about a folder. No torch, so that a mistake in it is told at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeGuard

from sominfer.errors import SominferError
from sominfer.pipeline.check.survey import tables_in
from sominfer.tables.table_format import Pattern

TRAINED_ON = "trained_on"
_ONE_RECORDING = (".mff", ".mefd", ".ds")


def is_folder(source: object) -> TypeGuard[str | PathLike[str]]:
    if not isinstance(source, str | PathLike):
        return False
    return Path(source).is_dir() and Path(source).suffix.lower() not in _ONE_RECORDING


@dataclass(frozen=True)
class FolderQuestion:
    """The folder, and whatever overrules a guess. `channels` are labels, by role."""

    folder: Path
    labels: Path | None = None
    id: str | None = None
    pattern: str | None = None
    channels: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    join: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.labels and not self.labels.is_file():
            raise SominferError("no such table. Check the path.", file=self.labels)
        if (self.id or self.pattern) and len(self.tables()) != 1:
            raise SominferError("--id and --pattern need a table. Name it with --labels.")
        try:
            Pattern(self.pattern or "{id}")
        except ValueError as error:
            raise SominferError(f"--pattern: {error}.") from None

    def tables(self) -> list[Path]:
        """The one that is named, or else those in the folder, apart from earlier answers."""
        if self.labels:
            return [self.labels]
        return [file for file in tables_in([str(self.folder)]) if not _holds_answers(file)]


def _holds_answers(file: Path) -> bool:
    with file.open("rb") as stream:
        return TRAINED_ON.encode() in stream.readline(2**20).strip().split(b",")
