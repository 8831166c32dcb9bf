"""The operator that reads a Gram store wherever that beats computing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.compiled import aligned
from kernelpipe.kernels.computed import ComputedKernel
from kernelpipe.kernels.gram import FLOAT32_BOUND
from kernelpipe.kernels.operator import Block, KernelOperator, Product, Wrapper, filled_block
from kernelpipe.kernels.overlaps import padded
from kernelpipe.kernels.rounding import FLOAT32

# Nanoseconds to read and check a stored byte, and to pick an entry out of a tile.
BYTE_COST, PICK_COST = 0.25, 1.5


class StoredKernel(Wrapper):
    """A built-in kernel beside its stored matrix, or the stored `columns` of it.

    Tiles, which the Nyström stage asks for, are always read. Blocks and products are read when it
    is quicker and float32 will do: the certificate never rests on what is stored.
    """

    def __init__(self, inner: KernelOperator, store: Any, columns: np.ndarray | None = None) -> None:
        assert isinstance(inner, ComputedKernel)
        super().__init__(inner)
        self.store, self.radii = store, inner.radii
        self.places = np.arange(inner.size) if columns is None else np.full(inner.size, -1)
        if columns is not None:
            self.places[columns] = np.arange(len(columns))

    def tile(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if not self._holds(columns, dtype):
            return self.inner.tile(rows, columns, dtype)
        return self._read(rows, columns, np.empty((len(rows), len(columns)), dtype))

    def block(self, rows: np.ndarray, dtype: np.dtype) -> Block:
        if not self._is_quicker(rows, rows, dtype, share=0.5):
            return self.inner.block(rows, dtype)
        return filled_block(self._read(rows, rows, aligned(len(rows), padded(len(rows), dtype), dtype)))

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if coefficients.ndim > 1 or not self._is_quicker(rows, columns, dtype):
            return self.inner.product(rows, columns, coefficients, dtype, allowance)
        values = np.zeros(len(rows))

        def multiply(band: np.ndarray) -> None:
            for these, tile in self._across(rows, band, columns):
                values[band] += tile @ coefficients[these]

        threads.parallel_map(multiply, self._bands(rows))
        mass = np.abs(coefficients) @ self.radii[columns]
        return Product(values, 2 * FLOAT32_BOUND * mass * self.radii[rows])

    def _holds(self, columns: np.ndarray, dtype: np.dtype) -> bool:
        return dtype.itemsize <= self.store.dtype.itemsize and bool((self.places[columns] >= 0).all())

    def _is_quicker(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, share: float = 1) -> bool:
        """share is the part of the entries that computing would need."""
        if dtype != FLOAT32 or self.cost < PICK_COST or not self._holds(columns, dtype):
            return False
        tiles = len(self._bands(rows)) * len(self._bands(self.places[columns]))
        reading = tiles * self.store.tile**2 * self.store.dtype.itemsize * BYTE_COST
        return bool(reading < len(rows) * len(columns) * (share * self.cost - PICK_COST))

    def _read(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> np.ndarray:
        def fill(band: np.ndarray) -> None:
            for these, tile in self._across(rows, band, columns):
                out[np.ix_(band, these)] = tile

        threads.parallel_map(fill, self._bands(rows))
        return out

    def _bands(self, places: np.ndarray) -> list[np.ndarray]:
        """Which of the places lie in each stored tile that any of them touches."""
        numbers = places // self.store.tile
        return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    def _across(
        self, rows: np.ndarray, band: np.ndarray, columns: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For one band of rows: which of the columns each stored tile has, and those entries."""
        places = self.places[columns]
        for these in self._bands(places):
            threads.check_cancelled()
            self.tally.add(read=len(band) * len(these))
            yield these, self.store.pick(rows[band], places[these])
