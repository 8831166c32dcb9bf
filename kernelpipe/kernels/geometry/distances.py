"""Distances and angles between lifted rows, a tile at a time, from the kernel's values alone.

The plain formulas cancel for near rows, so those pairs are recomputed by paired.py.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, as_dense
from kernelpipe.kernels.geometry import paired
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.tiles.panels import mirror
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT64, UNIT
from kernelpipe.limits import available_memory

# A tile's side, and the values of paired rows that are gathered at a time. Both suit the cache.
SIDE, GATHERED = 384, 1 << 15
# A pair is recomputed if cancellation leaves less than CANCELLED of its terms, or if the result
# may have a relative error above ACCURACY.
CANCELLED, ACCURACY = 1e-4, 1e-9
# Rounding, even in float32, cannot make a square more negative than this share of its terms.
IMPOSSIBLE = 1e-5

type _Formula = Callable[[Kernel, np.ndarray, np.ndarray], np.ndarray]


class Measured(NamedTuple):
    values: np.ndarray
    # Pairs whose kernel values fit no two vectors. They are given the nearest value that does.
    impossible: int


class _KernelValues(NamedTuple):
    """k(x, y), k(x, x) as a column and k(y, y) as a row."""

    xy: np.ndarray
    xx: np.ndarray
    yy: np.ndarray
    # Below this share of its terms, a difference is doubtful.
    threshold: float
    # Given a formula from paired.py, the squares and a mask, it recomputes the masked squares.
    recompute: Callable[[_Formula, np.ndarray, np.ndarray], None]


def distances(tile: _KernelValues) -> Measured:
    squares, terms = tile.xx + tile.yy - 2 * tile.xy, np.abs(tile.xx) + np.abs(tile.yy)
    tile.recompute(paired.squared_distances, squares, np.abs(squares) <= tile.threshold * terms)
    impossible = int(np.count_nonzero(squares < -IMPOSSIBLE * terms))
    return Measured(np.sqrt(np.maximum(squares, 0)), impossible)


def angles(tile: _KernelValues) -> Measured:
    """A zero vector is at a right angle to any other vector, and at angle 0 to a zero vector."""
    down, across = (np.sqrt(np.where(each > 0, each, np.inf)) for each in (tile.xx, tile.yy))
    cosines = tile.xy / down / across
    cosines[(tile.xx <= 0) & (tile.yy <= 0)] = 1
    squares = 1 - cosines**2
    is_doubtful = (np.abs(squares) <= min(0.5, tile.threshold)) & (tile.xx > 0) & (tile.yy > 0)
    tile.recompute(paired.squared_sines, squares, is_doubtful)
    impossible = int(np.count_nonzero((squares < -IMPOSSIBLE) | (tile.xx < 0) | (tile.yy < 0)))
    return Measured(np.arctan2(np.sqrt(np.maximum(squares, 0)), cosines), impossible)


def measure(
    how: Callable[[_KernelValues], Measured], kernel: Kernel, X: Matrix, Y: Matrix | None
) -> Measured:
    """`distances` or `angles` in float64. Without Y they are among X, and symmetric bit for bit."""
    other = X if Y is None else Y
    _check(kernel, X, Y)
    rows, columns = np.arange(X.shape[0]), np.arange(other.shape[0])
    operator = operator_for(kernel, other)
    xx = yy = operator.diagonal(columns)
    if Y is not None:
        operator, xx = operator.against(X), operator_for(kernel, X).diagonal(rows)
    float64_error = operator.traits.worst_error * UNIT[FLOAT64] / UNIT[FLOAT32]
    threshold = max(CANCELLED, float64_error / ACCURACY)
    found = np.empty((len(rows), len(columns)))

    def fill(corner: tuple[int, int]) -> int:
        down, across = (slice(start, start + SIDE) for start in corner)

        def recompute(formula: _Formula, squares: np.ndarray, mask: np.ndarray) -> None:
            for at, x, y in _paired(X, other, corner, mask):
                if operator.traits.is_built_in:
                    squares[at] = formula(kernel, x, y)
                else:  # A user's kernel has no such formula, but identical rows are at 0.
                    squares[at] *= (x != y).any(axis=1)

        xy = operator.tile(rows[down], columns[across], FLOAT64)
        values = _KernelValues(xy, xx[down, None], yy[across], threshold, recompute)
        found[down, across], impossible = how(values)
        return impossible * (2 if Y is None and down != across else 1)

    corners = product(range(0, len(rows), SIDE), range(0, len(columns), SIDE))
    counts = threads.parallel_map(fill, [c for c in corners if Y is not None or c[0] <= c[1]])
    if Y is None:
        mirror(found, 0, len(rows))
    return Measured(found, sum(counts))


def _paired(
    X: Any, Y: Any, corner: tuple[int, int], mask: np.ndarray
) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]]:
    """Batches of the masked positions, with the two rows of each as dense float64."""
    down, across = np.divmod(np.flatnonzero(mask), mask.shape[1])
    is_sparse = sparse.issparse(X) and sparse.issparse(Y)
    width = 1 + 2 * max(X.nnz // X.shape[0], Y.nnz // Y.shape[0]) if is_sparse else X.shape[1]
    step = max(1, GATHERED * (1 + 3 * is_sparse) // width)
    for start in range(0, len(down), step):
        threads.check_cancelled()
        at = down[start : start + step], across[start : start + step]
        pair: Any = X[at[0] + corner[0]], Y[at[1] + corner[1]]
        pair = _packed(*pair) if is_sparse else pair
        x, y = (np.asarray(as_dense(m), FLOAT64) for m in pair)
        yield at, x, y


def _packed(x: sparse.csr_array, y: sparse.csr_array) -> np.ndarray:
    """x and y as dense arrays, where each pair of rows keeps only the features that either has."""
    # As the two parts of one complex matrix, they share a pattern.
    both = x.astype(np.complex128) + 1j * y.astype(np.complex128)
    counts = np.diff(both.indptr)
    packed = np.zeros((2, len(counts), counts.max()))
    packed[:, np.arange(counts.max()) < counts[:, None]] = both.data.real, both.data.imag
    return packed


def _check(kernel: Kernel, X: Matrix, Y: Matrix | None) -> None:
    if Y is not None and kernel.family.is_precomputed:
        raise InputError("A precomputed kernel needs k(x, x) too. Give one square X, and no Y.")
    if Y is not None and X.shape[1] != Y.shape[1]:
        raise InputError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}. Give them the same.")
    shape = X.shape[0], (X if Y is None else Y).shape[0]
    if (needed := 8 * shape[0] * shape[1]) > available_memory():
        raise InputError(
            f"A {shape[0]:,} × {shape[1]:,} result takes {needed / 1e9:.3g} GB, and this machine "
            f"has {available_memory() / 1e9:.3g} GB. Give fewer rows at a time."
        )
