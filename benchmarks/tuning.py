"""`tune` beside GridSearchCV with the fastest peer, and beside a plain loop over KernelSVC."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from benchmarks.fits import Row
from benchmarks.processes import Child
from benchmarks.trial import OURS, timed_search
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC
from kernelpipe.pipeline.commands.tune import tune
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.settings import Settings
from kernelpipe.tables.holdout import folds

ROWS = 20_000


def searches(workloads: Iterable[Workload], peers: list[str]) -> Iterator[Row]:
    """All get the default grid and the same five folds, and end by fitting the best setting."""
    for workload in workloads:
        X, y = workload.X[:ROWS], workload.y[:ROWS]
        KernelSVC().fit(X, y).predict(X)  # Compiled code is loaded.
        with tempfile.TemporaryDirectory() as name:
            data, columns = Path(name, "rows.parquet"), {f"x{n}": x for n, x in enumerate(X.T)}
            pyarrow.parquet.write_table(pyarrow.table(columns | {"y": y}), data)
            settings = Settings(data=data, target="y", scale="none", out=Path(name, "model"))
            keys = ingest(settings, Path(name), None).fold_keys
            start = time.perf_counter()
            record = tune(settings)
            ours = time.perf_counter() - start
        grid = {name: sorted({one[name] for one in record["results"]}) for name in ("C", "gamma")}
        sides = folds(keys, 5)
        middle = {name: values[2:3] for name, values in grid.items()}
        peer = min(_searchers(peers), key=lambda peer: _search(*peer, middle, sides[:2], X, y)[0])
        theirs, their_score = _search(*peer, grid, sides, X, y)
        loop, _ = _search(OURS, 1, grid, sides, X, y)
        yield {
            "workload": f"{workload.name}, {len(y):,} rows",
            "tune s": ours,
            "peer": f"{peer[0]}, n_jobs={peer[1]}",
            "peer s": theirs,
            "× peer": theirs / ours,
            "loop s": loop,
            "× loop": loop / ours,
            "best score": f"{record['best']['score']:.4f}",
            "peer's": f"{their_score:.4f}",
        }


def _searchers(peers: list[str]) -> Iterator[tuple[str, int]]:
    """Each peer with the n_jobs of its search. Only intelex has threads of its own."""
    for peer in peers:
        yield from ((peer, jobs) for jobs in ((1, -1) if peer.startswith("intelex") else (-1,)))


def _search(contender: str, *arguments: Any) -> tuple[float, float]:
    child = Child(contender, timed_search, *arguments)
    found = child.receive()
    child.process.wait()  # It stops the search's own processes as it ends.
    return found
