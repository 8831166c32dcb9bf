"""Which workers a cluster has, whether they can run this code, and the wait for the first one."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple
from weakref import WeakKeyDictionary

lazy from distributed import Client

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.runtime.failures import check_connected
from kernelpipe.version import __version__

# Seconds between requests for the list of workers.
POLL_SECONDS = 0.5
# Seconds between messages that say what a job is waiting for. The first comes sooner, but not at
# once: a worker that Dask restarts is back within a few seconds.
NOTICE, FIRST_NOTICE = 30, 3
# Read with the standard library, so that a process without kernelpipe can be asked too.
_VERSION = "kernelpipe:__version__"


class NoWorkers(ConnectionError):
    """The cluster had no worker for as long as the job could wait."""


class Worker(NamedTuple):
    threads: int
    memory_limit: float
    is_paused: bool


@dataclass
class _WaitLimit:
    seconds: float
    # The seconds spent waiting since the job last saw a worker.
    waited: float = 0.0


_wait_limit: ContextVar[_WaitLimit] = ContextVar("wait_limit")
# For each client, the workers that are known to run this version of kernelpipe.
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """Inside, a job waits no longer than this at a stretch for a cluster that has no workers."""
    with _wait_limit.set(_WaitLimit(seconds or math.inf)):
        yield


def present_workers(client: Client) -> dict[str, Worker]:
    """The workers by address, which may be none. Raises if one runs another version."""
    check_connected(client)
    if client not in _checked:
        try:
            found = client.run_on_scheduler(resolve_name, _VERSION)
        except (ImportError, AttributeError) as error:
            found = error
        _check_version(f"The scheduler at {client.scheduler.address}", found)
    checked = _checked.setdefault(client, set())
    listed = client.scheduler_info(n_workers=-1).get("workers", {})
    if new := list(listed.keys() - checked):
        answers = client.run(resolve_name, _VERSION, workers=new, on_error="return")
        for address, found in answers.items():
            if not isinstance(found, OSError):  # It died as it was asked.
                _check_version(f"The worker at {address}", found)
                checked.add(address)
    return {
        address: Worker(one["nthreads"], one["memory_limit"] or math.inf, one["status"] == "paused")
        for address, one in sorted(listed.items())
        if address in checked
    }


def awaited_workers(client: Client, deadline: float = math.inf) -> dict[str, Worker]:
    """Wait for at least one worker, logging the wait, and return the workers by address."""
    limit = _wait_limit.get(_WaitLimit(math.inf))
    if not (workers := present_workers(client)):
        # An adaptive cluster starts a worker only when a task is waiting for one.
        demand = client.submit(os.getpid, key=f"wait-for-worker-{os.urandom(8).hex()}")
        began, earlier = time.monotonic(), limit.waited
        next_notice = began + FIRST_NOTICE
        while not (workers := present_workers(client)):
            now = time.monotonic()
            limit.waited = earlier + now - began
            if now > deadline or limit.waited > limit.seconds:
                raise NoWorkers(
                    "The cluster has had no workers for all of --max-time. Start some, or leave "
                    "out --scheduler, and run the same job again: it resumes."
                )
            if now > next_notice:
                address = client.scheduler.address
                log.warning("The cluster at %s has no workers. Waiting for one to join.", address)
                next_notice = now + NOTICE
            time.sleep(POLL_SECONDS / 5)
        demand.release()
    limit.waited = 0.0
    return workers


def _check_version(process: str, found: object) -> None:
    if found == __version__:
        return
    if isinstance(found, ImportError):
        has = "does not have kernelpipe"
    else:
        has = f"has kernelpipe {found}" if isinstance(found, str) else "has an older kernelpipe"
    raise InputError(
        f"{process} {has}, and this job needs version {__version__}. "
        "Install that there, and start the process again."
    )
