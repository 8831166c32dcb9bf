"""A step for kernels so narrow that their matrix is nearly diagonal.

Blocks do badly there: all that ties the variables together is the intercept, which each block sets
for itself. Solving with the diagonal alone sets it for all of them at once.
"""

import numpy as np

from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.solver.problem import DualPoint, DualProblem, check_kkt

# Among this many sampled rows, off-diagonal entries must mostly sum to under COUPLING × diagonal.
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
            kernel.tile(sample[: 1 + (1 << 22) // len(columns)], columns, kernel.traits.precision)
        ).sum(axis=1)
        if not np.mean(sums < (1 + COUPLING) * own[: len(sums)]) > 0.85:
            return False
    return bool(kernel.diagonal(rows).min() > 0)


def diagonal_step(problem: DualProblem, point: DualPoint, diagonal: np.ndarray) -> np.ndarray:
    """Return the best step from the point if every off-diagonal entry were 0, as a new β."""
    tube = problem.epsilon / diagonal

    def beta_at(intercept: float) -> np.ndarray:
        beta = point.beta + (point.residual - intercept) / diagonal
        return np.clip(beta - np.clip(beta, -tube, tube), point.lower, point.upper)

    kkt = check_kkt(point)
    low, high = kkt.min_down, kkt.max_up
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if beta_at(middle).sum() > problem.total else (low, middle)
    beta = beta_at(low)
    return problem.balanced(beta, np.abs(beta))
