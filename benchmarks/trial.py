"""One contender on one workload, in a process of its own."""

import multiprocessing
import platform
import resource
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.audit import gamma_of, kernel_matrix
from benchmarks.workloads import Workload

OURS = "kernelpipe"
# Each with its cache size in MB. "SVC" is scikit-learn's own estimator, whatever the task.
PEERS = ("intelex-200", "intelex-8000", "SVC-8000")
# For each task, scikit-learn's estimator. Ours has "Kernel" before the same name.
ESTIMATORS = {"classification": "SVC", "regression": "SVR", "novelty": "OneClassSVM"}
PEER_KERNELS = ("rbf", "linear", "poly", "sigmoid")
# Work this quick is repeated, up to five times, and its best time is kept.
REPEAT_SECONDS = 2.5


@dataclass
class Trial:
    contender: str
    fit: float
    predict: float
    peak_bytes: int
    # Accuracy; R² in regression; the share found normal in novelty detection.
    score: float
    support: np.ndarray
    dual_coef: np.ndarray
    entries: int


def peers(workload: Workload, chosen: list[str]) -> list[str]:
    """The chosen peers, or SVC where the others cannot run the workload."""
    has_intelex = platform.machine() in ("x86_64", "AMD64") and find_spec("sklearnex")
    is_offered = workload.settings.get("kernel", "rbf") in PEER_KERNELS
    is_offered &= workload.task != "novelty" and not workload.precomputed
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
    matrix = partial(kernel_matrix, settings, gamma_of(workload))
    # A peer that lacks the kernel gets its matrix, and is timed for making it.
    kernel = settings.get("kernel", "rbf")
    by_matrix = contender != OURS and kernel not in PEER_KERNELS and not callable(kernel)
    if by_matrix or workload.precomputed:
        settings = settings | {"kernel": "precomputed"}

    def given(rows: Any, training: Any) -> Callable[[], Any]:
        if by_matrix:
            return partial(matrix, rows, training)
        ready = matrix(rows, training) if workload.precomputed else rows
        return lambda: ready

    model = _estimator(contender, workload.task, settings)
    train, test = given(X, X), given(workload.X_test, X)
    # Ours may need code compiled that only the whole workload reaches.
    warm = train() if contender == OURS else given(X[:300], X[:300])()
    model.fit(warm, y[: warm.shape[0]]).predict(warm[:20_000])
    parent.send("starting")
    fit, _ = best_time(
        lambda: model.fit(train(), y, workload.weights), lambda: parent.send("fitted")
    )
    predict, found = best_time(lambda: model.predict(test()))
    peak, dual_coef = peak_memory(), model.dual_coef_
    dual_coef = dual_coef.toarray() if sparse.issparse(dual_coef) else np.asarray(dual_coef)
    score = (r2_score if workload.task == "regression" else accuracy_score)(workload.y_test, found)
    support, entries = np.asarray(model.support_).ravel(), getattr(model, "kernel_entries_", 0)
    parent.send(Trial(contender, fit, predict, peak, score, support, dual_coef, entries))


def _estimator(contender: str, task: str, settings: dict[str, Any]) -> Any:
    if contender == OURS:
        return getattr(import_module("kernelpipe"), f"Kernel{ESTIMATORS[task]}")(**settings)
    name, cache = contender.split("-")
    module = import_module("sklearnex.svm" if name == "intelex" else "sklearn.svm")
    return getattr(module, ESTIMATORS[task])(cache_size=int(cache), **settings)


def peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count what the parent held when it started this process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
