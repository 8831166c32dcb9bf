"""The operator that reads a Gram store wherever that beats computing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.computed import ComputedKernel
from kernelpipe.kernels.operators.interface import LocalKernel, Product, signed_parts
from kernelpipe.kernels.operators.wrapper import Wrapper
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT32_BOUND

# Nanoseconds to read and check a stored byte, and to pick an entry out of a tile.
BYTE_COST, PICK_COST = 0.25, 1.5


class StoredKernel(Wrapper):
    """A built-in kernel beside its stored matrix, or the stored `columns` of it.

    Entries are read where that is quicker and float32 will do, so the certificate never rests on
    what is stored. With `always`, as in the Nyström stage, every tile that is held is read.
    """

    def __init__(
        self,
        inner: LocalKernel,
        store: Any,
        columns: np.ndarray | None = None,
        always: bool = False,
    ) -> None:
        assert isinstance(inner, ComputedKernel)
        super().__init__(inner)
        self.store, self.radii, self.always = store, inner.radii, always
        self.places = np.arange(inner.size) if columns is None else np.full(inner.size, -1)
        if columns is not None:
            self.places[columns] = np.arange(len(columns))

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        if not (
            self._holds(columns, dtype) if self.always else self._is_quicker(rows, columns, dtype)
        ):
            return self.inner.tile(rows, columns, dtype, out)
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out

        def fill(band: np.ndarray) -> None:
            for these, part in self._across(rows, band, columns):
                tile[np.ix_(band, these)] = part

        threads.parallel_map(fill, self._bands(rows))
        return tile

    def settled(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        values, errors = self.inner.settled(rows, columns, coefficients, totals, dtype)
        if self.tally.read and dtype == FLOAT32:
            errors += (
                FLOAT32_BOUND * (np.abs(coefficients) @ self.radii[columns]) * self.radii[rows]
            )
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

        def multiply(band: np.ndarray) -> None:
            for these, tile in self._across(rows, band, columns):
                totals[:, band] += signed[:, these] @ tile.T

        threads.parallel_map(multiply, self._bands(rows))
        return self.settled(rows, columns, coefficients, totals, dtype)

    def _holds(self, columns: np.ndarray, dtype: np.dtype) -> bool:
        return dtype.itemsize <= self.store.dtype.itemsize and bool(
            (self.places[columns] >= 0).all()
        )

    def _is_quicker(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> bool:
        if (
            dtype != FLOAT32
            or self.cost < PICK_COST
            or self.is_lifted
            or not self._holds(columns, dtype)
        ):
            return False
        tiles = len(self._bands(rows)) * len(self._bands(self.places[columns]))
        reading = tiles * self.store.tile**2 * self.store.dtype.itemsize * BYTE_COST
        return bool(reading < len(rows) * len(columns) * (self.cost - PICK_COST))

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
