"""The cost log: a polynomial Gram matrix by explicit lifting, and by the kernel trick."""

import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels import lift
from kernelpipe.kernels.formulas import Kernel, Matrix, resolve_kernel
from kernelpipe.kernels.gram import gram_tile
from kernelpipe.kernels.shards import AnyRows
from kernelpipe.pipeline.ingest import ingest
from kernelpipe.settings import Settings

log = logging.getLogger("kernelpipe")

# More rows steady the timings, but fewer lifts then fit. A lift of this size takes under a second.
SAMPLE_ROWS = 500
LARGEST_LIFT_BYTES = 128 * 2**20
# Quick work is timed again, and its best time kept.
REPEATS, REPEAT_BELOW_SECONDS = 3, 0.05

HEADINGS = ("degree", "method", "dimension", "operations", "time", "memory", "largest difference")


def compare(settings: Settings) -> dict[str, Any]:
    """The `compare` command: the cost log of the job's data."""
    with tempfile.TemporaryDirectory() as folder, threads.using(-1):
        data = ingest(replace(settings, kernel="poly"), Path(folder, "data"), None, labelled=False)
        return cost_log(data.rows, data.kernel, settings)


def cost_log(rows: AnyRows, kernel: Kernel, settings: Settings) -> dict[str, Any]:
    """Both methods at each degree, on a sample. `kernel` lends γ and coef0 if it can be lifted."""
    count = min(SAMPLE_ROWS, rows.shape[0])
    chosen = np.random.default_rng(settings.seed).choice(rows.shape[0], count, replace=False)
    sample = rows[np.sort(chosen)].astype(np.float64)
    if kernel.name != "poly":
        kernel = resolve_kernel("poly", "scale", 1, max(kernel.coef0, 0.0), sample)
    with threads.using(1):
        entries = [
            entry
            for degree in sorted(settings.degrees)
            for entry in _both_methods(replace(kernel, degree=degree), sample)
        ]
    costs = {
        "sample_rows": count,
        "features": sample.shape[1],
        "gamma": kernel.gamma,
        "coef0": kernel.coef0,
        "rows": entries,
    }
    _log_table(costs)
    return costs


def _both_methods(kernel: Kernel, X: Matrix) -> list[dict[str, Any]]:
    rows, features = X.shape
    dimension = lift.lifted_dimension(kernel, features)

    def by_lifting() -> np.ndarray:
        lifted = lift.polynomial_lift(kernel, X)
        return lifted @ lifted.T

    def entry(method: str, dimension: int, operations: int) -> dict[str, Any]:
        counted = {"dimension": dimension, "operations": operations}
        unmeasured = {"seconds": None, "peak_bytes": None, "max_error": None, "measured": False}
        return {"method": method, "degree": kernel.degree, **counted, **unmeasured}

    lifting = entry("lift", dimension, lift.lift_operations(kernel, rows, features))
    trick = entry("trick", features, lift.trick_operations(kernel, rows, features))
    # Loading compiled code is no part of the trick's cost.
    gram_tile(kernel, X, None, np.float64)
    gram, measures = _measure(lambda: gram_tile(kernel, X, None, np.float64))
    trick.update(measures, max_error=0.0)
    lifting["lift_bytes"] = 8 * rows * dimension
    # The table of monomials takes `degree` numbers a feature, which counts when rows are few.
    if kernel.coef0 >= 0 and 8 * (rows + 2 * kernel.degree) * dimension <= LARGEST_LIFT_BYTES:
        lifted_gram, measures = _measure(by_lifting)
        lifting.update(measures, max_error=float(np.abs(lifted_gram - gram).max()))
    return [lifting, trick]


def _measure(build: Callable[[], np.ndarray]) -> tuple[np.ndarray, dict[str, Any]]:
    """What `build` returns, with its peak memory and its time."""
    tracemalloc.start()
    try:
        gram, best = _time(build)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    if best < REPEAT_BELOW_SECONDS:
        best = min(_time(build)[1] for _ in range(REPEATS))
    return gram, {"seconds": best, "peak_bytes": peak, "measured": True}


def _time(build: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return build(), time.perf_counter() - start


def cost_table(costs: dict[str, Any]) -> list[dict[str, str]]:
    """The cost log in words and units, by heading: for the log, the report and Prefect."""
    table = []
    for entry in costs["rows"]:
        cells = [str(entry["degree"]), entry["method"]]
        cells += [_count(entry["dimension"]), _count(entry["operations"])]
        if entry["measured"]:
            difference = f"{entry['max_error']:.1e}" if entry["method"] != "trick" else "reference"
            cells += [f"{entry['seconds'] * 1e3:,.2f} ms", size(entry["peak_bytes"]), difference]
        else:
            cells += ["not measured", f"needs {size(entry['lift_bytes'])}", "not measured"]
        table.append(dict(zip(HEADINGS, cells, strict=True)))
    return table


def size(count: float) -> str:
    """A number of bytes in the unit that suits it."""
    for power, unit in enumerate(["B", "kB", "MB", "GB", "TB", "PB"]):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return f"{Decimal(count):.1e} B"


def _count(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"{Decimal(count):.2e}"


def _log_table(costs: dict[str, Any]) -> None:
    lines = [HEADINGS, *(tuple(row.values()) for row in cost_table(costs))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = "\n".join("  " + "  ".join(map(str.rjust, line, widths)) for line in lines)
    kernel = f"({costs['gamma']:.4g} x.y + {costs['coef0']:g}) ^ degree"
    log.info("The Gram matrix of %s on %d rows:\n%s", kernel, costs["sample_rows"], table)
