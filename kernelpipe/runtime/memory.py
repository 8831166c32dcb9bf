"""The memory budget on a cluster, and the checks that a job fits its driver and its workers."""

import math
from contextlib import suppress

lazy from distributed import Client

from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.out_of_core import LEAST_HELD
from kernelpipe.limits import available_memory, memory_budget
from kernelpipe.runtime.roster import NoWorkers, awaited_workers

# What a worker takes before it holds any row: Python, NumPy, Numba and Dask.
IDLE_WORKER = 250_000_000
# The same once it has read tables and run every kind of task.
BUSY_WORKER = 350_000_000
# Dask pauses a worker at 80% of its limit, and tasks need room for their results.
WORKER_SHARE = 0.5
# The share of the working memory that rows may take. Their packed copy takes as much again, and
# the rest is for blocks.
ROWS_SHARE = 0.3
# The bytes of rows that the smallest worker may hold whole.
LEAST_ROOM = int(ROWS_SHARE * WORKER_SHARE * IDLE_WORKER / 8)
# What the driver keeps for each row: its label, bounds, coefficient, residual and the like.
ROW_BYTES = 250


def working_memory(memory_limit: int | float | str, client: Client | None) -> int:
    """The memory budget, lowered to what the smallest worker can spare."""
    limits = _worker_limits(client)
    check_worker(max(limits, default=math.inf))
    spare = (WORKER_SHARE * max(limit - BUSY_WORKER, limit / 8) for limit in limits)
    return int(min([memory_budget(memory_limit), *spare]))


def room(memory_limit: int | float | str, client: Client | None) -> int:
    """Bytes of rows that one process may hold whole."""
    return int(ROWS_SHARE * working_memory(memory_limit, client))


def check_worker(limit: float, held: float = 0) -> None:
    """Refuse a limit under which Dask would pause or kill a worker that holds so many bytes."""
    if limit < IDLE_WORKER + held:
        needs = "to load its code" + f" and hold {LEAST_HELD} of these rows" * bool(held)
        raise InputError(
            f"A worker may take {limit / 1e6:,.0f} MB, but needs {(IDLE_WORKER + held) / 1e6:,.0f} "
            f"MB {needs}. Give workers --memory-limit {2 * (IDLE_WORKER + held) / 1e6:.0f}MB or "
            "more, or work on threads, without --workers or --scheduler."
        )


def check_fits(rows: int, row_bytes: float = 0, client: Client | None = None) -> None:
    """Refuse a fit whose minimum memory exceeds this machine's, or that of every worker."""
    held, has = min(rows, LEAST_HELD) * row_bytes, available_memory()
    if (needed := ROW_BYTES * rows + held) > has:
        cure = f"train on {(has - held) // ROW_BYTES:,.0f} rows or fewer"
        raise InputError(
            f"A fit on {rows:,} rows keeps {needed / 1e9:.3g} GB of numbers on this machine, which "
            f"has {has / 1e9:.3g} GB. Start it from a larger one, with --scheduler, or "
            f"{cure if held < has / 2 else 'leave columns out with --drop'}."
        )
    check_worker(max(_worker_limits(client), default=math.inf), held)


def _worker_limits(client: Client | None) -> list[float]:
    """The workers' memory limits, once one has joined. Empty if none joins in time."""
    with suppress(NoWorkers):
        return [one.memory_limit for one in awaited_workers(client).values()] if client else []
    return []
