"""Compiled sums over the monomials of rows, a row at a time without its zeros, or by panels.

A row's variables are the constant, if there is one, its dense features, its common sparse ones and
its rare ones, in that order. So they ascend, and the first few are contiguous.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inline, jit_any_order, jit_lean
from kernelpipe.kernels.tiles.split_rows import SplitRows
from kernelpipe.kernels.tiles.vector import LINE_BYTES, load, splat, store

# Rows in a panel of float64.
LANES = LINE_BYTES // 8


class Lift(NamedTuple):
    """The monomials' tree, for the variables z = (constant, root·x)."""

    offsets: np.ndarray
    depths: np.ndarray
    degree: int
    variables: int
    constant: float
    root: float
    # The variable of rare feature 0.
    first_rare: int


class MonomialStack(NamedTuple):
    """One row's variables and their values; then inner nodes, with the first that may follow."""

    names: np.ndarray
    z: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    starts: np.ndarray


def walk_for(lift: Lift) -> MonomialStack:
    inner = len(lift.offsets)
    names, z = np.arange(lift.variables + 1), np.full(lift.variables + 1, lift.constant)
    return MonomialStack(
        names, z, np.zeros(inner, np.int64), np.ones(inner), np.zeros(inner, np.int64)
    )


@inline
def _load(lift: Lift, source: SplitRows, i: int, walk: MonomialStack) -> tuple[int, int]:
    """Row i's variables. Returns how many are contiguous, and how many there are."""
    first, row = int(lift.constant != 0), source.dense[i]
    z = walk.z[first:]
    for f in range(len(row)):
        z[f] = lift.root * row[f]
    count = run = first + len(row)
    for k in range(source.starts[2 * i], source.starts[2 * i + 2]):
        is_rare = k >= source.starts[2 * i + 1]
        name = source.features[k] + (lift.first_rare if is_rare else first - 1)
        walk.names[count], walk.z[count] = name, lift.root * source.values[k]
        count += name < lift.variables  # A feature that no column has adds nothing.
    return run, count


@inline
def _branch(lift: Lift, count: int, walk: MonomialStack) -> tuple[int, int]:
    """The stretch of the walk that holds the row's monomials of one degree less."""
    begin, end = 0, 1
    for depth in range(lift.degree - 1):
        at = end
        for m in range(begin, end):
            base = lift.offsets[lift.depths[depth] + walk.nodes[m]]
            for b in range(walk.starts[m], count):
                walk.nodes[at], walk.starts[at] = base + walk.names[b], b
                walk.values[at] = walk.values[m] * walk.z[b]
                at += 1
        begin, end = end, at
    return begin, end


@inline
def _add(high: np.ndarray, low: np.ndarray, at: np.uint64, term: float) -> None:
    """Knuth's two-sum: what the addition rounds away is kept in `low`."""
    total = high[at] + term
    share = total - high[at]
    low[at] += (high[at] - (total - share)) + (term - share)
    high[at] = total


@jit_lean
def add_moments(
    lift: Lift,
    walk: MonomialStack,
    source: SplitRows,
    columns: np.ndarray,
    indptr: np.ndarray,
    outputs: np.ndarray,
    coefficients: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each column's monomials, times its coefficients, to sums[:, output], in two parts."""
    last = lift.depths[lift.degree - 1]
    for j, i in enumerate(columns):
        run, count = _load(lift, source, i, walk)
        begin, end = _branch(lift, count, walk)
        for k in range(indptr[j], indptr[j + 1]):
            high, low = sums[0, outputs[k]], sums[1, outputs[k]]
            for m in range(begin, end):
                base, start = lift.offsets[last + walk.nodes[m]], walk.starts[m]
                value = coefficients[k] * walk.values[m]
                for b in range(start, run):
                    _add(high, low, np.uint64(base + b), value * walk.z[np.uint64(b)])
                for b in range(max(start, run), count):
                    _add(high, low, np.uint64(base + walk.names[b]), value * walk.z[b])


@jit_any_order
def weigh(
    lift: Lift,
    walk: MonomialStack,
    source: SplitRows,
    rows: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = the rows' monomials @ weights, which is monomials × outputs, flattened."""
    last = lift.depths[lift.degree - 1]
    names, z, flat, width = walk.names, walk.z, weights, out.shape[1]
    for at, i in enumerate(rows):
        run, count = _load(lift, source, i, walk)
        begin, end = _branch(lift, count, walk)
        totals = out[at]
        for o in range(width):
            totals[o] = 0
        for m in range(begin, end):
            base, start, total = lift.offsets[last + walk.nodes[m]], walk.starts[m], 0.0
            if width == 1:
                for b in range(start, run):
                    total += z[np.uint64(b)] * flat[np.uint64(base + b)]
                for b in range(max(start, run), count):
                    total += z[np.uint64(b)] * flat[np.uint64(base + names[np.uint64(b)])]
                totals[0] += walk.values[m] * total
                continue
            for b in range(start, count):
                value, line = walk.values[m] * z[b], (base + names[b]) * width
                for o in range(width):
                    totals[o] += value * flat[np.uint64(line + o)]


@jit_lean
def weigh_panels(
    lift: Lift,
    walk: MonomialStack,
    source: SplitRows,
    rows: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    lines: np.ndarray,
) -> None:
    """The same for rows with few zeros, a panel at a time, with weights as outputs × monomials.

    `lines` has one for each variable, then one for each inner node, then one for the totals.
    """
    inner, variables = len(lift.offsets), lift.variables
    leaves, totals = lift.depths[lift.degree - 1], (variables + inner) * LANES
    dimension, zero = len(weights) // out.shape[1], splat(0.0, load(lines, 0))
    store(lines, variables * LANES, splat(1.0, zero))
    for top in range(0, len(rows), LANES):
        for v in range(variables):
            store(lines, v * LANES, zero)
        for lane in range(min(LANES, len(rows) - top)):
            for b in range(_load(lift, source, rows[top + lane], walk)[1]):
                lines[np.uint64(walk.names[b] * LANES + lane)] = walk.z[b]
        # Each node's `starts` becomes its last variable.
        for depth in range(lift.degree - 1):
            for node in range(lift.depths[depth], lift.depths[depth + 1]):
                for v in range(walk.starts[node], variables):
                    child = lift.depths[depth + 1] + lift.offsets[node] + v
                    value = load(lines, (variables + node) * LANES) * load(lines, v * LANES)
                    store(lines, (variables + child) * LANES, value)
                    walk.starts[child] = v
        for o in range(out.shape[1]):
            store(lines, totals, zero)
            for node in range(leaves, inner):
                total, base = zero, o * dimension + lift.offsets[node]
                for v in range(walk.starts[node], variables):
                    total = total + load(lines, v * LANES) * weights[np.uint64(base + v)]
                total = load(lines, totals) + total * load(lines, (variables + node) * LANES)
                store(lines, totals, total)
            for lane in range(min(LANES, len(rows) - top)):
                out[top + lane, o] = lines[totals + lane]
