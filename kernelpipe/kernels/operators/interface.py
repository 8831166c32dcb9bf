"""The kernel operator, through which the solver and the model reach the rows."""

import copy
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.tiles.blocks import Block, Space, filled_block
from kernelpipe.kernels.tiles.spans import spans

type Places = slice | np.ndarray

# A product of fewer estimated nanoseconds is too short for any cluster to share.
SHORTEST_TIMED = 1e7
# The side of the tiles in a two-way product, which then stay in the CPU cache.
TWO_WAY_SIDE = 512


class Timing(NamedTuple):
    """A product's estimated nanoseconds on one thread, the seconds that it took, and its shape."""

    nanoseconds: float
    seconds: float
    rows: int
    columns: int


@dataclass
class EntryCount:
    """How many kernel entries an operator has computed, and how many it has read from a store."""

    computed: int = 0
    read: int = 0
    # The long products that were timed, which are the work that a cluster could share.
    timings: list[Timing] = field(default_factory=list)
    _lock = threads.process_lock()

    def add(self, computed: int = 0, read: int = 0) -> None:
        with self._lock:
            self.computed += int(computed)
            self.read += int(read)

    @contextmanager
    def timing(self, nanoseconds: float, rows: int, columns: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if nanoseconds > SHORTEST_TIMED:
            self.timings.append(Timing(nanoseconds, time.perf_counter() - began, rows, columns))


class Traits(NamedTuple):
    """The facts about an operator that callers base their choices on."""

    # The working precision, and roughly the nanoseconds that an entry takes in it.
    precision: np.dtype
    cost: float
    # An entry costs much the same in float64.
    float64_is_free: bool = False
    # Every entry computed in float32 is accurate to FLOAT32_BOUND.
    is_sure_in_float32: bool = False
    # A bound on the relative error of a built-in kernel's float32 entries.
    worst_error: float = 0.0
    # The formula is kernelpipe's. A user's function or matrix may change between processes.
    is_built_in: bool = False
    # Entries are looked up in an array or a Gram store, and never computed.
    is_precomputed: bool = False
    # A column is cached when first used, and is cheap from then on.
    keeps_columns: bool = False
    # Large products go through an explicit feature map. The note tells the user why, or why not.
    is_lifted: bool = False
    route_note: str = ""
    # One-way products take the quicker route for 0/1 features, which two-way ones cannot.
    is_binary: bool = False
    # The most rows that can be in memory at once.
    capacity: int = sys.maxsize


class Product(NamedTuple):
    values: np.ndarray
    # A bound on each value's absolute error.
    errors: np.ndarray


class Workers(Protocol):
    """Other processes, each with its own copy of the operator."""

    @property
    def threads_each(self) -> int: ...

    def repays(self, nanoseconds: float) -> bool:
        """Whether this much work is worth a round trip."""

    def pieces(self, nanoseconds: float) -> int:
        """How many tasks to split this much work into."""

    def map(
        self, name: str, function: Callable[..., Any], jobs: Sequence[tuple], shared: tuple = ()
    ) -> Iterator[tuple[int, Any]]:
        """Yield each job's number and function(operator, *shared, *job), as the jobs finish."""


class KernelOperator(ABC):
    """K(X, Y), addressed by arrays of row indices. In training, X and Y are the same rows.

    An operator defines `tile`, `product` and `diagonal`. The other methods have working defaults,
    which it overrides only to go faster.
    """

    # The number of rows in X.
    size: int
    traits: Traits
    entry_count: EntryCount
    workers: Workers | None = None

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

        Entries are computed in dtype. Terms that sum to less than `allowance` may be left out.
        """

    @abstractmethod
    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """K(x, x) for each of the rows."""

    @property
    def in_memory(self) -> LocalKernel | None:
        """This operator if all its rows are in this process's memory, and otherwise None."""
        return None

    def nanoseconds(self, rows: int, columns: int, dtype: np.dtype, outputs: int = 0) -> float:
        """Estimate a product's time. `outputs` counts the columns of sparse coefficients."""
        return self.traits.cost * dtype.itemsize / self.traits.precision.itemsize * rows * columns

    def timed_product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        """`product`, noted in the entry count's timings."""
        shape = len(rows), len(columns)
        if shape[0] * shape[1] * self.traits.cost < SHORTEST_TIMED:
            return self.product(rows, columns, coefficients, dtype, allowance)
        with self.entry_count.timing(self.nanoseconds(*shape, dtype), *shape):
            return self.product(rows, columns, coefficients, dtype, allowance)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        """K(X[rows], X[rows]), in `space`. The `likely` rows are worth computing at once."""
        return filled_block(self.tile(rows, rows, dtype, space.matrix(len(rows), dtype)))

    def neighbour_order(self, rows: np.ndarray, always: bool = False) -> np.ndarray | None:
        """Sort the rows so that neighbours are adjacent, or return None if that would be costly.

        Unless `always`, also return None if the order would not let products skip far entries.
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
        """Run task(operator, some rows, columns, *arguments) on every part of the rows.

        `put` gets each part's places in `rows` and its result. `name` labels tasks on a cluster.
        """

        def run(span: slice) -> None:
            threads.check_cancelled()
            put(span, task(self, rows[span], columns, *arguments))

        threads.parallel_map(run, spans(len(rows), nanoseconds_each, 4096))

    def for_one_task(self, tasks_at_once: int) -> Self:
        """Return a copy with its own entry count, for one of a worker's concurrent tasks."""
        other = copy.copy(self)
        other.entry_count = EntryCount()
        return other


class LocalKernel(KernelOperator):
    """An operator whose rows are all in this process's memory."""

    @property
    def in_memory(self) -> Self:
        return self

    @abstractmethod
    def product_from_sums(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        """Add error bounds to a product that the caller summed in float64 from `tile`'s entries.

        `totals` holds the products with the two rows of `signed_parts(coefficients)`.
        """

    def two_way_product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        row_coefficients: np.ndarray,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> tuple[Product, Product]:
        """K @ coefficients and Kᵀ @ row_coefficients, from one evaluation of K(rows, columns).

        X and Y must be the same rows. It is quickest if rows whose coefficient is 0 come together.
        """
        signed, row_signed = signed_parts(coefficients), signed_parts(row_coefficients)
        totals = np.zeros((2, len(rows)))

        def multiply(span: slice) -> np.ndarray:
            sums = np.zeros((2, len(columns)))
            for left in range(0, len(columns), TWO_WAY_SIDE):
                part = slice(left, left + TWO_WAY_SIDE)
                tile = self.tile(rows[span], columns[part], dtype)
                totals[:, span] += signed[:, part] @ tile.T
                sums[:, part] = row_signed[:, span] @ tile
            return sums

        parts = spans(len(rows), self.traits.cost * len(columns), TWO_WAY_SIDE)
        sums = np.sum(threads.parallel_map(multiply, parts), axis=0)
        return (
            self.product_from_sums(rows, columns, coefficients, totals, dtype),
            self.product_from_sums(columns, rows, row_coefficients, sums, dtype),
        )

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        """Bound the error of each row's float64 entries, whether taken as K(x, y) or K(y, x)."""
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
    """Assemble a product from the task's result on each part of the rows."""
    found = Product(*np.empty((2, len(rows), *coefficients.shape[1:])))

    def put(places: Places, part: Product) -> None:
        found.values[places], found.errors[places] = part

    # It is mostly the certificate that asks for more than the working precision.
    name = "refine-product" if dtype == operator.traits.precision else "certificate"
    each = operator.nanoseconds(len(rows), len(columns), dtype) / max(1, len(rows))
    operator.in_parts(name, task, rows, columns, (coefficients, dtype, allowance), each, put)
    return found


def signed_parts(coefficients: np.ndarray) -> np.ndarray:
    """Stack the positive coefficients above the magnitudes of the negative ones."""
    return np.stack([np.maximum(coefficients, 0), np.maximum(-coefficients, 0)])
