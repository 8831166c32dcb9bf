"""A first guess at the optimum, from a rough model: Nyström's, or one fitted on a random sample.

Rows inside the rough model's margin start at their bound, and the rest at 0. Those near the
margin, which will decide the optimum, are the first to be solved.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.solver.descent import Descent, Step, T
from kernelpipe.solver.problem import DualProblem, survey

# A sample has one row in this many, and is solved to this gap. No sample is smaller than FEWEST.
THINNING, SAMPLE_GAP, FEWEST = T("THIN", 7), 0.2, int(T("FEWEST", 500))
# Where fewer of the support vectors are at their bound, the guess costs more than it saves.
LEAST_BOUNDED = T("JUMP", 0.3)
# The first solve takes rows up to this far inside and outside the rough margin, to this gap.
INSIDE, OUTSIDE, FIRST_GAP = T("SB", 1.0), T("SZ", 0.7), T("FGAP", 0.2)


class RoughModel(NamedTuple):
    """The scores K(x, rows) @ weights + intercept."""

    rows: np.ndarray
    weights: np.ndarray
    intercept: float
    # Of the support vectors behind it.
    bounded_share: float


class Guess(NamedTuple):
    beta: np.ndarray
    # The variables near the margin.
    unsure: np.ndarray


def bounded_share(problem: DualProblem, beta: np.ndarray) -> float:
    bounded = (beta != 0) & ((beta == problem.lower) | (beta == problem.upper))
    return np.count_nonzero(bounded) / max(1, np.count_nonzero(beta))


def guess_from(problem: DualProblem, model: RoughModel | None, descent: Descent) -> Guess | None:
    """A feasible point with Σβ = 0, or None if the model is no good guide."""
    if model is None or model.bounded_share < LEAST_BOUNDED:
        return None
    residual = problem.linear - descent.pull(problem.rows, model.rows, model.weights) - model.intercept
    bound = np.where(residual > 0, problem.upper, problem.lower)
    depth = np.where(bound != 0, abs(residual), -abs(residual))
    beta = balanced(np.where(depth > T("BOUND", 0.1), bound, 0.0), depth)
    return Guess(beta, np.flatnonzero((depth > -OUTSIDE) & ((depth < INSIDE) | (beta != bound))))


def balanced(beta: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """β with values of its heavier side removed, lowest priority first, until Σβ = 0."""
    excess = beta.sum()
    heavy = np.flatnonzero(beta * excess > 0)
    heavy = heavy[np.argsort(priority[heavy])]
    sizes = np.abs(beta[heavy])
    beta[heavy] = np.sign(excess) * np.clip(np.cumsum(sizes) - abs(excess), 0, sizes)
    return beta


def sample_model(problem: DualProblem, descent: Descent) -> RoughModel | None:
    """The model of a sample, in which each row stands for those left out. None if too few."""
    size = len(problem.rows)
    if size < THINNING * FEWEST:
        return None
    # A rare side is thinned less.
    side = (problem.linear > 0).astype(int)
    thinning = np.clip(np.bincount(side) / (size / THINNING / 6), 1, THINNING)[side]
    index = np.flatnonzero(np.arange(size) * 0.6180339887 % 1 * thinning < 1)
    # The full stretch would match the whole problem's regularisation, but is slower and noisier.
    stretch = thinning[index] / THINNING ** T("ALPHA", 0.3)
    sample = DualProblem(problem.rows[index], problem.linear[index], problem.lower[index] * stretch, problem.upper[index] * stretch)
    point = sample.origin()
    if guess := guess_from(sample, sample_model(sample, descent), descent):
        descent.move(point, np.arange(len(index)), guess.beta)
        descent.apply(point, [descent.solved_part(point, guess.unsure, FIRST_GAP)])
    descent.solve(point, SAMPLE_GAP)
    support = point.beta.nonzero()[0]
    return RoughModel(sample.rows[support], point.beta[support], survey(point).intercept, bounded_share(sample, point.beta))
