"""The plots of rows: in their kernel components, by the model's regions or curve, and lifted."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from kernelpipe.pipeline import Record
from kernelpipe.pipeline.report.axes import (
    DOT,
    SIDE,
    Axis,
    Layer,
    Plot,
    line,
    linear_axis,
    placed,
    stamps,
)
from kernelpipe.tables.table import DATE

# A shape for each marked group, so that colour is never the only cue. Other groups share the last.
SHAPES = (
    "m-10,0a10,10 0 1 0 20,0a10,10 0 1 0-20,0",
    "m0-13 12,21h-24z",
    "m-9-9h18v18h-18z",
    "m0-13 13,13-13,13-13-13z",
    "m0,13 12-21h-24z",
    "m-4-12h8v8h8v8h-8v8h-8v-8h-8v-8h8z",
    "m-6,0a6,6 0 1 0 12,0a6,6 0 1 0-12,0",
)
# The view of the lifted rows: its elevation in radians, and the sine of its angle to their plane.
ELEVATION, OFF_PLANE = 0.2, 0.18
CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(CORNERS, 2) if np.count_nonzero(a != b) == 1])


class Scene(NamedTuple):
    layers: list[Layer]
    # Where the names of the three axes go.
    labels: np.ndarray
    has_plane: bool


def components_plot(figures: Record) -> Plot:
    points = np.array(figures["components"])
    x, y = map(_axis_around, ("first component", "second component"), points.T)
    return Plot(x, y, _rows(placed(x, y, points), figures))


def boundary_plot(figures: Record) -> Plot:
    found = figures["boundary"]
    x, y = _column_axes(found)
    regions = [
        Layer(
            f"region c{slot(figures, code)}",
            "".join(line(placed(x, y, outline), "z") for outline in outlines),
        )
        for code, outlines in enumerate(found["regions"] or [])
        if outlines
    ]
    return Plot(x, y, regions + _rows(placed(x, y, found["points"]), figures))


def curve_plot(figures: Record, epsilon: float) -> Plot:
    """The fitted curve in its ε-tube, which is cut off where it leaves the plot."""
    found = figures["curve"]
    (x,), fitted = _column_axes(found), np.array(found["fitted"])
    y = _axis_around(figures["target"], np.append(found["targets"], fitted))
    steps = np.linspace(x.low, x.high, len(fitted))
    under, middle, over = (
        placed(x, y, np.column_stack([steps, np.clip(fitted + shift, y.low, y.high)]))
        for shift in (-epsilon, 0, epsilon)
    )
    points = placed(x, y, np.column_stack([found["points"], found["targets"]]))
    rows = _rows(points, figures | {"codes": [0] * len(points)})
    tube = Layer("tube c1", line([*under, *over[::-1]], "z"))
    return Plot(x, y, [*rows, tube, Layer("line c1", line(middle))])


def predictions_plot(figures: Record) -> Plot:
    """Both axes are alike, so that the diagonal is where predictions are right."""
    points = np.array(figures["predictions"])
    x, y = _axis_around("true", points), _axis_around("predicted", points)
    diagonal = Layer("goal", line([(0, SIDE), (SIDE, 0)]))
    return Plot(x, y, [Layer("dots small c0", stamps(placed(x, y, points), DOT)), diagonal])


def lifted_scene(figures: Record) -> Scene:
    """The 3D plot, drawn back to front: the box, the far rows, the plane, and the near rows."""
    found = figures["lifted"]
    points, codes, plane = (np.array(found[name]) for name in ("points", "codes", "plane"))
    spans = np.ptp(points, axis=0)
    middle, half = points.min(axis=0) + spans / 2, np.where(spans > 0, spans / 2, 1)
    points, normal, offset = (
        (points - middle) / half,
        plane[:3] * half,
        plane[:3] @ middle + plane[3],
    )
    right, up, eye = _view(normal)

    def seen(at: np.ndarray) -> np.ndarray:
        return SIDE * (0.5 + np.stack([0.32 * at @ right, -0.36 * at @ up], axis=-1))

    nearest = np.sign(eye)
    behind = [edge for edge in EDGES if not (edge == nearest).all(axis=1).any()]
    outline = _cross_section(normal, offset)
    is_near = (points @ normal + offset) * (eye @ normal) > 0
    layers = [
        Layer("box", "".join(line(seen(edge)) for edge in behind)),
        *_marks(seen(points[~is_near]), codes[~is_near], figures, "solid"),
        *([Layer("plane", line(seen(outline), "z"))] if len(outline) else []),
        *_marks(seen(points[is_near]), codes[is_near], figures, "solid"),
    ]
    names = np.array([[0, nearest[1], -1.2], [nearest[0], 0, -1.2], [*-nearest[:2], 1.07]])
    return Scene(layers, seen(names), bool(len(outline)))


def slot(figures: Record, code: int) -> int:
    """The index of a group's shape and colour."""
    return int(figures["marked"].index(code)) if code in figures["marked"] else len(SHAPES) - 1


def _axis_around(title: str, values: np.ndarray) -> Axis:
    margin = 0.04 * np.ptp(values)
    return linear_axis(title, values.min() - margin, values.max() + margin)


def _column_axes(found: Record) -> list[Axis]:
    return [
        linear_axis(column["name"], low, high, column["kind"] == DATE)
        for column, low, high in zip(found["columns"], *found["limits"], strict=True)
    ]


def _rows(points: np.ndarray, figures: Record) -> list[Layer]:
    codes, is_vector = np.array(figures["codes"]), np.array(figures["is_vector"])
    others = _marks(points[~is_vector], codes[~is_vector], figures, "hollow")
    return others + _marks(points[is_vector], codes[is_vector], figures, "vector")


def _marks(points: np.ndarray, codes: np.ndarray, figures: Record, style: str) -> list[Layer]:
    """A layer for each group, with the larger underneath."""
    slots = np.array([slot(figures, code) for code in codes.tolist()], int)
    present, counts = np.unique(slots, return_counts=True)
    return [
        Layer(f"{style} c{at}", stamps(points[slots == at], SHAPES[at]))
        for at in present[np.argsort(-counts)]
    ]


def _view(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit vectors right, up and toward the eye, for a view that shows both sides of the plane."""
    turns = np.radians([30 + side + 90 * quarter for side in (0, 15, 30) for quarter in range(4)])
    level = np.cos(ELEVATION)
    eyes = np.array([[level * np.cos(t), level * np.sin(t), np.sin(ELEVATION)] for t in turns])
    eye = eyes[np.abs(np.abs(eyes @ normal) - OFF_PLANE * np.linalg.norm(normal)).argmin()]
    right = np.array([-eye[1], eye[0], 0]) / level
    return right, np.cross(eye, right), eye


def _cross_section(normal: np.ndarray, offset: float) -> np.ndarray:
    """The corners, in order, of the polygon where a plane passes through the box."""
    start, end = (EDGES @ normal + offset).T
    is_cut = (start > 0) != (end > 0)
    shares = start[is_cut] / (start - end)[is_cut]
    corners = EDGES[is_cut, 0] + shares[:, None] * (EDGES[is_cut, 1] - EDGES[is_cut, 0])
    if not len(corners):
        return corners
    across, along = np.delete(corners - corners.mean(axis=0), np.abs(normal).argmax(), axis=1).T
    return corners[np.argsort(np.arctan2(along, across))]
