"""A polynomial kernel's product through its lift: w = Σ c·φ(y), and then φ(x)·w for each row.

φ(x), the monomials of a row, is generated on the fly from the tree in monomials.py. A row's
variables are numbered in this order: the constant, if there is one, then its dense, common and
rare features. So the numbers ascend, and the first few are consecutive.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inline, jit_any_order, jit_lean
from kernelpipe.kernels.tiles.split_rows import SplitRows
from kernelpipe.kernels.tiles.vector import LINE_BYTES, load, splat, store

# Rows in a panel of float64.
LANES = LINE_BYTES // 8


class MonomialTree(NamedTuple):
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
    """Scratch space for one row: its nonzero variables, and its monomials of lower degrees."""

    ids: np.ndarray
    z: np.ndarray
    # For each monomial: its node in the tree, its value, and the first variable that may extend it.
    nodes: np.ndarray
    values: np.ndarray
    starts: np.ndarray


def stack_for(tree: MonomialTree) -> MonomialStack:
    inner = len(tree.offsets)
    ids, z = np.arange(tree.variables + 1), np.full(tree.variables + 1, tree.constant)
    return MonomialStack(
        ids, z, np.zeros(inner, np.int64), np.ones(inner), np.zeros(inner, np.int64)
    )


@inline
def _load(tree: MonomialTree, source: SplitRows, i: int, stack: MonomialStack) -> tuple[int, int]:
    """Load row i's variables. Returns how many are consecutive, and how many there are."""
    first, row = int(tree.constant != 0), source.dense[i]
    z = stack.z[first:]
    for f in range(len(row)):
        z[f] = tree.root * row[f]
    count = consecutive = first + len(row)
    for k in range(source.starts[2 * i], source.starts[2 * i + 2]):
        is_rare = k >= source.starts[2 * i + 1]
        variable = source.features[k] + (tree.first_rare if is_rare else first - 1)
        stack.ids[count], stack.z[count] = variable, tree.root * source.values[k]
        count += variable < tree.variables  # A feature that no column has adds nothing.
    return consecutive, count


@inline
def _expand(tree: MonomialTree, count: int, stack: MonomialStack) -> tuple[int, int]:
    """Generate the row's monomials up to degree − 1. Returns where those of that degree lie."""
    begin, end = 0, 1
    for depth in range(tree.degree - 1):
        at = end
        for m in range(begin, end):
            base = tree.offsets[tree.depths[depth] + stack.nodes[m]]
            for b in range(stack.starts[m], count):
                stack.nodes[at], stack.starts[at] = base + stack.ids[b], b
                stack.values[at] = stack.values[m] * stack.z[b]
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
    tree: MonomialTree,
    stack: MonomialStack,
    source: SplitRows,
    columns: np.ndarray,
    indptr: np.ndarray,
    outputs: np.ndarray,
    coefficients: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each column's monomials, times its coefficients, to sums: (high, low) × outputs × w."""
    last = tree.depths[tree.degree - 1]
    for j, i in enumerate(columns):
        consecutive, count = _load(tree, source, i, stack)
        begin, end = _expand(tree, count, stack)
        for k in range(indptr[j], indptr[j + 1]):
            high, low = sums[0, outputs[k]], sums[1, outputs[k]]
            for m in range(begin, end):
                base, start = tree.offsets[last + stack.nodes[m]], stack.starts[m]
                value = coefficients[k] * stack.values[m]
                for b in range(start, consecutive):
                    _add(high, low, np.uint64(base + b), value * stack.z[np.uint64(b)])
                for b in range(max(start, consecutive), count):
                    _add(high, low, np.uint64(base + stack.ids[b]), value * stack.z[b])


@jit_any_order
def multiply_lifted(
    tree: MonomialTree,
    stack: MonomialStack,
    source: SplitRows,
    rows: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = the rows' monomials @ weights, which is monomials × outputs, flattened."""
    last = tree.depths[tree.degree - 1]
    ids, z, width = stack.ids, stack.z, out.shape[1]
    for at, i in enumerate(rows):
        consecutive, count = _load(tree, source, i, stack)
        begin, end = _expand(tree, count, stack)
        totals = out[at]
        for o in range(width):
            totals[o] = 0
        for m in range(begin, end):
            base, start, total = tree.offsets[last + stack.nodes[m]], stack.starts[m], 0.0
            if width == 1:
                for b in range(start, consecutive):
                    total += z[np.uint64(b)] * weights[np.uint64(base + b)]
                for b in range(max(start, consecutive), count):
                    total += z[np.uint64(b)] * weights[np.uint64(base + ids[np.uint64(b)])]
                totals[0] += stack.values[m] * total
                continue
            for b in range(start, count):
                value, line = stack.values[m] * z[b], (base + ids[b]) * width
                for o in range(width):
                    totals[o] += value * weights[np.uint64(line + o)]


@jit_lean
def multiply_lifted_panels(
    tree: MonomialTree,
    stack: MonomialStack,
    source: SplitRows,
    rows: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    lines: np.ndarray,
) -> None:
    """The same for rows with few zeros, a panel at a time, with weights as outputs × monomials.

    `lines` is scratch space: a line for each variable, each inner node, and the totals.
    """
    inner, variables = len(tree.offsets), tree.variables
    leaves, totals = tree.depths[tree.degree - 1], (variables + inner) * LANES
    dimension, zero = len(weights) // out.shape[1], splat(0.0, load(lines, 0))
    store(lines, variables * LANES, splat(1.0, zero))
    for top in range(0, len(rows), LANES):
        for v in range(variables):
            store(lines, v * LANES, zero)
        for lane in range(min(LANES, len(rows) - top)):
            for b in range(_load(tree, source, rows[top + lane], stack)[1]):
                lines[np.uint64(stack.ids[b] * LANES + lane)] = stack.z[b]
        # Each node's `starts` becomes its last variable.
        for depth in range(tree.degree - 1):
            for node in range(tree.depths[depth], tree.depths[depth + 1]):
                for v in range(stack.starts[node], variables):
                    child = tree.depths[depth + 1] + tree.offsets[node] + v
                    value = load(lines, (variables + node) * LANES) * load(lines, v * LANES)
                    store(lines, (variables + child) * LANES, value)
                    stack.starts[child] = v
        for o in range(out.shape[1]):
            store(lines, totals, zero)
            for node in range(leaves, inner):
                total, base = zero, o * dimension + tree.offsets[node]
                for v in range(stack.starts[node], variables):
                    total = total + load(lines, v * LANES) * weights[np.uint64(base + v)]
                total = load(lines, totals) + total * load(lines, (variables + node) * LANES)
                store(lines, totals, total)
            for lane in range(min(LANES, len(rows) - top)):
                out[top + lane, o] = lines[totals + lane]
