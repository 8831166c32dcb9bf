"""One contender on one workload, in a process of its own."""

import multiprocessing
import platform
import resource
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.audit import gamma_of, kernel_matrix
from benchmarks.workloads import Workload

OURS = "kernelpipe"
# Each with its cache size in MB.
PEERS = ("intelex-200", "intelex-8000", "SVC-8000")
PEER_KERNELS = ("rbf", "linear", "poly", "sigmoid")
# Work this quick is repeated, up to five times, and its best time is kept.
REPEAT_SECONDS = 2.5


@dataclass
class Trial:
    contender: str
    fit: float
    predict: float
    peak_bytes: int
    accuracy: float
    support: np.ndarray
    dual_coef: np.ndarray
    entries: int


def peers(workload: Workload, chosen: list[str]) -> list[str]:
    """The chosen peers, or SVC where the others cannot run the workload."""
    has_intelex = platform.machine() in ("x86_64", "AMD64") and find_spec("sklearnex")
    is_offered = workload.settings.get("kernel", "rbf") in PEER_KERNELS
    return chosen if has_intelex and is_offered else [PEERS[-1]]


def run_trial(contender: str, workload: Workload, limit: float | None = None) -> Trial | None:
    """The result, or None if the fit was still going after `limit` seconds."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_trial, args=(contender, there))
    process.start()
    there.close()
    try:
        here.send(workload)
        here.recv()
        if not here.poll(limit):
            return None
        here.recv()
        return here.recv()
    finally:
        process.kill()
        process.join()


def best_time(
    work: Callable[[], Any], after_first: Callable[[], None] = lambda: None
) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < 5 and sum(times) < REPEAT_SECONDS:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            after_first()
    return min(times), result


def _trial(contender: str, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    workload: Workload = parent.recv()
    X, y, settings = workload.X, workload.y, workload.settings
    # A peer that lacks the kernel gets its matrix, and is timed for making it.
    by_matrix = contender != OURS and settings.get("kernel", "rbf") not in PEER_KERNELS

    def rows(of: Any, training: Any = X) -> Any:
        return kernel_matrix(settings, gamma_of(workload), of, training) if by_matrix else of

    model = _estimator(contender, settings | ({"kernel": "precomputed"} if by_matrix else {}))
    # Ours may need code compiled that only the whole workload reaches.
    warm = slice(None if contender == OURS else 300)
    model.fit(rows(X[warm], X[warm]), y[warm]).predict(rows(X[warm], X[warm]))
    parent.send("starting")
    fit, _ = best_time(
        lambda: model.fit(rows(X), y, workload.weights), lambda: parent.send("fitted")
    )
    predict, labels = best_time(lambda: model.predict(rows(workload.X_test)))
    peak, dual_coef = peak_memory(), model.dual_coef_
    dual_coef = dual_coef.toarray() if sparse.issparse(dual_coef) else dual_coef
    accuracy, entries = np.mean(labels == workload.y_test), getattr(model, "kernel_entries_", 0)
    support = np.asarray(model.support_).ravel()
    parent.send(
        Trial(contender, fit, predict, peak, accuracy, support, np.asarray(dual_coef), entries)
    )


def _estimator(contender: str, settings: dict[str, Any]) -> Any:
    if contender == OURS:
        from kernelpipe import KernelSVC

        return KernelSVC(**settings)
    name, cache = contender.split("-")
    if name == "intelex":
        from sklearnex.svm import SVC
    else:
        from sklearn.svm import SVC
    return SVC(cache_size=int(cache), **settings)


def peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count what the parent held when it started this process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
