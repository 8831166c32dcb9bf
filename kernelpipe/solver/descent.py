"""Descent by nested working sets.

A set too large for one block picks a working set: its free variables and its worst KKT violators.
It solves that by the same method, and updates its own residuals from the net change. So most steps
touch few rows, and only their sum is multiplied through the rest.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.solver import selection, smo
from kernelpipe.solver.problem import DualPoint, KKTSummary, check_kkt

# A working set is solved to this share of its parent's gap. More is wasted until the rest moves.
SUBSET_GAP = 0.12
# It is solved more loosely above CROWDED violators per slot: those left out will undo its progress.
CROWDED, CROWDED_GAP = 0.9, 0.35
# The blocks of a sweep are solved more closely, because another round costs more.
SWEEP_GAP = 0.05
# Many free variables are solved straight to the target only if the gap is within this factor of it.
NEARLY_THERE = 200
# A set up to SMALL_BLOCK is one block. With many free variables, so is one up to LARGEST_BLOCK.
SMALL_BLOCK, LARGEST_BLOCK = 2048, 6144
# From this many nanoseconds an entry, SMO steps cost little compared with another round. Blocks
# are then larger, and a working set with many free variables is solved closely.
COSTLY_ENTRY, COSTLY_BLOCK, CLOSE_GAP = 2.0, 12_000, 0.005
# Rows in a block of neighbours. Larger blocks need fewer sweeps, but outgrow the CPU cache.
NEIGHBOUR_BLOCK = 2560
# Nesting saves too little if the working set is over this share of its parent. It is cut down to
# that size, unless over FREE_SHARE of the parent's variables are free.
NESTING_SHARE, FREE_SHARE = 0.5, 0.37
# A set returns to its parent after this many rounds, whatever its gap.
MOST_ROUNDS = 30
# A long round reports how far it has come this often, so that a crash loses little.
REPORT_SECONDS = 2.0
# The clock is checked whenever variables × steps reaches this, about every tenth of a second.
BURST = 200_000_000


class Step(NamedTuple):
    """The places of some variables in their set, and their new values."""

    places: np.ndarray
    part: DualPoint


@dataclass
class Descent:
    kernel: KernelOperator
    dtype: np.dtype
    space: Space
    # Whether the rows are in neighbour order, so that adjacent variables interact most.
    is_ordered: bool
    allowance: float
    stop: Callable[[], bool]
    seed: int
    steps: int = 0
    # The count of steps at which descent ends, whatever the gap.
    last_step: float = math.inf
    # The start was good, so a large gap comes from a few rows and says little of the rest.
    is_near_optimum: bool = False
    # `report` gets the working sets that are being solved, outermost first, now and then.
    report: Callable[[list[DualPoint]], None] | None = None
    _open: list[DualPoint] = field(default_factory=list)
    _reported: float = field(default_factory=time.monotonic)

    def allow(self, steps: int) -> None:
        self.last_step = self.steps + steps

    @property
    def is_out_of_steps(self) -> bool:
        return self.steps >= self.last_step

    def propose(self, point: DualPoint, kkt: KKTSummary, target: float) -> Step:
        """Choose and solve a working set of the whole problem, without changing `point`."""
        # With cached columns, rounds are cheap, so it matters most to touch few new columns.
        saves_columns = self.kernel.traits.keeps_columns
        small = 2 * selection.FIRST_SIZE if saves_columns else self._block_size(kkt)
        if len(point.beta) <= small:
            return self.solve_subset(point, np.arange(len(point.beta)), target)
        return self.solve_subset(point, *self._choose(point, kkt, target, math.inf, saves_columns))

    def solve_subset(self, point: DualPoint, index: np.ndarray, target: float) -> Step:
        part = point.subset(index)
        self._open.append(part)
        self.solve(part, target)
        self._open.pop()
        return Step(index, part)

    def solve(self, point: DualPoint, target: float) -> None:
        size = len(point.beta)
        for _ in range(MOST_ROUNDS):
            kkt = check_kkt(point)
            if kkt.gap <= target or self._must_stop():
                return
            if self.report and time.monotonic() > self._reported + REPORT_SECONDS:
                self.report(self._open)
                self._reported = time.monotonic()
            if size <= self._block_size(kkt):
                return self._solve_block(point, target)
            index, goal = self._nested_subset(point, kkt, target)
            if len(index) <= NESTING_SHARE * size:
                self._apply(point, [self.solve_subset(point, index, goal)])
            elif size <= self._largest_block and not self.is_ordered:
                return self._solve_block(point, target)
            else:
                self._sweep(point, index, max(target, SWEEP_GAP * kkt.gap))

    def _sweep(self, point: DualPoint, index: np.ndarray, target: float) -> None:
        """Solve more free variables than fit a block: in blocks of neighbours, then the worst."""
        ordered = index if self.is_ordered else self._by_neighbours(point, index)
        length = min(
            self._largest_block, len(point.beta) // 3 if ordered is None else NEIGHBOUR_BLOCK
        )

        def step(block: np.ndarray) -> Step:
            part = point.subset(block)
            self._solve_block(part, target)
            return Step(block, part)

        if ordered is not None:
            # The cuts move from sweep to sweep, so that no neighbours stay apart.
            rotated = np.roll(ordered, int(self._next_seed() * selection.GOLDEN % 1 * length))
            blocks = np.array_split(rotated, -(-len(index) // length))
            for alternate in filter(None, (blocks[0::2], blocks[1::2])):
                self._apply(point, threads.parallel_map(step, alternate))
        kkt = check_kkt(point)
        if kkt.gap > target:
            worst = selection.worst_violators(point, kkt, length, self._next_seed())
            self._apply(point, [step(worst)])

    def _by_neighbours(self, point: DualPoint, index: np.ndarray) -> np.ndarray | None:
        index = index[np.argsort(point.rows[index])]
        order = self.kernel.neighbour_order(point.rows[index], always=True)
        return None if order is None else index[np.searchsorted(point.rows[index], order)]

    def _solve_block(self, point: DualPoint, target: float) -> None:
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
        self.kernel.entry_count.add(computed=(block.slots[-1] - known) * size)

    def _apply(self, point: DualPoint, steps: list[Step]) -> None:
        """Apply steps that were computed independently of each other, and update the residuals."""
        index = np.concatenate([step.places for step in steps])
        beta = np.concatenate([step.part.beta for step in steps])
        moved = np.flatnonzero(beta != point.beta[index])
        columns, stale = index[moved], np.ones(len(point.beta), bool)
        change = beta[moved] - point.beta[columns]
        if len(steps) == 1:
            stale[index], point.residual[index] = False, steps[0].part.residual
        rows = point.rows[stale], point.rows[columns]
        product = self.kernel.timed_product(*rows, change, self.dtype, self.allowance).values
        if len(steps) > 1:
            # Together they may overshoot, to almost no gain. An exact line search corrects that.
            slope = change @ point.residual[columns] - point.tube_cost(index, beta)
            curvature = change @ product[columns]
            if curvature > 1.7 * slope > 0:
                beta[moved] = point.beta[columns] + slope / curvature * change
                product *= slope / curvature
        point.beta[index] = beta
        point.residual[stale] -= product

    def _choose(
        self, point: DualPoint, kkt: KKTSummary, target: float, most: float, saves_columns: bool
    ) -> tuple[np.ndarray, float]:
        """Choose a working set, and its gap: the target itself, if few violators are left out."""
        index, crowding = selection.working_set(point, kkt, saves_columns, self._next_seed(), most)
        if crowding < selection.SETTLED and (
            kkt.free <= SMALL_BLOCK or self.is_near_optimum or kkt.gap < NEARLY_THERE * target
        ):
            return index, target
        share = CROWDED_GAP if crowding > CROWDED and not self.is_ordered else SUBSET_GAP
        if self._steps_are_cheap and kkt.free > FREE_SHARE * len(index):
            share = CLOSE_GAP
        return index, max(target, share * kkt.gap)

    def _nested_subset(
        self, point: DualPoint, kkt: KKTSummary, target: float
    ) -> tuple[np.ndarray, float]:
        # A block of violators gains little without the free variables, so they go together.
        nests = kkt.free < FREE_SHARE * len(point.beta) and not self.is_ordered
        most = NESTING_SHARE * len(point.beta) if nests else math.inf
        index, goal = self._choose(point, kkt, target, most, saves_columns=False)
        if kkt.free > selection.FIRST_SIZE and SWEEP_GAP * kkt.gap > 2 * target:
            # One more round of this set costs less than solving many free variables twice.
            goal = max(goal, SWEEP_GAP * kkt.gap)
        return index, goal

    def _must_stop(self) -> bool:
        return self.stop() or self.is_out_of_steps

    def _next_seed(self) -> int:
        self.seed += 1
        return self.seed

    @property
    def _steps_are_cheap(self) -> bool:
        return self.kernel.traits.cost >= COSTLY_ENTRY and not self.kernel.traits.is_lifted

    @property
    def _largest_block(self) -> int:
        # A block needs its matrix, and as much again for its packed rows and padding.
        most = COSTLY_BLOCK if self._steps_are_cheap else LARGEST_BLOCK
        return min(most, math.isqrt(self.space.memory // (2 * self.dtype.itemsize)))

    def _block_size(self, kkt: KKTSummary) -> int:
        return min(self._largest_block, max(SMALL_BLOCK, 0 if self.is_ordered else 3 * kkt.free))
