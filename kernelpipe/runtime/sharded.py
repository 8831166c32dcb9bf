"""A fit's large products and its class pairs, shared among Dask workers that hold the rows."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.operator import KernelOperator, Product, Wrapper
from kernelpipe.runtime.retrying import results_of

if TYPE_CHECKING:
    from distributed import Client, Future

# Nanoseconds of work that repay a round trip, which takes some 40 ms.
WORTH_SENDING = 5e8
# Shards for each of the workers' threads. More even out the load, and each carries the columns.
SHARDS_PER_THREAD = 2


class _Rows:
    """What a worker is sent. It builds its operator once, in the first task that needs it."""

    def __init__(self, recipe: Callable[[], KernelOperator]) -> None:
        self.recipe = recipe

    @cached_property
    def operator(self) -> KernelOperator:
        return self.recipe()

    def __getstate__(self) -> dict[str, Any]:
        return {"recipe": self.recipe}


def _work(rows: _Rows, function: Callable[..., Any], job: tuple) -> tuple[Any, int]:
    """function(operator, *job), and the kernel entries that it computed."""
    operator = rows.operator.counted_apart()
    with threads.using(1):
        return function(operator, *job), operator.tally.computed


def product(operator: KernelOperator, *arguments: Any) -> Product:
    return operator.product(*arguments)


class ShardedKernel(Wrapper):
    """An operator whose large products run on a cluster. The rows go there when first needed."""

    def __init__(self, inner: KernelOperator, client: "Client") -> None:
        super().__init__(inner)
        self.client = client
        self.operator: KernelOperator = self
        self.sent: Future | None = None

    def repays(self, nanoseconds: float) -> bool:
        return nanoseconds > WORTH_SENDING

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if not self.repays(self.cost * dtype.itemsize / 4 * len(rows) * len(columns)):
            return self.inner.product(rows, columns, coefficients, dtype, allowance)
        count = SHARDS_PER_THREAD * max(1, sum(self.client.nthreads().values()))
        jobs = [
            (shard, columns, coefficients, dtype, allowance)
            for shard in np.array_split(rows, count)
        ]
        found = dict(self.map(product, jobs))
        return Product(*map(np.concatenate, zip(*(found[n] for n in range(count)), strict=True)))

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        def submit(left: list[int], again: bool) -> list["Future"]:
            if again or self.sent is None:
                self.sent = self._send()
            name = f"{function.__name__.replace('_', '-')}-{uuid.uuid4().hex}"
            return [
                self.client.submit(_work, self.sent, function, _Job(jobs[n]), key=(name, n))
                for n in left
            ]

        with closing(results_of(self.client, range(len(jobs)), submit)) as results:
            for number, (result, computed) in results:
                self.tally.add(computed)
                yield number, result

    def _send(self) -> "Future":
        try:
            return self.client.scatter([_Rows(self.recipe)], hash=False)[0]
        except TypeError as error:
            raise InputError(
                "The kernel function cannot be pickled, so workers cannot run it. "
                "Define it at the top of a module, or fit without a cluster."
            ) from error


class _Job(tuple):
    """Arguments that Dask passes on untouched, where it would search a plain tuple for tasks."""


@contextmanager
def spread_over(
    client: "Client | None", operator: KernelOperator
) -> Iterator[ShardedKernel | None]:
    """The operator on the client's workers, for as long as the block lasts. None without one."""
    if client is None:
        yield None
        return
    sharded = ShardedKernel(operator, client)
    try:
        yield sharded
    finally:
        if sharded.sent is not None:
            sharded.sent.release()
