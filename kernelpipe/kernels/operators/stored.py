"""The operator that uses a Gram store as a cache, and reads it where that beats computing."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.computed import ComputedKernel
from kernelpipe.kernels.operators.interface import Places, Product, signed_parts
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.operators.wrapper import Wrapper
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT32_BOUND

# Nanoseconds to read and check a stored byte, and to pick an entry out of a tile.
BYTE_COST, PICK_COST = 0.25, 1.5


class GramCache(NamedTuple):
    """A store of a built-in kernel's whole matrix, or of only these `columns`."""

    store: Store
    columns: np.ndarray | None = None
    # Read every stored tile even where computing is faster, as a run's Nyström stage does.
    always: bool = False


class StoredKernel(Wrapper):
    """Sends each call to the computing operator or the reading one, whichever is faster.

    Products are read only in float32, so the certificate never depends on stored entries.
    """

    def __init__(self, inner: ComputedKernel, cache: GramCache) -> None:
        super().__init__(inner)
        self.store, columns, self.always = cache
        self.reader, self.radii = PrecomputedKernel(self.store, memory=0), inner.radii
        self.reader.entry_count = self.entry_count
        # Each column's index in the store, or −1.
        self.places = np.arange(inner.size) if columns is None else np.full(inner.size, -1)
        if columns is not None:
            self.places[columns] = np.arange(len(columns))

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        is_read = self.always and self._holds(columns, dtype)
        if not (is_read or self._is_quicker(rows, columns, dtype)):
            return self.inner.tile(rows, columns, dtype, out)
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out
        return self.reader.read(rows, self.places[columns], tile)

    def product_from_sums(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        values, errors = self.inner.product_from_sums(rows, columns, coefficients, totals, dtype)
        if self.entry_count.read and dtype == FLOAT32:
            mass = np.abs(coefficients) @ self.radii[columns]
            errors += FLOAT32_BOUND * mass * self.radii[rows]
        return Product(values, errors)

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
        totals, signed = np.zeros((2, len(rows))), signed_parts(coefficients)

        def multiply(band: Places) -> None:
            for places, tile in self.reader.tiles(rows[band], self.places[columns]):
                totals[:, band] += signed[:, places] @ tile.T

        threads.parallel_map(multiply, self.reader.bands(rows))
        return self.product_from_sums(rows, columns, coefficients, totals, dtype)

    def _holds(self, columns: np.ndarray, dtype: np.dtype) -> bool:
        return dtype.itemsize <= self.store.dtype.itemsize and -1 not in self.places[columns]

    def _is_quicker(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> bool:
        saving, side = self.traits.cost - PICK_COST, self.store.tile
        if dtype != FLOAT32 or saving < 0 or self.traits.is_lifted:
            return False
        tiles = len(np.unique(rows // side)) * len(np.unique(self.places[columns] // side))
        reading = tiles * side**2 * self.store.dtype.itemsize * BYTE_COST
        return self._holds(columns, dtype) and reading < len(rows) * len(columns) * saving
