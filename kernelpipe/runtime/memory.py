"""How much a process may hold: the driver by its limit, and a worker by its own."""

from typing import TYPE_CHECKING

from kernelpipe.errors import InputError
from kernelpipe.limits import available_memory, parse_bytes

if TYPE_CHECKING:
    from distributed import Client

# What a worker takes before it holds any row: Python, NumPy, Numba and Dask.
IDLE_WORKER = 250_000_000
# Dask pauses a worker at 80% of its limit, and tasks need room for their results.
WORKER_SHARE = 0.5
# Of its working memory, a process gives this share to rows. Split by a layout, they take as much
# again, and the rest is for blocks.
ROWS_SHARE = 0.3
# What the driver keeps for each row: its label, bounds, coefficient, residual and the like.
ROW_BYTES = 250


def working_memory(memory_limit: int | float | str, client: "Client | None") -> int:
    """Bytes that any one process of the job may work in."""
    own = available_memory() // 4 if memory_limit == "auto" else parse_bytes(memory_limit)
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else []
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    spare = (WORKER_SHARE * max(limit - IDLE_WORKER, limit / 8) for limit in limits)
    return int(min([own, *spare]))


def room(memory_limit: int | float | str, client: "Client | None") -> int:
    """Bytes of rows that one process may hold whole."""
    return int(ROWS_SHARE * working_memory(memory_limit, client))


def check_fits(rows: int) -> None:
    """Refuse a fit whose few numbers for each row are already beyond this machine."""
    if ROW_BYTES * rows > available_memory():
        raise InputError(
            f"A fit on {rows:,} rows keeps {ROW_BYTES * rows / 1e9:.3g} GB of numbers on this "
            f"machine, which has {available_memory() / 1e9:.3g} GB. Start it from a larger one, "
            f"with --scheduler, or train on {available_memory() // ROW_BYTES:,} rows or fewer."
        )
