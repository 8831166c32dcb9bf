"""The proof of optimality: residuals with error bounds, sharpened in float64 where they matter."""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import jit_brief
from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.kernels.rounding import FLOAT64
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
    sharp: np.ndarray

    def stretched(self, problem: DualProblem, factor: float) -> Snapshot:
        """For the same problem with its box so many times as large. No entry is needed."""
        residual = problem.linear - factor * (problem.linear - self.residual)
        beta, sharp = problem.boxed(factor * self.beta), np.zeros_like(self.sharp)
        return Snapshot(self.rows, beta, residual, factor * self.errors, sharp)


class Ledger:
    """A point of the whole problem, and for each residual a bound on its error."""

    def __init__(self, problem: DualProblem, kernel: KernelOperator, tol: float) -> None:
        self.problem, self.kernel, self.allowance = problem, kernel, ALLOWANCE * tol
        # The largest change to β so far, summed, which the rounding of Σβ scales with.
        size, self.largest_move = len(problem.rows), 0.0
        self.point = problem.origin()
        self.errors = np.zeros(size)
        # Residuals that have seen float64 entries only.
        self.sharp = np.full(size, kernel.precision == FLOAT64)

    def snapshot(self) -> Snapshot:
        point = self.point
        return Snapshot(point.rows, point.beta, point.residual, self.errors, self.sharp)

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
            self.sharp[:] = True
        if self.sharp.all():
            dtype = FLOAT64
        pull = self.kernel.product(point.rows, columns, change, dtype, self.allowance)
        if dtype != FLOAT64 and self.sharp.any():
            sharp = self.sharp.nonzero()[0]
            pull.values[sharp], pull.errors[sharp] = self.kernel.product(
                point.rows[sharp], columns, change, FLOAT64, self.allowance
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

    def sharpen(self, index: np.ndarray) -> None:
        """Recompute these residuals from scratch, in float64."""
        point = self.point
        support = point.beta.nonzero()[0]
        pull = self.kernel.product(
            point.rows[index], point.rows[support], point.beta[support], FLOAT64, self.allowance
        )
        point.residual[index] = self.problem.linear[index] - pull.values
        self.errors[index], self.sharp[index] = pull.errors, True

    def certify(self, now: Survey, tol: float) -> tuple[Survey, float]:
        """Sharpen each residual that might set the gap. Returns the gap's upper bound too."""
        while not self.sharp.all() and len(
            doubtful := _doubtful(self.point, now, self.errors, self.sharp, tol)
        ):
            self.sharpen(doubtful)
            now = survey(self.point)
        return now, self.gap_bound()

    def sharpen_objective(self) -> None:
        """Sharpen the support vectors that the gap has no need of, if the objective has."""
        rest = ((self.point.beta != 0) & ~self.sharp).nonzero()[0]
        if len(rest) > OBJECTIVE_SAMPLE:
            sample = rest[np.arange(OBJECTIVE_SAMPLE) * len(rest) // OBJECTIVE_SAMPLE]
            before = self.point.residual[sample]
            self.sharpen(sample)
            errors = self.point.beta[sample] * (self.point.residual[sample] - before) / 2
            each = abs(errors.mean()) + errors.std() / math.sqrt(len(sample))
            if each * len(rest) < OBJECTIVE_ERROR * abs(self.objective()):
                return
        if len(rest):
            self.sharpen(rest)

    def gap_bound(self) -> float:
        return gap_bound(self.point, self.errors)

    def objective(self) -> float:
        return self.problem.objective(self.point)


@jit_brief
def _doubtful(
    point: Point, now: Survey, errors: np.ndarray, sharp: np.ndarray, tol: float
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
        needed |= (not sharp[i]) & (counted | (not clear > 0))
        # Those nearly in doubt come along, or the next small move would cost another pass.
        doubtful[count] = i
        count += (not sharp[i]) & (counted | (not clear > 2 * tol))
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
