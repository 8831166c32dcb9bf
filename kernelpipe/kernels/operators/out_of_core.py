"""Operators on data too large for memory. Each call is one pass over the shards that it touches.

Passes are slow, so the solver asks for the rows that matter to be `held`, and works on those.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import (
    KernelOperator,
    LocalKernel,
    Places,
    Product,
    product_in_parts,
)
from kernelpipe.kernels.shards import locate

# Nanoseconds to read, check and lay out a stored byte.
BYTE_COST = 1.0
# The solver needs at least this many rows in memory.
LEAST_HELD = 512

# A shard's number, and ascending places in it.
type Wanted = tuple[int, np.ndarray]


class OutOfCoreKernel(KernelOperator):
    # Where each shard starts, and the bytes that it takes to read one.
    edges: np.ndarray
    shard_bytes: float

    @abstractmethod
    def held(self, rows: np.ndarray) -> LocalKernel:
        """Load these rows, and return an in-memory operator that numbers them from 0."""

    def _columns_to_send(self, columns: np.ndarray) -> Any:
        """Return what a worker needs in order to compute these columns."""
        return columns

    @abstractmethod
    def _against(self, sent_columns: Any, wanted: Sequence[Wanted]) -> Iterator[LocalKernel]:
        """For each shard, yield the operator of its wanted rows against the columns."""

    @abstractmethod
    def _at_hand(self, rows: np.ndarray, columns: np.ndarray) -> LocalKernel | None:
        """Return the operator of rows against columns if both are already loaded, or else None."""

    def for_one_task(self, tasks_at_once: int) -> Self:
        other, most = super().for_one_task(tasks_at_once), self.traits.capacity
        other.traits = self.traits._replace(capacity=max(LEAST_HELD, most // tasks_at_once))
        return other

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out

        def put(places: Places, part: np.ndarray) -> None:
            tile[places, : len(columns)] = part

        each = self.traits.cost * len(columns)
        self.in_parts("gather", _tile, rows, columns, (dtype,), each, put)
        return tile

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        total = Product(*np.zeros((2, len(rows), *coefficients.shape[1:])))
        starts = range(0, len(columns) if len(rows) else 0, self.traits.capacity)
        for part in (slice(start, start + starts.step) for start in starts):
            work = rows, columns[part], coefficients[part], dtype, allowance / len(starts)
            values, errors = product_in_parts(self, _shard_product, *work)
            total.values[:] += values
            total.errors[:] += errors
        return total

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
        nanoseconds, across = nanoseconds_each * len(rows), np.arange(len(columns))
        is_sent = self.workers is not None and self.workers.repays(nanoseconds)
        if not is_sent and (local := self._at_hand(rows, columns)):
            whole = np.arange(len(rows))
            return local.in_parts(name, task, whole, across, arguments, nanoseconds_each, put)
        shared = task, self._columns_to_send(columns), len(columns), arguments
        for places, result in self._pass(name, _on_shards, rows, nanoseconds, shared):
            put(places, result)

    def _pass(
        self,
        name: str,
        function: Callable[..., list[Any]],
        rows: np.ndarray,
        nanoseconds: float,
        shared: tuple = (),
    ) -> Iterator[tuple[Places, Any]]:
        """Yield each shard's places in `rows`, and its item of function(self, *shared, wanted)."""
        found = list(locate(self.edges, rows))
        nanoseconds += BYTE_COST * self.shard_bytes * len(found)
        workers = self.workers if self.workers and self.workers.repays(nanoseconds) else None
        # Threads take a few shards at a time, so that few results wait in memory.
        count = workers.pieces(nanoseconds) if workers else max(threads.count(), len(found) // 4)
        dealt: list[list[Any]] = [[] for _ in range(count)]
        for shard in found:
            dealt[shard[0] % count].append(shard)
        groups = list(filter(None, dealt))
        jobs = [([(number, inside) for number, _, inside in group],) for group in groups]

        def on_threads() -> Iterator[tuple[int, Any]]:
            width = 4 * threads.count()
            for start in range(0, len(jobs), width):
                some = jobs[start : start + width]
                done = threads.parallel_map(lambda job: function(self, *shared, *job), some)
                yield from enumerate(done, start)

        for job, results in workers.map(name, function, jobs, shared) if workers else on_threads():
            yield from zip((places for _, places, _ in groups[job]), results, strict=True)


def places_among(held: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """Where the rows are in the sorted array `held`, if they all are."""
    if not len(held) or len(rows) > 2 * len(held):
        return None
    places = np.minimum(np.searchsorted(held, rows), len(held) - 1)
    return places if np.array_equal(held[places], rows) else None


def _on_shards(
    kernel: OutOfCoreKernel,
    task: Callable[..., Any],
    sent_columns: Any,
    width: int,
    arguments: tuple,
    wanted: Sequence[Wanted],
) -> list[Any]:
    return [
        task(local, np.arange(local.size), np.arange(width), *arguments)
        for local in kernel._against(sent_columns, wanted)
    ]


def _tile(local: LocalKernel, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return local.tile(rows, columns, dtype)


def _shard_product(
    local: LocalKernel,
    rows: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray | sparse.csr_array,
    dtype: np.dtype,
    allowance: float,
) -> Product:
    """Compute one shard's product, in the precision and the order that suit its rows."""
    dtype, order = np.promote_types(dtype, local.traits.precision), local.neighbour_order(rows)
    if order is None:
        return local.product(rows, columns, coefficients, dtype, allowance)
    found = local.product(order, columns, coefficients, dtype, allowance)
    back = np.argsort(order)
    return Product(found.values[back], found.errors[back])
