"""The operator that computes entries from rows which stay in their shards."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.interface import EntryCount, LocalKernel, Product
from kernelpipe.kernels.operators.out_of_core import (
    LEAST_HELD,
    OutOfCoreKernel,
    Wanted,
    places_among,
)
from kernelpipe.kernels.shards import Shards, bytes_of, picked

# The shares of the working memory for the rows that are held, and for shards kept between passes.
HELD_SHARE, KEPT_SHARE = 0.15, 0.2
# The precision and the cost are estimated from this many rows.
SAMPLE = 1024


class StreamedKernel(OutOfCoreKernel):
    def __init__(self, kernel: Kernel, shards: Shards, memory: int) -> None:
        self.kernel, self.shards, self.edges, self.size = kernel, shards, shards.edges, len(shards)
        self.entry_count, self.shard_bytes = EntryCount(), shards.nbytes / shards.count
        self._kept: dict[int, Matrix] = {}
        self._room = KEPT_SHARE * memory
        self._held: tuple[np.ndarray, Matrix] = np.empty(0, np.int64), np.empty((0, 0))
        middle = shards.read(shards.count // 2)
        self._sample = operator_for(kernel, middle[:: 1 + middle.shape[0] // SAMPLE].copy())
        # A sample cannot vouch for the accuracy of every row.
        self.traits = self._sample.traits._replace(
            is_sure_in_float32=False,
            float64_is_free=False,
            capacity=max(LEAST_HELD, int(HELD_SHARE * memory * self.size / shards.nbytes)),
        )

    def nanoseconds(self, rows: int, columns: int, dtype: np.dtype, outputs: int = 0) -> float:
        return self._sample.nanoseconds(rows, columns, dtype, outputs)

    def gather(self, rows: np.ndarray) -> Matrix:
        """Load the rows. They stay in memory, since the next call usually wants some of them."""
        places = places_among(self._held[0], rows)
        if places is None:
            distinct, places = np.unique(rows, return_inverse=True)
            self._held = distinct[:0], np.empty((0, 0))
            parts = self._pass("gather", _picked, distinct, 0.0)
            self._held = distinct, self.shards.joined(len(distinct), parts)
        return picked(self._held[1], places)

    def held(self, rows: np.ndarray) -> LocalKernel:
        return self._among(self.gather(rows))

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if allowance and 0 < len(columns) <= self.traits.capacity:
            order = self.held(columns).neighbour_order(np.arange(len(columns)))
            if order is not None:
                columns, coefficients = columns[order], coefficients[order]
        return super().product(rows, columns, coefficients, dtype, allowance)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        diagonal = np.ones(len(rows))
        if not self.kernel.decays:
            for places, part in self._pass("gather", _diagonals, rows, 0.0):
                diagonal[places] = part
        return diagonal

    def _columns_to_send(self, columns: np.ndarray) -> Matrix:
        return self.gather(columns)

    def _against(self, sent_columns: Matrix, wanted: Sequence[Wanted]) -> Iterator[LocalKernel]:
        columns = self._among(sent_columns)
        return (columns.against(self._pick(*each)) for each in wanted)

    def _at_hand(self, rows: np.ndarray, columns: np.ndarray) -> LocalKernel | None:
        sent_columns = self.gather(columns)
        places = places_among(self._held[0], rows)
        if places is None:
            return None
        return self._among(sent_columns).against(picked(self._held[1], places))

    def _among(self, X: Matrix) -> LocalKernel:
        operator = operator_for(self.kernel, X)
        operator.entry_count = self.entry_count
        return operator

    def _pick(self, number: int, inside: np.ndarray) -> Matrix:
        threads.check_cancelled()
        shard = self._kept.get(number)
        if shard is None:
            shard = self.shards.read(number)
            # The first shards stay cached. Passes are cyclic, so eviction would give no hits.
            if (len(self._kept) + 1) * max(self.shard_bytes, bytes_of(shard)) <= self._room:
                self._kept[number] = shard
        return picked(shard, inside)


def _picked(kernel: StreamedKernel, wanted: Sequence[Wanted]) -> list[Matrix]:
    return [kernel._pick(*each) for each in wanted]


def _diagonals(kernel: StreamedKernel, wanted: Sequence[Wanted]) -> list[np.ndarray]:
    return [
        kernel._among(kernel._pick(number, inside)).diagonal(np.arange(len(inside)))
        for number, inside in wanted
    ]
