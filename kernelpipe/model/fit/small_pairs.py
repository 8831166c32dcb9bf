"""Solving the pairs of many small classes in compiled loops, on entries that are computed once."""

from collections.abc import Callable, Container

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import LocalKernel
from kernelpipe.kernels.tiles.blocks import filled_block
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.duplicates import Coefficients
from kernelpipe.model.fit.pairs import PairFit, Pairs, pair_number
from kernelpipe.solver.refine import AIM, Budget
from kernelpipe.solver.small import Classes, solve_against

# With larger classes, it is quicker to compute only the entries that the solver uses. With fewer
# classes, Python's overhead for each pair matters little.
MOST_ROWS, FEWEST_CLASSES = 320, 8
# The entries between classes that one job computes.
BAND = 1 << 18


def solve_small_pairs(
    operator: LocalKernel,
    pairs: Pairs,
    done: Container[int],
    budget: Budget,
    found: Callable[[int, PairFit], None],
) -> None:
    """Call `found`, from any thread, with each small pair's fit. Its gap may be above tol."""
    codes = [code for code, places in enumerate(pairs.members) if 0 < len(places) <= MOST_ROWS]
    members = [pairs.rows[pairs.members[code]] for code in codes]
    sizes = np.array([len(rows) for rows in members], np.int64)
    needed = FLOAT64.itemsize * (sizes @ sizes + 10 * sizes.max(initial=0) ** 2 + BAND)
    if len(codes) < FEWEST_CLASSES or needed > budget.space.memory or budget.stop():
        return
    rows, edges = np.concatenate(members), np.append(0, np.cumsum(sizes))
    tiles = threads.parallel_map(lambda own: operator.tile(own, own, FLOAT64).ravel(), members)
    about = pairs.bounds[rows], operator.entry_error(rows), np.cumsum(sizes**2) - sizes**2
    classes, longest = Classes(edges, *about, np.concatenate(tiles)), int(sizes.max())

    def solve(job: tuple[int, range]) -> None:
        first, others = job
        numbers = [pair_number(codes[first], codes[b], len(pairs.members)) for b in others]
        if all(pair in done for pair in numbers) or budget.stop():
            return
        across = operator.tile(members[first], rows[edges[others[0]] : edges[others.stop]], FLOAT64)
        room = filled_block(budget.space.matrix(2 * longest, FLOAT64))
        solved = solve_against(
            classes, first, others[0], len(others), across, room, AIM * budget.tol
        )
        ends = solved.ends.tolist()
        support, values = rows[solved.places[: ends[-1]]], solved.values[: ends[-1]].copy()
        for at, (pair, line) in enumerate(zip(numbers, solved.numbers.tolist(), strict=True)):
            if pair not in done:
                span = slice(ends[at], ends[at + 1])
                found(pair, PairFit(Coefficients(support[span], values[span]), *line))

    step, count = max(1, BAND // longest**2), len(codes)
    jobs = [
        (a, range(b, min(count, b + step))) for a in range(count) for b in range(a + 1, count, step)
    ]
    threads.parallel_map(solve, jobs)
