"""The dual problem, and a point on the way to its optimum.

    minimise ½ βᵀKβ − pᵀβ + ε·Σ|β|   with   lower ≤ β ≤ upper   and   Σβ = total.

Classes have p = ±1 and a box on one side of 0. Regression has the targets for p, a box on both
sides, and the tube ε. Novelty detection has p = 0, and a total above 0.

The objective's slope downhill is the residual p − Kβ, less ε on the way from 0 and plus ε on the
way back. β is optimal when no variable that can rise has a higher slope than one that can fall.
The largest such difference is the gap, and at the optimum the intercept lies between the two kinds.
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

    def boxed(self, beta: np.ndarray) -> np.ndarray:
        """β within its bounds, and on them where only rounding has left it short."""
        beta = np.where(beta >= self.upper * (1 - 1e-14), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-14), self.lower, beta)

    def balanced(self, beta: np.ndarray, priority: np.ndarray) -> np.ndarray:
        """A boxed β with the right sum: the lowest priorities give way, or the highest fill up."""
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
        """How hard residuals less the intercept push each variable from 0. Below 0, not at all."""
        rising = np.where(self.upper > 0, residual, -np.inf)
        return np.maximum(rising, np.where(self.lower < 0, -residual, -np.inf)) - self.epsilon

    def unit(self, residual: np.ndarray) -> float:
        """The size of a large residual: a class's margin, or else the spread of these."""
        has_margin = not self.total and not (self.lower * self.upper).any()
        return 1.0 if has_margin else float(residual.std()) or 1.0

    def objective(self, point: Point) -> float:
        tube = self.epsilon and self.epsilon * float(abs(point.beta).sum())
        return tube - float(point.beta @ (self.linear + point.residual)) / 2

    def origin(self) -> Point:
        beta = np.zeros(len(self.rows))
        return Point(self.rows, self.lower, self.upper, beta, self.linear.copy(), self.epsilon)


def _cut(sizes: np.ndarray, amount: float, priority: np.ndarray) -> np.ndarray:
    """What is left of the sizes when so much is taken, from the lowest priority up."""
    order, found = np.flatnonzero(sizes), np.zeros(len(sizes))
    order = order[np.argsort(priority[order])]
    whole = sizes[order]
    left = np.cumsum(whole) - amount
    # What rounding leaves a hair from 0 or from its bound would count as free.
    left[left < 1e-11 * whole] = 0
    found[order] = np.where(left > (1 - 1e-11) * whole, whole, left)
    return found


class Point(NamedTuple):
    """Some of a problem's variables, with the others held still. Solvers move it in place."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    epsilon: float

    def part(self, index: np.ndarray) -> Point:
        rows, lower, upper, beta, residual = (array[index] for array in self[:-1])
        return Point(rows, lower, upper, beta, residual, self.epsilon)

    def tube_cost(self, index: np.ndarray, beta: np.ndarray) -> float:
        """How much ε·Σ|β| grows if these variables take those values."""
        return self.epsilon and self.epsilon * float((abs(beta) - abs(self.beta[index])).sum())


@inline
def offsets(point: Point, i: int, beta: float) -> tuple[float, float]:
    """From variable i's residual to its slopes up and down, at this value. ∓∞ at a bound."""
    up = -point.epsilon if beta >= 0 else point.epsilon
    down = point.epsilon if beta <= 0 else -point.epsilon
    return up if beta < point.upper[i] else -np.inf, down if beta > point.lower[i] else np.inf


@inline
def slopes(point: Point, i: int) -> tuple[float, float]:
    up, down = offsets(point, i, point.beta[i])
    return point.residual[i] + up, point.residual[i] + down


@inline
def is_free(point: Point, i: int) -> bool:
    beta = point.beta[i]
    return (beta > point.lower[i]) & (beta < point.upper[i]) & (beta != 0)


class Survey(NamedTuple):
    """How far a point is from the optimum. A variable is free when neither at 0 nor at a bound."""

    top: float
    bottom: float
    gap: float
    intercept: float
    free: int


@jit_brief
def survey(point: Point) -> Survey:
    top, bottom, total, free = -np.inf, np.inf, 0.0, 0
    for i in range(len(point.beta)):
        rising, falling = slopes(point, i)
        top, bottom = max(top, rising), min(bottom, falling)
        total += rising if is_free(point, i) else 0.0
        free += is_free(point, i)
    if free:
        intercept = total / free
    elif np.isfinite(top - bottom):
        intercept = (top + bottom) / 2
    else:
        intercept = top if np.isfinite(top) else bottom
    return Survey(top, bottom, max(top - bottom, 0.0), intercept, free)
