"""What lies at a path that a command was told to write to, and which files a command reads."""

import codecs
import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sominfer.errors import SominferError
from sominfer.settings import locate, read_yaml, study_folder

Inputs = Iterable[str | os.PathLike[str] | None]

MODEL_FILES = ("model.json", "weights.safetensors", "README.md", "validation.json")
SIMULATED_MARKER = "SIMULATED.txt"
PICTURES = {".png": b"\x89PNG", ".svg": b"<", ".pdf": b"%PDF"}

_YAML = (".yaml", ".yml")
_OTHER_TABLES = (".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
NOT_CSV = (*_YAML, *_OTHER_TABLES)
"""Names under which a CSV table would be misread."""

_RECORDINGS = (
    ".edf", ".bdf", ".rec", ".hea", ".dat", ".fif", ".fif.gz", ".vhdr", ".vmrk", ".eeg", ".set",
    ".fdt", ".gdf",
)  # fmt: skip
_BY_ENDING = {
    "a recording": _RECORDINGS,
    "an annotation file": (".xml", ".annot", ".eannot", ".st", ".hyp", ".arousal", ".apn"),
    "a file of settings": (*_YAML, ".json", ".dvc", "dvc.lock"),
    "a model's weights": (".safetensors", ".ckpt"),
    "a table in another format": _OTHER_TABLES,
}
_PATH_KEYS = {
    "cohorts", "features", "frozen_encoder", "pretrain_on", "pretrained_encoder", "signals",
    "source", "store", "table", "truth",
}  # fmt: skip
_PACKED = (".gz", ".bz2", ".xz", ".zip")
_HEAD_BYTES = 2**16
_SCORED = re.compile(r"(.+)[-_.](hypnogram|stages?|sleepscoring|annotations|events)", re.I)
_WAKE = {"w", "wake", "awake"}
_SLEEP = {"n2", "r", "rem"}


def what_is(path: Path, picture: bool) -> str | None:
    """What a CSV table, or a picture, must not replace. None if it may."""
    real = Path(os.path.realpath(path))
    for one in (path, real):
        if one.name in MODEL_FILES and (one.parent / MODEL_FILES[0]).exists():
            return "a part of a model"
        for what, endings in _BY_ENDING.items():
            if one.name.lower().endswith(endings) and real.exists():
                return what
    if not real.is_file():
        return None
    with real.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if picture:
        is_picture = head.startswith(tuple(PICTURES.values())) or real.suffix.lower() in PICTURES
        return None if is_picture or not head else "not a picture"
    if real.suffixes[-2:-1] == [".csv"] and real.suffix in _PACKED:
        return None
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if "\0" in text:
        return "not a CSV table"
    if _is_scoring(real, text):
        return "an annotation file"
    return None if real.suffix.lower() == ".csv" or _is_csv(text) else "not a CSV table"


def _is_csv(text: str) -> bool:
    rows = list(csv.reader(text.splitlines()[:2]))
    return not rows or 1 < len(rows[0]) == len(rows[-1])


def _is_scoring(path: Path, text: str) -> bool:
    """Named after a recording beside it, or laid out as a table of stages or events."""
    if (named := _SCORED.fullmatch(path.stem)) and any(
        other.name.startswith(named[1]) and other.name.lower().endswith(_RECORDINGS)
        for other in path.parent.iterdir()
    ):
        return True
    rows = [re.split(r"[,;\t]", line.lower()) for line in text.splitlines()]
    header = {re.split(r"[\s(\[]", cell.strip('" '))[0] for cell in rows[0]} if rows else set()
    if header & {"onset", "epoch"} and header & {"duration", "stage", "event"} and len(header) < 7:
        return True
    cells = {cell.strip('" ').rpartition(" ")[2] for row in rows[1:] for cell in row}
    return bool(cells & _WAKE and cells & _SLEEP) and len(header) < 7


def store_around(path: Path) -> Path | None:
    """The store that a path is, or lies in, whether it leads there by a link or not."""
    for real in (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent)) / path.name):
        for folder in (real, *real.parents) if real.name != ".." else ():
            with suppress(OSError):
                if b'"sominfer"' in (folder / "zarr.json").read_bytes():
                    return folder
    return None


def named_by(inputs: Inputs) -> Iterator[Path]:
    """The inputs, and all that the YAML files among them name, at any depth."""
    waiting, seen = [Path(one) for one in inputs if one], set()
    while waiting:
        path = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        yield path
        if path.suffix.lower() in _YAML:
            with suppress(SominferError):  # the command says what is wrong when it reads the file
                waiting += paths_in(read_yaml(path), study_folder(path))


def paths_in(block: Mapping[str, object], study: Path, sources: Iterable[Path] = ()) -> list[Path]:
    """The files and folders that a cohort's or an experiment's settings name."""

    def located(key: str) -> Iterator[Path]:
        for text in _texts(block.get(key)):
            with suppress(ValueError):
                yield Path(os.path.normpath(locate(text, study)))

    paths = [path for key in _PATH_KEYS for path in located(key)]
    folders = list(located("source")) or list(sources)
    for key, inner in block.items():
        if isinstance(inner, dict):
            paths += paths_in(inner, study, folders if key == "annotations" else ())
    for pattern in _texts(block.get("pattern")):
        glob = re.sub(r"\*+", "*", pattern.replace("{id}", "*")).lstrip("/")
        paths += [file for folder in folders for file in folder.rglob(glob)]
    return paths


def _texts(value: object) -> list[str]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
