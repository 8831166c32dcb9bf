"""Compiled sums over the monomials of rows, of which only those that are not 0 are ever formed.

A row's variables are the constant, if there is one, its dense features, its common sparse ones and
its rare ones, in that order. So they ascend, and the first few are contiguous.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inline, jit, jit_any_order
from kernelpipe.kernels.source import Source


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


class _Walk(NamedTuple):
    """One row's variables and their values; then inner nodes, with the first that may follow."""

    names: np.ndarray
    z: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    starts: np.ndarray


@jit
def _walk_for(lift: Lift) -> _Walk:
    inner = len(lift.offsets)
    names, z = np.arange(lift.variables + 1), np.full(lift.variables + 1, lift.constant)
    return _Walk(names, z, np.zeros(inner, np.int64), np.ones(inner), np.zeros(inner, np.int64))


@inline
def _load(lift: Lift, source: Source, i: int, walk: _Walk) -> tuple[int, int]:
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
def _branch(lift: Lift, count: int, walk: _Walk) -> tuple[int, int]:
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


@jit
def add_moments(
    lift: Lift,
    source: Source,
    columns: np.ndarray,
    indptr: np.ndarray,
    outputs: np.ndarray,
    coefficients: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each column's monomials, times its coefficients, to sums[:, output], in two parts."""
    walk, last = _walk_for(lift), lift.depths[lift.degree - 1]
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
    lift: Lift, source: Source, rows: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """out = the rows' monomials @ weights, which is monomials × outputs."""
    walk, last = _walk_for(lift), lift.depths[lift.degree - 1]
    names, z, flat, width = walk.names, walk.z, weights.reshape(-1), weights.shape[1]
    for at, i in enumerate(rows):
        run, count = _load(lift, source, i, walk)
        begin, end = _branch(lift, count, walk)
        totals = out[at]
        totals[:] = 0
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
