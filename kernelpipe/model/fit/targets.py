"""The training data, and the dual problems that each task makes of its labels or targets."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.shards import AnyRows
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.options import FitOptions, class_weights, find_classes
from kernelpipe.solver.problem import DualProblem
from kernelpipe.tasks import TASKS

# Beyond this, sums of squared errors could overflow.
LARGEST_TARGET = 1e100
# A regression scales tol down by no more than this share of its largest target.
FINEST = 1e-7
# Rows whose entries show how large a novelty model's scores will be.
SAMPLE = 64


class TrainingSet(NamedTuple):
    # The rows or, for a precomputed kernel, their Gram matrix.
    X: AnyRows | Store
    # Labels or numeric targets. Novelty detection ignores them.
    y: np.ndarray | None
    weights: np.ndarray | None = None
    # A hash of each row before scaling. The model keeps those of its vectors, for warm starts.
    keys: np.ndarray | None = None


class Targets(NamedTuple):
    """Outside classification there are no classes, every code is 0, and there is one "pair"."""

    options: FitOptions
    classes: np.ndarray
    codes: np.ndarray
    # The bound on the absolute value of each row's coefficient.
    bounds: np.ndarray
    # A regression's targets, as (y − centre) / options.unit.
    values: np.ndarray | None = None
    centre: float = 0.0
    class_weights: list[float] | None = None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.classes)), 2)) or [(0, 0)]

    @property
    def groups(self) -> np.ndarray:
        """Integers that are equal for rows with the same class or target."""
        return self.codes if self.values is None else self.values.view(np.int64)

    def fineness(self, operator: KernelOperator) -> float:
        """A factor on tol, which is absolute and would be too loose for scores far below 1."""
        size = 1.0
        if self.values is not None:
            # The median resists outliers, and 1.5 times it estimates a standard deviation.
            sizes = abs(self.values[self.bounds > 0])
            if len(outside := sizes[sizes > self.options.epsilon / self.options.unit]):
                size = max(1.5 * float(np.median(outside)), FINEST * outside.max())
        elif not TASKS[self.options.task].is_supervised:
            sample = np.unique(np.arange(SAMPLE) * len(self.bounds) // SAMPLE)
            tile = abs(operator.tile(sample, sample, FLOAT64))
            others = (tile.sum() - tile.trace()) / tile.size * len(self.bounds)
            typical = self.options.nu * self.bounds.mean() * (others + tile.diagonal().mean())
            size = typical / 2 or 1.0  # Rows on the boundary score less than typical ones.
        return float(min(1.0, size))

    def problem(self, rows: np.ndarray, bounds: np.ndarray, first: int) -> DualProblem:
        """The dual problem on these rows. The class `first` has the positive coefficients."""
        options, zeros = self.options, np.zeros(len(rows))
        if self.values is not None:
            tube = float(options.epsilon / options.unit)
            return DualProblem(rows, self.values[rows], -bounds, bounds, epsilon=tube)
        if not TASKS[options.task].is_supervised:
            return DualProblem(rows, zeros, zeros, bounds, total=float(options.nu * bounds.sum()))
        sign = np.where(self.codes[rows] == first, 1.0, -1.0)
        return DualProblem(rows, sign, np.minimum(sign * bounds, 0), np.maximum(sign * bounds, 0))


def targets_of(data: TrainingSet, options: FitOptions) -> Targets:
    """Check the labels and weights. A row's bound is C × its weight × its class's weight."""
    task, size, y, weights = TASKS[options.task], data.X.shape[0], data.y, data.weights
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("A sample weight is negative or not finite. Use 0 to leave a row out.")
    weights = np.full(size, 1.0 if weights is None else weights, float)
    if task.has_classes:
        classes, codes = find_classes(np.asarray(y))
        by_class = class_weights(options, classes, codes)
        bounds = (options.C * by_class)[codes] * weights
        if not bounds.all() and len(np.unique(codes[bounds > 0])) < 2:
            raise InputError(
                "The weights are zero for all but one class, or for all. Two must count."
            )
        return Targets(options, classes, codes, bounds, class_weights=by_class.tolist())
    if not weights.any():
        raise InputError("The weights are zero for every row. At least one must count.")
    none, codes = np.empty(0, np.int64), np.zeros(size, np.int64)
    if not task.is_supervised:
        return Targets(options, none, codes, weights)
    values = np.asarray(y, float)
    if not (is_valid := abs(values) <= LARGEST_TARGET).all():
        row = np.flatnonzero(~is_valid)[0]
        raise InputError(
            f"Row {row} (counting from 0) has the target {values[row]}. "
            f"Give it a number under {LARGEST_TARGET:g} in size."
        )
    # Since Σβ = 0, a shift moves only the intercept. Without it, large targets would lose digits.
    centre = float(np.median(values[weights > 0]))
    values = (values - centre) / options.unit
    return Targets(options, none, codes, options.C * weights, values, centre)
