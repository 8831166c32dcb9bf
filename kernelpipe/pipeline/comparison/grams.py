"""One kernel's Gram matrix by each of its methods: the time, the memory and the error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.pipeline.comparison.methods import Method, Trick
from kernelpipe.pipeline.comparison.timing import best_time, peak_bytes

# More rows steady the timings, but fewer lifts then fit.
GRAM_ROWS = 500


@dataclass(frozen=True)
class GramCost:
    rows: int
    # The time that is linear in the number of rows, and the time that is quadratic.
    row_seconds: float
    pair_seconds: float
    peak_bytes: int
    matrix_bytes: int
    max_error: float | None
    relative_error: float | None

    def seconds(self, rows: float) -> float:
        return self.row_seconds * rows / self.rows + self.pair_seconds * (rows / self.rows) ** 2

    def bytes(self, rows: float) -> int:
        more = rows / self.rows
        return round((self.peak_bytes + self.matrix_bytes * (more - 1)) * more)


def measure_grams(methods: Sequence[Method], X: Matrix) -> dict[Method, GramCost]:
    """The cost of each method that can be built. The trick's matrix is the reference."""
    costs: dict[Method, GramCost] = {}
    for method in sorted(methods, key=lambda method: not isinstance(method, Trick)):
        if isinstance(method, Trick):
            reference, costs[method] = _measure(method, X, None)
        elif method.can_build(X.shape[0]):
            costs[method] = _measure(method, X, reference)[1]
    return costs


def gram_record(method: Method, rows: int, cost: GramCost | None) -> dict[str, Any]:
    return {
        "kernel": method.kernel.name,
        "method": method.name,
        "degree": method.kernel.degree if method.kernel.family.has_degree else None,
        "order": method.order,
        "dimension": method.dimension,
        "operations": method.operations(rows),
        "feature_bytes": method.feature_bytes(rows),
        "seconds": cost and cost.seconds(rows),
        "peak_bytes": cost and cost.peak_bytes,
        "max_error": cost and cost.max_error,
        "relative_error": cost and cost.relative_error,
        "measured": cost is not None,
    }


@np.errstate(all="ignore")
def _measure(method: Method, X: Matrix, true: np.ndarray | None) -> tuple[np.ndarray, GramCost]:
    prepared, row_seconds = best_time(lambda: method.prepare(X))
    gram, pair_seconds = best_time(lambda: method.gram(prepared))
    peak = peak_bytes(lambda: method.gram(method.prepare(X)))
    true = gram if true is None else true
    difference, scale = gram - true, np.abs(true).max() or 1.0
    relative = np.linalg.norm(difference / scale) / (np.linalg.norm(true / scale) or 1.0)
    errors = (float(e) if math.isfinite(e) else None for e in (np.abs(difference).max(), relative))
    return gram, GramCost(len(gram), row_seconds, pair_seconds, peak, gram.nbytes, *errors)
