"""The operator whose entries are those of a Gram store, which may be far larger than memory."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import EntryCount, LocalKernel
from kernelpipe.kernels.operators.out_of_core import (
    LEAST_HELD,
    OutOfCoreKernel,
    Wanted,
    places_among,
)
from kernelpipe.kernels.operators.store_reader import StoreReader
from kernelpipe.kernels.store import Store

# The share of the working memory for the entries that are held.
HELD_SHARE = 0.5


class PrecomputedKernel(OutOfCoreKernel):
    """A shard is a band of tiles. If `transposed`, the rows here are the columns of the store."""

    def __init__(self, store: Store, memory: int, transposed: bool = False) -> None:
        self.store, self.reader = store, StoreReader(store, transposed)
        self.size, width = store.shape[::-1] if transposed else store.shape
        self.edges = self.reader.row_edges
        self.shard_bytes = store.tile * width * store.dtype.itemsize
        capacity = max(LEAST_HELD, math.isqrt(int(HELD_SHARE * memory) // store.dtype.itemsize))
        self.traits, self.entry_count = ArrayKernel.traits._replace(capacity=capacity), EntryCount()
        self._held = np.empty(0, np.int64), np.empty((0, 0))

    def held(self, rows: np.ndarray) -> LocalKernel:
        if places_among(self._held[0], rows) is None:
            # Where everything fits, one pass serves every class pair.
            all_fit = self.size <= self.traits.capacity
            distinct = np.arange(self.size) if all_fit else np.unique(rows)
            self._held = distinct[:0], np.empty((0, 0))
            self._held = distinct, self._among(distinct)
        places = np.searchsorted(self._held[0], rows)
        return ArrayKernel(self._held[1], places, places)

    def _among(self, rows: np.ndarray) -> np.ndarray:
        """Read the square matrix of these ascending rows."""
        if not self.workers:
            return self.reader.read(rows, rows, self.entry_count)
        values = np.empty((len(rows), len(rows)), self.store.dtype)
        for places, part in self._pass("gather", _bands, rows, 0.0, (rows,)):
            values[places] = part
        return values

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        diagonal = np.empty(len(rows))
        for band in self.reader.bands(rows):
            diagonal[band] = self.store.pick(rows[band], rows[band]).diagonal()
        return diagonal

    def _columns_to_send(self, columns: np.ndarray) -> np.ndarray:
        return columns

    def _against(self, sent_columns: np.ndarray, wanted: Sequence[Wanted]) -> Iterator[LocalKernel]:
        return (
            ArrayKernel(self._band(*each, sent_columns), np.arange(len(sent_columns)))
            for each in wanted
        )

    def _at_hand(self, rows: np.ndarray, columns: np.ndarray) -> LocalKernel | None:
        down, across = (places_among(self._held[0], each) for each in (rows, columns))
        return None if down is None or across is None else ArrayKernel(self._held[1], across, down)

    def _band(self, number: int, inside: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.reader.read(self.edges[number] + inside, columns, self.entry_count)


def _bands(
    kernel: PrecomputedKernel, columns: np.ndarray, wanted: Sequence[Wanted]
) -> list[np.ndarray]:
    return [kernel._band(*each, columns) for each in wanted]
