"""Reading chosen rows and columns of a Gram store. Every fit reads its store through this."""

from collections.abc import Iterator

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import EntryCount, Places
from kernelpipe.kernels.shards import locate
from kernelpipe.kernels.store import Store


class StoreReader:
    """A band is one row of the store's tiles. If `transposed`, rows and columns change places."""

    def __init__(self, store: Store, transposed: bool = False) -> None:
        self.store, self.transposed = store, transposed
        shape = store.shape[::-1] if transposed else store.shape
        self.row_edges, self.column_edges = (
            np.append(np.arange(0, length, store.tile), length) for length in shape
        )

    def tiles(
        self, rows: np.ndarray, columns: np.ndarray, count: EntryCount
    ) -> Iterator[tuple[Places, np.ndarray]]:
        """For rows of one band, yield each tile's places in `columns`, and its entries."""
        count.add(read=len(rows) * len(columns))
        for _, places, _ in locate(self.column_edges, columns):
            threads.check_cancelled()
            if self.transposed:
                yield places, self.store.pick(columns[places], rows).T
            else:
                yield places, self.store.pick(rows, columns[places])

    def bands(self, rows: np.ndarray) -> list[Places]:
        """Group the places in `rows` by band."""
        return [places for _, places, _ in locate(self.row_edges, rows)]

    def read(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        count: EntryCount,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the entries, in a new array or in the top left of `out`."""
        entries = np.empty((len(rows), len(columns)), self.store.dtype) if out is None else out

        def fill(band: Places) -> None:
            for places, tile in self.tiles(rows[band], columns, count):
                if isinstance(band, slice) or isinstance(places, slice):
                    entries[band, places] = tile
                else:
                    entries[np.ix_(band, places)] = tile

        threads.parallel_map(fill, self.bands(rows))
        return entries
