"""The proof of optimality: residuals with error bounds, recomputed in float64 where they matter."""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import jit_brief
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.problem import DualPoint, DualProblem, KKTSummary, check_kkt, is_free, slopes

# The share of tol that the entries left out of one product may add up to.
ALLOWANCE = 1e-3
# The objective depends on every support vector's residual. All are recomputed if that takes under
# CHEAP_ENTRIES, or if a sample shows that its relative error could reach OBJECTIVE_ERROR.
CHEAP_ENTRIES, OBJECTIVE_SAMPLE, OBJECTIVE_ERROR = 4_000_000, 192, 1e-5
# A first product under this many nanoseconds is done in float64, which saves recomputing it.
BRIEF_PRODUCT = 1e5
# The rounding error of Σβ, as a share of the largest step's Σ|Δβ|.
STRAY = 3e-13


class Snapshot(NamedTuple):
    """An iterate's state. The arrays are not copies, so they change as the solve goes on."""

    rows: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    errors: np.ndarray
    in_float64: np.ndarray

    def rescaled(self, problem: DualProblem, factor: float) -> Snapshot:
        """Scale the solution for a box `factor` times as large. This computes no kernel entry."""
        residual = problem.linear - factor * (problem.linear - self.residual)
        beta, in_float64 = problem.boxed(factor * self.beta), np.zeros_like(self.in_float64)
        return Snapshot(self.rows, beta, residual, factor * self.errors, in_float64)


class Iterate:
    """The current point of the whole problem, with a bound on each residual's error."""

    def __init__(self, problem: DualProblem, kernel: KernelOperator, tol: float) -> None:
        self.problem, self.kernel, self.allowance = problem, kernel, ALLOWANCE * tol
        # The largest Σ|Δβ| of any step so far. The rounding error of Σβ is proportional to it.
        size, self.largest_move = len(problem.rows), 0.0
        self.point = problem.origin()
        self.errors = np.zeros(size)
        # Which residuals were computed from float64 entries alone.
        self.in_float64 = np.full(size, kernel.traits.precision == FLOAT64)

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
        nanoseconds = len(columns) * len(point.rows) * self.kernel.traits.cost
        if nanoseconds < BRIEF_PRODUCT and not point.beta.any():
            self.in_float64[:] = True
        if self.in_float64.all():
            dtype = FLOAT64
        product = self.kernel.product(point.rows, columns, change, dtype, self.allowance)
        if dtype != FLOAT64 and self.in_float64.any():
            in_float64 = self.in_float64.nonzero()[0]
            product.values[in_float64], product.errors[in_float64] = self.kernel.product(
                point.rows[in_float64], columns, change, FLOAT64, self.allowance
            )
        point.residual[:] -= product.values
        self.errors += product.errors
        tube_cost = point.tube_cost(index, beta)
        point.beta[index] = beta
        return float(change @ (before + point.residual[moved])) / 2 - tube_cost

    def move_all(self, beta: np.ndarray, dtype: np.dtype) -> None:
        self.move(np.arange(len(beta)), beta, dtype)

    def without_stray(self, kkt: KKTSummary) -> KKTSummary:
        """Zero a lone free β that is only rounding error, since it would set the intercept."""
        if kkt.free != 1:
            return kkt
        stray = np.flatnonzero(self.point.beta * (abs(self.point.beta) < STRAY * self.largest_move))
        self.move(stray, np.zeros(len(stray)), FLOAT64)
        return check_kkt(self.point)

    def recompute(self, index: np.ndarray) -> None:
        """Recompute these residuals from scratch, in float64."""
        point = self.point
        support = point.beta.nonzero()[0]
        product = self.kernel.product(
            point.rows[index], point.rows[support], point.beta[support], FLOAT64, self.allowance
        )
        point.residual[index] = self.problem.linear[index] - product.values
        self.errors[index], self.in_float64[index] = product.errors, True

    def certify(self, kkt: KKTSummary, tol: float) -> tuple[KKTSummary, float]:
        """Recompute each residual that might set the gap. Also returns the gap's upper bound."""
        while not self.in_float64.all() and len(
            uncertain := _uncertain(self.point, kkt, self.errors, self.in_float64, tol)
        ):
            self.recompute(uncertain)
            kkt = check_kkt(self.point)
        return kkt, self.gap_bound()

    def recompute_for_objective(self) -> None:
        """Recompute the other support vectors' residuals, if the objective's accuracy needs it."""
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
def _uncertain(
    point: DualPoint, kkt: KKTSummary, errors: np.ndarray, in_float64: np.ndarray, tol: float
) -> np.ndarray:
    """Find the float32 residuals that could change the gap, the intercept or the objective."""
    support = 0
    for beta in point.beta:
        support += beta != 0
    everyone = support * support <= CHEAP_ENTRIES
    uncertain, count, needed = np.empty(len(errors) + 1, np.int64), 0, False
    for i in range(len(errors)):
        rising, falling = slopes(point, i)
        # The least distance, given its error, from this slope to max_up or min_down.
        clear = min(kkt.max_up - rising, falling - kkt.min_down) - errors[i]
        counted = is_free(point, i) | (everyone & (point.beta[i] != 0))
        needed |= (not in_float64[i]) & (counted | (not clear > 0))
        # Near misses are included, or the next small step would cost another pass.
        uncertain[count] = i
        count += (not in_float64[i]) & (counted | (not clear > 2 * tol))
    return uncertain[: count * needed]


@jit_brief
def gap_bound(point: DualPoint, errors: np.ndarray) -> float:
    max_up, min_down = -np.inf, np.inf
    for i, residual in enumerate(point.residual):
        # The last term allows for the rounding in adding up the residual itself.
        error = errors[i] + 1e-13 * (1 + abs(residual))
        rising, falling = slopes(point, i)
        max_up, min_down = max(max_up, rising + error), min(min_down, falling - error)
    return max(max_up - min_down, 0.0)
