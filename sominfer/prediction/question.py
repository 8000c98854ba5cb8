"""What is asked of a model, in any form. No torch, so that a mistake in it is told at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from sominfer.errors import SominferError
from sominfer.pipeline.annotations.find import find_annotations
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.check.survey import tables_in
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.pipeline.recordings.parts import stem
from sominfer.pipeline.store.layout import METADATA
from sominfer.tables.suffixes import COHORTS, TABLES
from sominfer.tables.table_format import Pattern

if TYPE_CHECKING:
    from mne.io import BaseRaw

File: TypeAlias = str | PathLike[str]
Source: TypeAlias = "pd.DataFrame | Dataset | File | BaseRaw | None"

TRAINED_ON = "trained_on"
_FOLDERS_OF_ONE_RECORDING = (".mff", ".mefd", ".ds")


class Form(Enum):
    FACTS = "known facts alone"
    NIGHT = "one recording"
    FOLDER = "a folder"
    STORE = "a store"
    COHORT = "a cohort YAML"
    TABLE = "a table's file"
    FRAME = "a DataFrame"
    DATASET = "a Dataset"


_GOES_WITH = {
    "known": (Form.NIGHT, Form.FACTS),
    **dict.fromkeys(("annotations", "plot"), (Form.NIGHT,)),
    **dict.fromkeys(("channels", "preset", "stages"), (Form.NIGHT, Form.FOLDER)),
    **dict.fromkeys(("exclude", "join"), (Form.FOLDER,)),
    **dict.fromkeys(("labels", "pattern"), (Form.FOLDER, Form.STORE)),
    "id": (Form.TABLE, Form.FRAME, Form.FOLDER, Form.STORE),
    "signals": (Form.TABLE, Form.FRAME),
}


@dataclass(frozen=True)
class Question:
    """The arguments of `Predictor.infer`, which documents them."""

    source: Source = None
    targets: Sequence[str] = ()
    method: str = "posterior"
    coverage: float = 0.9
    next: str | None = None
    known: Mapping[str, object] = field(default_factory=dict)
    channels: Mapping[str, str] = field(default_factory=dict)
    annotations: Sequence[File] = ()
    preset: File | None = None
    stages: Mapping[str, str] = field(default_factory=dict)
    signals: File | None = None
    id: str | None = None
    labels: File | None = None
    pattern: str | None = None
    exclude: Sequence[str] = ()
    join: Sequence[str] = ()
    mark_trained: bool = True
    plot: File | None = None

    def __post_init__(self) -> None:
        for file in filter(None, (self.path, self.labels, *self.annotations)):
            if not (Path(file).exists() or Path(file).with_suffix(".hea").exists()):
                raise SominferError("No such file or folder. Check the path.", file=file)
        for option, forms in _GOES_WITH.items():
            if getattr(self, option) and self.form not in forms:
                wanted = " or ".join(form.value for form in forms)
                raise SominferError(f'"{option}" goes with {wanted}, not with {self.form.value}.')
        if not 0 < self.coverage < 1:
            raise SominferError(
                f"coverage is {self.coverage:g}. Give a fraction between 0 and 1, such as 0.9."
            )
        try:
            Pattern(self.pattern or "{id}")
        except ValueError as error:
            raise SominferError(f"--pattern: {error}.") from None

    @property
    def path(self) -> Path | None:
        return Path(self.source) if isinstance(self.source, str | PathLike) else None

    @cached_property
    def form(self) -> Form:
        if self.source is None:
            return Form.FACTS
        if isinstance(self.source, Dataset):
            return Form.DATASET
        if isinstance(self.source, pd.DataFrame):
            return Form.FRAME
        if self.path is None:
            return Form.NIGHT
        suffix = self.path.suffix.lower()
        if (self.path / METADATA).is_file():
            return Form.STORE
        if self.path.is_dir() and suffix not in _FOLDERS_OF_ONE_RECORDING:
            return Form.FOLDER
        if suffix in COHORTS:
            return Form.COHORT
        return Form.TABLE if suffix in TABLES else Form.NIGHT

    @property
    def label_tables(self) -> list[Path]:
        """The one that is named, or else those in the folder, apart from earlier answers."""
        if self.labels:
            return [Path(self.labels)]
        return [file for file in tables_in([str(self.path)]) if not _holds_answers(file)]

    def inputs(self, out: Path) -> Iterator[File | None]:
        """What the existing file `out` must not be. A folder's earlier answers are no input."""
        yield from (self.signals, self.preset, self.labels, *self.annotations)
        if not (self.form is Form.FOLDER and _holds_answers(out)):
            yield self.path
        if self.form is Form.NIGHT and self.path:
            id = stem(self.path.name)
            files = open_recording(self.path).files
            yield from files
            yield from find_annotations({id: files}, Annotations()).files[id]


def _holds_answers(file: Path) -> bool:
    with file.open("rb") as stream:
        return TRAINED_ON.encode() in stream.readline(2**20).strip().split(b",")
