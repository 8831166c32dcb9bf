"""Fit and prediction beside the fastest peer."""

import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.svm import SVC

from benchmarks.audit import audit
from benchmarks.generated import clusters
from benchmarks.trial import OURS, Trial, peers, run_trial
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC, threads
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.gram import operator_for

Row = dict[str, Any]
TOL = 1e-3


def beside_peers(workloads: Iterable[Workload], chosen: list[str]) -> Iterator[Row]:
    """Two rows for each workload, ours and the fastest peer's, and then the geometric means."""
    peak, ratios = peak_rate(), []
    for workload in workloads:
        ours = run_trial(OURS, workload)
        finished: list[Trial] = []
        for peer in peers(workload, chosen):
            limit = min((trial.fit for trial in finished), default=None)
            finished += filter(None, [run_trial(peer, workload, limit)])
        assert ours is not None
        best = min(finished, key=lambda trial: trial.fit)
        row = _described(workload, ours)
        # A fit that is not exact has failed, however fast.
        fit = best.fit / ours.fit if row["gap"] <= TOL else float("nan")
        ratios.append((fit, min(trial.predict for trial in finished) / ours.predict))
        rate = ours.entries / ours.fit
        work = {"M entries": ours.entries / 1e6, "G/s": rate / 1e9, "of peak": f"{rate / peak:.0%}"}
        yield row | {"fit ×": fit, "predict ×": ratios[-1][1]} | work
        yield _described(workload, best) | {"workload": ""}
    if len(ratios) > 1:
        fit, predict = np.exp(np.log(ratios).mean(axis=0))
        yield {"workload": "geometric mean", "fit ×": fit, "predict ×": predict}


def _described(workload: Workload, trial: Trial) -> Row:
    objective, gap = audit(workload, trial.support, trial.dual_coef)
    return {
        "workload": workload.name,
        "by": trial.contender,
        "fit s": trial.fit,
        "predict s": trial.predict,
        "peak MB": round(trial.peak_bytes / 1e6),
        "score": f"{trial.score:.4f}",
        "objective": f"{objective:,.7g}",
        "gap": gap,
    }


def peak_rate() -> float:
    """Entries a second on every core, for the cheapest RBF kernel there is: one feature."""
    rows = np.arange(16_384)
    operator = operator_for(Kernel("rbf"), np.random.default_rng(0).random((len(rows), 1), "f4"))
    times = []
    with threads.using(-1):
        for _ in range(5):
            start = time.perf_counter()
            operator.product(rows, rows, np.ones(len(rows)), np.dtype("f4"))
            times.append(time.perf_counter() - start)
    return len(rows) ** 2 / min(times)


def small_fits() -> Iterator[Row]:
    """Medians of 15 fits, taken in turn."""
    for rows in (200, 1000, 5000):
        X, y = clusters(rows, 0)
        times: dict[type, list[float]] = {KernelSVC: [], SVC: []}
        for kind in [*times] * 15:
            start = time.perf_counter()
            kind().fit(X.astype("f4"), y)
            times[kind].append(time.perf_counter() - start)
        ours, theirs = (1e3 * statistics.median(each) for each in times.values())
        yield {"rows": rows, "kernelpipe ms": ours, "SVC ms": theirs, "×": theirs / ours}
