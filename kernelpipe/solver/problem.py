"""The dual problem, and a point on the way to its optimum.

    minimise ½ βᵀKβ − pᵀβ   with   lower ≤ β ≤ upper   and   Σβ fixed.

The residual p − Kβ is the objective's slope downhill. β is optimal when no variable that can rise
has a higher residual than one that can fall. The largest such difference is the gap, and at the
optimum the intercept lies between the two kinds.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import jit_brief


class DualProblem(NamedTuple):
    """Variable i belongs to the kernel's row rows[i], and `linear` is p."""

    rows: np.ndarray
    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def boxed(self, beta: np.ndarray) -> np.ndarray:
        """β within its bounds, and on them where only rounding has left it short."""
        beta = np.where(beta >= self.upper * (1 - 1e-14), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-14), self.lower, beta)

    def origin(self) -> "Point":
        return Point(
            self.rows, self.lower, self.upper, np.zeros(len(self.rows)), self.linear.copy()
        )


class Point(NamedTuple):
    """Some of a problem's variables, with the others held still. Solvers move it in place."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    beta: np.ndarray
    residual: np.ndarray

    def part(self, index: np.ndarray) -> "Point":
        return Point(*[array[index] for array in self])


class Survey(NamedTuple):
    """How far a point is from the optimum. A variable is free when it can both rise and fall."""

    top: float
    bottom: float
    gap: float
    intercept: float
    free: int


@jit_brief
def survey(point: Point) -> Survey:
    top, bottom, total, free = -np.inf, np.inf, 0.0, 0
    for i, residual in enumerate(point.residual):
        rises, falls = point.beta[i] < point.upper[i], point.beta[i] > point.lower[i]
        top = max(top, residual if rises else -np.inf)
        bottom = min(bottom, residual if falls else np.inf)
        total += residual if rises & falls else 0.0
        free += rises & falls
    if free:
        intercept = total / free
    elif np.isfinite(top - bottom):
        intercept = (top + bottom) / 2
    else:
        intercept = top if np.isfinite(top) else bottom
    return Survey(top, bottom, max(top - bottom, 0.0), intercept, free)
