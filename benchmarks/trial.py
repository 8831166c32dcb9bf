"""One contender on one workload, in a process of its own."""

import math
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV

from benchmarks.audit import gamma_of, kernel_matrix
from benchmarks.processes import RELEASED, Child
from benchmarks.workloads import Workload

OURS = "kernelpipe"
# Each with its cache size in MB. "SVC" is scikit-learn's own estimator, whatever the task.
PEERS = ("intelex-200", "intelex-8000", "SVC-8000")
# For each task, scikit-learn's estimator. Ours has "Kernel" before the same name.
ESTIMATORS = {"classification": "SVC", "regression": "SVR", "novelty": "OneClassSVM"}
PEER_KERNELS = ("rbf", "linear", "poly", "sigmoid")
# Work this quick is repeated, up to five times, and its best time is kept.
REPEAT_SECONDS = 2.5
# No peer is stopped sooner than this, since starting it again would take longer.
WAITED_SECONDS = 1.0
# A fit on so many rows loads the compiled code that a long one needs.
WARMING_ROWS = 130_000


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
    is_offered = workload.settings.get("kernel", "rbf") in PEER_KERNELS
    is_offered &= workload.task != "novelty" and not workload.matrix
    return chosen if is_offered or chosen == [RELEASED] else [PEERS[-1]]


class Contender:
    """A process that takes one workload after another, and is replaced when it has lost."""

    def __init__(self, name: str, repeat_seconds: float = REPEAT_SECONDS) -> None:
        self.name, self.repeat_seconds = name, repeat_seconds
        self.child: Child | None = None

    def run(self, workload: Workload, rivals: Sequence[Trial] = ()) -> Trial | None:
        """The result, or None if the fit was still going when a rival's had ended.

        A prediction that is stopped likewise counts as endless.
        """
        child = self.child = self.child or Child(self.name, _serve, self.repeat_seconds)
        child.send(workload)
        child.receive()
        trial = None
        for step in ("fit", "predict"):
            best = min((getattr(rival, step) for rival in rivals), default=None)
            if not child.pipe.poll(best and max(best, WAITED_SECONDS)):
                self.close()
                break
            child.receive()
            trial = child.receive()
        return trial

    def close(self) -> None:
        if self.child:
            self.child.close()
            self.child = None


def run_trial(name: str, workload: Workload, rivals: Sequence[Trial] = ()) -> Trial | None:
    """In a fresh process, so that its peak memory is this workload's."""
    with closing(Contender(name)) as contender:
        return contender.run(workload, rivals)


def best_time(
    work: Callable[[], Any],
    after_first: Callable[[], None] = lambda: None,
    repeat_seconds: float = REPEAT_SECONDS,
) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < 5 and sum(times) <= repeat_seconds:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            after_first()
    return min(times), result


def _serve(name: str, repeat_seconds: float, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    timed = partial(best_time, after_first=lambda: parent.send(""), repeat_seconds=repeat_seconds)
    while True:
        _trial(name, parent.recv(), timed, parent.send)


def _trial(name: str, workload: Workload, timed: Callable[..., Any], send: Callable) -> None:
    """Say when the clock starts, and send the Trial after the fit and again after prediction."""
    X, y, settings = workload.X, workload.y, workload.settings
    matrix = partial(kernel_matrix, settings, gamma_of(workload))
    # A peer that lacks the kernel gets its matrix, and is timed for making it.
    kernel = settings.get("kernel", "rbf")
    by_matrix = name not in (OURS, RELEASED) and kernel not in PEER_KERNELS and not callable(kernel)
    if by_matrix or workload.matrix:
        settings = settings | {"kernel": "precomputed"}

    def given(rows: Any, training: Any) -> Callable[[], Any]:
        if by_matrix:
            return partial(matrix, rows, training)
        if workload.matrix == "store" and name in (OURS, RELEASED):
            path, other = tempfile.mkdtemp(dir=folder), None if rows is training else rows
            rows = import_module(OURS).gram_matrix(training, path, Y=other, dtype="f8", **named)
        elif workload.matrix:
            rows = matrix(rows, training)
        return lambda: rows

    model = _estimator(name, workload.task, settings)
    named = {"kernel": kernel, "gamma": gamma_of(workload)}
    with tempfile.TemporaryDirectory() if name in (OURS, RELEASED) else nullcontext() as folder:
        train, test = given(X, X), given(workload.X_test, X)
        # Ours may need code compiled that only the whole workload reaches.
        warm = train() if name in (OURS, RELEASED) else given(X[:300], X[:300])()
        model.fit(warm, y[: warm.shape[0]]).predict(test() if name in (OURS, RELEASED) else warm)
        send("")
        fit, _ = timed(lambda: model.fit(train(), y, workload.weights))
        beta = model.dual_coef_
        beta = beta.toarray() if sparse.issparse(beta) else np.asarray(beta)
        support, entries = np.asarray(model.support_).ravel(), getattr(model, "kernel_entries_", 0)
        trial = Trial(name, fit, math.inf, peak_memory(), math.nan, support, beta, entries)
        send(trial)
        predict, found = timed(lambda: model.predict(test()))
    score = (r2_score if workload.task == "regression" else accuracy_score)(workload.y_test, found)
    send(replace(trial, predict=predict, peak_bytes=peak_memory(), score=score))


def one_fit(contender: str, workload: Workload, more: dict[str, Any], parent: Connection) -> None:
    """Send what one long fit by a version of kernelpipe took and came to."""
    model = _estimator(contender, workload.task, workload.settings | more)
    model.fit(workload.X[:WARMING_ROWS], workload.y[:WARMING_ROWS])
    start = time.perf_counter()
    model.fit(workload.X, workload.y)
    found = {
        "seconds": time.perf_counter() - start,
        "objective": model.objective_,
        "gap": model.kkt_gap_,
        "support": len(model.support_),
        "landmarks": model.n_landmarks_,
        "entries": model.kernel_entries_,
        "score": model.score(workload.X_test, workload.y_test),
    }
    parent.send(found | {n: getattr(model, f"{n}_", None) for n in ("rounds", "serial_share")})


def timed_search(
    contender: str, jobs: int, grid: dict[str, Any], sides: Any, X: Any, y: Any, parent: Connection
) -> None:
    """Send the seconds that GridSearchCV takes with this contender, and its best score."""
    warnings.simplefilter("ignore")
    estimator = _estimator(contender, "classification", {})
    warm = slice(None if contender == OURS else 300)
    estimator.fit(X[warm], y[warm])
    start = time.perf_counter()
    search = GridSearchCV(estimator, grid, cv=sides, n_jobs=jobs).fit(X, y)
    parent.send((time.perf_counter() - start, search.best_score_))


def _estimator(contender: str, task: str, settings: dict[str, Any]) -> Any:
    if contender in (OURS, RELEASED):
        return getattr(import_module(OURS), f"Kernel{ESTIMATORS[task]}")(**settings)
    name, cache = contender.split("-")
    module = import_module("sklearnex.svm" if name == "intelex" else "sklearn.svm")
    return getattr(module, ESTIMATORS[task])(cache_size=int(cache), **settings)


def peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count what the parent held when it started this process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
