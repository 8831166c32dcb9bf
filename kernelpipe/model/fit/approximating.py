"""The Nyström step: choosing landmarks, and fitting an approximate model of each class pair."""

import math
from collections.abc import Sequence

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.duplicates import Coefficients
from kernelpipe.model.fit.options import HARD_MARGIN, FitOptions
from kernelpipe.model.fit.pairs import PairFit, Pairs, Stop
from kernelpipe.solver import nystrom
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.landmarks import random_landmarks, starting_size, useful_count
from kernelpipe.solver.problem import DualProblem
from kernelpipe.tasks import TASKS


def choose_landmarks(
    operator: KernelOperator, pairs: Pairs, options: FitOptions
) -> tuple[np.ndarray, float]:
    """The landmarks, and the share of the rows that their model is fitted on."""
    size, share = len(pairs.rows), 1.0
    if options.n_landmarks != "auto":
        count = options.checked_landmarks(operator.size)
    elif options.refine:
        count, share = starting_size(operator, pairs.typical_size, options.block_memory)
    else:
        count = useful_count(size, options.most_landmarks)
    among = pairs.rows if count <= size else np.arange(operator.size)
    return _sample(among, min(count, options.most_landmarks), options), share


def approximate_pairs(
    operator: KernelOperator,
    pairs: Pairs,
    landmarks: np.ndarray,
    share: float,
    options: FitOptions,
    stop: Stop,
) -> tuple[Sequence[PairFit], Sequence[RoughModel]]:
    """Each pair's Nyström model, as a result and as a start, on as many rows as fit the memory."""
    room = options.memory // 2 // (4 * (len(landmarks) + 64))
    wanted = min(room, math.ceil(share * len(pairs.rows)))
    # Every class gets a minimum of rows, so that rare ones are learnt. The rest go by class size.
    sizes, least = np.array([len(places) for places in pairs.members]), wanted // 8
    counts = np.minimum(sizes, max(1, least // len(sizes)))
    counts += (sizes - counts) * max(0, wanted - counts.sum()) // max(1, (sizes - counts).sum())
    each = zip(pairs.members, counts.tolist(), strict=True)
    rows = np.sort(np.concatenate([_sample(pairs.rows[at], n, options) for at, n in each]))
    factor, seed = nystrom.factorise(operator, landmarks, rows), int(options.random_state)

    def fit(pair: int) -> tuple[PairFit, RoughModel]:
        problem = pairs.problem(pair)
        model, objective = nystrom.approximate(problem, factor, not options.refine, seed, stop)
        if options.C >= HARD_MARGIN:  # Rows cannot start at a bound that is infinite.
            model = model._replace(is_guide=False)
        if not TASKS[options.task].is_supervised and not options.refine:
            model = _with_outlier_share(model, problem, operator, options.tol)
        return PairFit(Coefficients(model.rows, model.weights), model.intercept, objective), model

    fits, models = zip(*threads.parallel_map(fit, range(len(pairs.names))), strict=True)
    return fits, models


def _with_outlier_share(
    model: RoughModel, problem: DualProblem, operator: KernelOperator, tol: float
) -> RoughModel:
    """Set the intercept so that at most a share ν of the rows are outliers, even if many tie."""
    scores, errors = operator.product(problem.rows, model.rows, model.weights, FLOAT64)
    share = min(1.0, problem.total / problem.upper.sum())
    edge = np.quantile(scores - 2 * errors, share, weights=problem.upper, method="inverted_cdf")
    return model._replace(intercept=float(tol / 2 * min(1.0, abs(scores).max() or 1.0) - edge))


def _sample(rows: np.ndarray, count: int, options: FitOptions) -> np.ndarray:
    if 0 < count < len(rows):
        rows = rows[random_landmarks(len(rows), count, options.random_state)]
    return np.sort(rows[:count])
