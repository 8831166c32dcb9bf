"""The point that a regression goes back to when the gap that it aims at is out of reach.

Tiny targets under a large kernel act as an enormous C. The optimum then takes millions of steps,
and its coefficients may cancel by more digits than float64 has.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from kernelpipe.kernels.tiles.rounding import FLOAT64, UNIT
from kernelpipe.solver.certificate import Iterate
from kernelpipe.solver.descent import Descent
from kernelpipe.solver.problem import DualProblem, check_kkt
from kernelpipe.solver.residuals import Snapshot

# A round ends after this many steps, plus some per variable. The solve may then fall back.
ROUND_STEPS, STEPS_EACH = 200_000, 100
# The C of a problem that is quick to solve, for targets and kernel distances of size 1.
EASY_C = 30
# The most rounds for such a problem, and the share of its scale that it is solved to.
EASY_ROUNDS, EASY_GAP = 20, 0.01
# The size of the kernel's entries is estimated from this many rows.
SAMPLE = 64


class Fallback:
    """Keeps the best point so far. Points within tol rank first, and then those of least error.

    The rank uses the squared error of the predictions, because the dual objective keeps improving
    even while the predictions of an ill-conditioned problem get worse.
    """

    def __init__(self, problem: DualProblem, descent: Descent, tol: float) -> None:
        self.problem, self.descent, self.tol = problem, descent, tol
        self.has_tried_easy = False
        self.round_steps = ROUND_STEPS + STEPS_EACH * len(problem.rows)
        origin = self._origin(problem)
        self.best, self.rank = origin.snapshot(), self._rank(origin)

    def offer(self, iterate: Iterate) -> None:
        if (rank := self._rank(iterate)) < self.rank:
            self.best, self.rank = Snapshot._make(map(np.copy, iterate.snapshot())), rank

    def is_acceptable(self) -> bool:
        """Whether the best point is within tol, or rounding would put even the optimum outside."""
        self._try_easy()
        rounding = UNIT[FLOAT64] * self.problem.upper.sum() * abs(self._tile).max()
        return not self.rank[0] or rounding > self.tol

    def restore_best(self, iterate: Iterate) -> tuple[float, float]:
        """Move the iterate to the best point. Returns its intercept, and a bound on its gap."""
        self.offer(iterate)
        self._try_easy()
        iterate.restore(self.best)
        bound = iterate.certify(check_kkt(iterate.point), self.tol)[1]
        iterate.recompute_for_objective()
        return self._intercept(iterate), bound

    def _try_easy(self) -> None:
        """Solve for a smaller C, which predicts much the same, and correct that to within tol."""
        problem, spread = self.problem, float(self.problem.linear.std())
        hardness = problem.upper.mean() * (self._tile.diagonal().mean() - self._tile.mean())
        if self.has_tried_easy or not hardness > EASY_C * spread > 0:
            return
        self.has_tried_easy, share = True, EASY_C * spread / hardness
        iterate = self._origin(problem)
        self._add_optimum(iterate, share, problem.epsilon, EASY_GAP * spread)
        # The gap is within tol once every residual is inside this tube. The optimum for that tube
        # is the least change that puts them there.
        tube = max(0.0, (0.5 - EASY_GAP) * self.tol - problem.epsilon)
        self._add_optimum(iterate, 1 - share, tube, EASY_GAP * self.tol)

    def _add_optimum(self, iterate: Iterate, share: float, tube: float, target: float) -> None:
        """Fit the iterate's residuals with a share of C, add that fit to it, and offer the sum."""
        rows, _, lower, upper, *_ = self.problem
        residual = iterate.point.residual.copy()
        part = self._origin(DualProblem(rows, residual, share * lower, share * upper, tube))
        descent = replace(self.descent, report=None, dtype=FLOAT64)
        descent.allow(self.round_steps)
        for _ in range(EASY_ROUNDS):
            kkt = check_kkt(part.point)
            if kkt.gap <= target or descent.is_out_of_steps or descent.stop():
                break
            index, moved = descent.propose(part.point, kkt, target)
            part.move(index, moved.beta, FLOAT64)
        beta = self.problem.boxed(iterate.point.beta + part.point.beta)
        iterate.move_all(beta, FLOAT64)
        self.offer(iterate)

    @cached_property
    def _tile(self) -> np.ndarray:
        sample = self.problem.rows[:: max(1, len(self.problem.rows) // SAMPLE)]
        return self.descent.kernel.tile(sample, sample, FLOAT64)

    def _origin(self, problem: DualProblem) -> Iterate:
        return Iterate(problem, self.descent.kernel, EASY_GAP * self.tol)

    def _intercept(self, iterate: Iterate) -> float:
        """The mean residual, which has the least squared error, or the nearest that tol allows."""
        kkt = check_kkt(iterate.point)
        mean = np.average(iterate.point.residual, weights=self.problem.upper)
        room = max(0.0, self.tol - iterate.gap_bound()) + kkt.gap
        return float(np.clip(mean, kkt.max_up - room, kkt.min_down + room))

    def _rank(self, iterate: Iterate) -> tuple[bool, float]:
        """Whether the gap may be above tol, and the most that the squared error can be."""
        misses = abs(iterate.point.residual - self._intercept(iterate)) + iterate.errors
        return iterate.gap_bound() > self.tol, float(self.problem.upper @ np.square(misses))
