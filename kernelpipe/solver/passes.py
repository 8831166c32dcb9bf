"""Descent where the rows do not fit in memory.

Each round holds as many of the most promising rows as fit, and solves those as any problem in
memory is solved. So a round costs two passes over the data: one to gather, one for its product.
"""

from dataclasses import dataclass

import numpy as np

from kernelpipe.kernels.operators.cached import for_one_solve
from kernelpipe.kernels.operators.out_of_core import OutOfCoreKernel
from kernelpipe.solver import selection
from kernelpipe.solver.descent import Descent, Step
from kernelpipe.solver.problem import Point, Survey, survey

# A part is solved to this share of the gap: closer than in memory, since a round costs more.
PART_GAP = 0.04


@dataclass
class PassDescent(Descent):
    kernel: OutOfCoreKernel

    def propose(self, point: Point, now: Survey, target: float) -> Step:
        index, most = np.arange(len(point.beta)), self.kernel.capacity
        if len(index) > most:
            index, crowding = selection.active_part(point, now, False, self._next_seed(), most)
            if crowding >= selection.SETTLED or now.free > most / 2:
                target = max(target, PART_GAP * now.gap)
        return self.solved_part(point, index, target)

    def solved_part(self, point: Point, index: np.ndarray, target: float) -> Step:
        if len(index) > self.kernel.capacity:
            part = point.part(index)
            index = index[selection.worst(part, survey(part), self.kernel.capacity // 2, self.seed)]
        if not len(index):
            return Step(index, point.part(index))
        held, rows = self.kernel.held(point.rows[index]), np.arange(len(index))
        order = held.neighbour_order(rows)
        rows = rows if order is None else order
        part, local = (
            point.part(index[rows])._replace(rows=rows),
            for_one_solve(held, rows, self.space),
        )
        dtype = np.promote_types(self.dtype, local.precision)
        inner = Descent(
            local, dtype, self.space, order is not None, self.allowance, self.stop, self.seed
        )
        inner.last_step = self.last_step - self.steps
        inner.solve(part, target)
        self.steps, self.seed = self.steps + inner.steps, inner.seed
        return Step(index[rows], part)
