"""Descent by nested active sets.

A set too large for one block picks its free variables and its worst violators, solves those
roughly by the same method, and updates its residuals from the net change. So most steps are tried
out on few rows, and only their outcome is multiplied through the many.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operator import KernelOperator, Space
from kernelpipe.solver import selection, smo
from kernelpipe.solver.problem import Point, Survey, survey

T = lambda k, d: float(os.environ.get(k, d))
# A part is solved to this share of its parent's gap. Closer is wasted, as the rest then moves.
PART_GAP = T("PART_GAP", 0.05)
# The first part's size, and how many violators a later one takes for each support vector so far.
FIRST_PART, GROWTH = int(T("FIRST", 512)), T("GROWTH", 1.5)
# A part takes this many variables for each violator: those just short of violating are next.
BYSTANDERS = T("BYST", 2.0)
# A set this small is one block. With many free variables, a set up to LARGEST_BLOCK is.
SMALL_BLOCK, LARGEST_BLOCK = int(T("SMALL", 2048)), int(T("LARGE", 6144))
# Rows in a block of neighbours.
NEAR_BLOCK = int(T("NEAR", 1536))
# A part this large a share of its set saves too little to be a set of its own.
NESTING_SHARE = T("NEST", 0.5)
# Rounds after which a set reports back, whatever its gap.
MOST_ROUNDS = 30
TRACE = T("TRACE", 0)


class Step(NamedTuple):
    """A part of a set, and where it has moved to."""

    index: np.ndarray
    part: Point


@dataclass
class Descent:
    kernel: KernelOperator
    dtype: np.dtype
    # Bytes that one block may take.
    memory: int
    # Whether neighbouring variables are neighbouring rows.
    near: bool
    allowance: float
    stop: Callable[[], bool]
    space: Space
    seed: int
    steps: int = 0
    depth: int = 0

    def propose(self, point: Point, now: Survey, target: float) -> Step:
        """Optimise the most promising part of the point, leaving the point as it is."""
        size = len(point.beta)
        index, goal = (np.arange(size), target) if size <= self._block_size(now) else self._choose(point, now, target)
        return self.solved_part(point, index, goal)

    def solved_part(self, point: Point, index: np.ndarray, target: float) -> Step:
        part = point.part(index)
        self.solve(part, target)
        return Step(index, part)

    def move(self, point: Point, index: np.ndarray, beta: np.ndarray) -> None:
        change = beta - point.beta[index]
        point.residual[:] -= self.pull(point.rows, point.rows[index[change != 0]], change[change != 0])
        point.beta[index] = beta

    def pull(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.kernel.product(rows, columns, weights, self.dtype, self.allowance).values

    @property
    def _largest_block(self) -> int:
        # The matrix, and two thirds as much again for its packed rows.
        return min(LARGEST_BLOCK, math.isqrt(int(self.memory / 1.7 / self.dtype.itemsize)))

    def _block_size(self, now: Survey) -> int:
        if self.kernel.keeps and self.depth == 0 and not self.kernel.is_whole:
            return 2 * FIRST_PART
        return min(self._largest_block, SMALL_BLOCK if self.near else max(SMALL_BLOCK, 3 * now.free))

    def _choose(self, point: Point, now: Survey, target: float) -> tuple[np.ndarray, float]:
        bins, counts, violators, support = selection.rank(point, now, True)
        wanted = min(BYSTANDERS * violators + T("FB", 2.5) * now.free + FIRST_PART / 2, max(FIRST_PART, GROWTH * support))
        wanted = min(wanted, max(FIRST_PART, violators, T("SHARE", 0.4) * len(bins) - now.free))
        if self.kernel.keeps:
            # Rounds are cheap, so it pays to take few violators at a time, and to take them well.
            wanted = min(wanted, max(FIRST_PART, T("KG", 0.3) * support))
        self.seed += 1
        index = selection.keenest(point, now, bins, counts, int(wanted), self.seed)
        settled = violators < T("SETTLED", 0.3) * wanted
        return index, max(target, (T("DEEP", 0.0) if settled else PART_GAP) * now.gap)

    def _worst(self, point: Point, now: Survey, size: int) -> np.ndarray:
        bins, counts, _, _ = selection.rank(point, now, False)
        self.seed += 1
        return selection.keenest(point, now, bins, counts, size, self.seed)

    def solve(self, point: Point, target: float) -> None:
        self.depth += 1
        for _ in range(MOST_ROUNDS):
            now = survey(point)
            if TRACE > self.depth: print("  " * self.depth, len(point.beta), "gap %.4f" % now.gap, "target %.4f" % target, "free", now.free, "sv", np.count_nonzero(point.beta), "M", self.kernel.tally.computed // 10**6, "steps", self.steps)
            if now.gap <= target or self.stop():
                break
            size = len(point.beta)
            if size <= self._block_size(now):
                self._solve_block(point, target)
                break
            index, goal = self._choose(point, now, target)
            if len(index) <= NESTING_SHARE * size:
                self.apply(point, [self.solved_part(point, index, goal)])
                continue
            goal = max(target, PART_GAP * now.gap)
            if self.near:
                self._sweep(point, index, goal)
                now = survey(point)
                if now.gap <= target:
                    break
            elif size <= self._largest_block:
                self._solve_block(point, target)
                break
            index = self._worst(point, now, min(self._largest_block, NEAR_BLOCK if self.near else max(SMALL_BLOCK, size // 3)))
            self.apply(point, [self._block_step(point, index, goal)])
        self.depth -= 1

    def _sweep(self, point: Point, index: np.ndarray, target: float) -> None:
        """Solve blocks of neighbours: those far apart side by side, as they hardly interact."""
        length = min(NEAR_BLOCK, self._largest_block)
        self.seed += 1
        blocks = np.array_split(np.roll(index, int(self.seed * 0.618034 % 1 * length)), -(-len(index) // length))
        turns = min(int(T("TURNS", 4)), -(-len(blocks) // 2))
        for turn in range(turns):
            steps = threads.parallel_map(lambda block: self._block_step(point, block, target), blocks[turn::turns])
            self.apply(point, steps)

    def _block_step(self, point: Point, index: np.ndarray, target: float) -> Step:
        part = point.part(index)
        self._solve_block(part, target)
        return Step(index, part)

    def _solve_block(self, point: Point, target: float) -> None:
        size = len(point.beta)
        likely = smo.likely_rows(point, target)
        block = self.kernel.block(point.rows, self.dtype, self.space, likely)
        spare = self.space.flat("packed", int(0.66 * size * (size + 16)), self.dtype)
        # Each call takes a tenth of a second or so, and then looks for a reason to stop.
        budget, known = 200_000_000 // (size + 100), block.slots[-1]
        for _ in range(10 + size // 100):
            steps = threads.aside(smo.optimise, block, point, target, budget, spare)
            self.steps += steps
            if steps < budget or self.stop():
                break
        self.kernel.tally.add(computed=(block.slots[-1] - known) * size)

    def apply(self, point: Point, steps: list[Step]) -> None:
        """Move the point by steps that were each made as if the others were not."""
        index = np.concatenate([step.index for step in steps])
        beta = np.concatenate([step.part.beta for step in steps])
        change = beta - point.beta[index]
        moved = np.flatnonzero(change)
        if not len(moved):
            return
        stale = np.ones(len(point.beta), bool)
        if len(steps) == 1:
            stale[index] = False
            point.residual[index] = steps[0].part.residual
        columns, change = index[moved], change[moved]
        pull = self.kernel.product(point.rows[stale], point.rows[columns], change, self.dtype, self.allowance).values
        if len(steps) > 1:
            # Together they may overshoot. Then only the best share of them is taken.
            slope, curvature = change @ point.residual[columns], change @ pull[columns]
            if curvature > 1.7 * slope > 0:
                if TRACE: print("overshoot", curvature / slope)
                beta[moved] = point.beta[columns] + slope / curvature * change
                pull *= slope / curvature
        point.beta[index] = beta
        point.residual[stale] -= pull
