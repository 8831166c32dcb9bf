"""Joining a Dask cluster, and starting a local one."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

lazy import dask
lazy from distributed import Client, LocalCluster
lazy from distributed.deploy.utils import nprocesses_nthreads
lazy from distributed.utils import silence_logging_cmgr

from kernelpipe.errors import InputError
from kernelpipe.limits import available_cores, available_memory, parse_bytes
from kernelpipe.runtime.failures import explaining_failures
from kernelpipe.runtime.keys import LOOPBACK, with_key
from kernelpipe.runtime.roster import waiting_at_most
from kernelpipe.threads import using
lazy from kernelpipe.runtime.memory import check_worker
lazy from kernelpipe.runtime.nanny import PersistentNanny
lazy from kernelpipe.runtime.tls import ClusterKey

# Without a client, work runs on threads.
type MaybeClient = Client | None

_CONNECT_SECONDS = 10  # long enough for a busy scheduler, short enough for a mistyped address
_ORIGINS = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"


@contextmanager
def connect(scheduler: Any = None, max_time: float | None = None) -> Iterator[MaybeClient]:
    """A client of scheduler (an address, client or cluster), else the active one, else None.

    Inside a Dask task there is none: waiting on its own cluster can hang. A cluster without
    workers is waited for no longer than `max_time` at a stretch.
    """
    with ExitStack() as started:
        if inside_task():
            client = None
        elif scheduler is not None:
            client = _client_for(scheduler, started)
        else:
            client = _active_client()
        if client is not None:
            started.enter_context(explaining_failures(client))
            started.enter_context(waiting_at_most(max_time))
        yield client


def local_cluster(
    workers: int | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
    port: int | None = None,
    dashboard_port: int | None = None,
) -> LocalCluster:
    """Worker processes that share this machine's cores. Everything listens on loopback only.

    Whoever joins a cluster can run code as its user, so joining needs the TLS key.
    """
    if port and port == dashboard_port:
        raise InputError(f"--port and --dashboard-port are both {port}. Give each its own.")
    _free("--port", port)
    dashboard_port = _free("--dashboard-port", dashboard_port)
    cores = available_cores()
    workers = workers or (max(1, cores // threads) if threads else nprocesses_nthreads(cores)[0])
    if memory_limit is None or memory_limit == "auto":
        memory_limit = available_memory() // workers
    check_worker(parse_bytes(memory_limit))
    # This imports distributed, whose defaults would be undone if that happened inside `config.set`.
    key = ClusterKey.temporary()
    # Dask would let any page in the user's browser read the dashboard's live data.
    with dask.config.set({_ORIGINS: [f"{h}:{dashboard_port}" for h in (LOOPBACK, "localhost")]}):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(1, cores // workers),
            memory_limit=parse_bytes(memory_limit),
            processes=True,
            worker_class=PersistentNanny,
            security=key,
            host=LOOPBACK,
            scheduler_port=port or 0,
            dashboard_address=f"{LOOPBACK}:{dashboard_port}",
            worker_dashboard_address=f"{LOOPBACK}:0",
            # A task's error reaches the driver, which reports it once.
            silence_logs=logging.CRITICAL,
        )


def preload() -> None:
    """Import a local cluster's modules early, while the caller waits for something else."""
    import distributed.dashboard.scheduler  # noqa: F401


def address_of(scheduler: Any) -> str | None:
    """The address of what `connect` takes as a scheduler."""
    if scheduler is None or isinstance(scheduler, str):
        return scheduler
    return getattr(scheduler, "scheduler_address", None) or getattr(
        scheduler.scheduler, "address", None
    )


def inside_task() -> bool:
    """Whether this thread is running a task for a Dask worker."""
    worker = sys.modules.get("distributed.worker")
    return worker is not None and hasattr(worker.thread_state, "execution_state")


def own_threads(n_jobs: int | None) -> AbstractContextManager[None]:
    """Work on n_jobs threads or, inside a Dask task, on that task's alone."""
    return using(1 if inside_task() else n_jobs)


def _active_client() -> MaybeClient:
    if "distributed" not in sys.modules:
        return None
    try:
        return Client.current()
    except ValueError:
        return None


def _client_for(scheduler: Any, started: ExitStack) -> Client:
    if isinstance(scheduler, Client):
        return scheduler
    try:
        target, key = with_key(scheduler) if isinstance(scheduler, str) else (scheduler, None)
        client = Client(target, security=key, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). "
            "Check the address, or start one with `kernelpipe cluster`."
        ) from error
    # A client that loses its scheduler logs tracebacks, up to its close. The loss is reported once.
    started.enter_context(silence_logging_cmgr(logging.CRITICAL))
    started.callback(_close, client)
    return client


def _close(client: Client) -> None:
    with suppress(OSError, ValueError):  # It was trying to reach a scheduler that is gone.
        client.close()


def _free(option: str, port: int | None) -> int:
    """Check that the port is free or, if none is given, find a free one.

    Dask would move a dashboard to another port, and bury a scheduler's error in a traceback.
    """
    try:
        with socket.create_server((LOOPBACK, port or 0)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Give another {option}.") from None
