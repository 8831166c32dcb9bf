"""Where a job's work runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kernelpipe import threads
from kernelpipe.runtime.cluster import connect
from kernelpipe.settings import Settings

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("kernelpipe")


@contextmanager
def working(settings: Settings, *, start_local: bool = False) -> Iterator["Client | None"]:
    """The cluster that the settings ask for, if any. What stays in this process gets its cores."""
    sizes = settings.workers, settings.threads, settings.memory_limit
    with connect(settings.scheduler, *sizes, start_local=start_local) as client:
        if client:
            log.info("Dask dashboard: %s", client.dashboard_link)
            if not client.nthreads():
                log.warning("The cluster has no workers, so its tasks will wait for one to join.")
        cores = settings.workers * settings.threads if settings.workers and settings.threads else -1
        with threads.using(cores):
            yield client
