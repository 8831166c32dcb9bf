"""Dask workers that each build one operator, and run a fit's tasks on it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

lazy from distributed import Client, get_worker

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.model.fit.scaling import WORTH_SENDING
from kernelpipe.runtime.roster import NoWorkers
from kernelpipe.runtime.shared import Shared
from kernelpipe.runtime.submission import BACKLOG_SECONDS, results_of

# Nanoseconds in a task. Shorter tasks lose less if a worker dies, and reach a new worker sooner.
LONGEST_TASK = 2e9
_WINDOW = int(1e9 * BACKLOG_SECONDS / LONGEST_TASK)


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


def _work(function: Callable[..., Any], recipe: _Recipe, *parts: tuple) -> tuple[Any, int, int]:
    """Call function(operator, *arguments). Also returns how many entries it computed and read."""
    operator = recipe.operator().for_one_task(get_worker().state.nthreads)
    result = function(operator, *chain(*parts))
    return result, operator.entry_count.computed, operator.entry_count.read


class DaskWorkers:
    """The workers are sent `build`, which makes their copy of the operator, at the first task.

    If the cluster has no workers once `max_time` has passed, the remaining tasks run here.
    """

    def __init__(
        self,
        client: Client,
        operator: KernelOperator,
        build: Callable[[], KernelOperator],
        max_time: float | None,
    ) -> None:
        self.operator, self.deadline = operator, time.monotonic() + (max_time or math.inf)
        self.client, self.is_abandoned = client, False
        self.recipe = Shared(client, "fit-rows", _Recipe(build))

    @property
    def threads_each(self) -> int:
        return max(self.client.nthreads().values(), default=1)

    def repays(self, nanoseconds: float) -> bool:
        return nanoseconds > WORTH_SENDING * threads.count() and not self.is_abandoned

    def pieces(self, nanoseconds: float) -> int:
        count = max(1, sum(self.client.nthreads().values()))
        return count * math.ceil(nanoseconds / count / LONGEST_TASK)

    def map(
        self, name: str, function: Callable[..., Any], jobs: Sequence[tuple], shared: tuple = ()
    ) -> Iterator[tuple[int, Any]]:
        work, values = partial(_work, function), [self.recipe]
        if shared:
            values.append(Shared(self.client, "fit-columns", shared))
        left = dict.fromkeys(range(len(jobs)))
        # A shard goes to the same worker in each pass, which may have kept it.
        stream = results_of(
            self.client,
            name,
            work,
            values,
            jobs,
            window=_WINDOW,
            same_places=True,
            deadline=self.deadline,
        )
        try:
            with closing(stream) as results:
                for number, (result, computed, read) in results:
                    self.operator.entry_count.add(computed, read)
                    del left[number]
                    yield number, result
        except NoWorkers:
            self.is_abandoned = True
            yield from ((n, function(self.operator, *shared, *jobs[n])) for n in left)

    def close(self) -> None:
        self.recipe.close()
