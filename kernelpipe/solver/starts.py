"""The point that refinement starts from."""

import numpy as np

from kernelpipe.kernels.operators.cached import for_one_solve
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.solver.certificate import Iterate
from kernelpipe.solver.descent import Descent
from kernelpipe.solver.diagonal import diagonal_step, is_nearly_diagonal
from kernelpipe.solver.guess import Guess
from kernelpipe.solver.passes import PassDescent
from kernelpipe.solver.problem import DualProblem, check_kkt
from kernelpipe.solver.refine import Budget
from kernelpipe.solver.residuals import Snapshot, Watch

# Each diagonal step costs a pass over the whole matrix.
DIAGONAL_STEPS = 2
# The density around each row is estimated from its kernel values with this many rows.
DENSITY_SAMPLE = 256


def starting_point(
    problem: DualProblem,
    kernel: KernelOperator,
    start: np.ndarray | Guess | Snapshot | None,
    budget: Budget,
    is_ordered: bool,
    watch: Watch | None = None,
) -> tuple[Iterate, Descent]:
    """Start from a feasible β, a guess, a snapshot or nothing, and set up the descent.

    `is_ordered` says that the problem's rows are in neighbour order.
    """
    tol, space, stop, seed, *_ = budget
    local = kernel.in_memory
    cached = for_one_solve(local, problem.rows, space) if local and not stop() else kernel
    iterate, dtype = Iterate(problem, cached, tol, watch), cached.traits.precision
    kind: type[Descent] = Descent if local else PassDescent
    descent = kind(cached, dtype, space, is_ordered, iterate.allowance, stop, seed)
    descent.report, iterate.is_ordered = iterate.report_unfinished, is_ordered
    match start:
        case Snapshot():
            iterate.restore(start)
        case np.ndarray():
            iterate.move_all(start, dtype)
        case Guess(beta, unsure, gap):
            iterate.move_all(beta, dtype)
            index, part = descent.solve_subset(iterate.point, unsure.nonzero()[0], max(tol, gap))
            iterate.move(index, part.beta, dtype)
        case _:
            _start_cold(iterate, kernel, budget)
    return iterate, descent


def _start_cold(iterate: Iterate, kernel: KernelOperator, budget: Budget) -> None:
    problem, dtype = iterate.problem, iterate.kernel.traits.precision
    if problem.total:
        iterate.move_all(_outliers_first(problem, kernel), dtype)
    if kernel.in_memory and not budget.stop() and is_nearly_diagonal(kernel, problem.rows):
        diagonal = kernel.diagonal(problem.rows)
        for _ in range(DIAGONAL_STEPS):
            if check_kkt(iterate.point).gap > budget.tol and not budget.stop():
                iterate.move_all(diagonal_step(problem, iterate.point, diagonal), dtype)


def _outliers_first(problem: DualProblem, kernel: KernelOperator) -> np.ndarray:
    """Return a feasible β when Σβ must be positive: the rows in the sparsest regions take it."""
    sample = problem.rows[:: max(1, len(problem.rows) // DENSITY_SAMPLE)]
    density = kernel.product(problem.rows, sample, np.ones(len(sample)), kernel.traits.precision)
    return problem.balanced(np.zeros(len(problem.rows)), -density.values)
