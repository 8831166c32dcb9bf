"""Bounds on what rounding can have done to a product of kernel entries and coefficients.

Everything is counted in units u of rounding, to first order, with a margin for the rest.

A kernel that decays is exp(−t). Write A for γ·norm(x), and m for the terms in a sum. The norm
form errs in t by at most 3(m + 8)·A + (m + 11)·t, since √norm(y) ≤ √norm(x) + √distance. Direct
differences err by (m + 8)·t. Rounding the rows to float32 moves t by at most 2√E·(1 + t) + 2t,
where E is γ times the row's extent (its norm over all features); for the Laplacian, by 2E + t.
So an entry's relative error is at most flat + steep·t.
With W = Σ|c| and M = Σ|c|·K, Jensen's inequality gives Σ|c|·K·t ≤ M·ln(W / M).

The RBF kernel's norm form in float32 has a second bound, which is about half as large if the
columns' norms are alike. With B for γ·norm(y), t errs by at most (m + 5)(A + B) + 3t. For any usual
value Q of B, Σ|c|·K·B ≤ M·Q + Σ|c|·max(B − Q, 0). The last sum is the coefficients' *excess*.

Any other kernel has |K(x, y)| ≤ r(x)·r(y), and errs by a multiple of that, where r is `radii`.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inline, jit, jit_lean
from kernelpipe.kernels.tiles.dots import roundings
from kernelpipe.kernels.tiles.entries import (
    CHI2,
    EXP,
    IDENTITY,
    MANHATTAN,
    POWER,
    SQUARED,
    TANH,
    Formula,
)
from kernelpipe.kernels.tiles.layout import Layout
from kernelpipe.kernels.tiles.panels import GROUP, RUN
from kernelpipe.kernels.tiles.split_rows import SplitRows
from kernelpipe.kernels.tiles.vector import EXP2_ERROR

FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
UNIT = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-53}
# Covers the terms of second order, as long as the first-order error is under a tenth.
MARGIN = 1.12
# A float32 tile is worked out in float32 while the worst-case bound on its entries is under this.
# Actual errors are at least some 50 times smaller than that bound.
FLOAT32_BOUND = 2e-4
# Q is this quantile of the columns' norms. A higher one leaves less excess, but counts for all.
USUAL_SHARE = 0.85


class Rounding(NamedTuple):
    unit: float
    # Terms that every row has in its norm form or dot product, and in its direct differences.
    dense_terms: int
    direct_terms: int
    # Small whole numbers make the norm form exact.
    is_integral: bool
    rounds_rows: bool
    # On the binary route, the most features that any column has. Otherwise −1.
    factors: float = -1.0
    # Q, where the second bound applies. Otherwise −1.
    usual_norm: float = -1.0


def rounding_of(formula: Formula, layout: Layout, dtype: np.dtype, *sources: SplitRows) -> Rounding:
    """The last of the sources has the columns."""
    direct = layout.direct
    # In float64 the norms, which are plain sums, round as much as the dot products.
    terms = roundings(layout.dense) if layout.wide and dtype == FLOAT32 else layout.dense
    can_be_exact = (direct or not layout.dense) and formula.measure != CHI2
    return Rounding(
        UNIT[dtype],
        0 if direct else terms,
        terms if direct else 0,
        can_be_exact and all(map(_is_integral, sources)),
        dtype == FLOAT32 and any(s.dense.dtype == FLOAT64 or s.shifts.any() for s in sources),
        usual_norm=_usual_norm(formula, sources[-1]) if dtype == FLOAT32 else -1.0,
    )


def _usual_norm(formula: Formula, columns: SplitRows) -> float:
    if formula.measure != SQUARED or columns.direct:
        return -1.0
    sample = np.sort(columns.norms[:: 1 + len(columns.norms) // 256])
    return formula.gamma * float(sample[int(USUAL_SHARE * len(sample))])


def column_sizes(formula: Formula, columns: SplitRows, radius: np.ndarray) -> np.ndarray:
    """For each column, what its coefficient adds to a product's mass and to its excess."""
    excess = formula.gamma * columns.norms - _usual_norm(formula, columns)
    return np.column_stack([radius, np.maximum(excess, 0)])


@jit
def _is_integral(source: SplitRows) -> bool:
    for value in source.values:
        if value != np.rint(value):
            return False
    return bool(source.norms.max() < 2**21)


def radii(formula: Formula, extents: np.ndarray) -> np.ndarray:
    """r(x) for each row, such that |K(x, y)| ≤ r(x)·r(y)."""
    with np.errstate(over="ignore"):
        if formula.transform == IDENTITY:
            return np.sqrt(extents)
        if formula.transform == POWER:
            return (formula.gamma * extents + abs(formula.coef0)) ** (formula.degree / 2)
        if formula.transform == TANH:
            return np.sqrt(formula.gamma * extents + abs(formula.coef0) + 1)
    return np.ones(len(extents))


@inline
def _terms(rounding: Rounding, source: SplitRows, i: int) -> int:
    return source.starts[2 * i + 2] - source.starts[2 * i] + rounding.dense_terms


@inline
def _sensitivity(
    formula: Formula, rounding: Rounding, source: SplitRows, i: int
) -> tuple[float, float]:
    """(flat, steep) for row i, as defined above. steep is 0 unless the kernel decays."""
    terms = _terms(rounding, source, i)
    if formula.transform != EXP:
        power = formula.degree if formula.transform == POWER else 6
        factor = 1 if formula.transform == IDENTITY else power
        return factor * (terms + 8.0) + EXP2_ERROR, 0.0
    if rounding.factors >= 0:
        # A column has at most `distance` more factors than the row. Each factor is rounded, and so
        # is each multiplication.
        each = 2 if rounding.unit > 1e-10 else 3
        first = EXP2_ERROR + 4 * formula.gamma * source.norms[i]
        if formula.gamma * (rounding.factors - terms) < 1:
            return first + each * rounding.factors, 0.0
        return first + each * terms, each / formula.gamma
    flat, steep = EXP2_ERROR, rounding.direct_terms + (8.0 if rounding.direct_terms else 3.0)
    if not rounding.is_integral:
        flat += 3 * (terms + 8) * formula.gamma * source.norms[i]
        steep += terms + 11
    if rounding.rounds_rows and rounding.direct_terms:
        extent = formula.gamma * source.extents[i]
        moved = 2 * extent if formula.measure == MANHATTAN else 2 * math.sqrt(2 * extent)
        flat += moved
        steep += 5 + (0 if formula.measure == MANHATTAN else moved)
    return flat, steep


@jit
def entry_errors(formula: Formula, rounding: Rounding, source: SplitRows) -> np.ndarray:
    """For each row, a bound on any of its entries' errors, as a share of r(x)·r(y)."""
    errors = np.empty(len(source.norms))
    for i in range(len(errors)):
        flat, steep = _sensitivity(formula, rounding, source, i)
        errors[i] = rounding.unit * (flat + steep / math.e)
    return errors


@jit_lean
def finish_product(
    formula: Formula,
    rounding: Rounding,
    source: SplitRows,
    radius: np.ndarray,
    rows: np.ndarray,
    totals: np.ndarray,
    masses: np.ndarray,
    groups: int,
    skipped: float,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Turn a product's totals into values and error bounds.

    For each output, `masses` has Σ|c|·r(y) and the excess.
    """
    panel, lane = 0, -1
    summing = rounding.unit * (RUN + 2) + 2.0**-53 * (groups * GROUP / RUN + 2)
    for at in range(len(rows)):
        i = rows[at]
        flat, steep = _sensitivity(formula, rounding, source, i)
        flat, steep = MARGIN * (rounding.unit * flat + summing), MARGIN * rounding.unit * steep
        panel, lane = (panel + 1, 0) if lane + 1 == totals.shape[2] else (panel, lane + 1)
        for o in range(len(masses)):
            mass, excess = masses[o, 0], masses[o, 1]
            positive, negative = totals[panel, 2 * o, lane], totals[panel, 2 * o + 1, lane]
            values[at, o] = positive - negative
            if formula.transform != EXP:
                error = flat * radius[i] * mass
            elif flat + 90 * steep < 0.1:
                size = positive + negative + 1e-300
                exponent = _log_above(mass / size)
                error = size * (flat + steep * exponent)
                if rounding.usual_norm >= 0 and rounding.factors < 0:
                    norms = size * (formula.gamma * source.norms[i] + rounding.usual_norm) + excess
                    units = (_terms(rounding, source, i) + 5) * norms
                    units += size * (EXP2_ERROR + 3 * exponent)
                    error = min(error, MARGIN * (rounding.unit * units + summing * size))
                error += 1e-30 * mass + skipped
            else:
                error = mass  # No digit can be trusted, but the entries still lie in [0, 1].
            errors[at, o] = error + 1e-29 * groups


@inline
def _log_above(x: float) -> float:
    """At least ln x and at least 0. A float's bits are its log₂, less 0.09 at most."""
    return max(0.0, (np.float64(x).view(np.int64) / 2**52 - 1022.9) * math.log(2))
