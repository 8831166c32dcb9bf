"""A stream of tasks on a cluster whose workers come and go, and may take their rows with them."""

import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

lazy from distributed import Client, Future, KilledWorker
lazy from distributed.comm import CommClosedError

from kernelpipe.errors import InputError

Job = TypeVar("Job")

# Tries in a row that gain no result before giving up, and the seconds between them, in which the
# scheduler learns of a death.
ATTEMPTS, PAUSE = 5, 0.3
# Tasks in flight for each of the workers' threads. More hide the round trip, and hold more memory.
WINDOW = 3
# Seconds between looks at which workers there are.
ROLL_CALL = 0.5
# Dask pauses a worker that is near its memory limit. After so many seconds it will not recover.
PAUSED_FOR_GOOD = 30
_PAUSED = (
    "Every worker is paused, as it is near its memory limit. Raise the workers' --memory-limit, "
    "and run the same job again: it resumes."
)
_NO_WORKERS = (
    "The cluster has had no workers for all of --max-time. Start some, or leave out --scheduler, "
    "and run the same job again: it resumes."
)


class NoWorkers(ConnectionError):
    """The cluster had no worker for as long as the job could wait."""


_patience: ContextVar[float] = ContextVar("patience", default=math.inf)


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """Inside, tasks wait no longer than this at a stretch for a cluster that has no workers."""
    token = _patience.set(seconds or math.inf)
    try:
        yield
    finally:
        _patience.reset(token)


def results_of[Job](
    client: Client,
    jobs: Iterable[Job],
    submit: Callable[[list[Job], bool], list[Future]],
    deadline: float = math.inf,
) -> Generator[tuple[Job, Any]]:
    """Each job with its result, as they finish. Jobs are drawn only as there is room for them.

    submit(jobs, again) gives a future for each job. `again` says that rows it sent may be lost, or
    that a worker has joined without them. Past the deadline, it waits for no first worker.
    """
    fresh = iter(jobs)
    waiting = deque(islice(fresh, 1))
    flying: dict[int, tuple[Future, Job]] = {}
    landed: SimpleQueue[Future] = SimpleQueue()
    workers: dict[str, int] = {}
    failures, again, looked = 0, False, -math.inf
    last_awake = last_staffed = time.monotonic()
    with explaining_failures(client):
        try:
            while waiting or flying:
                future = None
                try:
                    if time.monotonic() > looked + ROLL_CALL:
                        known, workers, looked = workers, client.nthreads(), time.monotonic()
                        again |= bool(known and workers.keys() - known.keys())
                    room = max(0, WINDOW * sum(workers.values()) - len(flying))
                    # One more than fits, so that an empty queue means that there are no more.
                    waiting.extend(islice(fresh, max(0, room + 1 - len(waiting))))
                    if batch := list(islice(waiting, room)):
                        for sent in submit(batch, again):
                            flying[id(sent)] = sent, waiting.popleft()
                            sent.add_done_callback(landed.put)
                        again = False
                    future = landed.get(timeout=ROLL_CALL)
                    if id(future) not in flying:
                        continue
                    result = future.result()
                    if isinstance(result, CancelledError):
                        raise result
                except Empty:
                    _check_connected(client)
                    if workers:
                        last_staffed = time.monotonic()
                    elif time.monotonic() > min(deadline, last_staffed + _patience.get()):
                        raise NoWorkers(_NO_WORKERS) from None
                    if not _all_paused(client):
                        last_awake = time.monotonic()
                    elif time.monotonic() > last_awake + PAUSED_FOR_GOOD:
                        raise ChildProcessError(_PAUSED) from None
                    continue
                except CancelledError, OSError:
                    # Dask cancels the tasks whose rows are lost, and sending to a dead worker
                    # fails. Any other OSError is a task's own, such as a full disk.
                    failures, again, looked = failures + 1, True, -ROLL_CALL
                    if failures == ATTEMPTS or (future and future.status == "error"):
                        raise
                    _check_connected(client)
                    waiting.extendleft(reversed(_recall(client, flying)))
                    time.sleep(PAUSE)
                    continue
                yield flying.pop(id(future))[1], result
                failures, last_awake, last_staffed = 0, time.monotonic(), time.monotonic()
        finally:
            _recall(client, flying)


def broadcast(client: Client, name: str, value: object) -> Future:
    """Send every worker what a stage's tasks share. The dashboard shows it under the name."""
    key = f"{name}-{uuid.uuid4().hex}"
    try:
        return client.scatter({key: value}, broadcast=True)[key]
    except TypeError as error:
        raise InputError(
            "The kernel function cannot be pickled, so workers cannot run it. "
            "Define it at the top of a module, or work without a cluster."
        ) from error


@contextmanager
def explaining_failures(client: Client) -> Iterator[None]:
    """Turn what Dask raises when its cluster fails into errors that a user can act on."""
    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            f"The task {error.task} was on {error.allowed_failures + 1} workers that died, most "
            "likely for lack of memory. Give each worker more, or fewer threads, and run the same "
            "job again: it resumes."
        ) from None
    except Exception as error:
        if isinstance(error, CommClosedError):
            time.sleep(ATTEMPTS * PAUSE)  # A call can fail before the client knows why.
        _check_connected(client)
        if isinstance(error, CancelledError):
            raise ConnectionError(
                "The cluster keeps cancelling this job's tasks, or losing its workers. "
                "Look at their logs, and run the same job again: it resumes."
            ) from error
        raise


def _check_connected(client: Client) -> None:
    if client.status != "running":
        raise ConnectionError(
            "The connection to the Dask scheduler is lost. "
            "Start the cluster again, and run the same job again: it resumes."
        ) from None


def _all_paused(client: Client) -> bool:
    workers = client.scheduler_info(n_workers=-1).get("workers", {})
    return {worker["status"] for worker in workers.values()} == {"paused"}


def _recall[Job](client: Client, flying: dict[int, tuple[Future, Job]]) -> list[Job]:
    """Cancel the tasks in flight, and give back their jobs."""
    unfinished = [future for future, _ in flying.values() if not future.done()]
    if unfinished and client.status == "running":
        with suppress(OSError):
            client.cancel(unfinished)
    jobs = [job for _, job in flying.values()]
    flying.clear()
    return jobs
