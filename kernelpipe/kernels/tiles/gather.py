"""Moving scattered entries between matrices."""

import numpy as np

from kernelpipe.compiled import jit, jit_any_order


@jit
def gather(
    source: np.ndarray, lines: np.ndarray, places: np.ndarray, out: np.ndarray, down: np.ndarray
) -> None:
    """out[down[i], j] = source[lines[i], places[j]]"""
    for i, line in enumerate(lines):
        origin, target = source[line], out[down[i]]
        for j in range(len(places)):
            target[j] = origin[np.uint64(places[j])]


@jit
def gather_transposed(
    source: np.ndarray,
    lines: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
) -> None:
    """out[down[j], across[i]] = source[lines[i], places[j]]"""
    for first in range(0, len(lines), 64):
        for j, place in enumerate(places):
            to, at = np.uint64(down[j]), np.uint64(place)
            for i in range(np.uint64(first), np.uint64(min(first + 64, len(lines)))):
                out[to, np.uint64(across[i])] = source[np.uint64(lines[i]), at]


@jit
def scatter(tile: np.ndarray, out: np.ndarray, down: np.ndarray, across: np.ndarray) -> None:
    """out[down[i], across[j]] = tile[i, j]"""
    for i, line in enumerate(down):
        origin, target = tile[i], out[line]
        for j in range(len(across)):
            target[np.uint64(across[j])] = origin[j]


@jit
def add_lines(
    matrix: np.ndarray,
    lines: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    totals: np.ndarray,
) -> None:
    """Add lines of the matrix to totals[0] where their weight is positive, else to totals[1]."""
    for i, line in enumerate(lines):
        origin, total = matrix[line, start:stop], totals[int(weights[i] < 0), start:stop]
        weight = abs(weights[i])
        for j in range(len(total)):
            total[j] += weight * origin[j]


@jit_any_order
def weigh_lines(
    source: np.ndarray,
    lines: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """values = source[lines] @ a CSC matrix, and sizes = the same sums with no term negative."""
    for i, line in enumerate(lines):
        origin = source[line]
        for o in range(len(starts) - 1):
            value = size = 0.0
            for k in range(np.uint64(starts[o]), np.uint64(starts[o + 1])):
                term = origin[np.uint64(places[k])] * weights[k]
                value, size = value + term, size + abs(term)
            values[i, o], sizes[i, o] = value, size
