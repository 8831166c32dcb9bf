"""The operator that caches a costly kernel's columns for the length of one solve.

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
)
from kernelpipe.kernels.operators.wrapper import Wrapper
from kernelpipe.kernels.tiles.blocks import Block, Space, filled_block
from kernelpipe.kernels.tiles.gather import add_rows, gather, gather_transposed, scatter
from kernelpipe.kernels.tiles.overlaps import padded
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.kernels.tiles.spans import spans

# Caching pays when an entry takes at least this many nanoseconds to compute.
COSTLY = 4.0
MOST_BYTES = 500_000_000
# It also needs room for at least this share of the columns.
KEPT_SHARE = 0.15
# Up to this many rows, the whole matrix is computed at once if float64 costs nothing extra.
WHOLE_ROWS = 2048
# Columns computed together. A wider band computes more entries twice, and outgrows the CPU cache.
BAND = 640
# Nanoseconds to copy a cached entry.
COPY_COST = 0.5


def for_one_solve(kernel: LocalKernel, rows: np.ndarray, space: Space) -> LocalKernel:
    """Wrap the operator in a cache for these distinct rows, if that would pay."""
    memory, size = space.memory, len(rows)
    if kernel.traits.float64_is_free and size <= WHOLE_ROWS and 8 * size * (size + 32) <= memory:
        matrix = space.matrix(size, FLOAT64, "kept")
        return CachedKernel(kernel, rows, kernel.tile(rows, rows, FLOAT64, matrix), size)
    if not keeps_enough(kernel, size, memory):
        return kernel
    dtype = kernel.traits.precision
    room = min(memory, MOST_BYTES) // (padded(size, dtype) * dtype.itemsize)
    return CachedKernel(kernel, rows, space.matrix(size, dtype, "kept", min(room, size)), 0)


def keeps_enough(kernel: KernelOperator, rows: int, memory: int) -> bool:
    """Whether a solve on this many rows would cache most of the columns that it will use."""
    traits = kernel.traits
    needed = KEPT_SHARE * rows**2 * traits.precision.itemsize
    return traits.cost >= COSTLY and not traits.is_lifted and needed <= min(memory, MOST_BYTES)


class CachedKernel(Wrapper):
    """matrix[slots[p]] is the kernel column of rows[p]. Only matrix[:used] is filled so far."""

    def __init__(self, inner: LocalKernel, rows: np.ndarray, matrix: np.ndarray, used: int) -> None:
        super().__init__(inner)
        self.rows, self.matrix, self.used = rows, matrix, used
        is_whole = used >= len(rows)
        self.traits = inner.traits._replace(
            precision=matrix.dtype,
            keeps_columns=not is_whole,
            is_precomputed=is_whole or inner.traits.is_precomputed,
        )
        self.order = np.argsort(rows)
        self.slots = np.full(len(rows), -1)
        self.slots[:used] = np.arange(used)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        if dtype != self.traits.precision or not self.used:
            return self.inner.block(rows, dtype, space, likely)
        if not self.traits.keeps_columns and np.array_equal(rows, self.rows):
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
        if dtype != self.matrix.dtype or not len(rows):
            return self.inner.product(rows, columns, coefficients, dtype, allowance)
        places = self._places(columns)
        fresh = places[self.slots[places] < 0][: len(self.matrix) - self.used]
        if len(fresh):
            for some in np.array_split(fresh, -(-len(fresh) // BAND)):
                self._keep(some)
        kept = self.slots[places] >= 0
        slots, weights = self.slots[places[kept]], coefficients[kept]
        totals = np.zeros((2, len(self.rows)))

        def add(span: slice) -> None:
            add_rows(self.matrix, slots, weights, span.start, span.stop, totals)

        threads.parallel_map(add, spans(len(self.rows), COPY_COST * (len(slots) + 1), 1 << 12))
        found = self.inner.product_from_sums(
            rows, columns[kept], weights, totals.take(self._places(rows), axis=1), dtype
        )
        if kept.all():
            return found
        rest = self.inner.product(rows, columns[~kept], coefficients[~kept], dtype, allowance)
        return Product(found.values + rest.values, found.errors + rest.errors)

    def _places(self, rows: np.ndarray) -> np.ndarray:
        return self.order[np.searchsorted(self.rows, rows, sorter=self.order)]

    def _keep(self, fresh: np.ndarray) -> None:
        """Cache these columns. Entries that a cached column already has are copied from it."""
        known, unknown = (self.slots >= 0).nonzero()[0], (self.slots < 0).nonzero()[0]
        lines = np.arange(self.used, self.used + len(fresh))

        def compute(span: slice) -> None:
            tile = self.inner.tile(self.rows[unknown[span]], self.rows[fresh], self.matrix.dtype)
            down, across = map(np.arange, tile.shape)
            gather_transposed(tile, down, across, self.matrix, lines, unknown[span])

        def copy(span: slice) -> None:
            origins = self.slots[known[span]]
            gather_transposed(self.matrix, origins, fresh, self.matrix, lines, known[span])

        threads.parallel_map(compute, spans(len(unknown), self.traits.cost * len(fresh), 2048, 2))
        threads.parallel_map(copy, spans(len(known), COPY_COST * len(fresh), len(known)))
        self.slots[fresh], self.used = lines, self.used + len(fresh)
