"""Frozen, validated settings, and the one reader of the YAML files that hold them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from ruamel.yaml import YAML, YAMLError

from sominfer.errors import SominferError, choices

MAX_YAML_BYTES = 2**20

Inputs = Iterable[str | os.PathLike[str] | None]

_PATH_KEYS = {
    "cohorts", "features", "frozen_encoder", "pretrain_on", "pretrained_encoder", "signals",
    "source", "store", "table", "truth",
}  # fmt: skip


class Settings(BaseModel):
    """Base of every block of settings: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )


S = TypeVar("S", bound=BaseModel)


def study_folder(file: Path) -> Path:
    """The nearest folder above `file` that holds a dvc.yaml, or else the file's own."""
    file = file.absolute()
    return next((p for p in file.parents if (p / "dvc.yaml").is_file()), file.parent)


def locate(text: str, study: Path) -> str:
    """A path as written in a study. Raises ValueError if params.yaml lacks its ${name}."""

    def parameter(match: re.Match[str]) -> str:
        file = study / "params.yaml"
        params = read_yaml(file) if file.is_file() else {}
        if match[1] not in params:
            raise ValueError(f'{match[0]} is not defined. Add "{match[1]}: FOLDER" to {file}')
        return str(params[match[1]])

    return str(study / Path(re.sub(r"\$\{(\w+)\}", parameter, text)).expanduser())


def _locate(text: str, info: ValidationInfo) -> str:
    study: Path | None = (info.context or {}).get("study")
    return text if study is None or "://" in text else locate(text, study)


Location = Annotated[str, AfterValidator(_locate)]
"""A path or URL. In a YAML file it starts at the study folder, and ${name} is from params.yaml."""


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding. Try cp1252 or utf-16') from None
    return name


Encoding = Annotated[str, AfterValidator(_known_encoding)]


def read_yaml(file: Path) -> dict[str, Any]:
    """The file's top-level mapping."""
    try:
        if file.stat().st_size > MAX_YAML_BYTES:
            raise SominferError(f"{file}: larger than 1 MiB, so not a settings file.")
        content = YAML(typ="safe", pure=True).load(file)
    except OSError as error:
        raise SominferError(f"{file}: {error.strerror}. Check the path.") from None
    except YAMLError as error:
        raise SominferError(f"{file}: not valid YAML. Mend this:\n{error}") from None
    if not isinstance(content, dict | None):
        raise SominferError(f'{file}: expected lines of "key: value" at the top level.')
    return content or {}


def named_by(inputs: Inputs) -> Iterator[Path]:
    """The inputs, and all that the YAML files among them name, at any depth."""
    waiting = [Path(one) for one in inputs if one]
    seen = set()
    while waiting:
        path = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        yield path
        if path.suffix.lower() in (".yaml", ".yml"):
            with suppress(SominferError):  # the command says what is wrong when it reads the file
                waiting += paths_in(read_yaml(path), study_folder(path))


def paths_in(block: Mapping[str, object], study: Path) -> Iterator[Path]:
    """The files and folders that a cohort's or an experiment's settings name."""
    for key, value in block.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from paths_in(item, study)
            elif key in _PATH_KEYS and isinstance(item, str):
                with suppress(ValueError):
                    yield Path(os.path.normpath(locate(item, study)))


def validate(kind: type[S], content: object, origin: object, study: Path | None = None) -> S:
    """Build settings, turning every fault into a line that names `origin` and the key."""
    try:
        return kind.model_validate(content, context={"study": study})
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                cause = "unknown key. " + choices(fault["loc"][-1], _keys(kind, fault["loc"][:-1]))
            elif fault["type"] == "missing":
                cause = "required, but absent. Add it."
            elif fault["type"] == "value_error":
                cause = fault["msg"].removeprefix("Value error, ").rstrip(".") + "."
            elif _is_unquoted(fault["input"]):
                key = ".".join(map(str, takewhile(lambda part: "[" not in str(part), fault["loc"])))
                cause = "YAML reads {...} and ? as its own marks. Put the text in quotes."
            else:
                cause = f"{fault['msg']}, not {fault['input']!r}."
            lines.append(f"{origin}: {key}: {cause}" if key else f"{origin}: {cause}")
        raise SominferError("\n".join(dict.fromkeys(lines))) from None


def _is_unquoted(given: object) -> bool:
    """YAML takes {id} and ? for a mapping without values."""
    items = given if isinstance(given, list) else [given]
    return any(isinstance(item, dict) and [*item.values()] == [None] for item in items)


def load_settings(kind: type[S], file: Path) -> S:
    return validate(kind, read_yaml(file), file, study_folder(file))


def _keys(kind: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    """The keys allowed at a place in the settings."""
    schema = kind.model_json_schema()

    def expand(node: Any) -> list[dict[str, Any]]:
        if not isinstance(node, dict):
            return []
        if "$ref" in node:
            return expand(schema["$defs"][node["$ref"].rsplit("/", 1)[1]])
        return (
            [n for option in node["anyOf"] for n in expand(option)] if "anyOf" in node else [node]
        )

    nodes = expand(schema)
    for step in place:
        inner = [
            n.get("properties", {}).get(step) or n.get("items") or n.get("additionalProperties")
            for n in nodes
        ]
        nodes = [n for node in inner for n in expand(node)] or nodes
    return [key for node in nodes for key in node.get("properties", {})]


def as_list(value: Any) -> Any:
    """For a key that takes one value, a list, or nothing."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]
