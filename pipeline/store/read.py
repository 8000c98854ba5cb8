"""The feature store: a Zarr v3 group with one group of arrays for each recording.

STORE/zarr.json                     the catalog
STORE/ID/{eeg,ecg,breathing}/       float16, one chunk each; absent with the modality
STORE/ID/mask/                      bool, (5, seconds), a row for each role
"""

import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from sominfer.errors import SominferError, listing
from sominfer.featurize.night import BREATHING_ROWS, MODALITIES, Night
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.recordings.channels import ROLES, Channels
from sominfer.pipeline.store import codec
from sominfer.pipeline.store.layout import METADATA, Catalog, Entry, group_metadata
from sominfer.settings import validate

__all__ = ["Entry", "FeatureStore", "night_arrays", "write_group"]

_MASK_ROWS = {"eeg": slice(0, 1), "ecg": slice(1, 2), "breathing": slice(2, 5)}


class FeatureStore:
    """Read access by path or fsspec URL. It keeps no file open, so it can be forked or pickled."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        self.location = text.rstrip("/") if "://" in text else str(Path(text).absolute())
        try:
            catalog = Catalog.from_bytes(self._read(METADATA), text)
        except (FileNotFoundError, NotADirectoryError):
            raise SominferError(
                f"{text}: no store there. Check the path, or make it with `sominfer ingest`."
            ) from None
        if not catalog.complete:
            raise SominferError(
                f"{text}: an ingest into this store is running or was interrupted, so recordings "
                "may be missing. Let it finish, or run it again."
            )
        self.recipe = validate(Recipe, catalog.recipe, text)
        self.channels = validate(Channels, catalog.channels, text)
        self.simulated = catalog.simulated
        self.entries = catalog.entries
        self.set_aside = catalog.set_aside
        self.ids = list(catalog.entries)
        self._shapes = self.recipe.shapes()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the recipe, the ids and the features. It does not depend on any path."""
        contents = [(name, entry.signal_hash) for name, entry in self.entries.items()]
        return xxhash.xxh3_128_hexdigest(f"{self.recipe.model_dump_json()}{contents!a}".encode())

    def load(self, id: str, modalities: Collection[str] = MODALITIES) -> Night:
        if id not in self.entries:
            cause = self.set_aside.get(id, f"It has {listing(self.ids, 3)}.")
            raise SominferError(f'{self.location}: "{id}" is not in the store. {cause}')
        entry = self.entries[id]
        signals = {
            name: self._array(id, name, (rows, rate * entry.seconds), np.float16)
            for name, (rows, rate, _) in self._shapes.items()
            if name in modalities and name in entry.modalities
        }
        mask = self._array(id, "mask", (len(ROLES), entry.seconds), np.bool_)
        return Night(entry.seconds, signals, {name: mask[_MASK_ROWS[name]] for name in signals})

    def _array(self, id: str, name: str, shape: tuple[int, int], dtype: Any) -> NDArray[Any]:
        try:
            return codec.decode(self._read(f"{id}/{name}/{codec.CHUNK}"), shape, dtype)
        except SominferError:
            raise
        except (FileNotFoundError, ValueError) as error:
            cause = "its chunk is missing" if isinstance(error, OSError) else error
            raise SominferError(
                f"{self.location}/{id}/{name}: damaged: {cause}. "
                f"Delete the folder {self.location}/{id} and ingest again."
            ) from None

    def _read(self, key: str) -> bytes:
        if "://" not in self.location:
            with open(f"{self.location}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.readall()
        import fsspec

        try:
            system, root = fsspec.url_to_fs(self.location)
        except (ImportError, ValueError) as error:
            raise SominferError(f"{self.location}: cannot open this URL: {error}.") from None
        return bytes(system.cat_file(f"{root}/{key}"))


def night_arrays(night: Night) -> dict[str, NDArray[Any]]:
    mask = np.zeros((len(ROLES), night.seconds), np.bool_)
    for name, rows in night.masks.items():
        mask[_MASK_ROWS[name]] = rows
    return {**night.signals, "mask": mask}


def write_group(folder: Path, arrays: dict[str, NDArray[Any]], entry: Entry) -> None:
    """Write one recording into an empty folder, which the caller then renames into the store."""
    named_rows: dict[str, tuple[str, dict[str, Any]]] = {
        "mask": ("role", {"rows": ROLES}),
        "breathing": ("trace", {"rows": BREATHING_ROWS}),
    }
    for name, values in arrays.items():
        rows, attributes = named_rows.get(name, (f"{name}_bin", {"unit": "dB re 1 uV^2/Hz"}))
        array = folder / name
        array.mkdir()
        (array / codec.CHUNK).write_bytes(codec.encode(values))
        (array / METADATA).write_bytes(codec.array_metadata(values, rows, attributes))
    (folder / METADATA).write_bytes(group_metadata(vars(entry)))
