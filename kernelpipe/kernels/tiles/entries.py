"""Each kernel's formula, compiled to compute a line of entries at a time.

An entry takes two steps: a *measure* of the two rows, which is a distance or their dot product,
and a *transform* of that number.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.compiled import inline, inner
from kernelpipe.kernels.formulas import Kernel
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

# The measures: Σ (x − y)², Σ |x − y|, Σ (x − y)² / (x + y), and x·y.
SQUARED, MANHATTAN, CHI2, DOT = range(4)
# These distances depend only on x − y, so a feature may be shifted by any constant.
SHIFT_INVARIANT = (SQUARED, MANHATTAN)
# Under these distances a row's norm is Σ |x|. Under the other measures it is Σ x².
L1_NORMED = (MANHATTAN, CHI2)
# The transforms.
EXP, IDENTITY, POWER, TANH, JACCARD = range(5)
_STEPS = {
    "rbf": (SQUARED, EXP),
    "laplacian": (MANHATTAN, EXP),
    "chi2": (CHI2, EXP),
    "linear": (DOT, IDENTITY),
    "poly": (DOT, POWER),
    "sigmoid": (DOT, TANH),
    "tanimoto": (DOT, JACCARD),
}
LOG2_E = math.log2(math.e)


class Formula(NamedTuple):
    """A Kernel, as compiled code takes it."""

    measure: int
    transform: int
    gamma: float
    coef0: float
    degree: int


def formula_of(kernel: Kernel) -> Formula:
    return Formula(*_STEPS[kernel.name], float(kernel.gamma), float(kernel.coef0), kernel.degree)


class Rows(NamedTuple):
    """Rows in a working precision, with their features split into dense, common and rare ones.

    Row i's common sparse features are at starts[2i] : starts[2i + 1], where `features` gives
    their lines in a panel. Its rare ones, which have no line, run on to starts[2i + 2].
    """

    dense: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    values: np.ndarray
    norms: np.ndarray
    # Whether the dense features use the direct form, and so are left out of the norms.
    direct: bool


@inline
def _tiny(like: np.ndarray) -> float:
    return 1e-37 if lanes(load(like, 0)) == LINE_BYTES // 4 else 1e-300


@inline
def norm_of(measure: int, x: float) -> float:
    return abs(x) if measure in L1_NORMED else x * x


@inline
def overlap(measure: int, x: Any, y: Any, tiny: float) -> Any:
    """One feature's overlap. x is a number or a vector, y a number, and `tiny` makes 0 / 0 zero."""
    if measure == MANHATTAN:
        return max(min(x, y), y - y) if y > 0 else max(min(y - y - x, -y), y - y)
    if measure == CHI2:
        return x / max(x + y, tiny) * (y + y)
    return x * y


class PanelRun(NamedTuple):
    """A sequence of (panel, row) pairs: where the first is, and the step to each next one."""

    length: int
    panel: int
    panel_step: int
    row: int
    row_step: int
    # Where the first pair's overlaps start in `extra`, which has a row for each pair.
    extra: int
    out: int


@inline
def _direct_term(measure: int, x: Any, y: Any, tiny: float) -> Any:
    if measure == MANHATTAN:
        return abs(y - x)
    if measure == CHI2:
        return (y - x) / max(x + y, tiny) * (y - x)
    return (y - x) * (y - x)


@inline
def _fill_measures(
    measure: int,
    pairs: PanelRun,
    panels: np.ndarray,
    rows: Rows,
    extra: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a line of distances or dot products for each pair."""
    has_overlaps = extra.size > 0 or len(rows.values) > 0 or not rows.direct
    for j in range(pairs.length):
        at, row = pairs.panel + j * pairs.panel_step, np.uint64(pairs.row + j * pairs.row_step)
        total = splat(0.0, load(panels, 0))
        if extra.size:
            total = load(extra, pairs.extra + j * extra.shape[1])
        start, stop = rows.starts[row + row], rows.starts[row + row + np.uint64(1)]
        for k in range(np.uint64(start), np.uint64(stop)):
            line = load(panels, at + rows.features[k] * lanes(total))
            total = total + overlap(measure, line, rows.values[k], _tiny(out))
        if measure in (SQUARED, DOT) and not rows.direct:
            for f in range(rows.dense.shape[1]):
                total = total + load(panels, at + (f + 1) * lanes(total)) * rows.dense[row, f]
        if measure != DOT and has_overlaps:
            total = max(load(panels, at) + rows.norms[row] - total * 2.0, 0.0)
        elif measure != DOT:
            total = load(panels, at)
        if measure != DOT and rows.direct:
            for f in range(rows.dense.shape[1]):
                line = load(panels, at + (f + 1) * lanes(total))
                total = total + _direct_term(measure, line, rows.dense[row, f], _tiny(out))
        store(out, pairs.out + j * lanes(total), total)


@inner
def finish(formula: Formula, out: np.ndarray, start: int, stop: int) -> None:
    """Transform out[start:stop] into entries, by half lines so that the registers suffice."""
    step = lanes(load_half(out, 0))
    if formula.transform == EXP:
        for at in range(start, stop, step):
            store(out, at, exp2(load_half(out, at) * (-formula.gamma * LOG2_E)))
    elif formula.transform == POWER:
        for at in range(start, stop, step):
            base = load_half(out, at) * formula.gamma + formula.coef0
            value = base if formula.degree else splat(1.0, base)
            for _ in range(formula.degree - 1):
                value = value * base
            store(out, at, value)
    elif formula.transform == TANH:
        for at in range(start, stop, step):
            base = load_half(out, at) * formula.gamma + formula.coef0
            decay = exp2(abs(base) * (-2 * LOG2_E))
            store(out, at, where_greater(base, 0.0, 1.0 - decay, decay - 1.0) / (1.0 + decay))


@inner
def fill(
    formula: Formula,
    pairs: PanelRun,
    panels: np.ndarray,
    rows: Rows,
    extra: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a line of entries for each pair. `extra` has the overlaps of features with no line."""
    # Each branch passes a constant, so that the compiler removes the tests from the inner loops.
    if formula.measure == SQUARED:
        _fill_measures(SQUARED, pairs, panels, rows, extra, out)
    elif formula.measure == MANHATTAN:
        _fill_measures(MANHATTAN, pairs, panels, rows, extra, out)
    elif formula.measure == CHI2:
        _fill_measures(CHI2, pairs, panels, rows, extra, out)
    else:
        _fill_measures(DOT, pairs, panels, rows, extra, out)
    width = lanes(load(out, 0))
    if formula.transform == JACCARD:
        for j in range(pairs.length):
            dot, own = load(out, pairs.out + j * width), rows.norms[pairs.row + j * pairs.row_step]
            union = load(panels, pairs.panel + j * pairs.panel_step) + own - dot
            store(out, pairs.out + j * width, 1.0 - max(union - dot, 0.0) / max(union, _tiny(out)))
    finish(formula, out, pairs.out, pairs.out + pairs.length * width)
