"""Large, noisy tables: beside the released version, on more workers, and as whole commands."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
from distributed import Client

from benchmarks import generated
from benchmarks.fits import FAILED, TOL, Row
from benchmarks.memory import watched
from benchmarks.processes import RELEASED, Child
from benchmarks.trial import OURS, one_fit
from benchmarks.workloads import Workload
from kernelpipe import threads
from kernelpipe.kernels.formulas import resolve_kernel
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.runtime.cluster import local_cluster
from kernelpipe.runtime.fits import fit_anywhere


def beside_released(workloads: Iterable[Workload]) -> Iterator[Row]:
    """The default fit beside the released version's, a cold start's, and the Nyström model."""
    ratios = []
    for workload in workloads:
        ours, released = _fit(OURS, workload), _fit(RELEASED, workload)
        cold, rough = _fit(OURS, workload, n_landmarks=0), _fit(OURS, workload, refine=False)
        is_same = ours["gap"] <= TOL and abs(ours["objective"] / released["objective"] - 1) < 1e-4
        ratios.append([released["seconds"] / ours["seconds"], cold["seconds"] / ours["seconds"]])
        one_pass = len(workload.y) * ours["support"]
        yield {
            "workload": workload.name,
            "rows": f"{len(workload.y):,}",
            "support": f"{ours['support'] / len(workload.y):.0%}",
            "landmarks": ours["landmarks"],
            "s": ours["seconds"],
            "released s": released["seconds"],
            "× released": ratios[-1][0] if is_same else FAILED,
            "× cold": ratios[-1][1],
            "passes": ours["entries"] / one_pass,
            "released passes": released["entries"] / one_pass,
            "rounds": ours["rounds"],
            "serial share": ours["serial_share"],
            "score": f"{ours['score']:.4f}",
            "refine=False s": rough["seconds"],
            "its score": f"{rough['score']:.4f}",
        }
    if len(ratios) > 1:
        released_mean, cold_mean = np.exp(np.log(ratios).mean(axis=0))
        yield {"workload": "geometric mean", "× released": released_mean, "× cold": cold_mean}


def _fit(contender: str, workload: Workload, **settings: Any) -> dict[str, Any]:
    with closing(Child(contender, one_fit, workload, settings)) as child:
        return child.receive()


def on_more_workers(workloads: Iterable[Workload]) -> Iterator[Row]:
    """One-thread workers and a one-thread driver. Projections are from the fit on one worker."""
    with local_cluster(1, 1) as one, local_cluster(2, 1) as two:
        clients = [Client(cluster, set_as_default=False) for cluster in (one, two)]
        for number, workload in enumerate(workloads):
            kernel = resolve_kernel("rbf", "scale", 3, 0.0, workload.X)
            options, fits = FitOptions(task=workload.task), []
            with threads.using(1):
                for client in clients:
                    if not number:  # Each process loads its compiled code.
                        some = TrainingSet(workload.X[:150_000], workload.y[:150_000])
                        fit_anywhere(some, kernel, options, client)
                    began, data = time.perf_counter(), TrainingSet(workload.X, workload.y)
                    division = fit_anywhere(data, kernel, options, client).division
                    fits.append((time.perf_counter() - began, division))
            (alone, division), (both, _) = fits
            yield {
                "workload": workload.name,
                "1 worker s": alone,
                "serial share": division.serial_share,
                "2 workers s": both,
                "×": alone / both,
                **{f"projected on {n}": division.seconds_on(n, 1) for n in (2, 4, 16, 64)},
            }
        for client in clients:
            client.close()


def millions(seed: int, only: list[str] | None) -> Iterator[Row]:
    """Whole commands on a Parquet file of the mixture. `run` holds a fifth of its rows out."""
    for command, rows in (("run", 2_500_000), ("train", 5_000_000)):
        if command not in (only or [command]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            X, y = generated.mixture(rows, seed)
            columns = {f"x{at}": column for at, column in enumerate(X.astype(np.float32).T)}
            data = Path(folder, "rows.parquet")
            pyarrow.parquet.write_table(pyarrow.table(columns | {"y": y}), data)
            del X, columns
            record, measured = watched(command, data, "--target", "y", "--out", Path(folder, "out"))
        yield {
            "command": command,
            "training rows": f"{record['rows']:,}",
            **measured,
            "support vectors": f"{record['n_support']:,}",
            "passes": record["kernel_entries"] / record["rows"] / record["n_support"],
            "serial share": record["serial_share"],
            "gap": record["kkt_gap"] if record["converged"] else FAILED,
        }
