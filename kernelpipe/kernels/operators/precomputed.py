"""The operator whose entries are those of a Gram store, which may be far larger than memory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import EntryCount, LocalKernel
from kernelpipe.kernels.operators.out_of_core import (
    LEAST_HELD,
    OutOfCoreKernel,
    Wanted,
    places_among,
)
from kernelpipe.kernels.shards import locate
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT64

# The share of the working memory for the entries that are held.
HELD_SHARE = 0.5


class PrecomputedKernel(OutOfCoreKernel):
    """A shard is a band of tiles. If `transposed`, the rows here are the columns of the store."""

    precision, cost = FLOAT64, ArrayKernel.cost

    def __init__(self, store: Store, memory: int, transposed: bool = False) -> None:
        self.store, self.transposed, self.tally = store, transposed, EntryCount()
        self.recipe = partial(PrecomputedKernel, store, memory, transposed)
        self.size, width = store.shape[::-1] if transposed else store.shape
        self.edges, self.across = (
            np.append(np.arange(0, length, store.tile), length) for length in (self.size, width)
        )
        self.shard_bytes = store.tile * width * store.dtype.itemsize
        self.capacity = max(
            LEAST_HELD, math.isqrt(int(HELD_SHARE * memory) // store.dtype.itemsize)
        )
        self._held = np.empty(0, np.int64), np.empty((0, 0))

    def held(self, rows: np.ndarray) -> LocalKernel:
        if places_among(self._held[0], rows) is None:
            # Where everything fits, one pass serves every class pair.
            distinct = np.arange(self.size) if self.size <= self.capacity else np.unique(rows)
            self._held = distinct[:0], np.empty((0, 0))
            self._held = distinct, self._among(distinct)
        places = np.searchsorted(self._held[0], rows)
        return ArrayKernel(self._held[1], places, places)

    def _among(self, rows: np.ndarray) -> np.ndarray:
        """The entries among these ascending rows. Threads read each band straight into place."""
        values = np.empty((len(rows), len(rows)), self.store.dtype)
        if self.workers:
            for places, part in self._pass("gather", _bands, rows, 0.0, (rows,)):
                values[places] = part
        else:
            bands = [(n, inside, rows, values[at]) for n, at, inside in locate(self.edges, rows)]
            threads.parallel_map(lambda band: self._band(*band), bands)
        return values

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        diagonal = np.empty(len(rows))
        for number, places, inside in locate(self.edges, rows):
            these = self.edges[number] + inside
            diagonal[places] = self.store.pick(these, these).diagonal()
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

    def _band(
        self, number: int, inside: np.ndarray, columns: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        rows = self.edges[number] + inside
        band = np.empty((len(rows), len(columns)), self.store.dtype) if out is None else out
        for tile, places, within in locate(self.across, columns):
            threads.check_cancelled()
            these = self.across[tile] + within
            band[:, places] = (
                self.store.pick(these, rows).T if self.transposed else self.store.pick(rows, these)
            )
        self.tally.add(read=band.size)
        return band


def _bands(
    kernel: PrecomputedKernel, columns: np.ndarray, wanted: Sequence[Wanted]
) -> list[np.ndarray]:
    return [kernel._band(*each, columns) for each in wanted]
