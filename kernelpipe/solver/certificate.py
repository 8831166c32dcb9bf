"""The proof of optimality: residuals with error bounds, recomputed in float64 where they matter."""

import math

import numpy as np

from kernelpipe.compiled import jit_brief
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.problem import DualPoint, KKTSummary, check_kkt, is_free, slopes
from kernelpipe.solver.residuals import Residuals

# The objective depends on every support vector's residual. All are recomputed if that takes under
# CHEAP_ENTRIES, or if a sample shows that its relative error could reach OBJECTIVE_ERROR.
CHEAP_ENTRIES, OBJECTIVE_SAMPLE, OBJECTIVE_ERROR = 4_000_000, 192, 1e-5
# The rounding error of Σβ, as a share of the largest step's Σ|Δβ|.
STRAY = 3e-13


class Iterate(Residuals):
    """The current point of a solve, which can prove how far it is from the optimum."""

    def without_stray(self, kkt: KKTSummary) -> KKTSummary:
        """Zero a lone free β that is only rounding error, since it would set the intercept."""
        if kkt.free != 1:
            return kkt
        stray = np.flatnonzero(self.point.beta * (abs(self.point.beta) < STRAY * self.largest_move))
        self.move(stray, np.zeros(len(stray)), FLOAT64)
        return check_kkt(self.point)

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
