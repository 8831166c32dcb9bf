"""Dask workers that each build one operator, and run a fit's tasks on it."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

lazy from distributed import Client, Future, get_worker

from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.runtime.heap import on_worker
from kernelpipe.runtime.retrying import NoWorkers, broadcast, results_of

# Nanoseconds of work that repay a round trip, which takes some 40 ms.
WORTH_SENDING = 3e8
# Nanoseconds in a task. Shorter ones lose less with a worker, and put a new one to use sooner.
LONGEST_TASK = 2e9


class _Recipe:
    """What a worker is sent. It builds its operator once, in the first task that needs it."""

    def __init__(self, recipe: Callable[[], KernelOperator]) -> None:
        self.recipe, self.lock = recipe, threading.Lock()
        self.built: KernelOperator | None = None

    def operator(self) -> KernelOperator:
        with self.lock:
            self.built = self.built or self.recipe()
        return self.built

    def __reduce__(self) -> tuple:
        return _Recipe, (self.recipe,)


class _Arguments:
    """Dask passes these on untouched, where it would search a tuple for tasks."""

    def __init__(self, values: tuple) -> None:
        self.values = values


def _work(
    recipe: _Recipe, function: Callable[..., Any], shared: _Arguments, job: _Arguments
) -> tuple[Any, int, int]:
    """function(operator, *shared, *job), and the kernel entries that it computed and read."""
    with on_worker():
        operator = recipe.operator().for_one_task(get_worker().state.nthreads)
        result = function(operator, *shared.values, *job.values)
    return result, operator.tally.computed, operator.tally.read


class DaskWorkers:
    """The operator's recipe goes to them when it is first needed, and again if it is lost.

    If there are none after `max_time`, the work that it takes to end the fit is done here.
    """

    def __init__(self, client: Client, operator: KernelOperator, max_time: float | None) -> None:
        self.operator, self.deadline = operator, time.monotonic() + (max_time or math.inf)
        self.is_abandoned = False
        self.client, self.recipe, self.tally = client, _Recipe(operator.recipe), operator.tally
        self.sent: Future | None = None

    @property
    def threads_each(self) -> int:
        return max(self.client.nthreads().values(), default=1)

    def repays(self, nanoseconds: float) -> bool:
        return nanoseconds > WORTH_SENDING and not self.is_abandoned

    def pieces(self, nanoseconds: float) -> int:
        count = max(1, sum(self.client.nthreads().values()))
        return count * math.ceil(nanoseconds / count / LONGEST_TASK)

    def map(
        self, name: str, function: Callable[..., Any], jobs: Sequence[tuple], shared: tuple = ()
    ) -> Iterator[tuple[int, Any]]:
        common: Any = None

        def submit(some: list[int], again: bool) -> list[Future]:
            nonlocal common
            if again or self.sent is None:
                self.sent = broadcast(self.client, "fit-rows", self.recipe)
            if again or common is None:
                common = _Arguments(shared)
                common = broadcast(self.client, "fit-columns", common) if shared else common
            # A shard goes to the same worker in each pass, which may have kept it.
            homes, group = sorted(self.client.nthreads()), f"{name}-{uuid.uuid4().hex}"
            return [
                self.client.submit(
                    *(_work, self.sent, function, common, _Arguments(jobs[n])),
                    key=(group, n),
                    workers=homes[n % len(homes)] if homes else None,
                    allow_other_workers=bool(homes),
                )
                for n in some
            ]

        left = dict.fromkeys(range(len(jobs)))
        try:
            with closing(results_of(self.client, list(left), submit, self.deadline)) as results:
                for number, (result, computed, read) in results:
                    self.tally.add(computed, read)
                    del left[number]
                    yield number, result
        except NoWorkers:
            self.is_abandoned = True
            yield from ((n, function(self.operator, *shared, *jobs[n])) for n in left)

    def close(self) -> None:
        if self.sent is not None:
            self.sent.release()
