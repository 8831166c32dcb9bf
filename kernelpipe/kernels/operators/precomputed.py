"""The operator that reads a Gram store, of any size. Every fit reads its store through this."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import EntryCount, LocalKernel, Places
from kernelpipe.kernels.operators.out_of_core import (
    LEAST_HELD,
    OutOfCoreKernel,
    Wanted,
    places_among,
)
from kernelpipe.kernels.shards import locate
from kernelpipe.kernels.store import Store

# The share of the working memory for the entries that are held.
HELD_SHARE = 0.5


class PrecomputedKernel(OutOfCoreKernel):
    """A shard is a band of tiles. If `transposed`, the rows here are the columns of the store."""

    def __init__(self, store: Store, memory: int, transposed: bool = False) -> None:
        self.store, self.transposed = store, transposed
        self.size, width = store.shape[::-1] if transposed else store.shape
        self.edges, self.column_edges = (
            np.append(np.arange(0, length, store.tile), length) for length in (self.size, width)
        )
        self.shard_bytes = store.tile * width * store.dtype.itemsize
        capacity = max(LEAST_HELD, math.isqrt(int(HELD_SHARE * memory) // store.dtype.itemsize))
        self.traits, self.entry_count = ArrayKernel.traits._replace(capacity=capacity), EntryCount()
        self._held = np.empty(0, np.int64), np.empty((0, 0))

    def bands(self, rows: np.ndarray) -> list[Places]:
        """Group the places in `rows` by the band of tiles that they lie in."""
        return [places for _, places, _ in locate(self.edges, rows)]

    def tiles(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[Places, np.ndarray]]:
        """For rows of one band, yield each tile's places in `columns`, and its entries."""
        self.entry_count.add(read=len(rows) * len(columns))
        for _, places, _ in locate(self.column_edges, columns):
            threads.check_cancelled()
            pick, some = self.store.pick, columns[places]
            yield places, pick(some, rows).T if self.transposed else pick(rows, some)

    def read(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Read entries in this process, into a new array or the top left of `out`."""
        entries = np.empty((len(rows), len(columns)), self.store.dtype) if out is None else out

        def fill(band: Places) -> None:
            for places, tile in self.tiles(rows[band], columns):
                if isinstance(band, slice) or isinstance(places, slice):
                    entries[band, places] = tile
                else:
                    entries[np.ix_(band, places)] = tile

        threads.parallel_map(fill, self.bands(rows))
        return entries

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
            return self.read(rows, rows)
        values = np.empty((len(rows), len(rows)), self.store.dtype)
        for places, part in self._pass("gather", _bands, rows, 0.0, (rows,)):
            values[places] = part
        return values

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        diagonal = np.empty(len(rows))
        for band in self.bands(rows):
            diagonal[band] = self.store.pick(rows[band], rows[band]).diagonal()
        return diagonal

    def _against(self, sent_columns: np.ndarray, wanted: Sequence[Wanted]) -> Iterator[LocalKernel]:
        for number, inside in wanted:
            band = self.read(self.edges[number] + inside, sent_columns)
            yield ArrayKernel(band, np.arange(len(sent_columns)))

    def _at_hand(self, rows: np.ndarray, columns: np.ndarray) -> LocalKernel | None:
        down, across = (places_among(self._held[0], each) for each in (rows, columns))
        return None if down is None or across is None else ArrayKernel(self._held[1], across, down)


def _bands(
    kernel: PrecomputedKernel, columns: np.ndarray, wanted: Sequence[Wanted]
) -> list[np.ndarray]:
    return [kernel.read(kernel.edges[number] + inside, columns) for number, inside in wanted]
