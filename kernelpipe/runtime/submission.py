"""The one way in which work goes to a cluster: a stream of tasks, with few in flight at a time.

Dask does the recovering. No task depends on anything that only a worker holds, so the scheduler can
run any of them again. This module chooses each task's worker, and logs long waits.
"""

import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

lazy from distributed import Client, Future

from kernelpipe.logs import log
from kernelpipe.runtime.failures import check_connected, explaining_failures
from kernelpipe.runtime.heap import on_worker
from kernelpipe.runtime.roster import NOTICE, POLL_SECONDS, Worker, awaited_workers
from kernelpipe.runtime.shared import Pickled, Shared, submit_to

# Tasks in flight for each of the workers' threads. More hide the round trip, and hold more memory.
WINDOW = 3
# An adaptive cluster grows only while each thread has over 5 s of work waiting. A stream whose
# jobs take little memory keeps this many seconds of them in flight.
BACKLOG_SECONDS = 12
# Dask pauses a worker that is near its memory limit. After so many seconds it will not recover.
PAUSED_FOR_GOOD = 30


def results_of[Job](
    client: Client,
    name: str,
    function: Callable[..., Any],
    shared: Sequence[Shared],
    jobs: Iterable[Job],
    *,
    window: int = WINDOW,
    same_places: bool = False,
    deadline: float = math.inf,
) -> Generator[tuple[int, Any]]:
    """Each job's number with function(*shared values, job), as they finish.

    Jobs are drawn only as there is room for them, and go to the least busy worker. With
    `same_places`, a job's number decides its worker, which may have kept data from the last such
    stream. Past the deadline, a cluster without workers raises NoWorkers.
    """
    numbered, group = enumerate(jobs), f"{name}-{uuid.uuid4().hex}"
    watch = _Watch(client, name, deadline)
    in_flight: dict[Future, tuple[int, str]] = {}
    load: Counter[str] = Counter()
    # One job is always drawn ahead, so an empty list means that none is left.
    waiting = list(islice(numbered, 1))

    def submit(number: int, job: Job, workers: dict[str, Worker]) -> None:
        if same_places:
            worker = list(workers)[number % len(workers)]
        else:
            worker = min(workers, key=lambda at: load[at] / workers[at].threads)
        values = [one.on(worker, workers) for one in shared]
        future = submit_to(
            worker, client, (group, number), _run, Pickled.of((function, job)), *values
        )
        in_flight[future] = number, worker
        load[worker] += 1
        future.add_done_callback(watch.done.put)

    with explaining_failures(client):
        try:
            while waiting or in_flight:
                workers = watch.workers()
                room = max(
                    0, window * sum(one.threads for one in workers.values()) - len(in_flight)
                )
                waiting += islice(numbered, room)
                for number, job in waiting[:room]:
                    submit(number, job, workers)
                del waiting[:room]
                for future, result in watch.finished():
                    number, worker = in_flight.pop(future)
                    load[worker] -= 1
                    yield number, result
        finally:
            _cancel(client, in_flight)


def gathered(client: Client, name: str, futures: list[Future]) -> list[Any]:
    """The results of futures that were submitted elsewhere, such as a Dask array's."""
    watch, results = _Watch(client, name, math.inf), dict[Future, Any]()
    with explaining_failures(client):
        try:
            for future in futures:
                future.add_done_callback(watch.done.put)
            while len(results) < len(set(futures)):
                watch.workers()
                results.update(watch.finished())
        finally:
            _cancel(client, futures)
    return [results[future] for future in futures]


class _Watch:
    """Waits for tasks to finish. A long wait is logged, and a hopeless one raises."""

    def __init__(self, client: Client, name: str, deadline: float) -> None:
        self.client, self.name, self.deadline = client, name, deadline
        self.done: SimpleQueue[Future] = SimpleQueue()
        self._workers: dict[str, Worker] = {}
        self._last_poll = -math.inf
        self._last_result = self._last_notice = self._last_awake = time.monotonic()
        self._fetch_seconds = 4 * POLL_SECONDS

    def workers(self) -> dict[str, Worker]:
        """The workers, of which there is at least one."""
        if time.monotonic() > self._last_poll + POLL_SECONDS:
            self._workers = awaited_workers(self.client, self.deadline)
            self._last_poll = now = time.monotonic()
            if not all(one.is_paused for one in self._workers.values()):
                self._last_awake = now
            if now > max(self._last_awake, self._last_result) + PAUSED_FOR_GOOD:
                raise ChildProcessError(
                    "Every worker is paused, as it is near its memory limit. Raise the workers' "
                    "--memory-limit, and run the same job again: it resumes."
                )
        return self._workers

    def finished(self) -> list[tuple[Future, Any]]:
        """The next future to finish, with its result; or nothing, if none does in a short while."""
        try:
            future = self.done.get(timeout=POLL_SECONDS)
        except Empty:
            check_connected(self.client)
            self.client.run_on_scheduler(_place_stranded_tasks)
            self._give_notice()
            return []
        try:
            result = future.result(timeout=self._fetch_seconds)
        except TimeoutError:
            if future.status == "error":
                raise
            # The result is large, or it was lost with its worker and is being computed again.
            self._fetch_seconds *= 2
            future.add_done_callback(self.done.put)
            return []
        if isinstance(result, CancelledError):
            raise result
        self._last_result = time.monotonic()
        return [(future, result)]

    def _give_notice(self) -> None:
        now = time.monotonic()
        if now > max(self._last_result, self._last_notice) + NOTICE:
            self._last_notice = now
            log.warning(
                "No %s task has finished for %.0f s. The dashboard shows the workers: %s",
                *(self.name, now - self._last_result, self.client.dashboard_link),
            )


def _run(task: Pickled, *shared: Pickled) -> Any:
    with on_worker():
        function, job = task.value()
        return function(*(one.value() for one in shared), job)


def _place_stranded_tasks(dask_scheduler: Any) -> None:
    """Dask forgets that a task may go to other workers once the cluster has had none at all."""
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "kernelpipe-stranded")


def _cancel(client: Client, futures: Iterable[Future]) -> None:
    unfinished = [future for future in futures if not future.done()]
    if unfinished and client.status == "running":
        with suppress(OSError):
            client.cancel(unfinished)
