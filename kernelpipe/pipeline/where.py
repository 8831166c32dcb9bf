"""Where a job runs: in this process, on a local cluster, or on a given scheduler."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
lazy from multiprocessing import resource_tracker

from kernelpipe import threads
from kernelpipe.logs import log
from kernelpipe.pipeline import Record
from kernelpipe.runtime.cluster import MaybeClient, connect, local_cluster
from kernelpipe.runtime.keys import published
from kernelpipe.settings import Settings
lazy from kernelpipe.runtime.cluster import LocalCluster

DASK_PORT = 8786


@contextmanager
def working(settings: Settings, *, start_local: bool = False) -> Iterator[MaybeClient]:
    """Connect to the cluster that the settings ask for, if any, and size the thread pool."""
    is_local = not settings.scheduler and (start_local or settings.workers or settings.threads)
    cores = settings.workers * settings.threads if settings.workers and settings.threads else -1
    with (
        own_cluster(settings) if is_local else nullcontext(settings.scheduler) as scheduler,
        connect(scheduler, settings.max_time) as client,
        threads.using(cores),
    ):
        if client:
            log.info("Dask dashboard: %s", client.dashboard_link)
        yield client


@contextmanager
def own_cluster(settings: Settings, *ports: int) -> Iterator[LocalCluster]:
    """A local cluster that this process alone stops.

    A terminal sends Ctrl-C to the workers too, and each would die with a traceback and be
    restarted. To prevent that, they inherit a signal mask that blocks it.
    """
    sizes = settings.workers, settings.threads, settings.memory_limit
    # Start the resource tracker first, because starting it unblocks SIGINT.
    resource_tracker.ensure_running()
    with ExitStack() as started:
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            cluster = started.enter_context(local_cluster(*sizes, *ports))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
        yield cluster


@contextmanager
def lasting_cluster(settings: Settings) -> Iterator[Record]:
    """The `cluster` command: a local cluster whose key this user's jobs find by themselves."""
    port = DASK_PORT if settings.port is None else settings.port
    with (
        own_cluster(settings, port, settings.dashboard_port) as cluster,
        published(cluster.scheduler_address, cluster.security) as key,
    ):
        record = {
            "scheduler": cluster.scheduler_address,
            "dashboard": cluster.dashboard_link,
            "workers": len(cluster.workers),
            "key": str(key),
        }
        log.info("Scheduler: %(scheduler)s\nDashboard: %(dashboard)s\nKey: %(key)s", record)
        log.info("%(workers)d workers. Use them with --scheduler. Ctrl-C stops them.", record)
        yield record
