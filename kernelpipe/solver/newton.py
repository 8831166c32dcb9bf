"""The Nyström model of a large problem, by Newton's method on the primal with a rounded hinge.

The model is f(x) = K(x, landmarks) @ weights + intercept. A row with residual r = p − f takes the
dual coefficient β = clip(r shrunk by ε, over its ridge), which rises from 0 to its bound across a
narrow band at the margin. At the optimum K(landmarks, landmarks) @ weights = K(landmarks, rows) @ β
and Σβ = total. Both sides are products of the operator, so no rows × landmarks factor is stored.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator, Places
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.nystrom import PIVOT_TOLERANCE
from kernelpipe.solver.problem import DualProblem


class Stage(NamedTuple):
    """Steps on shares of the rows and landmarks, with a band this wide in the problem's unit."""

    rows: float
    landmarks: float
    band: float
    steps: int


# A wide band converges from anywhere, and a narrow one is close to the true hinge.
STAGES = (
    Stage(0.02, 0.15, 2.0, 2),
    Stage(0.02, 0.15, 1.0, 2),
    Stage(0.1, 0.4, 0.5, 2),
    Stage(0.1, 0.4, 0.2, 2),
    Stage(1.0, 1.0, 0.1, 3),
    Stage(1.0, 1.0, 0.03, 3),
)
# Every stage has at least this many landmarks. With no more, each step gets a new Hessian.
FEW_LANDMARKS = 256
# A stage takes at least this many rows for each landmark, and its Hessian this many from the band.
STAGE_ROWS, HESSIAN_ROWS = 20, 4
# Rows from which the approximation's error is estimated, and rows in one term of the Hessian.
ERROR_SAMPLE, CHUNK = 512, 1024
# A line search ends once the slope has fallen to this share, or after this many tries.
FLAT_SLOPE, TRIES = 0.1, 8
# A sample misses some directions of curvature. The Hessian makes up for that with this share of a
# sampled row's weight in every direction.
DAMPING = 0.1
# With a wider band than this, the model misplaces so many rows that a cold start is quicker.
WIDEST_GUIDE = 0.28


class Basis(NamedTuple):
    """The linearly independent landmarks, the most distinct first, and their Gram matrix."""

    landmarks: np.ndarray
    gram: np.ndarray
    # The mean of K(x, x) less its Nyström approximation.
    leftover: float

    def first(self, count: int) -> Basis:
        return Basis(self.landmarks[:count], self.gram[:count, :count], self.leftover)


def basis_of(kernel: KernelOperator, landmarks: np.ndarray, rows: np.ndarray) -> Basis:
    gram = kernel.tile(landmarks, landmarks, FLOAT64)
    upper, pivots, rank, _ = lapack.dpstrf(gram, PIVOT_TOLERANCE * max(gram.diagonal().max(), 0))
    kept = pivots[: max(rank, 1)] - 1
    sample = rows[:: 1 + len(rows) // ERROR_SAMPLE]
    leftover = kernel.diagonal(sample).mean()
    if not rank:  # No landmark has a positive length. One stays, as a plain feature.
        gram = np.ones_like(gram)
    else:
        tile = kernel.tile(sample, landmarks[kept], FLOAT64)
        features = solve_triangular(upper[:rank, :rank], tile.T, trans="T")
        leftover -= np.square(features).sum() / len(sample)
    return Basis(landmarks[kept], gram[np.ix_(kept, kept)], max(float(leftover), 0.0))


def solve(
    problem: DualProblem,
    kernel: KernelOperator,
    basis: Basis,
    seed: int,
    stop: Callable[[], bool],
) -> tuple[RoughModel, float]:
    """Return the Nyström model, and its dual objective."""
    if not len(problem.rows):  # Both classes have a weight of 0.
        return RoughModel(basis.landmarks, np.zeros(len(basis.landmarks)), 0.0, False), 0.0
    order = np.random.default_rng(seed).permutation(len(problem.rows))
    newton, shares = None, None
    for stage in STAGES:
        part = basis.first(max(FEW_LANDMARKS, int(stage.landmarks * len(basis.landmarks))))
        count = max(int(stage.rows * len(order)), STAGE_ROWS * len(part.landmarks))
        if newton is None or stage[:2] != shares:
            newton, shares = (
                _Newton(_sampled(problem, order[:count]), kernel, part, newton),
                stage[:2],
            )
        # What the landmarks miss of a row's own kernel value acts as a further ridge.
        newton.set_band(stage.band, basis.leftover * len(newton.beta) / len(order))
        for _ in range(stage.steps):
            newton.step()
            if stop():  # No other model will follow, so even a rough one is the best guide.
                model, objective = newton.result()
                return model._replace(is_guide=True), objective
    assert newton is not None
    return newton.result()


def _sampled(problem: DualProblem, sample: np.ndarray) -> DualProblem:
    """The problem on a sample, whose bounds grow so that each kind of row keeps its weight."""
    sides = (problem.upper > 0).astype(np.intp)
    # One row of each side is always there, so that a rare class cannot vanish.
    chosen = np.zeros(len(sides), bool)
    chosen[sample] = chosen[sides.argmin()] = chosen[sides.argmax()] = True
    part, sizes = problem.subset(chosen), problem.upper - problem.lower
    kept = np.bincount(sides[chosen], sizes[chosen])
    times = np.bincount(sides, sizes)[sides[chosen]] / kept[sides[chosen]]
    return part._replace(lower=times * part.lower, upper=times * part.upper)


class _Newton:
    """The weights and the intercept on some of the rows, with their residuals."""

    def __init__(
        self, problem: DualProblem, kernel: KernelOperator, basis: Basis, earlier: _Newton | None
    ) -> None:
        self.problem, self.kernel, self.basis = problem, kernel, basis
        self.bound = np.maximum(problem.upper, -problem.lower)
        # `beta` is the β for which `pull` is K(landmarks, rows) @ β.
        self.beta, self.pull = np.zeros(len(problem.rows)), np.zeros(len(basis.landmarks))
        self.weights: np.ndarray = np.zeros_like(self.pull)
        if earlier:
            self.weights[: len(earlier.weights)] = earlier.weights
        self.intercept: float = earlier.intercept if earlier else 0.0
        if problem.total and not earlier:
            # Novelty detection has no targets, so it starts from equal coefficients.
            self._update_pull(problem.upper * problem.total / problem.upper.sum())
            self.weights = _solver_of(basis.gram.copy())(self.pull)
        self.residual = problem.linear - self.intercept - self._scores(self.weights)
        if problem.total and not earlier:
            self.intercept = float(
                np.quantile(self.residual, max(0, 1 - problem.total / problem.upper.sum()))
            )
            self.residual -= self.intercept

    def set_band(self, band: float, ridge: float) -> None:
        self.ridge = band * self.problem.unit(self.residual) / self.bound + ridge
        self.solver: Callable[[np.ndarray], np.ndarray] | None = None

    def step(self) -> None:
        problem, gram, rank = self.problem, self.basis.gram, len(self.pull)
        self._update_pull(self._duals(self.residual))
        own = gram @ self.weights
        gradient = np.append(own - self.pull, problem.total - self.beta.sum())
        direction = self._direction(gradient)
        along, shift = direction[:rank], direction[rank]
        change, curvature = self._scores(along) + shift, along @ gram @ along

        def slope(length: float) -> float:
            loss = problem.total * shift - self._duals(self.residual - length * change) @ change
            return float(own @ along + length * curvature + loss)

        length = _line_search(slope)
        self.weights = self.weights + length * along
        self.intercept += length * shift
        self.residual -= length * change

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's direction. A costly Hessian is kept, and preconditions conjugate gradients."""
        if self.solver is None or len(self.pull) <= FEW_LANDMARKS:
            self.solver = _solver_of(self._hessian())
            self.last = np.zeros_like(gradient), np.zeros_like(gradient), np.inf
        scaled, (direction, earlier, size) = self.solver(gradient), self.last
        direction = max(0.0, scaled @ (gradient - earlier) / size) * direction - scaled
        self.last = direction, gradient, scaled @ gradient or np.inf
        return direction

    def result(self) -> tuple[RoughModel, float]:
        problem, beta = self.problem, self._duals(self.residual)
        band = float(np.mean(self.ridge * self.bound)) / problem.unit(self.residual)
        model = RoughModel(
            self.basis.landmarks, self.weights, self.intercept, band < WIDEST_GUIDE, band
        )
        quadratic = (self.weights @ self.basis.gram @ self.weights + self.ridge @ beta**2) / 2
        return model, float(quadratic - beta @ problem.linear + problem.epsilon * abs(beta).sum())

    def _duals(self, residual: np.ndarray) -> np.ndarray:
        if tube := self.problem.epsilon:
            residual = residual - np.clip(residual, -tube, tube)
        return np.minimum(np.maximum(residual / self.ridge, self.problem.lower), self.problem.upper)

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        return self._product(self.problem.rows, self.basis.landmarks, weights)

    def _update_pull(self, beta: np.ndarray) -> None:
        moved = np.flatnonzero(beta != self.beta)
        rows, change = self.problem.rows[moved], (beta - self.beta)[moved]
        self.beta, self.pull = beta, self.pull + self._product(self.basis.landmarks, rows, change)

    def _product(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Under a huge C, the values themselves could overflow float32.
        size, dtype = abs(values).max(initial=0), self.kernel.traits.precision
        if not size:
            return np.zeros(len(rows))
        return size * self.kernel.timed_product(rows, columns, values / size, dtype).values

    def _hessian(self) -> np.ndarray:
        """K(landmarks, landmarks), plus Σ k kᵀ / ridge over the band, where k ends in a 1."""
        rank = len(self.pull)
        hessian = np.zeros((rank + 1, rank + 1))
        inside = np.flatnonzero((self.beta != 0) & (abs(self.beta) < self.bound))
        # If the band is empty, all rows stand in, and the line search finds the step's length.
        inside = inside if len(inside) else np.arange(len(self.beta))
        # Rows are sampled in proportion to their terms, so all of the sample count alike.
        sums = np.cumsum(1 / self.ridge[inside])
        marks = (np.arange(HESSIAN_ROWS * rank) + 0.5) * sums[-1] / (HESSIAN_ROWS * rank)
        sample = self.problem.rows[inside[np.unique(np.searchsorted(sums, marks))]]
        _add_outer_products(self.kernel, sample, self.basis.landmarks, hessian)
        hessian *= sums[-1] / len(sample)
        hessian[:rank, :rank] += self.basis.gram * (
            1 + DAMPING * sums[-1] * (1 / len(sample) - 1 / len(inside))
        )
        return hessian


def _add_outer_products(
    kernel: KernelOperator, rows: np.ndarray, landmarks: np.ndarray, total: np.ndarray
) -> None:
    lock, each = threading.Lock(), len(landmarks) * (kernel.traits.cost + len(landmarks) / 40)

    def put(_: Places, part: np.ndarray) -> None:
        with lock:
            np.add(total, part, out=total)

    if kernel.in_memory:
        with kernel.entry_count.timing(each * len(rows), total.size, len(landmarks)):
            kernel.in_parts("nystrom", _outer_products, rows, landmarks, (), each, put)
    else:
        # A sum for each shard would take more memory than the sample's entries do.
        tile = kernel.tile(rows, landmarks, kernel.traits.precision)
        tops = range(0, len(rows), CHUNK)
        threads.parallel_map(lambda top: put(rows, _squared(tile[top : top + CHUNK])), tops)


def _outer_products(kernel: KernelOperator, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    chunks = np.array_split(rows, 1 + len(rows) // (2 * CHUNK))
    return np.asarray(
        sum(_squared(kernel.tile(some, columns, kernel.traits.precision)) for some in chunks)
    )


def _squared(tile: np.ndarray) -> np.ndarray:
    """The sum of k kᵀ over the tile's rows, each with a 1 appended. It needs float64."""
    extended = np.ones((len(tile), tile.shape[1] + 1))
    extended[:, :-1] = tile
    return np.asarray(extended.T @ extended)


def _solver_of(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Factorise a semidefinite matrix in place. A slight ridge covers its entries' rounding."""
    matrix[np.diag_indices(len(matrix))] += 1e-13 * len(matrix) * matrix.diagonal() + 1e-300
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return partial(cho_solve, factor, check_finite=False)


def _line_search(slope: Callable[[float], float]) -> float:
    """A step length at which a convex function's slope is nearly 0, by false position."""
    low, at_low = 0.0, slope(0.0)
    high, length, flat = np.inf, 1.0, -FLAT_SLOPE * at_low
    at_high = 0.0
    for _ in range(TRIES if flat > 0 else 0):
        found = slope(length)
        if abs(found) <= flat:
            return length
        if found < 0:
            low, at_low = length, found
        else:
            high, at_high = length, found
        share = min(max(at_low / (at_low - at_high), 0.1), 0.9)
        length = 2 * length if high == np.inf else low + share * (high - low)
    return low
