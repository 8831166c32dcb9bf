"""Two one-thread workers against one, and against two threads with no cluster."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, get_task_stream

from benchmarks.fits import Row
from benchmarks.generated import clusters
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC, gram_matrix
from kernelpipe.runtime.cluster import local_cluster

# Given where to run, and a folder to write in.
Work = Callable[[dict[str, Any], Path], object]


def on_workers(many_classes: Iterable[Workload], seed: int) -> Iterator[Row]:
    """The driver has as many threads as there are workers. Clusters are warm."""
    wide = np.random.default_rng(seed).random((20_480, 784), np.float32)
    X, y = clusters(1_400_000, seed, flip_y=0.1)
    X, y, new = X[:400_000].astype(np.float32), y[:400_000], X[400_000:].astype(np.float32)
    model = KernelSVC().fit(X[:60_000], y[:60_000])
    works: dict[str, Work] = {
        "Gram store, 20,480 × 784": lambda where, folder: gram_matrix(wide, folder / "K", **where),
        **{f"fit, {each.name}": _fit(each.X, each.y, each.settings) for each in many_classes},
        "predict 1,000,000 rows": lambda where, _: model.set_params(**where).predict(new),
    }
    with local_cluster(1, 1) as one, local_cluster(2, 1) as two:
        clients = [Client(cluster, set_as_default=False) for cluster in (one, two)]
        for name, work in works.items():
            threads, _ = _timed(work, None, 2)
            (alone, serial), (both, _) = (_timed(work, c, n) for n, c in enumerate(clients, 1))
            yield {
                "work": name,
                "1 worker s": alone,
                "2 workers s": both,
                "×": alone / both,
                "2 threads s": threads,
                "workers / threads": both / threads,
                "on the driver": serial,
            }
        for client in clients:
            client.close()


def _fit(X: Any, y: np.ndarray, settings: dict[str, Any]) -> Work:
    return lambda where, _: KernelSVC(**settings, **where).fit(X, y)


def _timed(work: Work, client: Client | None, threads: int) -> tuple[float, float]:
    """The better of two runs, or the only one if it is long; and its share with no task running."""
    runs: list[tuple[float, float]] = []
    while len(runs) < 2 and sum(seconds for seconds, _ in runs) < 25:
        with tempfile.TemporaryDirectory() as folder:
            os.sync()
            began, start = time.time(), time.perf_counter()
            if client is None:
                work({"scheduler": None, "n_jobs": threads}, Path(folder))
                runs.append((time.perf_counter() - start, 1.0))
                continue
            with get_task_stream(client) as stream:
                work({"scheduler": client, "n_jobs": threads}, Path(folder))
                seconds = time.perf_counter() - start
        runs.append((seconds, 1 - _busy(stream.data, began) / seconds))
    return min(runs)


def _busy(tasks: list[dict[str, Any]], since: float) -> float:
    """The seconds in which at least one of the tasks was computing."""
    total = 0.0
    spans = (span for task in tasks for span in task["startstops"] if span["action"] == "compute")
    for span in sorted(spans, key=lambda span: span["start"]):
        total += max(0.0, span["stop"] - max(since, span["start"]))
        since = max(since, span["stop"])
    return total
