"""The point that a regression goes back to when the gap that it aims at is out of reach.

Tiny targets under a large kernel act as an enormous C. The optimum then takes millions of steps,
and its coefficients may cancel by more digits than float64 has.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from kernelpipe.kernels.tiles.rounding import FLOAT64, UNIT
from kernelpipe.solver.certificate import Ledger, Snapshot
from kernelpipe.solver.descent import Descent
from kernelpipe.solver.problem import DualProblem, survey

# Steps in one round, after which the solve considers settling: so many, and more for each variable.
ROUND_STEPS, STEPS_EACH = 200_000, 100
# The C of a problem that is quick to solve, for targets and kernel distances of size 1.
EASY_C = 30
# The most rounds for such a problem, and the share of its scale that it is solved to.
EASY_ROUNDS, EASY_GAP = 20, 0.01
# Rows that show the size of the kernel's entries.
SAMPLE = 64


class Fallback:
    """The best point so far: one that is proved to be within tol, if there has been any.

    Their squared errors rank them. The dual objective always improves, even while the predictions
    of an ill-conditioned problem get worse.
    """

    def __init__(self, problem: DualProblem, descent: Descent, tol: float) -> None:
        self.problem, self.descent, self.tol = problem, descent, tol
        self.has_tried_easy = False
        self.round_steps = ROUND_STEPS + STEPS_EACH * len(problem.rows)
        origin = self._origin(problem)
        self.best, self.rank = origin.snapshot(), self._rank(origin)

    def offer(self, ledger: Ledger) -> None:
        if (rank := self._rank(ledger)) < self.rank:
            self.best, self.rank = Snapshot._make(map(np.copy, ledger.snapshot())), rank

    def will_do(self) -> bool:
        """Whether the best point is within tol, or rounding would keep the optimum from being."""
        self._try_easy()
        rounding = UNIT[FLOAT64] * self.problem.upper.sum() * abs(self._tile).max()
        return not self.rank[0] or rounding > self.tol

    def settle(self, ledger: Ledger) -> tuple[float, float]:
        """Move the ledger to the best point. Returns its intercept, and a bound on its gap."""
        self._try_easy()
        ledger.restore(self.best)
        bound = ledger.certify(survey(ledger.point), self.tol)[1]
        ledger.recompute_for_objective()
        return self._intercept(ledger), bound

    def _try_easy(self) -> None:
        """Offer the optimum of a smaller C, which predicts much the same, brought within tol."""
        problem, spread = self.problem, float(self.problem.linear.std())
        hardness = problem.upper.mean() * (self._tile.diagonal().mean() - self._tile.mean())
        if self.has_tried_easy or not hardness > EASY_C * spread > 0:
            return
        self.has_tried_easy, share = True, EASY_C * spread / hardness
        ledger = self._origin(problem)
        self._add_optimum(ledger, share, problem.epsilon, EASY_GAP * spread)
        # The gap is within tol once every residual is inside this tube. The optimum for that tube
        # is the least change that puts them there.
        tube = max(0.0, (0.5 - EASY_GAP) * self.tol - problem.epsilon)
        self._add_optimum(ledger, 1 - share, tube, EASY_GAP * self.tol)

    def _add_optimum(self, ledger: Ledger, share: float, tube: float, target: float) -> None:
        """Fit the ledger's residuals with a share of C, add that fit to it, and offer the sum."""
        rows, _, lower, upper, *_ = self.problem
        residual = ledger.point.residual.copy()
        part = self._origin(DualProblem(rows, residual, share * lower, share * upper, tube))
        descent = replace(self.descent, dtype=FLOAT64)
        descent.allow(self.round_steps)
        for _ in range(EASY_ROUNDS):
            now = survey(part.point)
            if now.gap <= target or descent.is_out_of_steps or descent.stop():
                break
            index, moved = descent.propose(part.point, now, target)
            part.move(index, moved.beta, FLOAT64)
        beta = self.problem.boxed(ledger.point.beta + part.point.beta)
        ledger.move(np.arange(len(rows)), beta, FLOAT64)
        self.offer(ledger)

    @cached_property
    def _tile(self) -> np.ndarray:
        sample = self.problem.rows[:: max(1, len(self.problem.rows) // SAMPLE)]
        return self.descent.kernel.tile(sample, sample, FLOAT64)

    def _origin(self, problem: DualProblem) -> Ledger:
        return Ledger(problem, self.descent.kernel, EASY_GAP * self.tol)

    def _intercept(self, ledger: Ledger) -> float:
        """The mean residual, which has the least squared error, or the nearest that tol allows."""
        now = survey(ledger.point)
        mean = np.average(ledger.point.residual, weights=self.problem.upper)
        room = max(0.0, self.tol - ledger.gap_bound()) + now.gap
        return float(np.clip(mean, now.top - room, now.bottom + room))

    def _rank(self, ledger: Ledger) -> tuple[bool, float]:
        """Whether the gap may be above tol, and the most that the squared error can be."""
        misses = abs(ledger.point.residual - self._intercept(ledger)) + ledger.errors
        return ledger.gap_bound() > self.tol, float(self.problem.upper @ np.square(misses))
