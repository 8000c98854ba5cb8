"""A model may come from anyone, so its folder is data: it runs nothing and asks for little."""

import importlib.util
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sominfer.errors import SominferError
from sominfer.prediction.saved.data_source import TRUSTED, lies_in
from sominfer.prediction.saved.manifest import MANIFEST

# Building a network makes a few temporaries for each weight, and buffers that are not saved.
VALUES_PER_WEIGHT, SPARE_VALUES = 8, 2**23


def refuse_own_code(folder: Path, encoder: str) -> None:
    """Refuse an encoder that would be imported from the model's folder, or that is a program."""
    module, is_plug_in, _ = encoder.partition(":")
    if not is_plug_in:
        return
    # A model that lies within another came with it.
    around = [one for one in folder.resolve().parents if (one / MANIFEST).is_file()]
    home = around[-1] if around else folder
    for file in _files_run_by(module):
        if lies_in(file, home) or file.stem == "__main__":
            raise SominferError(
                f'{folder}: its encoder "{encoder}" would run {file}, so it is not loaded. Install '
                "the encoder's package. Or, if you have read that code and trust it, set "
                f"{TRUSTED}={home}, or pass trust=True to si.load."
            )


def _files_run_by(module: str) -> Iterator[Path]:
    """What importing a module would run, found without running any of it."""
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return
    search: Sequence[str] = ()
    for depth, part in enumerate(parts):
        if loaded := sys.modules.get(".".join(parts[: depth + 1])):
            search = list(getattr(loaded, "__path__", ()))
            continue
        # By its last name alone, since a dotted name would import the parent.
        spec = PathFinder.find_spec(part, search) if depth else importlib.util.find_spec(part)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            yield Path(spec.origin)
        is_namespace = depth > 0 and spec.origin is None
        inside = [str(Path(place, part)) for place in search]
        search = inside if is_namespace else list(spec.submodule_search_locations or ())


class Allowance(TorchFunctionMode):
    """Stops the building of a network before it allocates far more than its saved weights."""

    def __init__(self, weights: int) -> None:
        super().__init__()
        self._weights, self._left = weights, VALUES_PER_WEIGHT * weights + SPARE_VALUES

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        self._left -= _values_made(func, args, kwargs or {})
        if self._left < 0:
            raise ValueError(f"its sizes need far more than the {self._weights:,} that were saved")
        return func(*args, **kwargs or {})


def _values_made(func: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> int:
    if func is torch.eye:
        return int(args[0] * args[-1]) if args else 0
    if func not in (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn):
        return 0
    size = args[0] if args and isinstance(args[0], Sequence) else named.get("size", args)
    return max(0, int(math.prod(size)))
