"""What each task asks of the rows: their classes, their values, or only to hold most of them in."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.options import FitOptions, class_weights, find_classes
from kernelpipe.solver.problem import DualProblem

# Beyond this, sums of squared errors could overflow.
LARGEST_TARGET = 1e100
# The finest share of tol that a fit aims at, beside its largest target.
FINEST = 1e-7
# Rows whose entries show how large a novelty model's scores will be.
SAMPLE = 64


class Targets(NamedTuple):
    """Outside classification there are no classes, every code is 0, and there is one "pair"."""

    options: FitOptions
    classes: np.ndarray
    codes: np.ndarray
    # The most that each row's coefficient may be, in size.
    bounds: np.ndarray
    # A regression's targets, less their centre and over options.unit.
    values: np.ndarray | None = None
    centre: float = 0.0
    class_weights: list[float] | None = None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.classes)), 2)) or [(0, 0)]

    @property
    def groups(self) -> np.ndarray:
        """Whole numbers, equal for rows of which the same is asked."""
        return self.codes if self.values is None else self.values.view(np.int64)

    def fineness(self, operator: KernelOperator) -> float:
        """What tol is multiplied by. It is absolute, and so too loose for scores far below 1."""
        size = 1.0
        if self.values is not None:
            # A median, since one outlier says nothing of the rest. 1.5 makes it a normal's spread.
            sizes = abs(self.values[self.bounds > 0])
            if len(outside := sizes[sizes > self.options.epsilon / self.options.unit]):
                size = max(1.5 * float(np.median(outside)), FINEST * outside.max())
        elif self.options.task == "novelty":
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
        if options.task == "novelty":
            return DualProblem(rows, zeros, zeros, bounds, total=float(options.nu * bounds.sum()))
        sign = np.where(self.codes[rows] == first, 1.0, -1.0)
        return DualProblem(rows, sign, np.minimum(sign * bounds, 0), np.maximum(sign * bounds, 0))


def targets_of(
    size: int, y: np.ndarray | None, weights: np.ndarray | None, options: FitOptions
) -> Targets:
    """For so many rows. A bound is C times the row's own weight and its class's."""
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("A sample weight is negative or not finite. Use 0 to leave a row out.")
    weights = np.full(size, 1.0 if weights is None else weights, float)
    if options.task == "classification":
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
    if options.task == "novelty":
        return Targets(options, none, codes, weights)
    values = np.asarray(y, float)
    if not (sound := abs(values) <= LARGEST_TARGET).all():
        row = np.flatnonzero(~sound)[0]
        raise InputError(
            f"Row {row} (counting from 0) has the target {values[row]}. "
            f"Give it a number under {LARGEST_TARGET:g} in size."
        )
    # Since Σβ = 0, a shift moves only the intercept. Without it, large targets would lose digits.
    centre = float(np.median(values[weights > 0]))
    values = (values - centre) / options.unit
    return Targets(options, none, codes, options.C * weights, values, centre)
