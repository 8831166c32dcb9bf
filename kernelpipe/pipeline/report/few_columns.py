"""Figures of one or two columns: the model's curve or regions, and a plane through lifted rows."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from scipy import sparse

from kernelpipe.kernels.formulas import Kernel, Matrix, as_dense
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.model.calibration import own_pairs
from kernelpipe.model.fit.fitting import fit_model
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import BATCH_CELLS
from kernelpipe.model.votes import winners
from kernelpipe.pipeline.report.sample import affordable_rows
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.table import Column

# Points along a side of the grid that is scored. A coarser one would misplace the boundary.
COARSEST_GRID, FINEST_GRID = 24, 120
CURVE_POINTS = 300
# A larger C separates the rows more strictly, and takes longer if they are not separable.
PLANE_OPTIONS = FitOptions(C=10, tol=1e-2, n_landmarks=0, max_time=1)


class _PlotBox(NamedTuple):
    """A bounding box of preprocessed rows, with the columns that convert back to raw units."""

    columns: tuple[Column, ...]
    limits: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, model: Model, preprocessing: Preprocessing) -> _PlotBox:
        numbers = preprocessing.schema.index_base + np.arange(model.n_features)
        columns = preprocessing.numeric or tuple(Column(f"feature {at}") for at in numbers)
        span = np.ptp(points, axis=0)
        margin = 0.04 * np.where(span > 0, span, np.maximum(1, np.abs(points[0])))
        limits = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
        return cls(
            columns, np.maximum(limits, 0) if model.kernel.family.needs_nonnegative else limits
        )

    def in_units(self, points: np.ndarray) -> list[list[float]]:
        offset, spread = np.array([[column.offset, column.spread] for column in self.columns]).T
        return rounded(points * spread + offset, np.ptp(self.limits, axis=0) * spread)

    def record(self, points: np.ndarray) -> dict[str, Any]:
        return {
            "columns": [{"name": column.name, "kind": column.kind} for column in self.columns],
            "limits": self.in_units(self.limits),
            "points": self.in_units(points),
        }


def curve(
    model: Model, rows: Matrix, targets: np.ndarray, preprocessing: Preprocessing
) -> dict[str, Any]:
    """A regression's rows, and its predictions at even steps from one limit to the other."""
    box = _PlotBox.around(points := as_dense(rows).astype(float), model, preprocessing)
    count = np.clip(affordable_rows(model), COARSEST_GRID, CURVE_POINTS)
    fitted = _scores(model, np.linspace(box.limits[0], box.limits[1], count))[:, 0]
    values = [value for (value,) in rounded(np.append(targets, fitted)[:, None])]
    return box.record(points) | {"targets": values[:-count], "fitted": values[-count:]}


def boundary(
    model: Model, rows: Matrix, preprocessing: Preprocessing, edges: np.ndarray | None
) -> dict[str, Any]:
    """The rows and each group's region, in the columns' own units. A costly model gets no regions.

    A region is a list of outlines, and holds the points that lie inside an odd number of them.
    A regression's are where it predicts a value between two of the `edges`.
    """
    box = _PlotBox.around(points := as_dense(rows).astype(float), model, preprocessing)
    side = min(FINEST_GRID, math.isqrt(affordable_rows(model)))
    if side < COARSEST_GRID:
        return box.record(points) | {"regions": None}
    x, y = np.linspace(box.limits[0], box.limits[1], side).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def region(heights: np.ndarray, low: float, high: float) -> list[list[list[float]]]:
        generator = contour_generator(x, y, heights.reshape(side, side), fill_type="OuterOffset")
        shapes: Any = generator.filled(low, high)
        lines = (
            line for at, cuts in zip(*shapes, strict=True) for line in np.split(at, cuts[1:-1])
        )
        return list(map(box.in_units, lines))

    if edges is None:
        parts = np.array_split(grid, 1 + len(grid) * len(model.intercepts) // BATCH_CELLS)
        leads = np.vstack([_leads(model, part) for part in parts])
        regions = [region(lead, 0, np.inf) for lead in leads.T]
    else:
        values = _scores(model, grid)[:, 0]
        regions = [region(values, *band) for band in pairwise([-np.inf, *edges, np.inf])]
    return box.record(points) | {"regions": regions}


def _leads(model: Model, points: np.ndarray) -> np.ndarray:
    """Points × classes: above 0 for the class that wins, and crossing 0 where the winner changes.

    A losing class gets −|score| of its pair with the winner, and the winner gets the least such
    |score|. Interpolating between two grid points then finds where that pair's score is 0.
    """
    classes, scores = max(2, len(model.classes)), _scores(model, points)
    best, lines = winners(scores, np.zeros_like(scores), classes)[0], np.arange(len(points))
    leads = -np.abs(own_pairs(scores, best, classes)) - 1e-12
    leads[lines, best] = -np.inf
    leads[lines, best] = -leads.max(axis=1)
    return leads


def lifted(rows: Matrix, codes: np.ndarray) -> dict[str, Any] | None:
    """Two classes' rows at (x, y, x² + y²), once standardised, and a linear SVM's plane there.

    `parted` is the plane's accuracy, and `parted_worst` the lower of the two classes' recalls.
    `parted_flat` is the accuracy of a straight line that is fitted before the lift.
    """
    if len(np.unique(codes)) < 2:
        return None
    flat = as_dense(rows).astype(float)
    flat -= flat.mean(axis=0)
    # hypot gives the norm without squares, which could overflow or underflow.
    spread = np.hypot.reduce(flat) / math.sqrt(len(flat))
    flat /= np.where(spread > 0, spread, 1)
    points = np.column_stack([flat, (flat**2).sum(axis=1)])
    plane, is_right = _fit_plane(points, codes)
    return {
        "points": rounded(points),
        "codes": codes.tolist(),
        "plane": plane,
        "parted": float(is_right.mean()),
        "parted_worst": min(float(is_right[codes == code].mean()) for code in np.unique(codes)),
        "parted_flat": float(_fit_plane(flat, codes)[1].mean()),
    }


def _fit_plane(points: np.ndarray, codes: np.ndarray) -> tuple[list[float], np.ndarray]:
    """The w and b of w·x + b = 0, with the first class above 0, and which rows it gets right."""
    kernel = Kernel("linear")
    operator = operator_for(kernel, points, "trick")
    model = fit_model(TrainingSet(points, codes), kernel, PLANE_OPTIONS, operator).model
    normal, offset = (model.coefficients.T @ model.vectors)[0], float(model.intercepts[0])
    is_right = (points @ normal + offset > 0) == (codes == codes.min())
    return [*normal.tolist(), offset], is_right


def rounded(points: np.ndarray, spans: np.ndarray | None = None) -> list[list[float]]:
    """Points as lists, with the digits that a plot of each column's span can show."""
    spans = np.ptp(points, axis=0) if spans is None else spans
    digits = [4 - math.floor(math.log10(span or 1)) for span in spans]
    return [list(map(round, point, digits)) for point in points.tolist()]


def _scores(model: Model, points: np.ndarray) -> np.ndarray:
    return model.scores(sparse.csr_array(points) if sparse.issparse(model.vectors) else points)
