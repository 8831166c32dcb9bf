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


class RoughModel(NamedTuple):
    """The scores K(x, rows) @ weights + intercept."""

    rows: np.ndarray
    weights: np.ndarray
    intercept: float
    # A guess from a poor guide costs more to undo than it saves.
    is_guide: bool


class Guess(NamedTuple):
    """A feasible β, the variables to solve first, and the gap to solve them to."""

    beta: np.ndarray
    unsure: np.ndarray
    gap: float


def guess_from(problem: DualProblem, kernel: KernelOperator, model: RoughModel) -> Guess:
    scores = kernel.product(problem.rows, model.rows, model.weights, kernel.traits.precision).values
    residual = problem.linear - scores - model.intercept
    bound, unit = np.where(residual > 0, problem.upper, problem.lower), problem.unit(residual)
    depth = problem.depths(residual) / unit
    beta = problem.balanced(np.where(depth > BOUND, bound, 0.0), depth)
    unsure = (depth > -OUTSIDE) & ((depth < INSIDE) | (beta != bound))
    return Guess(beta, np.flatnonzero(unsure), FIRST_GAP * unit)
