"""Fit and prediction beside the fastest peer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from benchmarks.audit import audit
from benchmarks.trial import OURS, Trial, best_time, peers, run_trial
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC, threads
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.factory import operator_for

Row = dict[str, Any]
TOL, FAILED = 1e-3, "FAILED"


def beside_peers(workloads: Iterable[Workload], chosen: list[str]) -> Iterator[Row]:
    """Two rows for each workload, ours and the fastest peer's, and then the geometric means."""
    peak, ratios = peak_rate(), []
    for workload in workloads:
        ours, best, quickest = race(workload, chosen, run_trial)
        row = _described(workload, ours)
        fit = if_exact(best.fit / ours.fit, row["gap"])
        ratios.append((fit, quickest / ours.predict))
        rate = ours.entries / ours.fit
        work = {"M entries": ours.entries / 1e6, "G/s": rate / 1e9, "of peak": f"{rate / peak:.0%}"}
        yield row | {"fit ×": fit, "predict ×": ratios[-1][1]} | work
        yield _described(workload, best) | {"workload": ""}
    if len(ratios) > 1 and all(fit != FAILED for fit, _ in ratios):
        fit, predict = np.exp(np.log(ratios).mean(axis=0))
        yield {"workload": "geometric mean", "fit ×": fit, "predict ×": predict}


def race(
    workload: Workload, chosen: list[str], run: Callable[..., Trial | None]
) -> tuple[Trial, Trial, float]:
    """Our trial, that of the peer with the fastest fit, and the fastest prediction of any peer."""
    ours, finished = run(OURS, workload, []), list[Trial]()
    assert ours is not None
    for peer in peers(workload, chosen):
        finished += filter(None, [run(peer, workload, finished)])
    best = min(finished, key=lambda trial: trial.fit)
    return ours, best, min(trial.predict for trial in finished)


def if_exact(ratio: float, gap: float) -> float | str:
    """A fit that is not exact has failed, however fast."""
    return ratio if gap <= TOL else FAILED


def _described(workload: Workload, trial: Trial) -> Row:
    objective, gap = audit(workload, trial.support, trial.dual_coef)
    return {
        "workload": workload.name,
        "by": trial.contender,
        "fit s": trial.fit,
        "predict s": trial.predict if trial.predict < np.inf else "stopped",
        "peak MB": round(trial.peak_bytes / 1e6),
        "score": "" if np.isnan(trial.score) else f"{trial.score:.4f}",
        "objective": f"{objective:,.7g}",
        "gap": gap,
    }


def peak_rate() -> float:
    """Entries a second on every core, for the cheapest RBF kernel there is: one feature."""
    X = np.random.default_rng(0).random((16_384, 1), "f4")
    return len(X) ** 2 / _product_seconds(Kernel("rbf"), X, X)


def bare_product(model: KernelSVC, X: np.ndarray) -> Row:
    """The time of K(X, support vectors) times one vector, for work that has no peer."""
    seconds = _product_seconds(model.model_.kernel, X, model.support_vectors_)
    return {"beside": "bare product", "its s": seconds}


def _product_seconds(kernel: Kernel, X: np.ndarray, Y: np.ndarray) -> float:
    operator = operator_for(kernel, Y).against(X)
    given = np.arange(len(X)), np.arange(len(Y)), np.ones(len(Y)), operator.traits.precision
    with threads.using(-1):
        return best_time(lambda: operator.product(*given), repeat_seconds=0.5)[0]
