"""Work on every tile of a store, on threads or a cluster, in memory that does not grow with it."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice, product
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse
lazy from distributed import Client

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.runtime.shared import Shared
from kernelpipe.runtime.submission import BACKLOG_SECONDS, WINDOW, results_of
from kernelpipe.storage.tiles import GRAM, Position, TileGrid

# Reads a tile's rows (axis 0) or columns (axis 1), by its index along that axis.
type Sides = Callable[[int, int], Matrix]
type TileTask = Callable[[TileJob, Position, Sides], Any]

# Stored rows are read in stretches of this size, and a thread holds two. Longer ones serve more
# tiles for each read.
STRETCH_BYTES = 16 << 20
# Seconds that a batch of tiles should take. Dask spends about 5 ms on each, and towards the end
# they shorten, so that the workers finish together.
LONGEST_BATCH, SHORTEST_BATCH = 0.5, 0.1
MOST_IN_BATCH = 256


@dataclass(frozen=True)
class TileJob:
    """All that a task needs. A symmetric job has no Y, and treats a tile and its mirror as one."""

    grid: TileGrid
    identity: str
    kernel: Kernel
    X: AnyRows
    Y: AnyRows | None

    @property
    def symmetric(self) -> bool:
        return self.Y is None

    @property
    def size(self) -> int:
        down, across = self.grid.count(0), self.grid.count(1)
        return down * (down + 1) // 2 if self.symmetric else down * across

    def positions(self) -> Iterator[Position]:
        """The tiles' positions, in squares whose tiles all need the same two stretches of rows."""
        side, down, across = self._stretch, range(self.grid.count(0)), range(self.grid.count(1))
        for top in down[::side]:
            for left in across[top if self.symmetric else 0 :: side]:
                square = product(down[top : top + side], across[left : left + side])
                yield from ((i, j) for i, j in square if i <= j or not self.symmetric)

    def copies(self, at: Position) -> list[Position]:
        """Where a computed tile is stored: at its position and, in a full store, its mirror."""
        i, j = at
        return [at, (j, i)] if self.symmetric and i != j and self.grid.layout == "full" else [at]

    def sides(self) -> Sides:
        """A reader for one thread."""
        sources, tile, side = self._sources, self.grid.tile, self._stretch
        width = max(rows.shape[1] for rows in sources)

        @lru_cache(2)
        def stretch(axis: int, number: int) -> Matrix:
            return sources[axis][number * side * tile : (number + 1) * side * tile]

        def read(axis: int, index: int) -> Matrix:
            rows: Any = sources[axis]
            if isinstance(rows, Shards):
                rows, index = stretch(0 if self.symmetric else axis, index // side), index % side
            rows = rows[index * tile : (index + 1) * tile]
            if isinstance(rows, np.ndarray):
                return rows
            # One svmlight file may have features that the other never uses.
            return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))

        return read

    @property
    def _sources(self) -> tuple[AnyRows, AnyRows]:
        return self.X, self.X if self.Y is None else self.Y

    @property
    def _stretch(self) -> int:
        """How many tiles' rows make one stretch."""
        per_row = [rows.nbytes // len(rows) for rows in self._sources if isinstance(rows, Shards)]
        return max(1, STRETCH_BYTES // (self.grid.tile * max([256, *per_row])))


def map_tiles(
    stage: str,
    task: TileTask,
    job: TileJob,
    client: Client | None,
    finished: Callable[[Position, Any], None],
) -> None:
    """Run task at each of the job's positions, and report the results, one at a time."""
    if client is not None:
        _on_cluster(f"gram-{stage}", task, job, client, finished)
        return
    positions, lock = job.positions(), Lock()

    def work(_: int) -> None:
        sides = job.sides()
        while True:
            threads.check_cancelled()
            with lock:
                at = next(positions, None)
            if at is None:
                return
            result = task(job, at, sides)
            with lock:
                finished(at, result)

    threads.parallel_map(work, range(threads.count()))


def _on_cluster(
    name: str,
    task: TileTask,
    job: TileJob,
    client: Client,
    finished: Callable[[Position, Any], None],
) -> None:
    # A kernel's cost is unknown until it has run, so the first batches are single tiles.
    seconds_each = LONGEST_BATCH

    def batches() -> Iterator[np.ndarray]:
        positions, left = job.positions(), job.size
        in_flight = WINDOW * max(1, sum(client.nthreads().values()))
        while left:
            share = seconds_each * left / in_flight
            count = min(max(share, SHORTEST_BATCH), LONGEST_BATCH) / seconds_each
            batch = np.array(list(islice(positions, min(max(1, int(count)), MOST_IN_BATCH))))
            left -= len(batch)
            yield batch

    rows = Shared(client, "gram-rows", job)
    window = int(BACKLOG_SECONDS / LONGEST_BATCH)
    stream = results_of(client, name, partial(_run, task), [rows], batches(), window=window)
    with closing(stream) as answers:
        for _, (results, seconds) in answers:
            seconds_each = max(seconds / len(results), 1e-6)
            for at, result in results.items():
                finished(at, result)


def _run(task: TileTask, job: TileJob, batch: np.ndarray) -> tuple[dict[Position, Any], float]:
    start, sides = time.perf_counter(), job.sides()
    # This also stops a dead driver's tasks from writing into a store that has been replaced since.
    if not GRAM.holds(job.grid.path, job.identity):
        raise InputError(
            f"A worker cannot see {job.grid.path}. Use a folder or URL that all share."
        )
    results = {(i, j): task(job, (i, j), sides) for i, j in batch.tolist()}
    return results, time.perf_counter() - start
