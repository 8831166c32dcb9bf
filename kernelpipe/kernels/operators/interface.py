"""The kernel operator: all that the solver and the model know of the rows."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.tiles.blocks import Block, Space, filled_block
from kernelpipe.kernels.tiles.spans import spans

type Places = slice | np.ndarray


@dataclass
class EntryCount:
    """How many kernel entries an operator has computed, and how many it has read from a store."""

    computed: int = 0
    read: int = 0
    _lock = threads.process_lock()

    def add(self, computed: int = 0, read: int = 0) -> None:
        with self._lock:
            self.computed += int(computed)
            self.read += int(read)


class Product(NamedTuple):
    values: np.ndarray
    # No value is further than this from the true one.
    errors: np.ndarray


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
    float64_is_free: bool
    # Whether every entry is sure to FLOAT32_BOUND when it is worked out in float32.
    is_sure_in_float32 = False
    # Whether a column is costly at first, and cheap once it has been used.
    keeps_columns = False
    # Whether its entries are sure to be what they were in an earlier process. A user's may not be.
    is_fixed = False
    # Whether its large products go through an explicit lift; and, if they might, why or why not.
    is_lifted, route = False, ""
    tally: EntryCount
    workers: Workers | None = None
    # Builds this operator anew, in another process.
    recipe: Callable[[], KernelOperator]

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

    def neighbour_order(self, rows: np.ndarray, always: bool = False) -> np.ndarray | None:
        """The rows with neighbours side by side, or None where that is costly to tell.

        Unless `always`, it is None too where the order would not let products skip far entries.
        """
        return None

    def first_duplicates(self, groups: np.ndarray) -> np.ndarray:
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
        other.tally = EntryCount()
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
        """For each row, how far its float64 entries, or their mirror images, may be off."""
        return np.zeros(len(rows))

    @abstractmethod
    def against(self, X: Matrix) -> LocalKernel:
        """The operator for K(X, Y), with other rows X."""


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
