"""Where a job's work runs."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
lazy from multiprocessing import resource_tracker

from kernelpipe import threads
from kernelpipe.runtime.cluster import MaybeClient, connect, local_cluster
from kernelpipe.runtime.retrying import waiting_at_most
from kernelpipe.settings import Settings
lazy from kernelpipe.runtime.cluster import LocalCluster

log = logging.getLogger("kernelpipe")


@contextmanager
def working(settings: Settings, *, start_local: bool = False) -> Iterator[MaybeClient]:
    """The cluster that the settings ask for, if any. What stays in this process gets its cores."""
    is_local = not settings.scheduler and (start_local or settings.workers or settings.threads)
    cores = settings.workers * settings.threads if settings.workers and settings.threads else -1
    with (
        own_cluster(settings) if is_local else nullcontext(settings.scheduler) as scheduler,
        connect(scheduler) as client,
        threads.using(cores),
        waiting_at_most(settings.max_time),
    ):
        if client:
            log.info("Dask dashboard: %s", client.dashboard_link)
            if not client.nthreads():
                log.warning("The cluster has no workers, so its tasks will wait for one to join.")
        yield client


@contextmanager
def own_cluster(settings: Settings, *ports: int) -> Iterator[LocalCluster]:
    """A local cluster that this process alone stops and, unless it is given ports, alone may use.

    A terminal sends Ctrl-C to the workers too, and each would die with a traceback and be started
    again. So they inherit a mask that blocks it.
    """
    sizes = settings.workers, settings.threads, settings.memory_limit
    # Were it started later, it would lift the mask.
    resource_tracker.ensure_running()
    with ExitStack() as started:
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            cluster = started.enter_context(local_cluster(*sizes, *ports, private=not ports))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
        yield cluster
