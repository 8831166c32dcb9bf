"""KernelPCA beside scikit-learn's fastest solver, and alone where that would not fit."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.fits import Row
from benchmarks.generated import clusters
from benchmarks.trial import peak_memory

COMPONENTS = 10
# Its dense solver takes minutes at 20,000 rows. ARPACK, the first, is the exact one.
SOLVERS = "arpack", "randomized"
CASES = (20_000, "float64", SOLVERS), (20_000, "float32", SOLVERS), (200_000, "float32", ())


def components(seed: int, cases: Any = CASES) -> Iterator[Row]:
    """RBF components of 20 columns. Each fit has a process of its own, for its peak memory."""
    for rows, dtype, solvers in cases:
        X = clusters(rows, seed)[0].astype(dtype)
        seconds, peak, found = _apart(X, None)
        row: Row = {"rows": f"{rows:,}", "type": dtype, "kernelpipe s": seconds, "MB": peak / 1e6}
        if peers := {solver: _apart(X, solver) for solver in solvers}:
            fastest, exact = min(peers, key=lambda name: peers[name][0]), peers[solvers[0]][2]
            row |= {
                "fastest solver": fastest,
                "its s": peers[fastest][0],
                "its MB": peers[fastest][1] / 1e6,
                "×": peers[fastest][0] / seconds,
                "difference from ARPACK": float(np.abs(found - exact).max() / np.abs(exact).max()),
            }
        yield row


def _apart(X: np.ndarray, solver: str | None) -> tuple[float, int, np.ndarray]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_fit, X, solver).result()


def _fit(X: np.ndarray, solver: str | None) -> tuple[float, int, np.ndarray]:
    if solver:
        from sklearn.decomposition import KernelPCA
    else:
        from kernelpipe import KernelPCA
    settings = {"eigen_solver": solver} if solver else {}
    model = KernelPCA(COMPONENTS, kernel="rbf", random_state=0, **settings)
    model.fit(X[:1000])
    start = time.perf_counter()
    found = model.fit_transform(X)
    return time.perf_counter() - start, peak_memory(), found
