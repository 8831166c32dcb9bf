"""Tile jobs: each task computes one tile and writes it, so only counts return to the driver."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.gram import gram_tile
from kernelpipe.runtime.retrying import results_of
from kernelpipe.storage.tiles import DamagedTile, Position, TileGrid

if TYPE_CHECKING:
    from distributed import Client, Future

Task: TypeAlias = Callable[["TileJob", Position, Matrix, Matrix], Any]

_STRIP = 64  # rows transposed at a time: few enough that they stay in cache


@dataclass(frozen=True)
class TileJob:
    """All that a task needs but its rows. A symmetric job computes each pair of tiles once."""

    grid: TileGrid
    kernel: Kernel
    symmetric: bool

    def positions(self) -> list[Position]:
        return [(i, j) for i, j in self.grid.positions() if i <= j or not self.symmetric]

    def copies(self, at: Position) -> list[Position]:
        """Where a computed tile is stored: at its position and, in a full store, its mirror."""
        i, j = at
        return [at, (j, i)] if self.symmetric and i != j and self.grid.layout == "full" else [at]


def write_tile(job: TileJob, at: Position, rows: Matrix, columns: Matrix) -> None:
    """Compute a tile, and write each copy of it that is not there whole."""
    if not job.grid.path.is_dir():
        raise InputError(f"A worker cannot see {job.grid.path}. Use a folder that all share.")
    is_diagonal = job.symmetric and at[0] == at[1]
    values = gram_tile(job.kernel, rows, None if is_diagonal else columns, job.grid.dtype)
    wanted = [position for position in job.copies(at) if _stored(job, position) is None]
    for position in wanted:
        job.grid.write(position, values if position == at else _transposed(values))


def check_tile(job: TileJob, at: Position, rows: Matrix, columns: Matrix) -> int | None:
    """How many of a tile and its mirror are missing. None if another kernel function made one."""
    missing = 0
    for position in job.copies(at):
        values = _stored(job, position)
        if values is None:
            missing += 1
        elif job.kernel.function is not None:
            values = values if position == at else values.T
            if not _agrees(job, values, rows, columns, turn=sum(at)):
                return None
    return missing


def map_tiles(
    task: Task,
    job: TileJob,
    positions: Sequence[Position],
    X: Matrix,
    Y: Matrix,
    client: "Client | None",
    finished: Callable[[Position, Any], None],
) -> None:
    """Run task at each position, on the cluster or else on threads, and report each result."""
    if client is None:

        def run(at: Position) -> None:
            finished(at, task(job, at, X[job.grid.span(0, at[0])], Y[job.grid.span(1, at[1])]))

        threads.parallel_map(run, positions)
        return

    def submit(left: list[Position], _: bool) -> list["Future"]:
        across = 0 if job.symmetric else 1
        needed = sorted({(0, i) for i, _ in left} | {(across, j) for _, j in left})
        parts = [(X, Y)[axis][job.grid.span(axis, index)] for axis, index in needed]
        sent = dict(zip(needed, client.scatter(parts, hash=False), strict=True))
        [sent_job] = client.scatter([job], hash=False)
        name = f"gram-{task.__name__.removesuffix('_tile')}-{uuid.uuid4().hex}"
        rows, columns = [sent[0, i] for i, _ in left], [sent[across, j] for _, j in left]
        keys = [(name, *at) for at in left]
        return client.map(task, [sent_job] * len(left), left, rows, columns, key=keys)

    with closing(results_of(client, positions, submit)) as results:
        for at, result in results:
            finished(at, result)


def _stored(job: TileJob, at: Position) -> np.ndarray | None:
    try:
        return job.grid.read(at)
    except DamagedTile:
        return None


def _agrees(job: TileJob, values: np.ndarray, rows: Matrix, columns: Matrix, turn: int) -> bool:
    """Recompute one row and one column of a tile, which between them involve all of its rows."""
    i, j = turn % rows.shape[0], (turn + 1) % columns.shape[0]
    stored = np.concatenate([values[i], values[:, j]])
    across = gram_tile(job.kernel, rows[i : i + 1], columns, job.grid.dtype)
    down = gram_tile(job.kernel, rows, columns[j : j + 1], job.grid.dtype)
    # A function may round differently on a block of another shape.
    allowance = max(16 * float(np.finfo(job.grid.dtype).eps), 1e-11) * np.abs(stored).max()
    return bool(np.abs(np.concatenate([across[0], down[:, 0]]) - stored).max() <= allowance)


def _transposed(values: np.ndarray) -> np.ndarray:
    height, width = values.shape
    mirror = np.empty((width, height), values.dtype)
    # Through a padded strip: rows a power of two apart share cache sets, which is 4× slower.
    strip = np.empty((_STRIP, width + 16), values.dtype)[:, :width]
    for start in range(0, height, _STRIP):
        part = strip[: height - start]
        part[:] = values[start : start + _STRIP]
        mirror[:, start : start + _STRIP] = part.T
    return mirror
