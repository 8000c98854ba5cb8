"""One recording's group of Zarr v3 arrays, written directly with one chunk each.

The zarr package takes milliseconds for each array, which is longer than a short night's features
take. Stores are read through zarr, so every test of a store holds these bytes to it.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import xxhash
from numcodecs import blosc
from numpy.typing import NDArray
from pydantic import JsonValue

from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.signals import SignalKind
from sominfer.pipeline.store.layout import (
    MASK,
    MASK_ROWS,
    METADATA,
    Entry,
    group_metadata,
    mask_place,
)

# Blosc's threads would make the bytes depend on timing, and do not survive a fork.
blosc.use_threads = False


class Array(NamedTuple):
    values: NDArray[Any]
    dimensions: tuple[str, ...]
    attributes: dict[str, JsonValue]


def night_arrays(night: Night, recipe: Recipe) -> dict[str, Array]:
    arrays = {name: _signal(recipe.signals[name], values) for name, values in night.signals.items()}
    arrays[MASK] = _mask(np.zeros((len(MASK_ROWS), night.seconds), np.bool_), MASK_ROWS)
    for name, mask in night.masks.items():
        kind = recipe.signals[name]
        array, rows = mask_place(kind)
        arrays.setdefault(array, _mask(np.empty_like(mask), kind.traces)).values[rows] = mask
    return arrays


def _signal(kind: SignalKind, values: NDArray[np.float16]) -> Array:
    if kind.form.view == "spectrogram":
        return Array(values, (f"{kind.name}_bin", "second"), {"unit": "dB re 1 uV^2/Hz"})
    if kind.form.view == "waveform":
        return Array(values, ("trace", "sample"), {"rows": list(kind.traces)})
    return Array(values, (f"{kind.name}_row", "second"), {"unit": kind.unit})


def _mask(values: NDArray[np.bool_], rows: tuple[str, ...]) -> Array:
    dimension = "role" if rows == MASK_ROWS else f"{rows[0]}_trace"
    return Array(values, (dimension, "second"), {"rows": list(rows)})


def content_hash(arrays: dict[str, Array]) -> str:
    digest = xxhash.xxh3_128()
    for name, array in arrays.items():
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array.values).data)
    return digest.hexdigest()


def write_group(folder: Path, arrays: dict[str, Array], entry: Entry) -> None:
    """Write one recording into an empty folder, which the caller then renames into the store."""
    for name, array in arrays.items():
        (folder / name).mkdir()
        packed = blosc.compress(np.ascontiguousarray(array.values), b"lz4", 5, blosc.SHUFFLE)
        checksum = google_crc32c.value(packed).to_bytes(4, "little")
        (folder / name / f"c{'.0' * array.values.ndim}").write_bytes(packed + checksum)
        (folder / name / METADATA).write_bytes(_metadata(array))
    (folder / METADATA).write_bytes(group_metadata(vars(entry)))


def _metadata(array: Array) -> bytes:
    values = array.values
    compression = {"typesize": values.itemsize, "cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": values.shape,
        "data_type": values.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": values.shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": False if values.dtype == np.bool_ else "NaN",
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": {**compression, "blocksize": 0}},
            {"name": "crc32c"},
        ],
        "dimension_names": array.dimensions,
        "attributes": array.attributes,
    }
    return json.dumps(metadata).encode()
