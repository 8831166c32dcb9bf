"""A fit from the model of 1% fewer rows, beside a cold one."""

import copy
from collections.abc import Iterable, Iterator

from benchmarks.fits import Row
from benchmarks.trial import best_time
from benchmarks.workloads import Workload
from kernelpipe import KernelSVC


def warm_starts(workloads: Iterable[Workload]) -> Iterator[Row]:
    return map(_beside_cold, workloads)


def _beside_cold(workload: Workload) -> Row:
    X, y, fewer = workload.X, workload.y, slice(len(workload.y) * 100 // 101)
    earlier = KernelSVC(**workload.settings, warm_start=True).fit(X[fewer], y[fewer])
    cold_seconds, cold = best_time(lambda: KernelSVC(**workload.settings).fit(X, y))
    warm_seconds, warm = best_time(lambda: copy.copy(earlier).fit(X, y))
    return {
        "workload": workload.name,
        "cold s": cold_seconds,
        "warm s": warm_seconds,
        "×": cold_seconds / warm_seconds,
        "share of the entries": warm.kernel_entries_ / cold.kernel_entries_,
        "objectives differ by": abs(warm.objective_ / cold.objective_ - 1),
    }
