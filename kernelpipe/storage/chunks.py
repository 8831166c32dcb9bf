"""Chunks of Zarr arrays: little-endian bytes, then their CRC-32C.

They go between the array and the file directly. Zarr's own codecs would copy each twice, and would
read a missing one as the fill value.
"""

import math
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
lazy import zarr
lazy from zarr.codecs import BytesCodec, Crc32cCodec

from kernelpipe.paths import filesystem, is_url
from kernelpipe.storage.files import replacing, write_text_atomically


class DamagedChunk(Exception):
    """The message says what is wrong with the chunk, such as "is missing"."""


def create_array(
    path: Path,
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    dtype: np.dtype[Any],
    attributes: dict[str, Any] | None = None,
    like: Path | None = None,
) -> None:
    """Begin a Zarr array for such chunks. Its manifest gets the mode of `like`."""
    made: dict[str, Any] = {}
    zarr.create_array(
        made,
        shape=shape,
        chunks=chunk,
        dtype=dtype,
        fill_value=np.nan if dtype.kind == "f" else 0,
        serializer=BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        attributes=attributes,
    )
    write_text_atomically(path / "zarr.json", made["zarr.json"].to_bytes().decode(), like)


def write_chunk(file: Path, values: np.ndarray, like: Path | None = None) -> None:
    raw = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    if is_url(file):
        store, name = filesystem(file)
        store.pipe_file(name, b"".join([raw.data, _checksum(raw)]))
        return
    # Not durable, for speed: the checksum finds what a power cut spoils.
    with replacing(file, durable=False, like=like) as opened:
        opened.write(raw.data)
        opened.write(_checksum(raw))


def read_chunk(file: Path, dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray:
    try:
        if is_url(file):
            store, name = filesystem(file)
            raw = np.frombuffer(bytearray(store.cat_file(name)), np.uint8)
        else:
            raw = np.fromfile(file, np.uint8)
    except FileNotFoundError:
        raise DamagedChunk("is missing") from None
    if len(raw) != math.prod(shape) * dtype.itemsize + 4:
        raise DamagedChunk("has the wrong size")
    if _checksum(raw[:-4]) != raw[-4:].tobytes():
        raise DamagedChunk("fails its checksum")
    return raw[:-4].view(dtype.newbyteorder("<")).reshape(shape)


def _checksum(raw: np.ndarray) -> bytes:
    return int(google_crc32c.value(raw)).to_bytes(4, "little")
