"""Exact refinement: rounds of descent until the certificate holds or progress stops."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.certificate import Iterate
from kernelpipe.solver.descent import Descent
from kernelpipe.solver.fallback import Fallback
from kernelpipe.solver.problem import KKTSummary, check_kkt
from kernelpipe.solver.residuals import Snapshot

# Descent aims at this share of tol, which leaves the rest for rounding.
AIM = 0.75
# A float32 round shrinks the gap by at most this factor, since further digits would be wrong.
REACH = 1e-4
# Work moves to float64 once two float32 values of a residual differ by this share of the gap.
NOISE = 0.3
# The gap must halve within this many steps per variable (counting up to 200), and this many rounds.
PATIENCE_STEPS, PATIENCE_ROUNDS = 1_000_000, 200

OUT_OF_TIME = "max_time was reached. Allow more time, or scale the columns."
ROUNDING = (
    "even float64 rounds by more than tol on kernel values this large. "
    "Scale the columns, lower C, or raise tol."
)
CRAWLING = "the gap has stopped closing. Scale the columns, or lower C."


class State(NamedTuple):
    """Where a solve stands. `gap` is an estimate until `finished`, and then an upper bound."""

    snapshot: Snapshot
    intercept: float
    objective: float
    # None if the solve was stopped while some residuals were unknown.
    gap: float | None
    finished: bool = False
    # Why it finished short of the optimum.
    cause: str | None = None
    # The products over all rows that it took.
    rounds: int = 0


class Budget(NamedTuple):
    tol: float
    space: Space
    # The solve calls this often, and ends at its current point once it returns true.
    stop: Callable[[], bool]
    seed: int
    # Whether the caller wants the last snapshot, to start another solve from.
    keeps_snapshot: bool = False
    # A regression may aim far below the user's tol. It accepts this gap if `tol` is out of reach.
    fallback_tol: float = 0.0


def refine(iterate: Iterate, descent: Descent, budget: Budget) -> Iterator[State]:
    """Optimise working sets, yielding after each round, until the gap is proved or stalls."""
    tol, target, cause = budget.tol, AIM * budget.tol, None
    rounds = _Rounds(iterate, descent, budget)
    while True:
        kkt = check_kkt(iterate.point)
        if kkt.gap <= tol or cause:
            kkt, bound = iterate.certify(iterate.without_stray(kkt), tol)
            if bound <= tol or cause:
                iterate.recompute_for_objective()
                break
            if kkt.gap <= target:
                # Only rounding error keeps the bound above tol. Aim closer, while that can help.
                target, cause = kkt.gap / 4, ROUNDING if bound - kkt.gap >= tol else None
        if budget.stop():
            cause, bound = OUT_OF_TIME, iterate.gap_bound()
            break
        yield State(iterate.snapshot(), kkt.intercept, iterate.objective(), kkt.gap)
        cause = rounds.run(kkt, target) or cause
    yield rounds.final_state(kkt, bound, None if bound <= tol else cause)


class _Rounds:
    """Runs the rounds of one solve, and notices when they stall."""

    def __init__(self, iterate: Iterate, descent: Descent, budget: Budget) -> None:
        self.iterate, self.descent, self.budget = iterate, descent, budget
        tol = budget.fallback_tol
        self.fallback = Fallback(iterate.problem, descent, tol) if tol else None
        # The gap when it last halved, the descent's steps at that time, and the rounds since.
        self.gap, self.steps, self.rounds = np.inf, 0, 0

    def run(self, kkt: KKTSummary, target: float) -> str | None:
        """Run one round. Returns the cause of a stall that float64 cannot cure, if there is one."""
        iterate, descent, fallback = self.iterate, self.descent, self.fallback
        if descent.dtype != FLOAT64:
            target = max(target, REACH * kkt.gap)
        if fallback:
            descent.allow(fallback.round_steps)
        index, part = descent.propose(iterate.point, kkt, target)
        decrease = iterate.move(index, part.beta, descent.dtype)
        is_stuck = self._has_stalled(kkt.gap) or not decrease > 0
        if fallback:
            fallback.offer(iterate)
            if descent.is_out_of_steps and iterate.gap_bound() > kkt.gap / 2:
                is_stuck |= fallback.is_acceptable()
        is_noisy = not np.abs(part.residual - iterate.point.residual[index]).max() < NOISE * kkt.gap
        if descent.dtype != FLOAT64 and (is_stuck or is_noisy) and not self.budget.stop():
            descent.dtype, self.gap = FLOAT64, np.inf
            iterate.recompute((~iterate.in_float64).nonzero()[0])
        elif is_stuck and not self.budget.stop():
            return ROUNDING if iterate.errors.max() > self.budget.tol / 2 else CRAWLING
        return None

    def _has_stalled(self, gap: float) -> bool:
        self.rounds += 1
        if gap < self.gap / 2:
            self.gap, self.steps, self.rounds = gap, self.descent.steps, 0
        allowed = PATIENCE_STEPS * min(len(self.iterate.problem.rows), 200)
        return self.descent.steps - self.steps > allowed or self.rounds > PATIENCE_ROUNDS

    def final_state(self, kkt: KKTSummary, bound: float, cause: str | None) -> State:
        iterate, intercept = self.iterate, kkt.intercept
        if cause and self.fallback:
            intercept, bound = self.fallback.restore_best(iterate)
        elif iterate.problem.total and cause != OUT_OF_TIME:
            intercept = _novelty_intercept(kkt, bound, self.budget.tol)
        return State(iterate.snapshot(), intercept, iterate.objective(), bound, True, cause)


def _novelty_intercept(kkt: KKTSummary, bound: float, tol: float) -> float:
    """Return an intercept under which only rows at their upper bound score below 0.

    Those are at most a share ν. At the optimum any number of rows can score exactly 0, and rounding
    would decide their sign. So the intercept moves past them, by half the slack that tol leaves.
    """
    return max(kkt.intercept, min(kkt.max_up, kkt.min_down) + max(bound, (bound + tol) / 2))
