"""The proof of optimality: residuals with error bounds, sharpened in float64 where they matter."""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import jit_brief
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.problem import DualProblem, Point, Survey, is_free, slopes, survey

# The share of tol that the entries left out of one product may add up to.
ALLOWANCE = 1e-3
# The objective needs every support vector's residual. All are sharpened where that costs under
# CHEAP_ENTRIES, or where a sample of them shows that it could be off by OBJECTIVE_ERROR, relative.
CHEAP_ENTRIES, OBJECTIVE_SAMPLE, OBJECTIVE_ERROR = 4_000_000, 192, 1e-5
# A first product of fewer nanoseconds goes straight to float64, which saves a second pass.
BRIEF_PRODUCT = 1e5
# What rounding can leave of Σβ, as a share of the coefficients that were moved.
STRAY = 3e-13


class Snapshot(NamedTuple):
    """All that a ledger knows. The arrays are its own, and move on with it."""

    rows: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    errors: np.ndarray
    in_float64: np.ndarray

    def stretched(self, problem: DualProblem, factor: float) -> Snapshot:
        """For the same problem with its box so many times as large. No entry is needed."""
        residual = problem.linear - factor * (problem.linear - self.residual)
        beta, in_float64 = problem.boxed(factor * self.beta), np.zeros_like(self.in_float64)
        return Snapshot(self.rows, beta, residual, factor * self.errors, in_float64)


class Ledger:
    """A point of the whole problem, and for each residual a bound on its error."""

    def __init__(self, problem: DualProblem, kernel: KernelOperator, tol: float) -> None:
        self.problem, self.kernel, self.allowance = problem, kernel, ALLOWANCE * tol
        # The largest change to β so far, summed, which the rounding of Σβ scales with.
        size, self.largest_move = len(problem.rows), 0.0
        self.point = problem.origin()
        self.errors = np.zeros(size)
        # Residuals that have seen float64 entries only.
        self.in_float64 = np.full(size, kernel.precision == FLOAT64)

    def snapshot(self) -> Snapshot:
        point = self.point
        return Snapshot(point.rows, point.beta, point.residual, self.errors, self.in_float64)

    def restore(self, saved: Snapshot) -> None:
        for own, values in zip(self.snapshot()[1:], saved[1:], strict=True):
            own[:] = values

    def move(self, index: np.ndarray, beta: np.ndarray, dtype: np.dtype) -> float:
        """Set some variables, update every residual, and return the objective's decrease."""
        point = self.point
        change = beta - point.beta[index]
        moved = change.nonzero()[0]
        if not len(moved):
            return 0.0
        moved, change = index[moved], change[moved]
        self.largest_move = max(self.largest_move, float(abs(change).sum()))
        before, columns = point.residual[moved], point.rows[moved]
        if (
            len(columns) * len(point.rows) * self.kernel.cost < BRIEF_PRODUCT
            and not point.beta.any()
        ):
            self.in_float64[:] = True
        if self.in_float64.all():
            dtype = FLOAT64
        pull = self.kernel.product(point.rows, columns, change, dtype, self.allowance)
        if dtype != FLOAT64 and self.in_float64.any():
            in_float64 = self.in_float64.nonzero()[0]
            pull.values[in_float64], pull.errors[in_float64] = self.kernel.product(
                point.rows[in_float64], columns, change, FLOAT64, self.allowance
            )
        point.residual[:] -= pull.values
        self.errors += pull.errors
        tube_cost = point.tube_cost(index, beta)
        point.beta[index] = beta
        return float(change @ (before + point.residual[moved])) / 2 - tube_cost

    def without_stray(self, now: Survey) -> Survey:
        """Drop a lone free β that is only the rounding of the sum, or it sets the intercept."""
        beta = self.point.beta
        if now.free == 1 and len(
            stray := np.flatnonzero(beta * (abs(beta) < STRAY * self.largest_move))
        ):
            self.move(stray, np.zeros(len(stray)), FLOAT64)
            return survey(self.point)
        return now

    def recompute(self, index: np.ndarray) -> None:
        """Recompute these residuals from scratch, in float64."""
        point = self.point
        support = point.beta.nonzero()[0]
        pull = self.kernel.product(
            point.rows[index], point.rows[support], point.beta[support], FLOAT64, self.allowance
        )
        point.residual[index] = self.problem.linear[index] - pull.values
        self.errors[index], self.in_float64[index] = pull.errors, True

    def certify(self, now: Survey, tol: float) -> tuple[Survey, float]:
        """Sharpen each residual that might set the gap. Returns the gap's upper bound too."""
        while not self.in_float64.all() and len(
            doubtful := _doubtful(self.point, now, self.errors, self.in_float64, tol)
        ):
            self.recompute(doubtful)
            now = survey(self.point)
        return now, self.gap_bound()

    def recompute_for_objective(self) -> None:
        """Sharpen the support vectors that the gap has no need of, if the objective has."""
        rest = ((self.point.beta != 0) & ~self.in_float64).nonzero()[0]
        if len(rest) > OBJECTIVE_SAMPLE:
            sample = rest[np.arange(OBJECTIVE_SAMPLE) * len(rest) // OBJECTIVE_SAMPLE]
            before = self.point.residual[sample]
            self.recompute(sample)
            errors = self.point.beta[sample] * (self.point.residual[sample] - before) / 2
            each = abs(errors.mean()) + errors.std() / math.sqrt(len(sample))
            if each * len(rest) < OBJECTIVE_ERROR * abs(self.objective()):
                return
        if len(rest):
            self.recompute(rest)

    def gap_bound(self) -> float:
        return gap_bound(self.point, self.errors)

    def objective(self) -> float:
        return self.problem.objective(self.point)


@jit_brief
def _doubtful(
    point: Point, now: Survey, errors: np.ndarray, in_float64: np.ndarray, tol: float
) -> np.ndarray:
    support = 0
    for beta in point.beta:
        support += beta != 0
    everyone = support * support <= CHEAP_ENTRIES
    doubtful, count, needed = np.empty(len(errors) + 1, np.int64), 0, False
    for i in range(len(errors)):
        rising, falling = slopes(point, i)
        # How far it is, at worst, from setting the top or the bottom.
        clear = min(now.top - rising, falling - now.bottom) - errors[i]
        counted = is_free(point, i) | (everyone & (point.beta[i] != 0))
        needed |= (not in_float64[i]) & (counted | (not clear > 0))
        # Those nearly in doubt come along, or the next small move would cost another pass.
        doubtful[count] = i
        count += (not in_float64[i]) & (counted | (not clear > 2 * tol))
    return doubtful[: count * needed]


@jit_brief
def gap_bound(point: Point, errors: np.ndarray) -> float:
    top, bottom = -np.inf, np.inf
    for i, residual in enumerate(point.residual):
        # The last term allows for the rounding in adding up the residual itself.
        error = errors[i] + 1e-13 * (1 + abs(residual))
        rising, falling = slopes(point, i)
        top, bottom = max(top, rising + error), min(bottom, falling - error)
    return max(top - bottom, 0.0)
