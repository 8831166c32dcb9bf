"""Operators whose entries come a tile at a time from elsewhere: a user's function, or an array."""

import copy
import math
from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.compiled import frozen
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import KernelFunction, Matrix
from kernelpipe.kernels.operators.interface import EntryCount, LocalKernel, Product, Traits
from kernelpipe.kernels.tiles.gather import gather, multiply_rows
from kernelpipe.kernels.tiles.panels import mirror
from kernelpipe.kernels.tiles.rounding import FLOAT64, MARGIN, UNIT
from kernelpipe.kernels.tiles.spans import spans

# The side of the tiles that are fetched: small enough to stay in the cache.
SIDE = 512


class TiledKernel(LocalKernel):
    """Implements the whole operator on top of `_entries`."""

    symmetric = False
    # The largest entry so far. Entries count as exact, so only their sums have rounding errors.
    largest = 0.0

    @abstractmethod
    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out

        mirrored = rows is columns and self.symmetric

        def fill(span: slice) -> None:
            for left in range(span.start if mirrored else 0, len(columns), SIDE):
                threads.check_cancelled()
                part = columns[left : left + SIDE]
                tile[span, left : left + len(part)] = self._fetch(rows[span], part)

        threads.parallel_map(fill, self._spans(rows, columns))
        if mirrored:
            mirror(tile, 0, len(rows))
        return tile

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        shape = len(rows), *coefficients.shape[1:]
        values = np.zeros(shape)
        parts = [slice(left, left + SIDE) for left in range(0, len(columns), SIDE)]
        weights = [coefficients[part] for part in parts]

        def multiply(span: slice) -> None:
            for part, weight in zip(parts, weights, strict=True):
                threads.check_cancelled()
                values[span] += self._fetch(rows[span], columns[part]) @ weight

        threads.parallel_map(multiply, self._spans(rows, columns))
        rounding = UNIT[FLOAT64] * (min(SIDE, len(columns)) + len(parts) + 2) * self.largest
        return Product(values, np.zeros(shape) + rounding * abs(coefficients).sum(axis=0))

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        parts = np.split(rows, range(64, len(rows), 64))
        return np.concatenate([self._fetch(part, part).diagonal() for part in parts])

    def product_from_sums(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        error = UNIT[FLOAT64] * (len(columns) + 2) * self.largest * np.abs(coefficients).sum()
        return Product(totals[0] - totals[1], np.full(len(rows), error))

    def _spans(self, rows: np.ndarray, columns: np.ndarray) -> list[slice]:
        return spans(len(rows), self.traits.cost * (len(columns) + 1), SIDE)

    def _fetch(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        tile = self._entries(rows, columns)
        largest = max(tile.max(), -tile.min())
        _refuse_huge(largest)
        self.largest = max(self.largest, largest)
        return tile


class FunctionKernel(TiledKernel):
    """A user's function of two blocks of rows, which it is given in float64."""

    def __init__(self, function: KernelFunction, Y: Matrix) -> None:
        self.function, self.X, self.Y, self.symmetric = function, Y, Y, True
        self.size, self.entry_count = Y.shape[0], EntryCount()
        # The cost is estimated, not timed, so that the same fit always takes the same path.
        features = Y.shape[1] if isinstance(Y, np.ndarray) else 10 * Y.nnz / self.size
        self.traits = Traits(FLOAT64, 5 + 0.04 * features, float64_is_free=True)

    def against(self, X: Matrix) -> FunctionKernel:
        other = copy.copy(self)
        other.X, other.size, other.symmetric = X, X.shape[0], False
        return other

    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        X, Y = (each.astype(FLOAT64, copy=False) for each in (self.X[rows], self.Y[columns]))
        found: Any = self.function(X, Y)
        tile = np.asarray(found.toarray() if sparse.issparse(found) else found, FLOAT64)
        if tile.shape != (len(rows), len(columns)):
            raise InputError(
                f"The kernel function was given {len(rows)} and {len(columns)} rows, and returned "
                f"shape {tile.shape}. It must return one value for each pair of rows."
            )
        self.entry_count.add(computed=tile.size)
        return tile


class ArrayKernel(TiledKernel):
    """Kernel values in memory. Entry (i, j) of the operator is values[rows[i], columns[j]]."""

    traits = Traits(FLOAT64, cost=2.0, is_precomputed=True)

    def __init__(self, values: Matrix, columns: np.ndarray, rows: np.ndarray | None = None) -> None:
        self.values, self.columns = values, columns
        self.rows = np.arange(values.shape[0]) if rows is None else rows
        self.size, self.entry_count = len(self.rows), EntryCount()

    def against(self, X: Matrix) -> ArrayKernel:
        return ArrayKernel(X, self.columns)

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        """The values count as exact, but rounding may have left the matrix slightly asymmetric."""

        def worst(top: int) -> np.ndarray:
            some = rows[top : top + 128]
            return abs(self._entries(some, rows) - self._entries(rows, some).T).max(axis=1)

        return np.concatenate(threads.parallel_map(worst, range(0, len(rows), 128)))

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if not isinstance(self.values, np.ndarray):
            return super().product(rows, columns, coefficients, dtype)
        source, down, across = frozen(self.values), self.rows[rows], self.columns[columns]
        shape, width = (len(rows), *coefficients.shape[1:]), math.prod(coefficients.shape[1:])
        values, sizes = np.empty((2, len(rows), width))
        # Columns are sorted, so that each row of the array is read from left to right.
        order = np.argsort(across)
        if isinstance(coefficients, np.ndarray):
            given = np.array([0, len(order)]), across[order], coefficients[order]
        else:
            terms = coefficients[order].tocsc()
            given = terms.indptr.astype(np.int64), across[order][terms.indices], terms.data

        def multiply(span: slice) -> None:
            threads.check_cancelled()
            multiply_rows(source, down[span], *given, values[span], sizes[span])

        threads.parallel_map(
            multiply, spans(len(rows), self.traits.cost * len(columns), 1 << 14, 1)
        )
        self.entry_count.add(read=len(rows) * len(columns))
        _refuse_huge(sizes.max(initial=0))
        errors = MARGIN * UNIT[FLOAT64] * (len(columns) + 1) * sizes
        return Product(values.reshape(shape), errors.reshape(shape))

    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        self.entry_count.add(read=len(rows) * len(columns))
        rows, columns = self.rows[rows], self.columns[columns]
        if not isinstance(self.values, np.ndarray):
            return self.values[rows][:, columns].toarray().astype(FLOAT64)
        tile = np.empty((len(rows), len(columns)))
        gather(frozen(self.values), rows, columns, tile, np.arange(len(rows)))
        return tile


def _refuse_huge(largest: float) -> None:
    if not largest < 1e280:
        raise InputError("The kernel gave NaN, infinity or a value near it. Scale the columns.")
