"""The operator that suits the rows, the memory and the cluster at hand."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

lazy from distributed import Client

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.distributed import DistributedKernel
from kernelpipe.kernels.operators.factory import check_square, operator_for
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import KernelOperator, LocalKernel
from kernelpipe.kernels.operators.lifted import Route
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.operators.streamed import StreamedKernel
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.kernels.store import Store
from kernelpipe.runtime.memory import ROWS_SHARE
from kernelpipe.runtime.workers import DaskWorkers
from kernelpipe.storage.dataset import StoredShards


@contextmanager
def placed(
    kernel: Kernel,
    X: AnyRows | Store,
    memory: int,
    client: Client | None,
    beside: Callable[[LocalKernel], LocalKernel] | None = None,
    route: Route = None,
    max_time: float | None = None,
) -> Iterator[KernelOperator]:
    """The operator for K(X, X), with its large work on the client's workers if there are any.

    A dataset's rows are held whole where they fit `memory`, and then `beside` may wrap them.
    """
    operator: LocalKernel | StreamedKernel | PrecomputedKernel
    if isinstance(X, Store):
        check_square(X)
        operator = PrecomputedKernel(X, memory)
    elif isinstance(X, StoredShards) and X.nbytes > ROWS_SHARE * memory:
        operator = StreamedKernel(kernel, X, memory)
    else:
        operator = _on_all(kernel, X, route)
        if isinstance(X, StoredShards):
            operator.recipe = partial(
                _on_all, kernel, X, route
            )  # Workers read the rows themselves.
        operator = beside(operator) if beside else operator
    # Sending an array of entries would take longer than any work on it.
    if client is None or isinstance(operator, ArrayKernel):
        yield operator
        return
    with closing(DaskWorkers(client, operator, max_time)) as workers:
        spread = DistributedKernel(operator) if isinstance(operator, LocalKernel) else operator
        spread.workers = workers
        yield spread


def _on_all(kernel: Kernel, X: AnyRows, route: Route) -> LocalKernel:
    return operator_for(kernel, X.whole() if isinstance(X, Shards) else X, route)
