"""The loggers and callbacks that a user names, in LightningCLI's form, or passes as objects.

Building one runs its code, so these settings are never saved with a model, nor read from one.
"""

import inspect
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import pytorch_lightning
from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger

from sominfer.errors import SominferError, choices
from sominfer.settings import Settings, validate
from sominfer.training.trainer import Tracking

Named = Logger | Callback | str | dict[str, Any]
OneOrMany = Named | Sequence[Named] | None


class Component(Settings):
    class_path: str
    init_args: dict[str, Any] = Field(default_factory=dict)


def tracking_for(
    logger: OneOrMany,
    callbacks: OneOrMany,
    origin: object,
    logs: Path | None = None,
    progress: bool = True,
) -> Tracking:
    """With `logs`, metrics.csv and TensorBoard's events also go to its next version_N."""
    loggers = _build_all(logger, Logger, pytorch_lightning.loggers, f"{origin}: logger")
    built = _build_all(callbacks, Callback, pytorch_lightning.callbacks, f"{origin}: callbacks")
    if logs:
        table = CSVLogger(logs, name="")
        loggers += [table, TensorBoardLogger(logs, "", table.version, default_hp_metric=False)]
    return Tracking(loggers, built, progress)


def refuse_writing_in(folder: Path, tracking: Tracking) -> None:
    """A model's folder is made to be shared, and is replaced as a whole."""
    for writer in (*tracking.loggers, *tracking.callbacks):
        place = getattr(writer, "save_dir", None) or getattr(writer, "dirpath", None)
        if place and Path(place).resolve().is_relative_to(folder.resolve()):
            raise SominferError(
                f"{type(writer).__name__} would write in {place}, inside the model's folder. "
                "Name a folder outside it."
            )


def _build_all(given: object, base: type, stock: ModuleType, where: str) -> list[Any]:
    if not isinstance(given, list | tuple):
        given = [given] if given else []
    return [_build(one, base, stock, where) for one in given]


def _build(given: object, base: type, stock: ModuleType, where: str) -> object:
    if isinstance(given, base):
        return given
    if isinstance(given, str):
        given = {"class_path": given}
    if not isinstance(given, dict):
        raise SominferError(
            f"{where}: {given!r} is not a {base.__name__} of pytorch_lightning, nor a class's name."
        )
    component = validate(Component, given, where)
    kind = _find_class(component.class_path, base, stock, where)
    where = f"{where}: {component.class_path}"
    arguments = _checked_arguments(kind, component.init_args, where)
    try:
        return kind(**arguments)
    except ImportError as error:
        raise SominferError(f"{where}: needs a package that is not installed. {error}") from None
    except Exception as error:
        raise SominferError(f"{where}: {error}. Check its init_args.") from error


def _find_class(path: str, base: type, stock: ModuleType, where: str) -> type:
    if "." not in path and ":" not in path:
        if path not in stock.__all__:
            raise SominferError(f'{where}: no class "{path}". {choices(path, stock.__all__)}')
        path = f"{stock.__name__}.{path}"
    try:
        # Lightning's own manual uses the first name, for the same classes in another package.
        found = pkgutil.resolve_name(path.replace("lightning.pytorch.", "pytorch_lightning."))
    except (ImportError, AttributeError, ValueError) as error:
        raise SominferError(
            f"{where}: cannot import {path}: {error}. Install it, or put its folder on PYTHONPATH."
        ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SominferError(f"{where}: {path} is not a {base.__name__} of pytorch_lightning.")
    return found


def _checked_arguments(kind: type, given: dict[str, Any], where: str) -> dict[str, Any]:
    """Each as the type that the class declares for it, so that "0:10:00" can be a timedelta."""
    parameters = inspect.signature(kind).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    checked = dict(given)
    for name, value in given.items():
        if name in parameters:
            try:
                with suppress(PydanticUserError):  # it has no type that pydantic knows
                    checked[name] = TypeAdapter(parameters[name].annotation).validate_python(value)
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise SominferError(f"{where}: {name}: {cause}, not {value!r}.") from None
        elif not takes_any:
            raise SominferError(f'{where}: no argument "{name}". {choices(name, parameters)}')
    return checked
