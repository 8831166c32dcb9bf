"""Exact refinement of every class pair: the unit of work that threads and workers share."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
from kernelpipe.solver.descent import NEARLY_THERE
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.problem import DualProblem
from kernelpipe.solver.refine import OUT_OF_TIME, Budget
from kernelpipe.solver.residuals import Snapshot
from kernelpipe.solver.solve import solve

# A class pair whose kernel entries take fewer nanoseconds than this spends most time in Python.
BRIEF_PAIR = 4e5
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
        if fit.gap is None:  # It may be a Nyström model, whose weights are not to be shared out.
            fits[pair] = fit
            return
        fits[pair] = fit._replace(coefficients=duplicates.split(fit.coefficients))
        history.note(pair, fit.gap, True)
        if journal:
            journal.finish(pair, fits[pair], operator.traits.is_built_in)

    def keep_if_proved(pair: int, fit: PairFit) -> None:
        if fit.gap is not None and fit.gap <= budget.tol:
            keep(pair, fit)
        elif pair not in starts and np.isfinite(fit.objective):
            starts[pair] = fit.coefficients

    def solve_here(pair: int) -> None:
        report = partial(history.report, pair)
        keep(pair, refine_pair(operator, *job(pair, budget, False), report=report))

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
        traits = operator.traits
        is_brief = traits.cost < 2 and not traits.float64_is_free and nanoseconds < BRIEF_PAIR
        take_turns = is_brief and len(left) > 1
        threads.parallel_map(threads.in_turns(solve_here) if take_turns else solve_here, left)
    else:
        for pair in left:  # There is room for one pair's rows at a time.
            solve_here(pair)
    return [fits[pair] for pair in range(len(pairs.names))]


def refine_pair(
    operator: KernelOperator,
    problem: DualProblem,
    start: PairStart | None,
    budget: Budget,
    is_ordered: bool,
    log: PairLog | None,
    *,
    report: Callable[[float | None, float | None], None] = lambda *_: None,
) -> PairFit:
    """Solve one pair. `report` gets the gap after a round, or the seconds left in a product."""
    if not len(problem.rows):
        return PairFit(Coefficients(problem.rows, problem.linear), 0.0, 0.0, 0.0)
    began = time.perf_counter()
    first: Any = (log and log.open(problem, operator.traits.is_built_in)) or start
    if isinstance(first, Coefficients):
        beta = np.zeros(operator.size)
        beta[first.rows] = first.values
        beta = problem.boxed(beta[problem.rows])
        first = problem.balanced(beta, np.abs(beta))
    elif isinstance(first, ScaledSnapshot):
        first = first.snapshot.rescaled(problem, first.factor)

    def on_progress(snapshot: Snapshot, seconds_left: float | None) -> None:
        if log:
            log.save(snapshot)
        report(None, seconds_left)

    # These are from the last whole round, and stand if the fit stops within a product.
    objective, last_gap = 0.0, math.inf
    for state in solve(problem, operator, first, budget, is_ordered, on_progress):
        if log and (state.cause or not state.finished):
            log.save(state.snapshot, now=state.finished)
        if not state.finished:
            report(state.gap, None)
        if state.gap is not None:
            objective, last_gap = state.objective, state.gap
    rows, beta, intercept, gap = *state.snapshot[:2], state.intercept, state.gap
    is_far = state.cause == OUT_OF_TIME and last_gap > NEARLY_THERE * budget.tol
    if is_far and isinstance(start, RoughModel) and start.is_guide and start.band:
        # Newton's model predicts better than a point that is still far from the optimum.
        rows, beta, intercept, gap = start.rows, start.weights, start.intercept, None
    support = beta.nonzero()[0]
    return PairFit(
        Coefficients(rows[support], beta[support]),
        intercept,
        objective,
        gap,
        state.cause,
        state.snapshot if budget.keeps_snapshot and gap is not None else None,
        state.rounds,
        time.perf_counter() - began,
    )


class _LazyJobs(Sequence[tuple]):
    """Jobs that are made when they are sent: all pairs' problems at once would not fit."""

    def __init__(self, make: Callable[[int], tuple], count: int) -> None:
        self.make, self.length = make, count

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        return self.make(number)
