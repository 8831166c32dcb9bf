"""The Nyström step: choosing landmarks, and fitting an approximate model of each class pair."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.duplicates import Coefficients
from kernelpipe.model.fit.options import HARD_MARGIN, FitOptions
from kernelpipe.model.fit.pairs import PairFit, Pairs, Stop
from kernelpipe.solver import newton, nystrom
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.landmarks import (
    FEWEST_NEWTON,
    NEWTON_ROWS,
    newton_rank,
    random_landmarks,
    starting_size,
    useful_count,
)
from kernelpipe.solver.problem import DualProblem
from kernelpipe.tasks import TASKS

# Rows on which a pilot's share of support vectors is estimated.
PILOT_SAMPLE = 2000
# A row moves its own score by C times what the pilot's landmarks miss of K(x, x). Above this, too
# many support vectors are free for any Nyström model to place them.
MOST_BLUR = 0.7


class Approximation(NamedTuple):
    """Each class pair's Nyström model and its objective. There is none for a cold start."""

    landmarks: np.ndarray
    models: Sequence[RoughModel] = ()
    objectives: Sequence[float] = ()

    def as_fits(self) -> list[PairFit]:
        return [
            PairFit(Coefficients(model.rows, model.weights), model.intercept, objective)
            for model, objective in zip(self.models, self.objectives, strict=True)
        ]


def approximate_pairs(
    operator: KernelOperator,
    pairs: Pairs,
    landmarks: np.ndarray | None,
    options: FitOptions,
    stop: Stop,
) -> Approximation:
    """Fit each pair's Nyström model, on these landmarks or on those that the options ask for."""
    is_pilot = landmarks is None and options.refine and options.n_landmarks == "auto"
    is_large, share = pairs.typical_size >= NEWTON_ROWS, 1.0
    if is_pilot:
        count, share = starting_size(operator, pairs.typical_size, options.block_memory)
        landmarks = _sample(pairs.rows, min(count, options.most_landmarks), options)
    elif landmarks is None:
        landmarks = _wanted_landmarks(operator, pairs, options)
    if not len(landmarks):
        return Approximation(landmarks)
    if is_large and not is_pilot:
        found = _by_newton(operator, pairs, landmarks, options, stop)
    else:
        found = _by_descent(operator, pairs, landmarks, share, options, stop)
        if is_large and not stop() and (rank := _better_rank(operator, pairs, found, options)):
            found = _by_newton(operator, pairs, _sample(pairs.rows, rank, options), options, stop)
    models = list(found.models)
    if options.C >= HARD_MARGIN:  # Rows cannot start at a bound that is infinite.
        models = [model._replace(is_guide=False) for model in models]
    if not TASKS[options.task].is_supervised and not options.refine:
        models = [_with_outlier_share(models[0], pairs.problem(0), operator, options.tol)]
    return found._replace(models=models)


def _wanted_landmarks(operator: KernelOperator, pairs: Pairs, options: FitOptions) -> np.ndarray:
    if options.n_landmarks == "auto":
        return _sample(pairs.rows, useful_count(len(pairs.rows), options.most_landmarks), options)
    count = options.checked_landmarks(operator.size)
    if isinstance(options.n_landmarks, tuple):
        return np.array(options.n_landmarks)
    among = pairs.rows if count <= len(pairs.rows) else np.arange(operator.size)
    return _sample(among, count, options)


def _better_rank(
    operator: KernelOperator, pairs: Pairs, pilot: Approximation, options: FitOptions
) -> int:
    """The rank of a better start than this small pilot, or 0 if none would repay its cost."""
    sizes = [
        len(pairs.members[first]) + len(pairs.members[second]) for first, second in pairs.names
    ]
    largest = int(np.argmax(sizes))
    model, problem = pilot.models[largest], pairs.problem(largest)
    problem = problem.subset(np.arange(0, len(problem.rows), 1 + len(problem.rows) // PILOT_SAMPLE))
    scores = operator.product(problem.rows, model.rows, model.weights, operator.traits.precision)
    residual = problem.linear - scores.values - model.intercept
    share = float(np.mean(problem.depths(residual) > 0))
    rows, support = pairs.typical_size, max(1, round(share * pairs.typical_size))
    cost = operator.nanoseconds(rows, support, operator.traits.precision) / rows / support
    rank = newton_rank(rows, share, cost)
    if rank < FEWEST_NEWTON or options.most_landmarks <= len(pilot.landmarks):
        return 0
    leftover = newton.basis_of(operator, pilot.landmarks, problem.rows).leftover
    blur = leftover * np.maximum(problem.upper, -problem.lower).mean() / problem.unit(residual)
    return min(rank, options.most_landmarks) if blur < MOST_BLUR else 0


def _by_newton(
    operator: KernelOperator, pairs: Pairs, landmarks: np.ndarray, options: FitOptions, stop: Stop
) -> Approximation:
    basis, seed = newton.basis_of(operator, landmarks, pairs.rows), int(options.random_state)
    problems = map(pairs.problem, range(len(pairs.names)))
    solved = [newton.solve(problem, operator, basis, seed, stop) for problem in problems]
    return Approximation(landmarks, *zip(*solved, strict=True))


def _by_descent(
    operator: KernelOperator,
    pairs: Pairs,
    landmarks: np.ndarray,
    share: float,
    options: FitOptions,
    stop: Stop,
) -> Approximation:
    """Fit every pair on one factor of a share of the rows, or of as many as fit the memory."""
    room = options.memory // 2 // (4 * (len(landmarks) + 64))
    wanted = min(room, math.ceil(share * len(pairs.rows)))
    # Every class gets a minimum of rows, so that rare ones are learnt. The rest go by class size.
    sizes, least = np.array([len(places) for places in pairs.members]), wanted // 8
    counts = np.minimum(sizes, max(1, least // len(sizes)))
    counts += (sizes - counts) * max(0, wanted - counts.sum()) // max(1, (sizes - counts).sum())
    each = zip(pairs.members, counts.tolist(), strict=True)
    rows = np.sort(np.concatenate([_sample(pairs.rows[at], n, options) for at, n in each]))
    factor, seed = nystrom.factorise(operator, landmarks, rows), int(options.random_state)

    def fit(pair: int) -> tuple[RoughModel, float]:
        return nystrom.approximate(pairs.problem(pair), factor, not options.refine, seed, stop)

    solved = threads.parallel_map(fit, range(len(pairs.names)))
    return Approximation(landmarks, *zip(*solved, strict=True))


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
