"""Moving scattered entries between matrices."""

import numpy as np

from kernelpipe.compiled import jit, jit_any_order


@jit
def gather(
    source: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, down: np.ndarray
) -> None:
    """out[down[i], j] = source[rows[i], columns[j]]"""
    for i, row in enumerate(rows):
        origin, target = source[row], out[down[i]]
        for j in range(len(columns)):
            target[j] = origin[np.uint64(columns[j])]


@jit
def gather_transposed(
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
) -> None:
    """out[down[j], across[i]] = source[rows[i], columns[j]]"""
    for first in range(0, len(rows), 64):
        for j, column in enumerate(columns):
            to, at = np.uint64(down[j]), np.uint64(column)
            for i in range(np.uint64(first), np.uint64(min(first + 64, len(rows)))):
                out[to, np.uint64(across[i])] = source[np.uint64(rows[i]), at]


@jit
def scatter(tile: np.ndarray, out: np.ndarray, down: np.ndarray, across: np.ndarray) -> None:
    """out[down[i], across[j]] = tile[i, j]"""
    for i, row in enumerate(down):
        origin, target = tile[i], out[row]
        for j in range(len(across)):
            target[np.uint64(across[j])] = origin[j]


@jit
def add_rows(
    matrix: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    totals: np.ndarray,
) -> None:
    """Add |weight| × each row to totals[0] if its weight is positive, and else to totals[1]."""
    for i, row in enumerate(rows):
        origin, total = matrix[row, start:stop], totals[int(weights[i] < 0), start:stop]
        weight = abs(weights[i])
        for j in range(len(total)):
            total[j] += weight * origin[j]


@jit_any_order
def multiply_rows(
    source: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """values = source[rows] @ a CSC matrix, and sizes = the same sums of absolute terms."""
    for i, row in enumerate(rows):
        origin = source[row]
        for o in range(len(starts) - 1):
            value = size = 0.0
            for k in range(np.uint64(starts[o]), np.uint64(starts[o + 1])):
                term = origin[np.uint64(columns[k])] * weights[k]
                value, size = value + term, size + abs(term)
            values[i, o], sizes[i, o] = value, size
