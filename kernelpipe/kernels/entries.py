"""Each kernel's formula, compiled: one row against a panel of others, never leaving registers.

A panel holds as many rows as a vector has lanes, one line per feature, after a line of norms.
Dense features enter a distance as direct differences. Sparse ones enter through

    distance(x, y) = norm(x) + norm(y) − 2 Σ overlap(xₖ, yₖ),

in which only the features that both rows have count. For a dot product, the overlap is xₖ yₖ.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.compiled import inline
from kernelpipe.kernels.formulas import KERNELS, Kernel
from kernelpipe.kernels.vector import exp2, lanes, load, splat

# The first three decay with a distance. The others are functions of a dot product.
RBF, LAPLACIAN, CHI2, LINEAR, POLY, SIGMOID, TANIMOTO = range(len(KERNELS))
LOG2_E = math.log2(math.e)
# Keeps 0 / 0 at 0.
TINY = 1e-37


class Formula(NamedTuple):
    """A Kernel, as compiled code takes it."""

    kind: int
    gamma: float
    coef0: float
    degree: int


def formula_of(kernel: Kernel) -> Formula:
    return Formula(KERNELS.index(kernel.name), kernel.gamma, kernel.coef0, kernel.degree)


class Rows(NamedTuple):
    """Rows in a working precision, with their features sorted by how common they are.

    Row i's common sparse features are at starts[2i] : starts[2i + 1], where `features` gives
    their lines in a panel. Its rare ones, which have no line, run on to starts[2i + 2].
    """

    dense: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    values: np.ndarray
    norms: np.ndarray


@inline
def norm_of(kind: int, x: float) -> float:
    return abs(x) if kind in (LAPLACIAN, CHI2) else x * x


@inline
def overlap(kind: int, x: Any, y: Any) -> Any:
    """x is a number or a vector, and y a number that is not 0."""
    if kind == LAPLACIAN:
        return max(min(x, y), y - y) if y > 0 else max(min(y - y - x, -y), y - y)
    if kind == CHI2:
        return x * (y + y) / (x + y)
    return x * y


@inline
def _overlaps(kind: int, total: Any, panels: np.ndarray, at: int, rows: Rows, row: int) -> Any:
    for k in range(np.uint64(rows.starts[2 * row]), np.uint64(rows.starts[2 * row + 1])):
        line = load(panels, at + rows.features[k] * lanes(total))
        total = total + overlap(kind, line, rows.values[k])
    return total


@inline
def _dense_terms(kind: int, total: Any, panels: np.ndarray, at: int, rows: Rows, row: int) -> Any:
    for k in range(rows.dense.shape[1]):
        x, y = load(panels, at + (k + 1) * lanes(total)), rows.dense[np.uint64(row), k]
        if kind == RBF:
            total = total + (x - y) * (x - y)
        elif kind == LAPLACIAN:
            total = total + abs(x - y)
        elif kind == CHI2:
            total = total + (x - y) / max(x + y, TINY) * (x - y)
        else:
            total = total + x * y
    return total


@inline
def _decay(kind: int, gamma: float, total: Any, panels: Any, at: int, rows: Rows, row: int) -> Any:
    total = _overlaps(kind, total, panels, at, rows, row)
    total = max(load(panels, at) + rows.norms[np.uint64(row)] - total * 2.0, 0.0)
    return exp2(_dense_terms(kind, total, panels, at, rows, row) * (-gamma * LOG2_E))


@inline
def of_dot_product(formula: Formula, dot: Any, norms: Any) -> Any:
    """The value of a kernel that does not decay. norms is |x|² + |y|²."""
    if formula.kind == LINEAR:
        return dot
    if formula.kind == TANIMOTO:
        union = norms - dot
        return 1.0 - max(union - dot, 0.0) / max(union, TINY)
    base = dot * formula.gamma + formula.coef0
    if formula.kind == SIGMOID:
        above, below = exp2(min(base, 0.0) * (2 * LOG2_E)), exp2(max(base, 0.0) * (-2 * LOG2_E))
        return (above - below) / (above + below)
    value = splat(1.0, base)
    for _ in range(formula.degree):
        value = value * base
    return value


@inline
def entries(formula: Formula, total: Any, panels: np.ndarray, at: int, rows: Rows, row: int) -> Any:
    """K(rows[row], the panel that starts at `at`). total is the overlap found by other means."""
    # Each branch names its kind, so that no choice is left inside a loop.
    if formula.kind == RBF:
        return _decay(RBF, formula.gamma, total, panels, at, rows, row)
    if formula.kind == LAPLACIAN:
        return _decay(LAPLACIAN, formula.gamma, total, panels, at, rows, row)
    if formula.kind == CHI2:
        return _decay(CHI2, formula.gamma, total, panels, at, rows, row)
    total = _overlaps(LINEAR, total, panels, at, rows, row)
    dot = _dense_terms(LINEAR, total, panels, at, rows, row)
    return of_dot_product(formula, dot, load(panels, at) + rows.norms[row])
