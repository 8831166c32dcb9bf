"""Charts of a run's records: the KKT gap, histograms, costs, confusion matrix and earlier runs."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.pipeline import Record
from kernelpipe.pipeline.report.axes import (
    DOT,
    Axis,
    Layer,
    Plot,
    line,
    linear_axis,
    log_axis,
    placed,
    stamps,
)
from kernelpipe.tasks import TASKS

# More points than this cannot be told apart on a line.
MOST_POINTS = 400
# More classes than this do not fit across a confusion matrix.
MATRIX_CLASSES = 26
SIDES = {"training": "tube c6", "held_out": "line c0"}


def gap_plot(history: list[Record], tol: float) -> Plot | None:
    entries = [at for at in history if at["gap"] is not None]
    if not entries:
        return None
    # A gap may be 0 or negative. It has no logarithm then, and is drawn just above the axis.
    points = [(at["seconds"], math.log10(max(at["gap"], tol / 9))) for at in entries]
    y = log_axis("KKT gap", [math.log10(tol), *(power for _, power in points)])
    return _over_time(points, y, math.log10(tol))


def pairs_plot(history: list[Record], classes: int) -> Plot:
    """Class pairs finished over time. The worst gap hides this progress until the last pair."""
    pairs = math.comb(classes, 2)
    points = [(at["seconds"], at["pairs_done"]) for at in history]
    return _over_time(points, linear_axis("pairs of classes done", 0, 1.1 * pairs), pairs)


def _over_time(points: list[tuple[float, float]], y: Axis, goal: float) -> Plot:
    points = points[: -1 : 1 + len(points) // MOST_POINTS] + points[-1:]
    x = linear_axis("seconds", 0, 1.04 * max(points[-1][0], 1e-3))
    layers = [
        Layer("goal", line(placed(x, y, [(x.low, goal), (x.high, goal)]))),
        Layer("line c0", line(placed(x, y, points))),
        Layer("dots c0", stamps(placed(x, y, points[-1:]), DOT)),
    ]
    return Plot(x, y, layers)


def spread_plot(spread: Record, title: str, is_log: bool) -> Plot:
    """A histogram of the training rows, one of any held-out rows over it, and a line at 0."""
    edges, shares = spread["edges"], np.array(list(spread["shares"].values()))
    x, heights = linear_axis(title, edges[0], edges[-1]), 100 * shares
    y = linear_axis("% of the rows", 0, 1.05 * heights.max())
    if is_log:
        y = log_axis("share of the rows", np.log10(shares[shares > 0]))
        heights = np.log10(np.maximum(shares, 10.0**y.low))
    layers = []
    for name, bars in zip(spread["shares"], heights, strict=True):
        steps = np.repeat(edges, 2), np.pad(np.repeat(bars, 2), 1, constant_values=y.low)
        layers.append(Layer(SIDES[name], line(placed(x, y, np.column_stack(steps)))))
    return Plot(x, y, [*layers, Layer("goal", line(placed(x, y, [(0, y.low), (0, y.high)])))])


def runs_plot(runs: list[Record], measure: str, title: str) -> Plot | None:
    """One measure of each run that has it, marked by whether the run was ever promoted."""
    known = [run for run in runs if run[measure] is not None]
    if not known:
        return None
    numbers, values = [run["number"] for run in runs], [run[measure] for run in known]
    ticks = [(number, str(number)) for number in numbers[:: 1 + len(numbers) // 7]]
    x = Axis("run", numbers[0] - 0.5, numbers[-1] + 0.5, ticks)
    # The axis spans at least 2% of the score, so that noise does not look like a trend.
    room = max(0.01 * max(map(abs, values)), 0.1 * (max(values) - min(values)))
    span = (min(values) - room, max(values) + room)
    y = linear_axis(title, *span if measure == "score" else (0, 1.1 * max(values)))
    points = placed(x, y, [(run["number"], run[measure]) for run in known])
    promoted = np.array([run["was_promoted"] for run in known])
    layers = [
        Layer("line c0", line(points[promoted]) if promoted.any() else ""),
        Layer("dots c0", stamps(points[promoted], DOT)),
        Layer("dots refused c5", stamps(points[~promoted], DOT)),
    ]
    return Plot(x, y, layers)


def cost_plot(costs: Record, measure: str, title: str) -> Plot | None:
    """One measure of the lift and of the trick against the degree, wherever it is known."""
    series = {
        style: [
            (row["degree"], math.log10(row[measure]))
            for row in costs["rows"]
            if row["method"] == method and row["degree"] is not None and row[measure]
        ]
        for method, style in (("trick", "c0"), ("lift", "c1 dashed"))
    }
    known = [point for points in series.values() for point in points]
    if not known:
        return None
    degrees = sorted({degree for degree, _ in known})
    ticks = [(degree, str(degree)) for degree in degrees[:: 1 + len(degrees) // 9]]
    x = Axis("degree", degrees[0] - 0.25, degrees[-1] + 0.25, ticks)
    y = log_axis(title, (power for _, power in known))
    layers = []
    for style, points in series.items():
        if points:
            at = placed(x, y, points)
            layers += [Layer(f"line {style}", line(at)), Layer(f"dots {style}", stamps(at, DOT))]
    return Plot(x, y, layers)


class Confusion(NamedTuple):
    """`counts` has a line for each of `classes`, and a last column for any `others`."""

    classes: list[Record]
    counts: list[list[int]]
    others: int
    # The commonest mistakes: the true class, the predicted one, and the rows.
    mistakes: list[tuple[Any, Any, int]]


def confusion(run: Record) -> Confusion | None:
    """The confusion matrix, cut down to the MATRIX_CLASSES classes that are confused most often."""
    if not run["scored_rows"] or TASKS[run["task"]].has_numeric_target:
        return None
    counts, names = np.array(run["confusion_matrix"]), run["classes"] or ["normal", "novel"]
    wrong = counts - np.diag(counts.diagonal())
    shown = np.sort(
        np.lexsort((-counts.sum(axis=1), -(wrong + wrong.T).sum(axis=1)))[:MATRIX_CLASSES]
    )
    table, others = counts[np.ix_(shown, shown)], len(counts) - len(shown)
    if others:
        table = np.column_stack([table, counts[shown].sum(axis=1) - table.sum(axis=1)])
    cells = np.argwhere(wrong)
    worst = cells[np.argsort(-wrong[wrong > 0], kind="stable")[:3]]
    mistakes = [(names[true], names[guess], int(wrong[true, guess])) for true, guess in worst]
    classes = [run["per_class"][at] | {"class": names[at]} for at in shown]
    return Confusion(classes, table.tolist(), others, mistakes)
