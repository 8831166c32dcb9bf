"""Refusing a kernel matrix that is not symmetric."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.store import Store

# The share of an entry's scale by which k(x, y) and k(y, x) may differ.
ASYMMETRY = 1e-4
# The side of an array's tiles: two of them stay in the cache while they are compared.
SIDE = 256


def check_symmetry(matrix: np.ndarray | Store) -> None:
    """Compare every entry of a square matrix with its mirror image, reading each tile once."""
    side = matrix.tile if isinstance(matrix, Store) else SIDE
    bands = np.split(np.arange(matrix.shape[0]), range(side, matrix.shape[0], side))

    def read(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if isinstance(matrix, Store):
            return matrix.pick(rows, columns)
        return matrix[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]

    def compare(rows: np.ndarray, columns: np.ndarray) -> None:
        threads.check_cancelled()
        tile = read(rows, columns)
        mirror = (tile if rows is columns else read(columns, rows)).T
        if np.array_equal(tile, mirror):
            return
        # Each entry has its own scale, or one huge row would hide the asymmetry of the others.
        scale = np.maximum(abs(tile), typical)
        excess = abs(tile - mirror) - ASYMMETRY * scale
        i, j = np.unravel_index(excess.argmax(), tile.shape)
        if excess[i, j] > 0:
            raise asymmetry_error(rows[i], columns[j], tile[i, j], mirror[i, j])

    typical = np.median(abs(read(bands[0], bands[0])).max(axis=1))
    threads.parallel_map(lambda pair: compare(*pair), list(combinations_with_replacement(bands, 2)))


def asymmetry_error(row: Any, column: Any, entry: Any, mirror: Any) -> InputError:
    return InputError(
        f"The kernel is not symmetric: rows {row} and {column} give {entry:.6g} one way round "
        f"and {mirror:.6g} the other. Use the mean of the two."
    )
