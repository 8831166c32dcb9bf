"""Exact refinement: rounds of descent until the certificate holds, or nothing more can be gained."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.cached import for_one_solve
from kernelpipe.kernels.operator import KernelOperator, Space
from kernelpipe.kernels.rounding import FLOAT64
from kernelpipe.solver.certificate import Ledger
from kernelpipe.solver.descent import Descent, T
from kernelpipe.solver.guess import FIRST_GAP, RoughModel, guess_from, sample_model
from kernelpipe.solver.problem import DualProblem, Survey, survey

# Descent aims at this share of tol, which leaves the rest for rounding.
AIM = 0.85
# float32 is given up once its residuals disagree by this share of the gap.
NOISE = 0.3
# Steps for each variable, up to 200 of them, in which the gap must halve. And rounds likewise.
PATIENCE_STEPS, PATIENCE_ROUNDS = 1_000_000, 200

OUT_OF_TIME = "max_time was reached. Allow more time."
ROUNDING = (
    "even float64 rounds by more than tol on kernel values this large. "
    "Scale the columns, lower C, or raise tol."
)
CRAWLING = "the gap has stopped closing. Scale the columns, or lower C."


class State(NamedTuple):
    """Where a solve stands. `gap` is an estimate until `finished`, and then an upper bound."""

    beta: np.ndarray
    intercept: float
    objective: float
    gap: float
    finished: bool = False
    # Why it finished short of the optimum.
    cause: str | None = None


class Budget(NamedTuple):
    tol: float
    # Bytes that one block may take.
    memory: int
    # Polled often. Once it is true, the solve ends with what it has.
    stop: Callable[[], bool]
    space: Space
    # Whether to start from a sample's model, where no start is given.
    may_guess: bool


def refine(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | RoughModel | None,
    budget: Budget,
    near: bool,
    seed: int,
) -> Iterator[State]:
    """Optimise from a feasible start, or from 0, yielding after each round.

    `near` says that neighbouring variables are neighbouring rows.
    """
    tol, target = budget.tol, AIM * budget.tol
    plain, kernel = kernel, for_one_solve(kernel, problem.rows, budget.memory // 2, budget.space)
    ledger = Ledger(problem, kernel, tol)
    descent = Descent(kernel, kernel.precision, budget.memory // 2, near, ledger.allowance, budget.stop, budget.space, seed)
    scout = replace(descent, kernel=plain, dtype=plain.precision)
    patience = _Patience(len(problem.rows))
    if isinstance(start, np.ndarray):
        ledger.move(np.arange(len(start)), start, descent.dtype)
    else:
        if start is None and budget.may_guess and not kernel.keeps and T("GUESS", 1):
            start = sample_model(problem, scout)
        if guess := guess_from(problem, start, scout):
            ledger.move(np.arange(len(guess.beta)), guess.beta, descent.dtype)
            index, part = descent.solved_part(ledger.point, guess.unsure, max(target, FIRST_GAP))
            ledger.move(index, part.beta, descent.dtype)
    now, cause = survey(ledger.point), None
    while True:
        if os.environ.get("TRACE"): print(len(problem.rows), "gap %.4f" % now.gap, "free", now.free, "sv", np.count_nonzero(ledger.point.beta), "M", kernel.tally.computed // 10**6, "steps", descent.steps, "sharp", ledger.sharp.sum(), descent.dtype)
        if now.gap <= tol or cause:
            now, bound = ledger.certify(tol)
            if bound <= tol or cause:
                break
            if now.gap <= target:
                # Only rounding is in the way. Aim closer, while that can help.
                target = now.gap / 4
                cause = ROUNDING if bound - now.gap >= tol else None
                continue
        if budget.stop():
            cause, bound = OUT_OF_TIME, ledger.gap_bound()
            break
        yield State(ledger.point.beta, now.intercept, ledger.objective(), now.gap)
        index, part = descent.propose(ledger.point, now, target)
        decrease = ledger.move(index, part.beta, descent.dtype)
        noise = np.abs(part.residual - ledger.point.residual[index]).max()
        stuck = patience.has_run_out(now, descent.steps) or not decrease > 0
        if descent.dtype != FLOAT64 and (stuck or not noise < NOISE * now.gap) and not budget.stop():
            descent.dtype, patience = FLOAT64, _Patience(len(problem.rows), descent.steps)
            ledger.sharpen((~ledger.sharp).nonzero()[0])
        elif stuck and not budget.stop():
            cause = ROUNDING if ledger.errors.max() > tol / 2 else CRAWLING
        now = survey(ledger.point)
    if os.environ.get("TRACE"): print("end M", kernel.tally.computed // 10**6, "sharp", ledger.sharp.sum(), "steps", descent.steps)
    yield State(ledger.point.beta, now.intercept, ledger.objective(), bound, True, None if bound <= tol else cause)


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
