"""The tiles of a Gram store, each one chunk of a Zarr array with one writer."""

import math
import os
import uuid
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.storage.chunks import DamagedChunk, create_array, read_chunk, write_chunk
from kernelpipe.storage.files import SCRATCH, make_folder, remove_if_empty, remove_tree
from kernelpipe.storage.manifest import Format

GRAM = Format("kernelpipe.gram", "Gram store", version=1)
CHUNKS = "c"
# Larger tiles mean fewer tasks and files; smaller ones stay in cache and make small reads cheap.
_TILE = 1024

type Position = tuple[int, int]


class DamagedTile(InputError):
    """A tile is missing, or is not what was written."""

    def __init__(self, path: Path, at: Position, fault: str) -> None:
        super().__init__(path, at, fault)
        self.path, self.at, self.fault = path, at, fault

    def __str__(self) -> str:
        return (
            f"Tile {self.at} of the Gram store at {self.path} {self.fault}. "
            "Run the job that made the store again: it computes only what is damaged."
        )


@dataclass(frozen=True)
class TileGrid:
    """Where a store's tiles lie. It is small and holds no open file, so it can go to workers."""

    path: Path
    shape: tuple[int, int]
    tile: int
    dtype: np.dtype[Any]
    layout: str

    @property
    def chunk(self) -> tuple[int, int]:
        return min(self.tile, self.shape[0]), min(self.tile, self.shape[1])

    @property
    def size(self) -> int:
        """How many tiles the layout stores."""
        down, across = self.count(0), self.count(1)
        return down * (down + 1) // 2 if self.layout == "upper" else down * across

    @property
    def nbytes(self) -> int:
        """The disk that the tiles take. Zarr pads those at the edges to the full chunk."""
        return self.size * self._file_bytes

    @property
    def _file_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize + 4

    def count(self, axis: int) -> int:
        return math.ceil(self.shape[axis] / self.tile)

    def create(self, record: dict[str, Any], like: Path | None = None) -> None:
        """Begin the array, with no tiles. They will get its manifest's mode, which is `like`'s."""
        create_array(self.path, self.shape, self.chunk, self.dtype, record, like)

    def prepare(self) -> None:
        """Make the tiles' folders, and clear away the half-written files of a crash."""
        for i in range(self.count(0)):
            make_folder(self._file((i, 0)).parent)
        for leftover in () if is_url(self.path) else (self.path / CHUNKS).glob(f"*/{SCRATCH}*"):
            leftover.unlink(missing_ok=True)

    def bytes_lacking(self) -> int:
        """The disk that the tiles not yet written will take."""
        folders = (self._file((i, 0)).parent for i in range(self.count(0)))
        names = (name for folder in folders if folder.is_dir() for name in os.listdir(folder))
        return (self.size - sum(name.isdigit() for name in names)) * self._file_bytes

    def discard(self) -> None:
        """Remove the array, and its folder if nothing else is in it."""
        chunks = self.path / CHUNKS
        if not is_url(self.path):
            # Moved aside first, so that a task that is still running has nowhere to put its tile.
            chunks = chunks.rename(self.path / f"{SCRATCH}{uuid.uuid4().hex}")
        remove_tree(chunks)
        (self.path / GRAM.manifest).unlink(missing_ok=True)
        remove_if_empty(self.path)

    def has(self, at: Position) -> bool:
        """Whether a tile is there at its full size, which says nothing of its checksum."""
        try:
            return self._file(at).stat().st_size == self._file_bytes
        except FileNotFoundError:
            return False

    def write(self, at: Position, values: np.ndarray) -> None:
        if values.shape != self.chunk:
            padding = [
                (0, whole - part) for whole, part in zip(self.chunk, values.shape, strict=True)
            ]
            values = np.pad(values, padding, constant_values=np.nan)
        values = values.astype(self.dtype, copy=False)
        write_chunk(self._file(at), values, self.path / GRAM.manifest)

    def read(self, at: Position) -> np.ndarray:
        i, j = at
        if self.layout == "upper" and i > j:
            return self.read((j, i)).T
        try:
            values = read_chunk(self._file(at), self.dtype, self.chunk)
        except DamagedChunk as fault:
            raise DamagedTile(self.path, at, str(fault)) from None
        return values[: self.shape[0] - i * self.tile, : self.shape[1] - j * self.tile]

    def _file(self, at: Position) -> Path:
        return self.path / CHUNKS / str(at[0]) / str(at[1])


def plan_grid(
    path: Path,
    shape: tuple[int, int],
    tile: int | None = None,
    dtype: DTypeLike = "float32",
    layout: str = "full",
) -> TileGrid:
    """Check a store's settings. The default tile divides the shorter side almost evenly."""
    if layout not in ("full", "upper"):
        raise InputError(f'There is no layout {layout!r}. Choose "full" or "upper".')
    if dtype not in ("float32", "float64", "f4", "f8", np.float32, np.float64, float):
        raise InputError(f"A Gram store cannot be of type {dtype}. Choose float32 or float64.")
    if tile is None:
        parts = math.ceil(min(shape) / _TILE)
        tile = math.ceil(min(shape) / parts) if parts > 1 else _TILE
    if not isinstance(tile, Integral) or tile < 1:
        raise InputError(f"tile is {tile!r}. It must be a whole number, 1 or more.")
    return TileGrid(path, shape, int(tile), np.dtype(dtype), layout)
