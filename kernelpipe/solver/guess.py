"""A first guess at the optimum, from a rough model.

Rows inside the rough model's margin start at their bound, and the rest at 0. Those near the
margin, which will decide the optimum, are the first to be solved.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.solver.problem import DualProblem

# How far inside the rough margin a row starts at its bound.
BOUND = 0.1
# The first solve takes rows up to this far inside and outside the rough margin, to this gap.
INSIDE, OUTSIDE, FIRST_GAP = 0.8, 0.5, 0.2


class RoughModel(NamedTuple):
    """The scores K(x, rows) @ weights + intercept."""

    rows: np.ndarray
    weights: np.ndarray
    intercept: float
    # A guess from a poor guide costs more to undo than it saves.
    is_guide: bool


def guess_from(
    problem: DualProblem, kernel: KernelOperator, model: RoughModel
) -> tuple[np.ndarray, np.ndarray]:
    """A feasible β that sums to 0, and the variables near the margin."""
    scores = kernel.product(problem.rows, model.rows, model.weights, kernel.precision).values
    residual = problem.linear - scores - model.intercept
    bound = np.where(residual > 0, problem.upper, problem.lower)
    depth = np.where(bound != 0, abs(residual), -abs(residual))
    beta = balanced(np.where(depth > BOUND, bound, 0.0), depth)
    return beta, np.flatnonzero((depth > -OUTSIDE) & ((depth < INSIDE) | (beta != bound)))


def balanced(beta: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """β with values of its heavier side removed, lowest priority first, until Σβ = 0."""
    excess = beta.sum()
    if abs(excess) > 1e-13 * np.abs(beta).sum():
        heavy = np.flatnonzero(beta * excess > 0)
        heavy = heavy[np.argsort(priority[heavy])]
        sizes = np.abs(beta[heavy])
        left = np.cumsum(sizes) - abs(excess)
        # What rounding leaves a hair from 0 or from its bound would count as free.
        left = np.where(left < 1e-11 * sizes, 0, np.where(left > (1 - 1e-11) * sizes, sizes, left))
        beta[heavy] = np.sign(excess) * left
    return beta
