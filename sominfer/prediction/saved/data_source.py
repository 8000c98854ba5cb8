"""Where a model's training data is, in a form that names no more folders than it must. No torch."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.pipeline.cohort.config import is_cohort_file, load_cohort
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.plain_table import load_table
from sominfer.settings import Location, Settings, locate, study_folder
from sominfer.tables.table_format import TableFormat

TRUSTED = "SOMINFER_TRUSTED"
_PATH_KEYS = ("table", "signals", "pretrained_encoder", "frozen_encoder")


class DataSource(Settings):
    """Either `cohorts`, or a `table` with the options that follow it."""

    cohorts: tuple[Location, ...] = ()
    table: Location | None = None
    signals: Location | None = None
    id: str | None = None
    person: str | None = None
    missing: tuple[str, ...] = ()


def load_data(source: DataSource) -> Dataset:
    if source.table is None:
        from sominfer.pipeline.cohort.pool import load_cohorts  # a plain table needs no zarr

        return load_cohorts(source.cohorts)
    how = TableFormat(id=source.id, person=source.person, missing=source.missing)
    return load_table(source.table, source.signals, how)


def with_paths(settings: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """An experiment's or a plan's settings, with each path changed. A URL stays."""

    def changed(path: str | None) -> str | None:
        if not path or "://" in path:
            return path
        return change(path)

    result = settings | {key: changed(settings[key]) for key in _PATH_KEYS if key in settings}
    if "cohorts" in settings:
        result["cohorts"] = [changed(path) for path in settings["cohorts"]]
    return result


def absolute(path: str | Path) -> str:
    """With no "..", and with its links kept, so that a study may link to its data."""
    return os.path.normpath(Path(path).absolute())


def portable(path: str, start: str) -> str:
    """An absolute path as seen from `start` or from home, since it may hold a user's name."""
    if not Path(path).is_absolute():
        return path
    home = Path.home()
    if Path(path).is_relative_to(home) and not Path(start).is_relative_to(home):
        return f"~/{Path(path).relative_to(home).as_posix()}"
    if os.path.commonpath([path, start]) == Path(start).anchor:
        return path
    return Path(os.path.relpath(path, start)).as_posix()


def find(path: str, studies: Iterable[str | Path]) -> str:
    """A recorded path in the first of these studies that has it, or else in the current one."""
    places = []
    for study in (*studies, study_folder(Path("here")), Path.cwd()):
        with suppress(ValueError):  # this study does not define the path's ${name}
            places.append(os.path.normpath(locate(path, Path(study))))
    existing = [place for place in places if Path(place).exists()]
    return [*existing, *places, path][0]


def refuse_urls(places: Iterable[str | None], folder: Path) -> None:
    """Nothing is fetched on the word of a model's folder alone."""
    named = [place for place in places if place]
    brought = [place for place in named if is_cohort_file(place) and lies_in(Path(place), folder)]
    for place in (*named, *(load_cohort(file).store for file in brought)):
        if "://" in place and not is_trusted(folder):
            raise SominferError(
                f"{folder}: its data is at {place}, which is not fetched unasked. If you trust "
                f"that address, name it with --signals, or set {TRUSTED}={folder}."
            )


def is_trusted(folder: Path) -> bool:
    named = filter(None, os.environ.get(TRUSTED, "").split(os.pathsep))
    return any(lies_in(folder, Path(one)) for one in named)


def lies_in(path: Path, folder: Path) -> bool:
    """Whether by its spelling or by where its links lead."""
    steps = (path.absolute(), *Path(os.path.normpath(path.absolute())).parents)
    return any(step.resolve().is_relative_to(folder.resolve()) for step in steps)
