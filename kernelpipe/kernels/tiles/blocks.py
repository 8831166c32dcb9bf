"""A block's kernel matrix as compiled code takes it, and the memory that holds it."""

import threading
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import aligned
from kernelpipe.kernels.tiles.entries import Formula, Rows
from kernelpipe.kernels.tiles.overlaps import padded


class Block(NamedTuple):
    """The kernel matrix of a block's rows, which the solver may fill in as it needs them.

    Row i is matrix[slots[i]], padded to whole lines. If slots[i] < 0, it is yet to be computed from
    the panels, into the next free row of the matrix. slots[-1] counts the rows in use.
    """

    matrix: np.ndarray
    slots: np.ndarray
    diagonal: np.ndarray
    formula: Formula
    lines: int
    panels: np.ndarray
    rows: Rows


class Space(threading.local):
    """Buffers that each thread reuses from block to block, because fresh pages are slow."""

    def __init__(self, memory: int) -> None:
        # Bytes for a block, and as many again for cached columns.
        self.memory = memory
        self.held: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple:
        return Space, (self.memory,)

    def flat(self, purpose: str, count: int, dtype: np.dtype) -> np.ndarray:
        size = count * dtype.itemsize
        if purpose not in self.held or len(self.held[purpose]) < size:
            self.held.pop(purpose, None)
            # Pages that are never touched cost nothing, so the buffer has room to grow.
            self.held[purpose] = aligned(1, max(size, min(4 * size, self.memory // 2)), np.uint8)[0]
        return self.held[purpose][:size].view(dtype)

    def matrix(
        self, size: int, dtype: np.dtype, purpose: str = "block", rows: int | None = None
    ) -> np.ndarray:
        """A square matrix, or only its first `rows`, with each row padded to whole lines."""
        width = padded(size, dtype)
        return self.flat(purpose, (rows or size) * width, dtype).reshape(-1, width)


def filled_block(matrix: np.ndarray) -> Block:
    """A Block around a matrix that is already computed, and padded to whole lines."""
    size, empty = len(matrix), np.empty((0, 0), matrix.dtype)
    matrix[:, size:] = 0
    diagonal = np.zeros(matrix.shape[1], matrix.dtype)
    diagonal[:size] = matrix.diagonal()
    none = np.empty(0, matrix.dtype)
    rows = Rows(empty, np.empty(0, np.int64), np.empty(0, np.uint32), none, none, False)
    return Block(matrix, np.arange(size + 1), diagonal, Formula(0, 0, 0.0, 0.0, 0), 1, empty, rows)
