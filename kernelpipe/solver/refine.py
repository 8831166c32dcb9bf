"""Exact refinement: rounds of descent until the certificate holds, or nothing more is gained."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.operators.cached import for_one_solve
from kernelpipe.kernels.operators.interface import KernelOperator, LocalKernel
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.certificate import Ledger, Snapshot
from kernelpipe.solver.descent import Descent
from kernelpipe.solver.diagonal import diagonal_step, is_nearly_diagonal
from kernelpipe.solver.fallback import Fallback
from kernelpipe.solver.guess import RoughModel, guess_from, loneliest
from kernelpipe.solver.passes import PassDescent
from kernelpipe.solver.problem import DualProblem, Survey, survey

# Descent aims at this share of tol, which leaves the rest for rounding.
AIM = 0.75
# One round in float32 aims no closer than this share of the gap: further digits would be wrong.
REACH = 1e-4
# float32 is given up once its residuals disagree by this share of the gap.
NOISE = 0.3
# Each of these costs a pass over the whole matrix.
DIAGONAL_STEPS = 2
# Steps for each variable, up to 200 of them, in which the gap must halve. And rounds likewise.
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
    gap: float
    finished: bool = False
    # Why it finished short of the optimum.
    cause: str | None = None


class Budget(NamedTuple):
    tol: float
    space: Space
    # Polled often. Once it is true, the solve ends with what it has.
    stop: Callable[[], bool]
    seed: int
    # Whether the caller wants the last snapshot, to start another solve from.
    keeps_snapshot: bool = False
    # The user's tol, if a regression's `tol` is far finer. It will do if `tol` is out of reach.
    enough: float = 0.0


def refine(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | RoughModel | Snapshot | None,
    budget: Budget,
    near: bool,
) -> Iterator[State]:
    """Optimise from a feasible β, a rough model, a snapshot or nothing, yielding after each round.

    `near` says that neighbouring variables are neighbouring rows.
    """
    tol, target, cause = budget.tol, AIM * budget.tol, None
    ledger, descent = _begin(problem, kernel, start, budget, near)
    patience, now = _Patience(len(problem.rows)), survey(ledger.point)
    fallback = Fallback(problem, descent, budget.enough) if budget.enough else None
    while True:
        if now.gap <= tol or cause:
            now, bound = ledger.certify(ledger.without_stray(now), tol)
            if bound <= tol or cause:
                ledger.recompute_for_objective()
                break
            if now.gap <= target:
                # Only rounding is in the way. Aim closer, as long as that can help.
                target, cause = now.gap / 4, ROUNDING if bound - now.gap >= tol else None
        if budget.stop():
            cause, bound = OUT_OF_TIME, ledger.gap_bound()
            break
        yield State(ledger.snapshot(), now.intercept, ledger.objective(), now.gap)
        goal = target if descent.dtype == FLOAT64 else max(target, REACH * now.gap)
        if fallback:
            descent.allow(fallback.round_steps)
        index, part = descent.propose(ledger.point, now, goal)
        decrease = ledger.move(index, part.beta, descent.dtype)
        is_stuck = patience.has_run_out(now, descent.steps) or not decrease > 0
        if fallback:
            fallback.offer(ledger)
            if descent.is_out_of_steps and ledger.gap_bound() > now.gap / 2:
                is_stuck |= fallback.will_do()
        is_noisy = not np.abs(part.residual - ledger.point.residual[index]).max() < NOISE * now.gap
        if descent.dtype != FLOAT64 and (is_stuck or is_noisy) and not budget.stop():
            descent.dtype, patience = FLOAT64, _Patience(len(problem.rows), descent.steps)
            ledger.recompute((~ledger.in_float64).nonzero()[0])
        elif is_stuck and not budget.stop():
            cause = ROUNDING if ledger.errors.max() > tol / 2 else CRAWLING
        now = survey(ledger.point)
    cause = None if bound <= tol else cause
    intercept = now.intercept
    if cause and fallback:
        fallback.offer(ledger)
        intercept, bound = fallback.settle(ledger)
    elif problem.total and cause != OUT_OF_TIME:
        intercept = _past_the_boundary(now, bound, tol)
    yield State(ledger.snapshot(), intercept, ledger.objective(), bound, True, cause)


def _past_the_boundary(now: Survey, bound: float, tol: float) -> float:
    """A novelty model's intercept, under which only rows at their upper bound score below 0.

    Those are at most a share ν. At the optimum any number of rows can score exactly 0, and rounding
    would decide their sign. So the intercept clears them, by half of the room that tol leaves.
    """
    return max(now.intercept, min(now.top, now.bottom) + max(bound, (bound + tol) / 2))


def _begin(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | RoughModel | Snapshot | None,
    budget: Budget,
    near: bool,
) -> tuple[Ledger, Descent]:
    tol, space, stop, seed, *_ = budget
    is_local = isinstance(kernel, LocalKernel)
    cached = kernel
    if isinstance(kernel, LocalKernel) and not stop():
        cached = for_one_solve(kernel, problem.rows, space)
    ledger, everyone = Ledger(problem, cached, tol), np.arange(len(problem.rows))
    kind: type[Descent] = Descent if is_local else PassDescent
    descent = kind(cached, cached.precision, space, near, ledger.allowance, stop, seed)
    if isinstance(start, Snapshot):
        ledger.restore(start)
    elif isinstance(start, np.ndarray):
        ledger.move(everyone, start, descent.dtype)
    elif start and start.is_guide and not stop():
        guess = guess_from(problem, kernel, start)
        ledger.move(everyone, guess.beta, descent.dtype)
        index, part = descent.solved_part(ledger.point, guess.unsure, max(tol, guess.gap))
        ledger.move(index, part.beta, descent.dtype)
    else:
        if problem.total:
            ledger.move(everyone, loneliest(problem, kernel), descent.dtype)
        if is_local and not stop() and is_nearly_diagonal(kernel, problem.rows):
            diagonal = kernel.diagonal(problem.rows)
            for _ in range(DIAGONAL_STEPS):
                if survey(ledger.point).gap > tol and not stop():
                    beta = diagonal_step(problem, ledger.point, diagonal)
                    ledger.move(everyone, beta, descent.dtype)
    return ledger, descent


class _Patience:
    """Notices when the gap has not halved for very long."""

    def __init__(self, size: int, steps: int = 0) -> None:
        self.allowed = PATIENCE_STEPS * min(size, 200)
        self.gap, self.steps, self.rounds = np.inf, steps, 0

    def has_run_out(self, now: Survey, steps: int) -> bool:
        self.rounds += 1
        if now.gap < self.gap / 2:
            self.gap, self.steps, self.rounds = now.gap, steps, 0
        return steps - self.steps > self.allowed or self.rounds > PATIENCE_ROUNDS
