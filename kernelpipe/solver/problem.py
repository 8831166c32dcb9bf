"""The dual problem, and a point on the way to its optimum.

    minimise ½ βᵀKβ − pᵀβ + ε·Σ|β|   with   lower ≤ β ≤ upper   and   Σβ = total.

Classes have p = ±1 and a box on one side of 0. Regression has the targets for p, a box on both
sides, and the tube ε. Novelty detection has p = 0, and a total above 0.

A variable's slope is its negative gradient: the residual p − Kβ, less ε where β is positive and
plus ε where it is negative. β is optimal (the KKT conditions hold) when no variable that can rise
has a higher slope than one that can fall. The largest such difference is the gap. At the optimum,
the intercept lies between the slopes of the two kinds.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inline, jit_brief


class DualProblem(NamedTuple):
    """Variable i belongs to the kernel's row rows[i], and `linear` is p."""

    rows: np.ndarray
    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    epsilon: float = 0.0
    total: float = 0.0

    def subset(self, index: np.ndarray) -> DualProblem:
        """The problem with every other variable fixed at 0."""
        rows, linear, lower, upper = (array[index] for array in self[:4])
        return DualProblem(rows, linear, lower, upper, self.epsilon, self.total)

    def boxed(self, beta: np.ndarray) -> np.ndarray:
        """Clip β to its bounds, and snap to a bound any value within rounding of it."""
        beta = np.where(beta >= self.upper * (1 - 1e-14), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-14), self.lower, beta)

    def balanced(self, beta: np.ndarray, priority: np.ndarray) -> np.ndarray:
        """Give a boxed β the right sum, by shrinking low priorities or filling high ones."""
        excess = beta.sum() - self.total
        if abs(excess) <= 1e-13 * np.abs(beta).sum():
            return beta
        if excess < 0 < self.total:
            room = self.upper - beta
            left = _cut(room, -excess, -priority)
            return np.where(left == room, beta, self.upper - left)
        return np.where(beta * excess > 0, 0.0, beta) + np.sign(excess) * _cut(
            np.maximum(np.sign(excess) * beta, 0), abs(excess), priority
        )

    def depths(self, residual: np.ndarray) -> np.ndarray:
        """How far each row is inside the margin or outside the tube, given residual − intercept."""
        rising = np.where(self.upper > 0, residual, -np.inf)
        return np.maximum(rising, np.where(self.lower < 0, -residual, -np.inf)) - self.epsilon

    def unit(self, residual: np.ndarray) -> float:
        """The scale of residuals: the margin, 1, for classes, and otherwise their spread."""
        has_margin = not self.total and not (self.lower * self.upper).any()
        return 1.0 if has_margin else float(residual.std()) or 1.0

    def objective(self, point: DualPoint) -> float:
        tube = self.epsilon and self.epsilon * float(abs(point.beta).sum())
        return tube - float(point.beta @ (self.linear + point.residual)) / 2

    def origin(self) -> DualPoint:
        beta = np.zeros(len(self.rows))
        return DualPoint(self.rows, self.lower, self.upper, beta, self.linear.copy(), self.epsilon)


def _cut(sizes: np.ndarray, excess: float, priority: np.ndarray) -> np.ndarray:
    """Take `excess` away from the sizes, lowest priority first, and return what is left."""
    order, found = np.flatnonzero(sizes), np.zeros(len(sizes))
    order = order[np.argsort(priority[order])]
    whole = sizes[order]
    left = np.cumsum(whole) - excess
    # Snap values within rounding of 0 or of their bound, which would otherwise count as free.
    left[left < 1e-11 * whole] = 0
    found[order] = np.where(left > (1 - 1e-11) * whole, whole, left)
    return found


class DualPoint(NamedTuple):
    """β and the residuals of some variables, with the others fixed. Solvers update it in place."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    epsilon: float

    def subset(self, index: np.ndarray) -> DualPoint:
        rows, lower, upper, beta, residual = (array[index] for array in self[:-1])
        return DualPoint(rows, lower, upper, beta, residual, self.epsilon)

    def tube_cost(self, index: np.ndarray, beta: np.ndarray) -> float:
        """How much ε·Σ|β| grows if these variables take those values."""
        return self.epsilon and self.epsilon * float((abs(beta) - abs(self.beta[index])).sum())


@inline
def offsets(point: DualPoint, i: int, beta: float) -> tuple[float, float]:
    """What to add to variable i's residual for its slopes up and down. It is ∓∞ at a bound."""
    up = -point.epsilon if beta >= 0 else point.epsilon
    down = point.epsilon if beta <= 0 else -point.epsilon
    return up if beta < point.upper[i] else -np.inf, down if beta > point.lower[i] else np.inf


@inline
def slopes(point: DualPoint, i: int) -> tuple[float, float]:
    up, down = offsets(point, i, point.beta[i])
    return point.residual[i] + up, point.residual[i] + down


@inline
def is_free(point: DualPoint, i: int) -> bool:
    beta = point.beta[i]
    return (beta > point.lower[i]) & (beta < point.upper[i]) & (beta != 0)


class KKTSummary(NamedTuple):
    """How far a point is from the optimum. A variable is free when neither at 0 nor at a bound."""

    # The highest slope among variables that can rise, and the lowest among those that can fall.
    max_up: float
    min_down: float
    gap: float
    intercept: float
    free: int


@jit_brief
def check_kkt(point: DualPoint) -> KKTSummary:
    max_up, min_down, total, free = -np.inf, np.inf, 0.0, 0
    for i in range(len(point.beta)):
        rising, falling = slopes(point, i)
        max_up, min_down = max(max_up, rising), min(min_down, falling)
        total += rising if is_free(point, i) else 0.0
        free += is_free(point, i)
    if free:
        intercept = total / free
    elif np.isfinite(max_up - min_down):
        intercept = (max_up + min_down) / 2
    else:
        intercept = max_up if np.isfinite(max_up) else min_down
    return KKTSummary(max_up, min_down, max(max_up - min_down, 0.0), intercept, free)
