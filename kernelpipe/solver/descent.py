"""Descent by nested active sets.

A set too large for one block picks its free variables and its worst violators, solves those by the
same method, and updates its residuals from the net change. So most steps are tried out on few
rows, and only their outcome is multiplied through the many.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.solver import selection, smo
from kernelpipe.solver.problem import Point, Survey, survey

# A part is solved to this share of its set's gap. Closer is wasted while the rest has yet to move.
PART_GAP = 0.12
# And to this share, if it leaves many violators out, under a kernel so wide that they upset it.
CROWDED, CROWDED_GAP = 0.9, 0.35
# Likewise for the blocks of a sweep, where a further round costs more.
SWEEP_GAP = 0.05
# Many free variables are so costly to solve twice that they go straight to the target only from
# within this factor of it.
NEARLY_THERE = 200
# A set this small is one block. With many free variables, one up to LARGEST_BLOCK is.
SMALL_BLOCK, LARGEST_BLOCK = 2048, 6144
# From so many nanoseconds an entry, steps cost little beside a further round. So blocks are larger,
# and a part with many free variables is solved closely.
COSTLY_ENTRY, COSTLY_BLOCK, CLOSE_GAP = 2.0, 12_000, 0.005
# Rows in a block of neighbours. Larger ones need fewer sweeps, and leave the cache.
NEAR_BLOCK = 2560
# A part that is a larger share of its set saves too little to be a set of its own. It is cut down
# to that, unless over FREE_SHARE of the set are free.
NESTING_SHARE, FREE_SHARE = 0.5, 0.37
# Rounds after which a set reports back, whatever its gap.
MOST_ROUNDS = 30
# Variables times steps between looks at the clock: about a tenth of a second.
BURST = 200_000_000


class Step(NamedTuple):
    """Some of a set's variables, and where they have moved to."""

    places: np.ndarray
    part: Point


@dataclass
class Descent:
    kernel: KernelOperator
    dtype: np.dtype
    space: Space
    # Whether neighbouring variables are neighbouring rows.
    near: bool
    allowance: float
    stop: Callable[[], bool]
    seed: int
    steps: int = 0
    # The count of steps at which descent ends, whatever the gap.
    last_step: float = math.inf

    def allow(self, steps: int) -> None:
        self.last_step = self.steps + steps

    @property
    def is_out_of_steps(self) -> bool:
        return self.steps >= self.last_step

    def propose(self, point: Point, now: Survey, target: float) -> Step:
        """Optimise the most promising part of a whole problem, leaving the point as it is."""
        # Where columns are kept, rounds are cheap, and what counts is to touch few columns.
        is_frugal = self.kernel.keeps_columns
        if len(point.beta) <= (2 * selection.FIRST_PART if is_frugal else self._block_size(now)):
            return self.solved_part(point, np.arange(len(point.beta)), target)
        return self.solved_part(point, *self._choose(point, now, target, math.inf, is_frugal))

    def solved_part(self, point: Point, index: np.ndarray, target: float) -> Step:
        part = point.part(index)
        self.solve(part, target)
        return Step(index, part)

    def solve(self, point: Point, target: float) -> None:
        size = len(point.beta)
        for _ in range(MOST_ROUNDS):
            now = survey(point)
            if now.gap <= target or self._must_stop():
                return
            if size <= self._block_size(now):
                return self._solve_block(point, target)
            index, goal = self._nested_part(point, now, target)
            if len(index) <= NESTING_SHARE * size:
                self._apply(point, [self.solved_part(point, index, goal)])
            elif size <= self._largest_block and not self.near:
                return self._solve_block(point, target)
            else:
                self._sweep(point, index, max(target, SWEEP_GAP * now.gap))

    def _sweep(self, point: Point, index: np.ndarray, target: float) -> None:
        """For more free variables than a block holds: blocks of neighbours, then of the worst."""
        ordered = index if self.near else self._by_neighbours(point, index)
        length = min(self._largest_block, len(point.beta) // 3 if ordered is None else NEAR_BLOCK)

        def step(block: np.ndarray) -> Step:
            part = point.part(block)
            self._solve_block(part, target)
            return Step(block, part)

        if ordered is not None:
            # The cuts move from sweep to sweep, so that no neighbours stay apart.
            turned = np.roll(ordered, int(self._next_seed() * selection.GOLDEN % 1 * length))
            blocks = np.array_split(turned, -(-len(index) // length))
            for alternate in filter(None, (blocks[0::2], blocks[1::2])):
                self._apply(point, threads.parallel_map(step, alternate))
        now = survey(point)
        if now.gap > target:
            self._apply(point, [step(selection.worst(point, now, length, self._next_seed()))])

    def _by_neighbours(self, point: Point, index: np.ndarray) -> np.ndarray | None:
        index = index[np.argsort(point.rows[index])]
        order = self.kernel.neighbour_order(point.rows[index], always=True)
        return None if order is None else index[np.searchsorted(point.rows[index], order)]

    def _solve_block(self, point: Point, target: float) -> None:
        size = len(point.beta)
        if self._must_stop():
            return
        block = self.kernel.block(
            point.rows, self.dtype, self.space, smo.likely_rows(point, target)
        )
        spare = self.space.flat("packed", smo.spare_size(size), self.dtype)
        budget = int(min(BURST // (size + 100), max(1, self.last_step - self.steps)))
        known = block.slots[-1]
        for _ in range(10 + size // 100):
            steps = threads.aside(smo.optimise, block, point, target, budget, spare)
            self.steps += steps
            if steps < budget or self._must_stop():
                break
        self.kernel.tally.add(computed=(block.slots[-1] - known) * size)

    def _apply(self, point: Point, steps: list[Step]) -> None:
        """Move the point by steps that were each made as if the others were not."""
        index = np.concatenate([step.places for step in steps])
        beta = np.concatenate([step.part.beta for step in steps])
        moved = np.flatnonzero(beta != point.beta[index])
        columns, stale = index[moved], np.ones(len(point.beta), bool)
        change = beta[moved] - point.beta[columns]
        if len(steps) == 1:
            stale[index], point.residual[index] = False, steps[0].part.residual
        rows = point.rows[stale], point.rows[columns]
        pull = self.kernel.product(*rows, change, self.dtype, self.allowance).values
        if len(steps) > 1:
            # Together they may overshoot, to almost no gain. Then only the best share is taken.
            slope = change @ point.residual[columns] - point.tube_cost(index, beta)
            curvature = change @ pull[columns]
            if curvature > 1.7 * slope > 0:
                beta[moved] = point.beta[columns] + slope / curvature * change
                pull *= slope / curvature
        point.beta[index] = beta
        point.residual[stale] -= pull

    def _choose(
        self, point: Point, now: Survey, target: float, most: float, is_frugal: bool = False
    ) -> tuple[np.ndarray, float]:
        """A part, and the gap to solve it to: the target itself if it is unlikely to be upset."""
        index, crowding = selection.active_part(point, now, is_frugal, self._next_seed(), most)
        if crowding < selection.SETTLED and (
            now.free <= SMALL_BLOCK or now.gap < NEARLY_THERE * target
        ):
            return index, target
        share = CROWDED_GAP if crowding > CROWDED and not self.near else PART_GAP
        if self._steps_are_cheap and now.free > FREE_SHARE * len(index):
            share = CLOSE_GAP
        return index, max(target, share * now.gap)

    def _nested_part(self, point: Point, now: Survey, target: float) -> tuple[np.ndarray, float]:
        # A block of violators gains little without the free variables, so they go together.
        nests = now.free < FREE_SHARE * len(point.beta) and not self.near
        most = NESTING_SHARE * len(point.beta) if nests else math.inf
        index, goal = self._choose(point, now, target, most)
        if now.free > selection.FIRST_PART and SWEEP_GAP * now.gap > 2 * target:
            # One more round of this set costs less than to solve many free variables twice.
            goal = max(goal, SWEEP_GAP * now.gap)
        return index, goal

    def _must_stop(self) -> bool:
        return self.stop() or self.is_out_of_steps

    def _next_seed(self) -> int:
        self.seed += 1
        return self.seed

    @property
    def _steps_are_cheap(self) -> bool:
        return self.kernel.cost >= COSTLY_ENTRY and not self.kernel.is_lifted

    @property
    def _largest_block(self) -> int:
        # The matrix, and as much again for its packed rows and padding.
        most = COSTLY_BLOCK if self._steps_are_cheap else LARGEST_BLOCK
        return min(most, math.isqrt(self.space.memory // (2 * self.dtype.itemsize)))

    def _block_size(self, now: Survey) -> int:
        return min(self._largest_block, max(SMALL_BLOCK, 0 if self.near else 3 * now.free))
