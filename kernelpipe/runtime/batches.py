"""Independent pieces of work, on threads or on a cluster, with few of them in memory at once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
lazy from distributed import Client

from kernelpipe import threads
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.shards import AnyRows, ListedShards, Shards, cut
from kernelpipe.runtime.failures import explaining_failures
from kernelpipe.runtime.roster import awaited_workers
from kernelpipe.runtime.shared import Shared
from kernelpipe.runtime.submission import results_of

# A task this long outweighs its round trip. Longer ones leave workers idle at the end.
TASK_SECONDS = 0.25
# Jobs that are drawn at a time for each thread. More even out the load, and hold more memory.
_PER_THREAD = 2


def mapped[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], client: Client | None, stage: str
) -> Iterator[Result]:
    """function of each job, in order. Each worker is sent the function once, and keeps it."""
    jobs = iter(jobs)
    if client is None:
        yield from _on_threads(function, jobs)
        return
    early: dict[int, Any] = {}
    following = 0
    setup = Shared(client, f"{stage}-setup", function)
    for number, result in results_of(client, stage, call, [setup], jobs):
        early[number] = result
        while following in early:
            yield early.pop(following)
            following += 1


def seen_by_workers(path: Path, client: Client) -> bool:
    """Whether every worker finds a file of that name and size."""
    with explaining_failures(client):
        sizes = client.run(_size, path, workers=list(awaited_workers(client)), on_error="ignore")
    return bool(sizes) and set(sizes.values()) == {_size(path)}


def map_rows(
    function: Callable[[Matrix], np.ndarray],
    rows: AnyRows,
    client: Client | None,
    nanoseconds_each: float,
) -> np.ndarray:
    """function(rows), for a function that treats each row alone, on workers where that pays."""
    if rows.shape[0] * nanoseconds_each < 2e9 * TASK_SECONDS:
        client = None
    if client is None and not isinstance(rows, Shards):
        return function(rows)
    if isinstance(rows, Shards) and not isinstance(rows, ListedShards):
        found = mapped(lambda n: function(rows.read(n)), range(rows.count), client, "predict")
        return np.concatenate(list(found))
    step = max(256, int(1e9 * TASK_SECONDS / nanoseconds_each)) if client else rows.shape[0]
    batches = (part[at : at + step] for part in cut(rows) for at in range(0, part.shape[0], step))
    return np.concatenate(list(mapped(function, batches, client, "predict")))


def _on_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterator[Job]
) -> Iterator[Result]:
    """One thread draws the next jobs, which may mean reading a file, while the others work."""

    def draw() -> list[Job]:
        return list(islice(jobs, _PER_THREAD * threads.count()))

    some = draw()
    while some:
        steps: list[Any] = [draw, *(partial(function, job) for job in some)]
        some, *results = threads.parallel_map(call, steps)
        yield from results


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
