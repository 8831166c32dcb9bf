"""Choosing the operator that suits the rows, the memory and the cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

lazy from distributed import Client

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.distributed import DistributedKernel
from kernelpipe.kernels.operators.factory import built_in_operator, check_square, operator_for
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.operators.lifted import Route
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.operators.stored import GramCache, StoredKernel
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
    cache: GramCache | None = None,
    route: Route = None,
    max_time: float | None = None,
) -> Iterator[KernelOperator]:
    """The operator for K(X, X), with its large work on the client's workers if there are any.

    If X is a Gram store, it defines the kernel. A `cache` only saves computing some entries, and
    is used only if the rows fit `memory`.
    """
    # Workers read a stored dataset themselves, and are sent any other rows.
    if isinstance(X, Shards) and not isinstance(X, StoredShards):
        X = X.whole()
    build = partial(_operator, kernel, X, memory, route)
    operator = build(cache)
    local = operator.in_memory
    # Sending an array of entries would take longer than any work on it.
    if client is None or (local and local.traits.is_precomputed):
        yield operator
        return
    with closing(DaskWorkers(client, operator, build, max_time)) as workers:
        spread = DistributedKernel(local) if local else operator
        spread.workers = workers
        yield spread


def _operator(
    kernel: Kernel, X: AnyRows | Store, memory: int, route: Route, cache: GramCache | None = None
) -> KernelOperator:
    if isinstance(X, Store):
        check_square(X)
        return PrecomputedKernel(X, memory)
    if isinstance(X, StoredShards) and X.nbytes > ROWS_SHARE * memory:
        return StreamedKernel(kernel, X, memory)
    rows = X.whole() if isinstance(X, Shards) else X
    if cache:
        return StoredKernel(built_in_operator(kernel, rows, route), cache)
    return operator_for(kernel, rows, route)
