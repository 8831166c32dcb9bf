"""The operator that keeps a costly kernel's columns for the length of one solve.

A free support vector moves in every round, and would otherwise be computed again in each. The
columns take no more memory than one large block; beyond that they are computed as needed.
"""

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import (
    KernelOperator,
    LocalKernel,
    Product,
    signed_parts,
)
from kernelpipe.kernels.operators.wrapper import Wrapper
from kernelpipe.kernels.tiles.blocks import Block, Space, filled_block
from kernelpipe.kernels.tiles.gather import add_lines, gather, gather_transposed, scatter
from kernelpipe.kernels.tiles.overlaps import padded
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.kernels.tiles.spans import spans

# From this many nanoseconds an entry, reading one back beats computing it.
COSTLY = 4.0
MOST_BYTES = 500_000_000
# Keeping pays if there is room for this share of the columns.
KEPT_SHARE = 0.15
# So few rows are one block, whose matrix is computed whole where float64 costs nothing extra.
WHOLE_ROWS = 2048
# Columns that are computed together. More repeat entries among themselves, and leave the cache.
BAND = 640
# Nanoseconds to move a kept entry.
COPY_COST = 0.5


def for_one_solve(kernel: LocalKernel, rows: np.ndarray, space: Space) -> LocalKernel:
    """The operator to use on these distinct rows."""
    memory = space.memory
    if (
        kernel.float64_is_free
        and len(rows) <= WHOLE_ROWS
        and 8 * len(rows) * (len(rows) + 32) <= memory
    ):
        matrix = space.matrix(len(rows), FLOAT64, "kept")
        return CachedKernel(kernel, rows, kernel.tile(rows, rows, FLOAT64, matrix), len(rows))
    if not keeps_enough(kernel, len(rows), memory):
        return kernel
    width = padded(len(rows), kernel.precision)
    room = min(memory, MOST_BYTES) // (width * kernel.precision.itemsize)
    return CachedKernel(
        kernel, rows, space.matrix(len(rows), kernel.precision, "kept", min(room, len(rows))), 0
    )


def keeps_enough(kernel: KernelOperator, rows: int, memory: int) -> bool:
    """Whether a solve on so many rows would keep most of the columns that it is likely to use."""
    needed = KEPT_SHARE * rows**2 * kernel.precision.itemsize
    return kernel.cost >= COSTLY and not kernel.is_lifted and needed <= min(memory, MOST_BYTES)


class CachedKernel(Wrapper):
    """Line slots[p] of the matrix is the column of rows[p]. The first `used` lines are filled."""

    def __init__(self, inner: LocalKernel, rows: np.ndarray, matrix: np.ndarray, used: int) -> None:
        super().__init__(inner)
        self.rows, self.matrix, self.used, self.precision = rows, matrix, used, matrix.dtype
        self.keeps_columns = used < len(rows)
        self.order = np.argsort(rows)
        self.slots = np.full(len(rows), -1)
        self.slots[:used] = np.arange(used)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        if dtype != self.precision or not self.used:
            return self.inner.block(rows, dtype, space, likely)
        if not self.keeps_columns and np.array_equal(rows, self.rows):
            return filled_block(self.matrix)
        places = self._places(rows)
        slots, matrix = self.slots[places], space.matrix(len(rows), dtype)
        known, new = (slots >= 0).nonzero()[0], (slots < 0).nonzero()[0]

        def fill(span: slice) -> None:
            gather(self.matrix, slots[known[span]], places, matrix, known[span])
            gather_transposed(
                self.matrix, slots[known[span]], places[new], matrix, new, known[span]
            )

        threads.parallel_map(fill, spans(len(known), COPY_COST * len(rows), len(rows)))
        if len(among := rows[new]):
            scatter(self.inner.tile(among, among, dtype), matrix, new, new)
        return filled_block(matrix)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if dtype != self.precision and len(rows) > BAND and np.isin(columns, rows).sum() > BAND:
            return self._mirrored_product(rows, columns, coefficients, dtype)
        if dtype != self.precision or not len(rows):
            return self.inner.product(rows, columns, coefficients, dtype, allowance)
        places = self._places(columns)
        fresh = places[self.slots[places] < 0][: len(self.matrix) - self.used]
        if len(fresh):
            for some in np.array_split(fresh, -(-len(fresh) // BAND)):
                self._keep(some)
        kept = self.slots[places] >= 0
        slots, weights, totals = (
            self.slots[places[kept]],
            coefficients[kept],
            np.zeros((2, len(self.rows))),
        )

        def add(span: slice) -> None:
            add_lines(self.matrix, slots, weights, span.start, span.stop, totals)

        threads.parallel_map(add, spans(len(self.rows), COPY_COST * (len(slots) + 1), 1 << 12))
        found = self.inner.settled(
            rows, columns[kept], weights, totals.take(self._places(rows), axis=1), dtype
        )
        if kept.all():
            return found
        rest = self.inner.product(rows, columns[~kept], coefficients[~kept], dtype, allowance)
        return Product(found.values + rest.values, found.errors + rest.errors)

    def _mirrored_product(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> Product:
        """A product in which each pair of columns that are rows too is computed once."""
        is_row = np.isin(columns, rows)
        both, weights = columns[is_row], coefficients[is_row]
        signed = signed_parts(weights)
        bands = [slice(top, top + BAND) for top in range(0, len(both), BAND)]

        def multiply(first: int) -> np.ndarray:
            totals, own = np.zeros((2, len(both))), bands[first]
            across = both[own]
            totals[:, own] = signed[:, own] @ self.inner.tile(across, across, dtype)
            for top in range(own.stop, len(both), 4 * BAND):
                band = slice(top, top + 4 * BAND)
                tile = self.inner.tile(both[band], across, dtype)
                totals[:, own] += signed[:, band] @ tile
                totals[:, band] += signed[:, own] @ tile.T
            return totals

        totals = np.sum(threads.parallel_map(multiply, range(len(bands))), axis=0)
        others, found = rows[~np.isin(rows, both)], np.empty((2, len(self.rows)))
        found[:, self._places(both)] = np.add(
            self.inner.settled(both, both, weights, totals, dtype),
            self.inner.product(both, columns[~is_row], coefficients[~is_row], dtype),
        )
        found[:, self._places(others)] = self.inner.product(others, columns, coefficients, dtype)
        return Product(*found[:, self._places(rows)])

    def _places(self, rows: np.ndarray) -> np.ndarray:
        return self.order[np.searchsorted(self.rows, rows, sorter=self.order)]

    def _keep(self, fresh: np.ndarray) -> None:
        """Compute these columns, except where they cross the kept ones, which are their mirror."""
        known, unknown = (self.slots >= 0).nonzero()[0], (self.slots < 0).nonzero()[0]
        lines = np.arange(self.used, self.used + len(fresh))

        def compute(span: slice) -> None:
            tile = self.inner.tile(self.rows[unknown[span]], self.rows[fresh], self.precision)
            down, across = map(np.arange, tile.shape)
            gather_transposed(tile, down, across, self.matrix, lines, unknown[span])

        def copy(span: slice) -> None:
            origins = self.slots[known[span]]
            gather_transposed(self.matrix, origins, fresh, self.matrix, lines, known[span])

        threads.parallel_map(compute, spans(len(unknown), self.cost * len(fresh), 2048, 2))
        threads.parallel_map(copy, spans(len(known), COPY_COST * len(fresh), len(known)))
        self.slots[fresh], self.used = lines, self.used + len(fresh)
