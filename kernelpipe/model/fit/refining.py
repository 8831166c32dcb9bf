"""Exact refinement of every class pair: the unit of work that threads and workers share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.model.fit.checkpoints import Journal, PairLog
from kernelpipe.model.fit.class_entries import sharing_classes
from kernelpipe.model.fit.duplicates import Coefficients, Duplicates
from kernelpipe.model.fit.history import History
from kernelpipe.model.fit.pairs import PairFit, Pairs
from kernelpipe.model.fit.small_pairs import solve_small_pairs
from kernelpipe.model.fit.starts import PairStart, ScaledSnapshot
from kernelpipe.solver.problem import DualProblem
from kernelpipe.solver.refine import Budget, State, refine
from kernelpipe.solver.starts import starting_point

# Up to this many pairs' round trips to workers overlap, and together cost no more than one.
OVERLAPPING = 6


def refine_pairs(
    operator: KernelOperator,
    pairs: Pairs,
    duplicates: Duplicates,
    starts: Mapping[int, PairStart],
    budget: Budget,
    history: History,
    journal: Journal | None,
) -> list[PairFit]:
    """Refine every pair: on workers, side by side on threads, or one after another."""
    workers, starts = operator.workers, dict(starts)
    fits = journal.proved() if journal and operator.traits.is_built_in else {}
    for pair, fit in journal.finished.items() if journal else ():
        if pair not in fits:
            starts[pair] = duplicates.merge(fit.coefficients)
    if local := operator.in_memory:
        members = [pairs.rows[places] for places in pairs.members]
        operator = local = sharing_classes(local, members, budget.space.memory)
    for pair, fit in fits.items():
        history.note(pair, fit.gap or 0.0, True)
    left = [pair for pair in range(len(pairs.names)) if pair not in fits]

    def job(pair: int, budget: Budget, is_sent: bool) -> tuple:
        log = journal and journal.log_of(pair, is_sent)
        return pairs.problem(pair), starts.get(pair), budget, pairs.is_ordered, log

    def keep(pair: int, fit: PairFit) -> None:
        fits[pair] = fit._replace(coefficients=duplicates.split(fit.coefficients))
        history.note(pair, fit.gap or 0.0, True)
        if journal:
            journal.finish(pair, fits[pair], operator.traits.is_built_in)

    def keep_if_proved(pair: int, fit: PairFit) -> None:
        if fit.gap is not None and fit.gap <= budget.tol:
            keep(pair, fit)
        elif pair not in starts and np.isfinite(fit.objective):
            starts[pair] = fit.coefficients

    def solve(pair: int) -> None:
        def on_round(state: State) -> None:
            history.note(pair, state.gap, False)

        keep(pair, refine_pair(operator, *job(pair, budget, False), on_round=on_round))

    # Solving a pair computes about a tenth of its Gram matrix.
    nanoseconds = operator.traits.cost * pairs.typical_size**2 / 10
    if workers and len(left) > 1 and workers.repays(nanoseconds * min(len(left), OVERLAPPING)):
        memory = budget.space.memory * threads.count() // workers.threads_each
        jobs = _LazyJobs(
            lambda n: job(left[n], budget._replace(space=Space(memory)), True), len(left)
        )
        for number, fit in workers.map("refine-pair", refine_pair, jobs):
            keep(left[number], fit)
    elif local:
        solve_small_pairs(local, pairs, fits, budget, keep_if_proved)
        left = [pair for pair in left if pair not in fits]
        threads.parallel_map(solve, left)
    else:
        for pair in left:  # There is room for one pair's rows at a time.
            solve(pair)
    return [fits[pair] for pair in range(len(pairs.names))]


def refine_pair(
    operator: KernelOperator,
    problem: DualProblem,
    start: PairStart | None,
    budget: Budget,
    is_ordered: bool,
    log: PairLog | None,
    *,
    on_round: Callable[[State], None] | None = None,
) -> PairFit:
    if not len(problem.rows):
        return PairFit(Coefficients(problem.rows, problem.linear), 0.0, 0.0, 0.0)
    first: Any = (log and log.open(problem.rows, operator.traits.is_built_in)) or start
    if isinstance(first, Coefficients):
        beta = np.zeros(operator.size)
        beta[first.rows] = first.values
        beta = problem.boxed(beta[problem.rows])
        first = problem.balanced(beta, np.abs(beta))
    elif isinstance(first, ScaledSnapshot):
        first = first.snapshot.rescaled(problem, first.factor)
    iterate, descent = starting_point(problem, operator, first, budget, is_ordered)
    for state in refine(iterate, descent, budget):
        if log:
            log.note(state)
        if on_round and not state.finished:
            on_round(state)
    beta = state.snapshot.beta
    support = beta.nonzero()[0]
    coefficients = Coefficients(problem.rows[support], beta[support])
    kept = state.snapshot if budget.keeps_snapshot else None
    return PairFit(coefficients, state.intercept, state.objective, state.gap, state.cause, kept)


class _LazyJobs(Sequence[tuple]):
    """Jobs that are made when they are sent: all pairs' problems at once would not fit."""

    def __init__(self, make: Callable[[int], tuple], count: int) -> None:
        self.make, self.length = make, count

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        return self.make(number)
