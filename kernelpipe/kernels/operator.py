"""The kernel operator: all that the solver and the model know of the rows."""

import copy
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.entries import Formula, Rows
from kernelpipe.kernels.formulas import Matrix

# Nanoseconds of work that a thread is given at a time.
SHORTEST_SPAN, LONGEST_SPAN = 4e5, 1e8


@dataclass
class Tally:
    """How many kernel entries an operator has computed, and how many it has read from a store."""

    computed: int = 0
    read: int = 0
    _lock = threading.Lock()

    def add(self, computed: int = 0, read: int = 0) -> None:
        with self._lock:
            self.computed += int(computed)
            self.read += int(read)


class Product(NamedTuple):
    values: np.ndarray
    # No value is further than this from the true one.
    errors: np.ndarray


class Block(NamedTuple):
    """The kernel among a block's rows, as compiled code takes it.

    Row i is matrix[slots[i]], padded to whole lines. Where slots[i] < 0, it is yet to be computed
    from the panels, into the next free row of the matrix: slots[-1] counts the rows in use.
    """

    matrix: np.ndarray
    slots: np.ndarray
    diagonal: np.ndarray
    formula: Formula
    lines: int
    panels: np.ndarray
    rows: Rows


class KernelOperator(ABC):
    """K(X, Y), addressed by arrays of row indices. In training, X and Y are the same rows."""

    # The rows in X.
    size: int
    # The precision that suits everyday work, and roughly the nanoseconds an entry takes in it.
    precision: np.dtype
    cost: float
    tally: Tally
    # Builds this operator anew, in another process.
    recipe: Callable[[], "KernelOperator"]

    @abstractmethod
    def tile(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """K(X[rows], Y[columns])."""

    @abstractmethod
    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        """K(X[rows], Y[columns]) @ coefficients, a vector or a sparse matrix, in float64.

        Entries are worked out in dtype. Those that sum to less than `allowance` may be left out.
        """

    @abstractmethod
    def block(self, rows: np.ndarray, dtype: np.dtype) -> Block:
        """K(X[rows], X[rows])."""

    @abstractmethod
    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """K(x, x) for each of the rows."""

    @abstractmethod
    def near_order(self) -> np.ndarray | None:
        """The rows with neighbours side by side, or None where nearness does not matter."""

    @abstractmethod
    def against(self, X: Matrix) -> "KernelOperator":
        """The operator for K(X, Y), with other rows X."""

    def counted_apart(self) -> Self:
        """The same operator with a tally of its own."""
        other = copy.copy(self)
        other.tally = Tally()
        return other


class Wrapper(KernelOperator):
    """An operator that leaves to another whatever it does not do itself."""

    def __init__(self, inner: KernelOperator) -> None:
        self.inner, self.size, self.tally, self.recipe = inner, inner.size, inner.tally, inner.recipe
        self.precision, self.cost = inner.precision, inner.cost

    def tile(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return self.inner.tile(rows, columns, dtype)

    def block(self, rows: np.ndarray, dtype: np.dtype) -> Block:
        return self.inner.block(rows, dtype)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.diagonal(rows)

    def near_order(self) -> np.ndarray | None:
        return self.inner.near_order()

    def against(self, X: Matrix) -> KernelOperator:
        return self.inner.against(X)


def filled_block(matrix: np.ndarray) -> Block:
    """A Block around a matrix that is already computed, and padded to whole lines."""
    size, empty = len(matrix), np.empty((0, 0), matrix.dtype)
    matrix[:, size:] = 0
    diagonal = np.zeros(matrix.shape[1], matrix.dtype)
    diagonal[:size] = matrix.diagonal()
    none = np.empty(0, matrix.dtype)
    rows = Rows(empty, np.empty(0, np.int64), np.empty(0, np.uint32), none, none)
    return Block(matrix, np.arange(size + 1), diagonal, Formula(0, 0.0, 0.0, 0), 1, empty, rows)


def spans(size: int, nanoseconds_each: float, most: int) -> list[slice]:
    """Rows in runs of whole panels, for the threads to share."""
    count = threads.count()
    # Several per thread even out the load; but none so short that handing it over costs more,
    # nor so long that Ctrl-C has to wait.
    length = max(size / (4 * count) if count > 1 else size, SHORTEST_SPAN / nanoseconds_each)
    length = min(length, LONGEST_SPAN / nanoseconds_each, most)
    pieces = max(1, math.ceil(size / max(length, 64)))
    step = max(1, math.ceil(size / pieces / 64)) * 64
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]
