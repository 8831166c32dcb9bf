"""Where each class pair's refinement starts: a Nyström model, or an earlier fit's coefficients."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.duplicates import Coefficients, Duplicates, stacked
from kernelpipe.model.fit.options import HARD_MARGIN, FitOptions
from kernelpipe.model.fit.pairs import PairFit, Pairs, Start, Stop
from kernelpipe.solver import nystrom
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.landmarks import random_landmarks, starting_size, useful_count
from kernelpipe.solver.problem import DualProblem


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
    # A rare class keeps rows enough to be learnt, and the others share what is left.
    sizes, least = np.array([len(places) for places in pairs.members]), wanted // 8
    counts = np.minimum(sizes, max(1, least // len(sizes)))
    counts += (sizes - counts) * max(0, wanted - counts.sum()) // max(1, (sizes - counts).sum())
    each = zip(pairs.members, counts.tolist(), strict=True)
    rows = np.sort(np.concatenate([_sample(pairs.rows[at], n, options) for at, n in each]))
    factor, seed = nystrom.factorise(operator, landmarks, rows), int(options.random_state)

    def fit(pair: int) -> tuple[PairFit, RoughModel]:
        problem = pairs.problem(pair)
        model, objective = nystrom.approximate(problem, factor, not options.refine, seed, stop)
        if options.C >= HARD_MARGIN:  # A guide would start rows at a bound that is infinite.
            model = model._replace(is_guide=False)
        if options.task == "novelty" and not options.refine:
            model = _past_the_boundary(model, problem, operator, options.tol)
        return PairFit(Coefficients(model.rows, model.weights), model.intercept, objective), model

    fits, models = zip(*threads.parallel_map(fit, range(len(pairs.names))), strict=True)
    return fits, models


def _past_the_boundary(
    model: RoughModel, problem: DualProblem, operator: KernelOperator, tol: float
) -> RoughModel:
    """The novelty model that leaves at most a share ν outside, however many rows tie there."""
    scores, errors = operator.product(problem.rows, model.rows, model.weights, FLOAT64)
    share = min(1.0, problem.total / problem.upper.sum())
    edge = np.quantile(scores - 2 * errors, share, weights=problem.upper, method="inverted_cdf")
    return model._replace(intercept=float(tol / 2 * min(1.0, abs(scores).max() or 1.0) - edge))


def _sample(rows: np.ndarray, count: int, options: FitOptions) -> np.ndarray:
    if 0 < count < len(rows):
        rows = rows[random_landmarks(len(rows), count, options.random_state)]
    return np.sort(rows[:count])


def to_duals(starts: Sequence[Coefficients | RoughModel]) -> np.ndarray:
    """All pairs' starts as one array, with a line (pair, training row, value) for each value.

    A Nyström model ends with two lines whose rows are −1 and −2: its intercept, and is_guide.
    """

    def flat(start: Coefficients | RoughModel) -> Coefficients:
        if isinstance(start, Coefficients):
            return start
        more = start.intercept, start.is_guide
        return Coefficients(np.append(start.rows, [-1, -2]), np.append(start.weights, more))

    return np.column_stack(stacked([flat(start) for start in starts]))


def from_duals(duals: np.ndarray, pairs: int, duplicates: Duplicates) -> Iterator[Start]:
    for part in np.split(duals, np.searchsorted(duals[:, 0], np.arange(1, pairs))):
        rows, values = part[:, 1].astype(np.int64), part[:, 2].copy()
        if len(rows) and rows[-1] < 0:
            yield RoughModel(rows[:-2], values[:-2], values[-2], bool(values[-1]))
        else:
            yield duplicates.merge(Coefficients(rows, values))
