"""Each kernel's formula, compiled: rows against panels of others, within the L1 cache.

A panel holds as many rows as a vector has lanes, one line per feature, after a line of norms.
Features enter a distance through the norm form,

    distance(x, y) = norm(x) + norm(y) − 2 Σ overlap(xₖ, yₖ),

in which only the features that both rows have count. For a dot product, the overlap is xₖ yₖ.
Where that would cancel too many digits, or save nothing, dense features enter directly instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.compiled import inline, inner
from kernelpipe.kernels.formulas import KERNELS, Kernel
from kernelpipe.kernels.tiles.vector import (
    LINE_BYTES,
    exp2,
    lanes,
    load,
    load_half,
    splat,
    store,
    where_greater,
)

# The first three decay with a distance. The others are functions of a dot product.
RBF, LAPLACIAN, CHI2, LINEAR, POLY, SIGMOID, TANIMOTO = range(len(KERNELS))
LOG2_E = math.log2(math.e)


class Formula(NamedTuple):
    """A Kernel, as compiled code takes it."""

    kind: int
    gamma: float
    coef0: float
    degree: int


def formula_of(kernel: Kernel) -> Formula:
    return Formula(
        KERNELS.index(kernel.name), float(kernel.gamma), float(kernel.coef0), kernel.degree
    )


class Rows(NamedTuple):
    """Rows in a working precision, with their features sorted by how common they are.

    Row i's common sparse features are at starts[2i] : starts[2i + 1], where `features` gives
    their lines in a panel. Its rare ones, which have no line, run on to starts[2i + 2].
    """

    dense: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    values: np.ndarray
    norms: np.ndarray
    # Whether the dense features enter as direct differences, and so are not in the norms.
    direct: bool


@inline
def _tiny(like: np.ndarray) -> float:
    return 1e-37 if lanes(load(like, 0)) == LINE_BYTES // 4 else 1e-300


@inline
def norm_of(kind: int, x: float) -> float:
    return abs(x) if kind in (LAPLACIAN, CHI2) else x * x


@inline
def overlap(kind: int, x: Any, y: Any, tiny: float) -> Any:
    """x is a number or a vector, and y a number. `tiny` keeps 0 / 0 at 0."""
    if kind == LAPLACIAN:
        return max(min(x, y), y - y) if y > 0 else max(min(y - y - x, -y), y - y)
    if kind == CHI2:
        return x / max(x + y, tiny) * (y + y)
    return x * y


class PanelRun(NamedTuple):
    """A run of (panel, row) pairs: where each starts, and how far it moves from one to the next."""

    length: int
    panel: int
    panel_step: int
    row: int
    row_step: int
    # Where the pair's overlaps start in `extra`, whose rows follow the pairs.
    extra: int
    out: int


@inline
def _direct_term(kind: int, x: Any, y: Any, tiny: float) -> Any:
    if kind == LAPLACIAN:
        return abs(y - x)
    if kind == CHI2:
        return (y - x) / max(x + y, tiny) * (y - x)
    return (y - x) * (y - x)


@inline
def _measure(
    kind: int, walk: PanelRun, panels: np.ndarray, rows: Rows, extra: np.ndarray, out: np.ndarray
) -> None:
    """The distance or the dot product, for each pair of the walk."""
    has_overlaps = extra.size > 0 or len(rows.values) > 0 or not rows.direct
    for j in range(walk.length):
        at, row = walk.panel + j * walk.panel_step, np.uint64(walk.row + j * walk.row_step)
        total = splat(0.0, load(panels, 0))
        if extra.size:
            total = load(extra, walk.extra + j * extra.shape[1])
        start, stop = rows.starts[row + row], rows.starts[row + row + np.uint64(1)]
        for k in range(np.uint64(start), np.uint64(stop)):
            line = load(panels, at + rows.features[k] * lanes(total))
            total = total + overlap(kind, line, rows.values[k], _tiny(out))
        if kind in (RBF, LINEAR) and not rows.direct:
            for f in range(rows.dense.shape[1]):
                total = total + load(panels, at + (f + 1) * lanes(total)) * rows.dense[row, f]
        if kind != LINEAR and has_overlaps:
            total = max(load(panels, at) + rows.norms[row] - total * 2.0, 0.0)
        elif kind != LINEAR:
            total = load(panels, at)
        if kind != LINEAR and rows.direct:
            for f in range(rows.dense.shape[1]):
                line = load(panels, at + (f + 1) * lanes(total))
                total = total + _direct_term(kind, line, rows.dense[row, f], _tiny(out))
        store(out, walk.out + j * lanes(total), total)


@inner
def finish(formula: Formula, out: np.ndarray, start: int, stop: int) -> None:
    """Turn a stretch of distances or dot products into entries. Half a line fits the registers."""
    step = lanes(load_half(out, 0))
    if formula.kind <= CHI2:
        for at in range(start, stop, step):
            store(out, at, exp2(load_half(out, at) * (-formula.gamma * LOG2_E)))
    elif formula.kind == POLY:
        for at in range(start, stop, step):
            base = load_half(out, at) * formula.gamma + formula.coef0
            value = base if formula.degree else splat(1.0, base)
            for _ in range(formula.degree - 1):
                value = value * base
            store(out, at, value)
    elif formula.kind == SIGMOID:
        for at in range(start, stop, step):
            base = load_half(out, at) * formula.gamma + formula.coef0
            decay = exp2(abs(base) * (-2 * LOG2_E))
            store(out, at, where_greater(base, 0.0, 1.0 - decay, decay - 1.0) / (1.0 + decay))


@inner
def fill(
    formula: Formula,
    walk: PanelRun,
    panels: np.ndarray,
    rows: Rows,
    extra: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a line of entries for each pair of the walk. `extra` is overlaps found elsewhere."""
    # Each branch names its kind, so that no choice is left inside a loop.
    if formula.kind == RBF:
        _measure(RBF, walk, panels, rows, extra, out)
    elif formula.kind == LAPLACIAN:
        _measure(LAPLACIAN, walk, panels, rows, extra, out)
    elif formula.kind == CHI2:
        _measure(CHI2, walk, panels, rows, extra, out)
    else:
        _measure(LINEAR, walk, panels, rows, extra, out)
    width = lanes(load(out, 0))
    if formula.kind == TANIMOTO:
        for j in range(walk.length):
            dot, own = load(out, walk.out + j * width), rows.norms[walk.row + j * walk.row_step]
            union = load(panels, walk.panel + j * walk.panel_step) + own - dot
            store(out, walk.out + j * width, 1.0 - max(union - dot, 0.0) / max(union, _tiny(out)))
    finish(formula, out, walk.out, walk.out + walk.length * width)
