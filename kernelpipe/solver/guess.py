"""A first guess at the optimum, from a rough model.

Rows inside the rough model's margin, or outside its tube, start at their bound, and the rest at 0.
Those near the edge, which will decide the optimum, are the first to be solved.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.solver.problem import DualProblem

# How far past the edge a row starts at its bound, in the problem's unit.
BOUND = 0.1
# The first solve takes rows up to this far past the edge and short of it, to this gap.
INSIDE, OUTSIDE, FIRST_GAP = 0.8, 0.5, 0.2
# If the model has a band, rows start at their bound from this far across it. A row that is wrongly
# there costs two columns of the kernel, and one that is wrongly at 0 costs only one.
ACROSS_BAND = 0.75


class RoughModel(NamedTuple):
    """The scores K(x, rows) @ weights + intercept."""

    rows: np.ndarray
    weights: np.ndarray
    intercept: float
    # A guess from a poor guide costs more to undo than it saves.
    is_guide: bool
    # The width of the band past the edge in which β rises to its bound, if the solver had one.
    band: float = 0.0


class Guess(NamedTuple):
    """A feasible β, a mask of the variables to solve first, and the gap to solve them to."""

    beta: np.ndarray
    unsure: np.ndarray
    gap: float
    # Which rows are likely to be support vectors, or near enough to the edge to become one.
    candidates: np.ndarray

    def subset(self, index: np.ndarray) -> Guess:
        return Guess(self.beta[index], self.unsure[index], self.gap, self.candidates[index])


def guess_from(problem: DualProblem, kernel: KernelOperator, model: RoughModel) -> Guess:
    scores = kernel.timed_product(problem.rows, model.rows, model.weights, kernel.traits.precision)
    residual = problem.linear - scores.values - model.intercept
    bound, unit = np.where(residual > 0, problem.upper, problem.lower), problem.unit(residual)
    depth = problem.depths(residual) / unit
    beta = problem.balanced(
        np.where(depth > (ACROSS_BAND * model.band or BOUND), bound, 0.0), depth
    )
    unsure = (depth > -OUTSIDE) & ((depth < INSIDE) | (beta != bound))
    return Guess(beta, unsure, FIRST_GAP * unit, (depth > -OUTSIDE) | (beta != 0))
