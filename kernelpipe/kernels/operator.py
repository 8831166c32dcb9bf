"""The kernel operator: all that the solver and the model know of the rows."""

import copy
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.compiled import aligned
from kernelpipe.kernels.entries import Formula, Rows
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.overlaps import padded

# Nanoseconds of work that a thread is given at a time.
SHORTEST_SPAN, LONGEST_SPAN = 4e5, 1e8

Places: TypeAlias = slice | np.ndarray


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


class Space(threading.local):
    """Memory that each thread uses for one block after another, since fresh pages are slow."""

    def __init__(self, memory: int) -> None:
        # Bytes for a block, and as many again for kept columns.
        self.memory = memory
        self.held: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple:
        return Space, (self.memory,)

    def flat(self, purpose: str, count: int, dtype: np.dtype) -> np.ndarray:
        size = count * dtype.itemsize
        if purpose not in self.held or len(self.held[purpose]) < size:
            self.held.pop(purpose, None)
            # Pages that are never touched cost nothing, so it is made with room to grow.
            self.held[purpose] = aligned(1, max(size, min(4 * size, self.memory // 2)), np.uint8)[0]
        return self.held[purpose][:size].view(dtype)

    def matrix(
        self, size: int, dtype: np.dtype, purpose: str = "block", lines: int | None = None
    ) -> np.ndarray:
        """A square matrix, or its first lines, with each padded for the vector code."""
        width = padded(size, dtype)
        return self.flat(purpose, (lines or size) * width, dtype).reshape(-1, width)


class Workers(Protocol):
    """Other processes, each with an operator made by the same recipe."""

    @property
    def threads_each(self) -> int: ...

    def repays(self, nanoseconds: float) -> bool:
        """Whether so much work is worth a round trip."""

    def pieces(self, nanoseconds: float) -> int:
        """How many tasks to make of it."""

    def map(
        self, name: str, function: Callable[..., Any], jobs: Sequence[tuple], shared: tuple = ()
    ) -> Iterator[tuple[int, Any]]:
        """Each job's number with function(operator, *shared, *job), as they finish."""


class KernelOperator(ABC):
    """K(X, Y), addressed by arrays of row indices. In training, X and Y are the same rows."""

    # The rows in X.
    size: int
    # The precision that suits everyday work, and roughly the nanoseconds an entry takes in it.
    precision: np.dtype
    cost: float
    # Whether an entry costs much the same in float64.
    wide_is_free: bool
    # Whether a column is costly at first, and cheap once it has been used.
    keeps_columns = False
    # Whether its entries are sure to be what they were in an earlier process. A user's may not be.
    is_fixed = False
    # Whether its large products go through an explicit lift; and, if they might, why or why not.
    is_lifted, route = False, ""
    tally: Tally
    workers: Workers | None = None
    # Builds this operator anew, in another process.
    recipe: Callable[[], "KernelOperator"]

    @abstractmethod
    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        """K(X[rows], Y[columns]), in a new array or in the top left of `out`."""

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

    def nanoseconds(self, rows: int, columns: int, dtype: np.dtype, outputs: int = 0) -> float:
        """Roughly what a product takes. `outputs` counts the columns of sparse coefficients."""
        return self.cost * dtype.itemsize / self.precision.itemsize * rows * columns

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        """K(X[rows], X[rows]), in `space`. Of those rows, the `likely` ones will be needed."""
        return filled_block(self.tile(rows, rows, dtype, space.matrix(len(rows), dtype)))

    @abstractmethod
    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """K(x, x) for each of the rows."""

    def near_order(self, rows: np.ndarray) -> np.ndarray | None:
        """The rows with neighbours side by side, or None where nearness does not matter."""
        return None

    def first_twins(self, groups: np.ndarray) -> np.ndarray:
        """For each row, the first that is known to have the same values and the same group."""
        return np.arange(self.size)

    def in_parts(
        self,
        name: str,
        task: Callable[..., Any],
        rows: np.ndarray,
        columns: np.ndarray,
        arguments: tuple,
        nanoseconds_each: float,
        put: Callable[[Places, Any], None],
    ) -> None:
        """Run task(operator, some rows, columns, *arguments) where the rows are, for all of them.

        Each result goes to put, with the places of its rows. Tasks on a cluster get the name.
        """

        def run(span: slice) -> None:
            threads.check_cancelled()
            put(span, task(self, rows[span], columns, *arguments))

        threads.parallel_map(run, spans(len(rows), nanoseconds_each, 4096))

    def for_one_task(self, threads_beside: int) -> Self:
        """The same operator with a tally of its own, in a process that runs so many tasks."""
        other = copy.copy(self)
        other.tally = Tally()
        return other


class LocalKernel(KernelOperator):
    """An operator whose rows are all in this process's memory."""

    @abstractmethod
    def settled(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        """A product summed elsewhere, in float64, from this operator's tiles.

        `totals` has a line for the positive coefficients, and one for the negative ones' sizes.
        """

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        """For each row, how far any of its float64 entries may be from the kernel's own."""
        return np.zeros(len(rows))

    @abstractmethod
    def against(self, X: Matrix) -> "LocalKernel":
        """The operator for K(X, Y), with other rows X."""


class Wrapper(LocalKernel):
    """An operator that leaves to another whatever it does not do itself."""

    def __init__(self, inner: LocalKernel) -> None:
        self.inner, self.recipe, self.tally = inner, inner.recipe, inner.tally
        self.size, self.precision = inner.size, inner.precision
        self.cost, self.wide_is_free = inner.cost, inner.wide_is_free
        self.is_fixed, self.is_lifted, self.route = inner.is_fixed, inner.is_lifted, inner.route

    def nanoseconds(self, *arguments: Any, **named: Any) -> float:
        return self.inner.nanoseconds(*arguments, **named)

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        return self.inner.tile(rows, columns, dtype, out)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        return self.inner.block(rows, dtype, space, likely)

    def product(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.product(*arguments, **named)

    def settled(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.settled(*arguments, **named)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.diagonal(rows)

    def near_order(self, rows: np.ndarray) -> np.ndarray | None:
        return self.inner.near_order(rows)

    def first_twins(self, groups: np.ndarray) -> np.ndarray:
        return self.inner.first_twins(groups)

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.entry_error(rows)

    def against(self, X: Matrix) -> LocalKernel:
        return self.inner.against(X)


def product_in_parts(
    operator: KernelOperator,
    task: Callable[..., Product],
    rows: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray | sparse.csr_array,
    dtype: np.dtype,
    allowance: float,
) -> Product:
    """A product, put together from the task's for each part of the rows."""
    found = Product(*np.empty((2, len(rows), *coefficients.shape[1:])))

    def put(places: Places, part: Product) -> None:
        found.values[places], found.errors[places] = part

    # Only the certificate asks for more than the working precision, or a fit that float32 failed.
    name = "refine-product" if dtype == operator.precision else "certificate"
    each = operator.nanoseconds(len(rows), len(columns), dtype) / max(1, len(rows))
    operator.in_parts(name, task, rows, columns, (coefficients, dtype, allowance), each, put)
    return found


def signed_parts(coefficients: np.ndarray) -> np.ndarray:
    """The two lines of weights that give the totals for `settled`."""
    return np.stack([np.maximum(coefficients, 0), np.maximum(-coefficients, 0)])


def filled_block(matrix: np.ndarray) -> Block:
    """A Block around a matrix that is already computed, and padded to whole lines."""
    size, empty = len(matrix), np.empty((0, 0), matrix.dtype)
    matrix[:, size:] = 0
    diagonal = np.zeros(matrix.shape[1], matrix.dtype)
    diagonal[:size] = matrix.diagonal()
    none = np.empty(0, matrix.dtype)
    rows = Rows(empty, np.empty(0, np.int64), np.empty(0, np.uint32), none, none, False)
    return Block(matrix, np.arange(size + 1), diagonal, Formula(0, 0.0, 0.0, 0), 1, empty, rows)


def spans(size: int, nanoseconds_each: float, most: int, pieces_each: int = 4) -> list[slice]:
    """Rows in runs of whole panels, for the threads to share."""
    count, nanoseconds_each = threads.idle() + 1, max(nanoseconds_each, 1e-3)
    # Several per thread even out the load; but none so short that handing it over costs more,
    # nor so long that Ctrl-C has to wait.
    length = max(
        size / (pieces_each * count) if count > 1 else size, SHORTEST_SPAN / nanoseconds_each
    )
    length = min(length, LONGEST_SPAN / nanoseconds_each, most)
    pieces = max(1, math.ceil(size / max(length, 64)))
    pieces += -pieces % count if pieces > 1 else 0
    step = max(1, math.ceil(size / pieces / 64)) * 64
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]
