"""Reading a Gram store as if it were an array."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
lazy import dask.array

from kernelpipe.kernels.store import Store
from kernelpipe.paths import located
from kernelpipe.storage.files import PathLike
from kernelpipe.storage.tiles import GRAM, TileGrid


@dataclass(frozen=True)
class GramStore(Store):
    """A stored kernel matrix. Index it as in NumPy; a missing or damaged tile raises."""

    grid: TileGrid
    attrs: dict[str, Any] = field(repr=False)
    ndim = 2

    @property
    def path(self) -> Path:
        return self.grid.path

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.grid.dtype

    @property
    def tile(self) -> int:
        return self.grid.tile

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        down, across = _two_keys(key)
        (rows, down), (columns, across) = _narrow(down, len(self)), _narrow(across, self.shape[1])
        block = np.empty((len(rows), len(columns)), self.dtype)
        for i, block_rows, tile_rows in self._by_tile(rows):
            for j, block_columns, tile_columns in self._by_tile(columns):
                tile = self.grid.read((i, j))
                block[block_rows, block_columns] = tile[tile_rows][:, tile_columns]
        return block[down, across]

    def pick(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        tile = self.grid.read((int(rows[0]) // self.tile, int(columns[0]) // self.tile))
        for axis, places in enumerate([rows % self.tile, columns % self.tile]):
            if not np.array_equal(places, np.arange(tile.shape[axis])):
                tile = tile.take(places, axis=axis)
        return np.ascontiguousarray(tile)

    def to_dask(self) -> dask.array.Array:
        """A lazy Dask array with one chunk per tile, mirrored and checked like any other read."""
        meta = np.empty((0, 0), self.dtype)
        return dask.array.from_array(self, chunks=self.grid.chunk, name=False, meta=meta)

    def _by_tile(self, indices: np.ndarray) -> Iterator[tuple[int, slice, slice | np.ndarray]]:
        """Split sorted indices by tile: its number, its slice of them, and their offsets in it."""
        tiles, starts, counts = np.unique(
            indices // self.tile, return_index=True, return_counts=True
        )
        for tile, start, count in zip(tiles.tolist(), starts, counts, strict=True):
            inside = indices[start : start + count] - tile * self.tile
            is_run = inside[-1] - inside[0] + 1 == count
            where = slice(inside[0], inside[-1] + 1) if is_run else inside
            yield tile, slice(start, start + count), where


def open_gram(path: PathLike) -> GramStore:
    """Open a complete Gram store for reading."""
    path = located(path).absolute()
    return store_at(path, GRAM.read(path))


def store_at(path: Path, record: dict[str, Any]) -> GramStore:
    """The store that has this record, finished or not."""
    array = json.loads((path / GRAM.manifest).read_bytes())
    shape, dtype = tuple(array["shape"]), np.dtype(array["data_type"])
    return GramStore(TileGrid(path, shape, record["tile"], dtype, record["layout"]), record)


def _two_keys(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    keys = [part for part in given if part is not Ellipsis]
    if len(keys) > 2 or any(part is None for part in keys):
        raise IndexError("A Gram store has two axes: index it by rows and columns.")
    whole = [slice(None)] * (2 - len(keys))
    return whole + keys if given and given[0] is Ellipsis else keys + whole


def _narrow(key: Any, length: int) -> tuple[np.ndarray, Any]:
    """The sorted indices that key touches on an axis, and the equivalent key into those."""
    if isinstance(key, slice):
        indices = np.arange(*key.indices(length))
        order = slice(None, None, -1 if key.step and key.step < 0 else 1)
        return indices[order], order
    indices = np.arange(length)[key]
    distinct = np.unique(indices)
    return distinct, np.searchsorted(distinct, indices)
