"""Descent where the rows do not fit in memory.

Each round holds the largest working set that fits, and solves it like any problem in memory.
So a round costs two passes over the data: one to gather the rows, and one to update the residuals.
"""

from dataclasses import dataclass

import numpy as np

from kernelpipe.kernels.operators.cached import for_one_solve
from kernelpipe.kernels.operators.out_of_core import OutOfCoreKernel
from kernelpipe.solver import selection
from kernelpipe.solver.descent import Descent, Step
from kernelpipe.solver.problem import DualPoint, KKTSummary, check_kkt

# A working set is solved to this share of the gap: closer than in memory, as a round costs more.
SUBSET_GAP = 0.04


@dataclass
class PassDescent(Descent):
    kernel: OutOfCoreKernel

    def propose(self, point: DualPoint, kkt: KKTSummary, target: float) -> Step:
        index, most = np.arange(len(point.beta)), self.kernel.traits.capacity
        if len(index) > most:
            index, crowding = selection.working_set(point, kkt, False, self._next_seed(), most)
            if crowding >= selection.SETTLED or kkt.free > most / 2:
                target = max(target, SUBSET_GAP * kkt.gap)
        return self.solve_subset(point, index, target)

    def solve_subset(self, point: DualPoint, index: np.ndarray, target: float) -> Step:
        if len(index) > (most := self.kernel.traits.capacity):
            part = point.subset(index)
            index = index[selection.worst_violators(part, check_kkt(part), most // 2, self.seed)]
        if not len(index):
            return Step(index, point.subset(index))
        held, rows = self.kernel.held(point.rows[index]), np.arange(len(index))
        order = held.neighbour_order(rows)
        rows = rows if order is None else order
        part = point.subset(index[rows])._replace(rows=rows)
        local = for_one_solve(held, rows, self.space)
        dtype = np.promote_types(self.dtype, local.traits.precision)
        inner = Descent(
            local, dtype, self.space, order is not None, self.allowance, self.stop, self.seed
        )
        inner.last_step = self.last_step - self.steps
        inner.solve(part, target)
        self.steps, self.seed = self.steps + inner.steps, inner.seed
        return Step(index[rows], part)
