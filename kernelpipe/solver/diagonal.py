"""A step for kernels so narrow that their matrix is nearly diagonal.

Blocks do badly there: all that ties the variables together is the intercept, which each block sets
for itself. Solving with the diagonal alone sets it for all of them at once.
"""

import numpy as np

from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.solver.problem import DualProblem, Point, survey

# Rows sampled, and the most that a typical one's other entries may add up to, beside its own.
SAMPLE, COUPLING = 32, 0.3
# A smaller problem is solved in one block anyway.
FEWEST_ROWS = 4000


def is_nearly_diagonal(kernel: KernelOperator, rows: np.ndarray) -> bool:
    if len(rows) < FEWEST_ROWS:
        return False
    sample = rows[np.arange(SAMPLE) * len(rows) // SAMPLE]
    own = kernel.diagonal(sample)
    # A few columns rule most kernels out.
    for columns in (rows[:: len(rows) // 256], rows):
        sums = np.abs(
            kernel.tile(sample[: 1 + (1 << 22) // len(columns)], columns, kernel.precision)
        ).sum(axis=1)
        if not np.mean(sums < (1 + COUPLING) * own[: len(sums)]) > 0.85:
            return False
    return bool(kernel.diagonal(rows).min() > 0)


def diagonal_step(problem: DualProblem, point: Point, diagonal: np.ndarray) -> np.ndarray:
    """The optimum if the kernel had only its diagonal from here on."""
    tube = problem.epsilon / diagonal

    def beta_at(intercept: float) -> np.ndarray:
        beta = point.beta + (point.residual - intercept) / diagonal
        return np.clip(beta - np.clip(beta, -tube, tube), point.lower, point.upper)

    now = survey(point)
    low, high = now.bottom, now.top
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if beta_at(middle).sum() > problem.total else (low, middle)
    beta = beta_at(low)
    return problem.balanced(beta, np.abs(beta))
