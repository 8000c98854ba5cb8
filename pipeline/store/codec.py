"""Zarr v3 arrays of one chunk, written and read directly.

The zarr package takes milliseconds for each array, which is longer than a short night's features
take. The tests hold these bytes to what zarr reads.
"""

import json
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc
from numpy.typing import NDArray

# Blosc's threads would make the bytes depend on timing, and do not survive a fork.
blosc.use_threads = False

CHUNK = "c.0.0"


def encode(values: NDArray[Any]) -> bytes:
    packed = blosc.compress(np.ascontiguousarray(values), b"lz4", 5, blosc.SHUFFLE)
    return bytes(packed + google_crc32c.value(packed).to_bytes(4, "little"))


def decode(chunk: bytes, shape: tuple[int, int], dtype: Any) -> NDArray[Any]:
    """Raises ValueError unless the chunk is whole and of this shape."""
    packed = chunk[:-4]
    if not packed or google_crc32c.value(packed) != int.from_bytes(chunk[-4:], "little"):
        raise ValueError("its checksum is wrong")
    values = np.empty(shape, dtype)
    if int.from_bytes(packed[4:8], "little") != values.nbytes:
        raise ValueError("its size is not the one in the store's index")
    blosc.decompress(packed, values)
    return values


def array_metadata(values: NDArray[Any], rows: str, attributes: dict[str, Any]) -> bytes:
    is_mask = values.dtype == np.bool_
    compression = {"typesize": values.itemsize, "cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": values.shape,
        "data_type": values.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": values.shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": False if is_mask else "NaN",
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": {**compression, "blocksize": 0}},
            {"name": "crc32c"},
        ],
        "dimension_names": [rows, "sample" if rows == "trace" else "second"],
        "attributes": attributes,
    }
    return json.dumps(metadata).encode()
