"""One dual problem, from its start to its proof."""

from collections.abc import Callable, Iterator

import numpy as np

from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.solver.certificate import gap_bound
from kernelpipe.solver.guess import Guess, RoughModel, guess_from
from kernelpipe.solver.problem import DualProblem, check_kkt
from kernelpipe.solver.refine import OUT_OF_TIME, Budget, State, refine
from kernelpipe.solver.residuals import Residuals, Snapshot
from kernelpipe.solver.starts import starting_point

# Solving the candidates apart pays only if it leaves out some of the rows.
MOST_CANDIDATES = 0.9
# When time runs out, a product with fewer seconds left is finished, so that the gap is known.
GRACE_SECONDS = 1.0


class _OutOfTime(Exception):
    def __init__(self, iterate: Residuals) -> None:
        self.iterate = iterate


def solve(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | RoughModel | Snapshot | None,
    budget: Budget,
    is_ordered: bool,
    on_progress: Callable[[Snapshot, float | None], None] = lambda *_: None,
) -> Iterator[State]:
    """Yield the state after each round.

    Within a long round, `on_progress` gets a state to resume from, and a product's seconds left.

    A good Nyström model shows which rows are candidates for support vectors. Those are solved
    first, so that the other rows get their product only once the coefficients are nearly final.
    """

    def watch(iterate: Residuals, snapshot: Snapshot, seconds_left: float | None) -> None:
        on_progress(snapshot, seconds_left)
        if seconds_left is not None and seconds_left > GRACE_SECONDS and budget.stop():
            raise _OutOfTime(iterate)

    first, candidates = _first_point(problem, kernel, start, budget)
    rounds = 0
    try:
        if candidates is not None:
            part = problem.subset(candidates)
            iterate, _ = starting_point(part, kernel, first, budget, is_ordered, watch)
            if budget.stop():
                raise _OutOfTime(iterate)
            first, rounds = iterate.snapshot().extended(problem, candidates), iterate.rounds
        iterate, descent = starting_point(problem, kernel, first, budget, is_ordered, watch)
        descent.is_near_optimum = candidates is not None
        for state in refine(iterate, descent, budget):
            yield state._replace(rounds=rounds + iterate.rounds) if state.finished else state
    except _OutOfTime as stopped:
        yield _cut_short(stopped.iterate, problem)._replace(rounds=rounds + stopped.iterate.rounds)


def _first_point(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | RoughModel | Snapshot | None,
    budget: Budget,
) -> tuple[np.ndarray | Guess | Snapshot | None, np.ndarray | None]:
    """Return the start, and the mask of the candidates if it is for those alone."""
    if isinstance(start, Snapshot) and len(start.rows) < len(problem.rows):
        return start, np.isin(problem.rows, start.rows)
    if not isinstance(start, RoughModel):
        return start, None
    if not start.is_guide or budget.stop():
        return None, None
    guess = guess_from(problem, kernel, start)
    if start.band and not budget.fallback_tol and 0 < guess.candidates.mean() < MOST_CANDIDATES:
        return guess.subset(guess.candidates), guess.candidates
    return guess, None


def _cut_short(iterate: Residuals, problem: DualProblem) -> State:
    """The state of a solve that time ended. It has a gap only if every residual is known."""
    point, stale = iterate.point, iterate.stale
    is_known = not len(stale) and len(point.rows) == len(problem.rows)
    current = point.subset(~stale) if len(stale) and not stale.all() else point
    gap = gap_bound(point, iterate.errors) if is_known else None
    intercept = check_kkt(current).intercept
    return State(
        iterate.snapshot(), intercept, iterate.problem.objective(point), gap, True, OUT_OF_TIME
    )
