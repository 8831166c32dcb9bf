"""Figures of two-column data: the model's boundary, and a plane through the lifted rows."""

import math
from typing import Any

import numpy as np
from contourpy import contour_generator
from scipy import sparse

from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.gram import operator_for
from kernelpipe.model.fitted import Model
from kernelpipe.model.fitting import fit_model
from kernelpipe.model.options import FitOptions
from kernelpipe.model.scoring import BATCH_CELLS
from kernelpipe.model.votes import winners
from kernelpipe.pipeline.report.sample import affordable_rows
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.table import Column

# Points along a side of the grid that is scored. A coarser one would misplace the boundary.
COARSEST_GRID, FINEST_GRID = 24, 120
# A larger C parts the rows more strictly, and takes longer where they cannot be parted.
PLANE_OPTIONS = FitOptions(C=10, tol=1e-2, n_landmarks=0, max_time=1)


def boundary(model: Model, rows: Matrix, preprocessing: Preprocessing) -> dict[str, Any]:
    """The rows and each class's region, in the columns' own units. A costly model gets no regions.

    A region is a list of outlines, and holds the points that lie inside an odd number of them.
    """
    first = preprocessing.schema.index_base
    columns = preprocessing.numeric or tuple(Column(f"feature {first + at}") for at in (0, 1))
    offset, spread = np.array([[column.offset, column.spread] for column in columns]).T
    points = _dense(rows)
    span = np.ptp(points, axis=0)
    margin = 0.04 * np.where(span > 0, span, np.maximum(1, np.abs(points[0])))
    limits = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
    if model.kernel.name == "chi2":
        limits = np.maximum(limits, 0)

    def in_units(scaled: np.ndarray) -> list[list[float]]:
        return rounded(scaled * spread + offset, np.ptp(limits, axis=0) * spread)

    side, regions = min(FINEST_GRID, math.isqrt(affordable_rows(model))), None
    if side >= COARSEST_GRID:
        regions = [list(map(in_units, outlines)) for outlines in _regions(model, limits, side)]
    return {
        "columns": [{"name": column.name, "kind": column.kind} for column in columns],
        "limits": in_units(limits),
        "points": in_units(points),
        "regions": regions,
    }


def _regions(model: Model, limits: np.ndarray, side: int) -> list[list[np.ndarray]]:
    x, y = np.linspace(limits[0], limits[1], side).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    parts = np.array_split(grid, 1 + len(grid) * len(model.intercepts) // BATCH_CELLS)
    leads = np.vstack([_leads(model, part) for part in parts])
    regions = []
    for lead in leads.T:
        generator = contour_generator(x, y, lead.reshape(side, side), fill_type="OuterOffset")
        shapes: Any = generator.filled(0, np.inf)
        regions.append(
            [line for at, cuts in zip(*shapes, strict=True) for line in np.split(at, cuts[1:-1])]
        )
    return regions


def _leads(model: Model, points: np.ndarray) -> np.ndarray:
    """Points × classes: above 0 for the class that wins, and crossing 0 where the winner changes.

    A loser has minus the size of its pair's score against the winner, and the winner the least
    of those sizes, so that a line between two grid points finds where that score is 0.
    """
    classes = len(model.classes)
    scores = model.scores(sparse.csr_array(points) if sparse.issparse(model.vectors) else points)
    best, lines = winners(scores, np.zeros_like(scores), classes)[0], np.arange(len(points))
    pair = np.zeros((classes, classes), np.intp)
    pair[np.triu_indices(classes, 1)] = np.arange(scores.shape[1])
    leads = -np.abs(scores[lines[:, None], (pair + pair.T)[best]]) - 1e-12
    leads[lines, best] = -np.inf
    leads[lines, best] = -leads.max(axis=1)
    return leads


def lifted(rows: Matrix, codes: np.ndarray) -> dict[str, Any] | None:
    """Two classes' rows at (x, y, x² + y²), once standardised, and a linear SVM's plane there.

    `parted` is the share of the rows on their own side of it, `parted_worst` that of the class
    that fares worse, and `parted_flat` that for a line that is fitted before the lift.
    """
    if len(np.unique(codes)) < 2:
        return None
    flat = _dense(rows)
    flat -= flat.mean(axis=0)
    # By hypot, whose squares neither overflow nor vanish.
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
    """The w and b of w·x + b = 0, with the first class above 0, and the rows that it parts."""
    kernel = Kernel("linear")
    operator = operator_for(kernel, points, "trick")
    model = fit_model(points, codes, kernel, PLANE_OPTIONS, operator).model
    normal, offset = (model.coefficients.T @ model.vectors)[0], float(model.intercepts[0])
    is_right = (points @ normal + offset > 0) == (codes == codes.min())
    return [*normal.tolist(), offset], is_right


def rounded(points: np.ndarray, spans: np.ndarray | None = None) -> list[list[float]]:
    """Points as lists, with the digits that a plot of each column's span can show."""
    spans = np.ptp(points, axis=0) if spans is None else spans
    digits = [4 - math.floor(math.log10(span or 1)) for span in spans]
    return [list(map(round, point, digits)) for point in points.tolist()]


def _dense(rows: Matrix) -> np.ndarray:
    return (rows if isinstance(rows, np.ndarray) else rows.toarray()).astype(np.float64)
