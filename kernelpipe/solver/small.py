"""Many two-class problems, each one small block, solved and certified in one compiled loop.

Their entries are in float64, so that the block that was solved also gives the certificate.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inner, jit
from kernelpipe.kernels.tiles.blocks import Block
from kernelpipe.kernels.tiles.rounding import FLOAT64, UNIT
from kernelpipe.kernels.tiles.vector import LINE_BYTES
from kernelpipe.solver import smo
from kernelpipe.solver.certificate import gap_bound
from kernelpipe.solver.problem import DualPoint, check_kkt

# Steps for each variable, after which a problem is left to the full solver.
STEPS = 300
ROUNDING = UNIT[FLOAT64]


class Classes(NamedTuple):
    """Class c has the variables edges[c] to edges[c + 1]. Its own tile starts at corners[c]."""

    edges: np.ndarray
    bounds: np.ndarray
    # For each variable, a bound on the error of its kernel entries.
    errors: np.ndarray
    corners: np.ndarray
    tiles: np.ndarray


class Solved(NamedTuple):
    """Problem p has the nonzero coefficients values[ends[p] : ends[p + 1]], at those places."""

    ends: np.ndarray
    places: np.ndarray
    values: np.ndarray
    # A row for each problem: its intercept, its objective, and a bound on its gap.
    numbers: np.ndarray


@jit
def solve_against(
    classes: Classes,
    first: int,
    start: int,
    count: int,
    across: np.ndarray,
    room: Block,
    target: float,
) -> Solved:
    """Solve class `first` against each of `count` classes from `start` on.

    `across` is the tile between it and them. `room` is a block with space for any of the pairs.
    """
    edges, own = classes.edges, np.arange(classes.edges[first], classes.edges[first + 1])
    most = count * len(own) + across.shape[1]
    ends, numbers = np.zeros(count + 1, np.int64), np.empty((count, 3))
    places, values = np.empty(most, np.int64), np.empty(most)
    spare = np.empty(room.matrix.size)
    for at, second in enumerate(range(start, start + count)):
        size = len(own) + edges[second + 1] - edges[second]
        rows, sign = np.empty(size, np.int64), np.empty(size)
        point = DualPoint(rows, np.zeros(size), np.zeros(size), np.zeros(size), np.empty(size), 0.0)
        for i in range(size):
            if i < len(own):
                rows[i], sign[i] = own[i], 1.0
                point.upper[i] = classes.bounds[rows[i]]
            else:
                rows[i], sign[i] = edges[second] + i - len(own), -1.0
                point.lower[i] = -classes.bounds[rows[i]]
            point.residual[i] = sign[i]
        width = size + -size % (LINE_BYTES // 8)
        matrix = room.matrix.reshape(-1)[: size * width].reshape(size, width)
        block = Block(matrix, room.slots, room.diagonal, room.formula, 1, room.panels, room.rows)
        _assemble(classes, first, second, across, edges[second] - edges[start], block)
        smo.optimise(block, point, target, STEPS * size, spare)
        errors, objective, end = _recomputed(point, sign, matrix, classes.errors), 0.0, ends[at]
        for i, beta in enumerate(point.beta):
            places[end], values[end] = rows[i], beta
            end += beta != 0
            objective -= beta * (sign[i] + point.residual[i]) / 2
        ends[at + 1], numbers[at, 0], numbers[at, 1] = end, check_kkt(point).intercept, objective
        numbers[at, 2] = gap_bound(point, errors)
    return Solved(ends, places, values, numbers)


@inner
def _assemble(
    classes: Classes, first: int, second: int, across: np.ndarray, left: int, block: Block
) -> None:
    matrix, cut = block.matrix, np.uint64(len(across))
    rest, start = np.uint64(len(matrix)) - cut, np.uint64(left)
    for i in range(cut):
        own = classes.tiles[classes.corners[first] + np.int64(i * cut) :]
        for j in range(cut):
            matrix[i, j] = own[j]
        for j in range(rest):
            matrix[i, cut + j] = across[i, start + j]
    for i in range(rest):
        own = classes.tiles[classes.corners[second] + np.int64(i * rest) :]
        for j in range(cut):
            matrix[cut + i, j] = across[j, start + i]
        for j in range(rest):
            matrix[cut + i, cut + j] = own[j]
    for k in range(len(matrix)):
        block.diagonal[k] = matrix[k, k]
        for pad in range(len(matrix), matrix.shape[1]):
            matrix[k, pad] = 0


@jit
def _recomputed(
    point: DualPoint, linear: np.ndarray, matrix: np.ndarray, entry_errors: np.ndarray
) -> np.ndarray:
    """Work the residuals out afresh, and return a bound on the error of each."""
    size, mass = len(linear), 0.0
    product, errors = np.zeros(size), np.zeros(size)
    for j, beta in enumerate(point.beta):
        if beta != 0:
            mass += abs(beta)
            for i in range(size):
                product[i] += beta * matrix[j, i]
                errors[i] += abs(beta * matrix[j, i])
    # An entry may have been computed as its transpose, with the other row's error.
    worst = 0.0
    for row in point.rows:
        worst = max(worst, entry_errors[row])
    for i in range(size):
        point.residual[i] = linear[i] - product[i]
        errors[i] = (size + 2) * ROUNDING * errors[i] + worst * mass
    return errors
