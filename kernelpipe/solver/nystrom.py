"""The Nyström model: the dual problem with K ≈ ZZᵀ + D, where Z comes from a few landmarks.

D is the diagonal of K − ZZᵀ. With it, a row that the landmarks describe badly is not forced to its
bound. The problem is then linear in Z, and coordinate descent solves it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import lapack

from kernelpipe.compiled import aligned, inline, jit
from kernelpipe.kernels.operators.interface import KernelOperator, Places
from kernelpipe.kernels.tiles.vector import SHORT_BYTES, lanes, load_short, splat, store, total_of
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.problem import DualProblem

# A landmark that adds less than this share of the largest diagonal entry adds only rounding.
PIVOT_TOLERANCE = 1e-5
# Descent ends at this gap, or after this much work, in passes over the rows.
GAP, PASSES = 0.1, 30
# A model that stands alone, unless D averages under NEARLY_EXACT, has a loss that is squared up to
# a slope of SMOOTH_REACH times the hinge's.
NEARLY_EXACT, SMOOTH_REACH = 1e-3, 3.0
# The share of support vectors at their bound that makes a model a guide: less for a higher rank,
# and least where the factor is the kernel itself.
GUIDE_SHARE, SURE_RANK, SURE_GUIDE_SHARE, EXACT_GUIDE_SHARE = 0.85, 768, 0.68, 0.1


class Factor(NamedTuple):
    """Z = K(rows, landmarks) @ whitening − mean, for the sorted `rows`, over `scale`.

    Centring leaves the problem as it is, since Σβ is fixed, and speeds descent many times over.
    """

    landmarks: np.ndarray
    whitening: np.ndarray
    mean: np.ndarray
    scale: float
    rows: np.ndarray
    Z: np.ndarray
    leftover: np.ndarray


def factorise(kernel: KernelOperator, landmarks: np.ndarray, rows: np.ndarray) -> Factor:
    among = kernel.tile(landmarks, landmarks, np.dtype(np.float64))
    diagonal = kernel.diagonal(rows)
    scale = math.sqrt(max(np.abs(diagonal).mean(), 1e-300))
    upper, pivots, rank, _ = lapack.dpstrf(among, PIVOT_TOLERANCE * max(among.diagonal().max(), 0))
    # Where no landmark has a length, one stays, with no weight.
    inverse = lapack.dtrtri(np.triu(upper[:rank, :rank]))[0] if rank else np.zeros((1, 1))
    kept, rank = pivots[: len(inverse)] - 1, len(inverse)
    width = rank + -rank % (4 * SHORT_BYTES // 4)
    mean = np.zeros(width)
    mean[:rank] = among[:, kept].mean(axis=0) @ inverse / scale
    Z, leftover = aligned(len(rows), width, np.float32), diagonal / scale**2

    def put(places: Places, part: np.ndarray) -> None:
        leftover[places] -= np.einsum("ij,ij->i", part, part)
        part -= mean.astype(np.float32)
        Z[places] = part

    arguments = (inverse / scale).astype(kernel.traits.precision), width
    each = rank * (kernel.traits.cost + rank / 100)
    kernel.in_parts("nystrom", _project, rows, landmarks[kept], arguments, each, put)
    return Factor(landmarks[kept], inverse, mean, scale, rows, Z, np.maximum(leftover, 0))


def _project(
    kernel: KernelOperator, rows: np.ndarray, columns: np.ndarray, whitening: np.ndarray, width: int
) -> np.ndarray:
    part, rank = np.zeros((len(rows), width), np.float32), len(whitening)
    for span in (slice(top, top + 4096) for top in range(0, len(rows), 4096)):
        tile = kernel.tile(
            rows[span], columns, np.promote_types(kernel.traits.precision, whitening.dtype)
        )
        for left in range(0, rank, 128):  # The whitening is triangular.
            right = min(rank, left + 128)
            part[span, left:right] = tile[:, :right] @ whitening[:right, left:right]
    return part


def approximate(
    problem: DualProblem, factor: Factor, stands_alone: bool, seed: int, stop: Callable[[], bool]
) -> tuple[RoughModel, float]:
    """The model and objective of the problem on those rows that the factor has."""
    sampled, ridge = _sampled(problem, factor)
    beta = sampled.upper * (sampled.total and sampled.total / sampled.upper.sum())
    w = (sampled.total * factor.mean).astype(np.float32)
    if sampled.total:
        w += np.bincount(sampled.rows, beta, len(factor.Z)).astype(np.float32) @ factor.Z
    residual = _residuals(sampled, factor.Z, w)
    unit, reach = sampled.unit(residual), (sampled.upper - sampled.lower) * ridge
    if stands_alone and factor.leftover.mean() > NEARLY_EXACT and not sampled.total:
        # New rows get nothing from D, and a loss that starts as a square predicts them better.
        ridge = 0.5 * unit / (sampled.upper - sampled.lower)
        sampled = sampled._replace(
            lower=SMOOTH_REACH * sampled.lower, upper=SMOOTH_REACH * sampled.upper
        )
    order, state = np.arange(len(beta)), np.array([sampled.total and residual.mean(), 0.0])
    for epoch in range(PASSES if len(beta) else 0):
        if _descend(sampled, factor.Z, ridge, unit, beta, w, state, order, seed + epoch) or stop():
            break
    residual, intercept = _residuals(sampled, factor.Z, w), state[0]
    if sampled.total:  # Without D, this is what leaves the right share of the rows outside.
        share = 1 - min(1, sampled.total / sampled.upper.sum())
        intercept = np.quantile(residual, share, weights=sampled.upper, method="inverted_cdf")
    # With D, a row is at its bound once it lies further past the edge than D can make up.
    depth = sampled.depths(residual - intercept)
    bounded = np.count_nonzero(depth > reach + unit * GAP / 10)
    is_guide = bounded > _guide_share(factor) * np.count_nonzero(depth > 0)
    weights = factor.whitening @ w[: len(factor.landmarks)] / factor.scale
    model = RoughModel(
        factor.landmarks, weights, float(intercept - factor.mean @ w), bool(is_guide)
    )
    quadratic = (w.astype(float) @ w + beta**2 @ ridge) / 2
    objective = quadratic - beta @ sampled.linear + sampled.epsilon * abs(beta).sum()
    return model, float(objective / factor.scale**2)


def _sampled(problem: DualProblem, factor: Factor) -> tuple[DualProblem, np.ndarray]:
    """The problem on the rows of Z, and D for each of its variables."""
    places = np.minimum(np.searchsorted(factor.rows, problem.rows), len(factor.rows) - 1)
    held = np.flatnonzero(factor.rows[places] == problem.rows)
    # Z is scaled to entries near 1, so β is scaled the other way. A sampled row stands for several.
    sides = (problem.upper > 0).astype(np.intp)
    totals, sampled = np.bincount(sides, minlength=2), np.bincount(sides[held], minlength=2)
    times = (totals / sampled.clip(1))[sides[held]]
    lower, upper = (factor.scale**2 * times * side[held] for side in (problem.lower, problem.upper))
    total = problem.total and float(problem.total * upper.sum() / problem.upper.sum())
    found = DualProblem(places[held], problem.linear[held], lower, upper, problem.epsilon, total)
    return found, factor.leftover[found.rows] / times


def _guide_share(factor: Factor) -> float:
    if factor.leftover.mean() < PIVOT_TOLERANCE:
        return EXACT_GUIDE_SHARE
    return GUIDE_SHARE if len(factor.landmarks) < SURE_RANK else SURE_GUIDE_SHARE


@jit
def _residuals(problem: DualProblem, Z: np.ndarray, w: np.ndarray) -> np.ndarray:
    residuals = problem.linear.copy()
    for i, row in enumerate(problem.rows):
        residuals[i] -= _dot_and_norm(Z, row, w)[0]
    return residuals


@inline
def _dot_and_norm(Z: np.ndarray, row: int, w: np.ndarray) -> tuple[float, float]:
    a = b = c = d = splat(0.0, load_short(w, 0))
    for at in range(0, len(w), 2 * lanes(a)):
        first, second = (
            load_short(Z, row * len(w) + at),
            load_short(Z, row * len(w) + at + lanes(a)),
        )
        a, b = a + first * load_short(w, at), b + second * load_short(w, at + lanes(a))
        c, d = c + first * first, d + second * second
    return total_of(a + b), total_of(c + d)


@jit
def _descend(
    problem: DualProblem,
    Z: np.ndarray,
    ridge: np.ndarray,
    unit: float,
    beta: np.ndarray,
    w: np.ndarray,
    state: np.ndarray,
    order: np.ndarray,
    seed: int,
) -> bool:
    """One pass over every variable, then as much work again on those not clearly at a bound.

    Returns whether the first pass found the gap closed. `state` is the intercept and Σβ's excess,
    which is held to 0 by an augmented Lagrangian whose multiplier is the intercept.
    """
    penalty, random = 0.05, np.uint64(2 * seed + 1)
    active, work, closed = len(order), 0, False
    while work < 2 * len(order) and active:
        for at in range(active):
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = at + np.int64(random >> np.uint64(33)) % (active - at)
            order[at], order[other] = order[other], order[at]
        worst, kept = 0.0, 0
        for at in range(active):
            i = order[at]
            row = problem.rows[i]
            score, norm = _dot_and_norm(Z, row, w)
            residual = (
                problem.linear[i] - score - ridge[i] * beta[i] - state[0] - penalty * state[1]
            )
            curvature = norm + ridge[i] + penalty
            best, tube = beta[i] + residual / curvature, problem.epsilon / curvature
            best -= min(max(best, -tube), tube)
            step = min(max(best, problem.lower[i]), problem.upper[i]) - beta[i]
            if step != 0:
                worst = max(worst, abs(best - beta[i]) * curvature / unit)
                beta[i] = min(max(best, problem.lower[i]), problem.upper[i])
                state[1] += step
                for k in range(0, len(w), lanes(load_short(w, 0))):
                    store(w, k, load_short(w, k) + load_short(Z, row * len(w) + k) * step)
            if step != 0 or abs(abs(residual) - problem.epsilon) < 0.3 * unit:
                order[kept], order[at] = i, order[kept]
                kept += 1
        state[0] += penalty * state[1]
        closed |= work == 0 and worst < GAP / 2
        work, active = work + active + 16, kept if worst > GAP / 4 else 0
    return closed
