"""An order of the rows that puts neighbours side by side: the leaves of a k-d tree."""

import numpy as np

from kernelpipe.compiled import inline, jit
from kernelpipe.kernels.tiles.split_rows import SplitRows

# Rows in a leaf, and rows sampled to choose how a node is cut.
LEAF, SAMPLE = 48, 24


@inline
def _value(source: SplitRows, row: int, line: int) -> float:
    if line <= source.dense.shape[1]:
        return float(source.dense[row, line - 1])
    for k in range(source.starts[2 * row], source.starts[2 * row + 1]):
        if source.features[k] == line:
            return float(source.values[k])
    return 0.0


@inline
def _best_cut(source: SplitRows, rows: np.ndarray, sums: np.ndarray) -> tuple[int, float]:
    """The feature (by its line) that varies most in a sample of the rows, and its mean."""
    for line in range(sums.shape[1]):
        sums[0, line] = sums[1, line] = 0
    count = min(len(rows), SAMPLE + len(rows) // 64)
    for at in range(count):
        row = rows[at * len(rows) // count]
        for f in range(source.dense.shape[1]):
            value = source.dense[row, f] - np.float64(source.dense[rows[0], f])
            sums[0, f + 1] += value
            sums[1, f + 1] += value * value
        for k in range(source.starts[2 * row], source.starts[2 * row + 1]):
            sums[0, source.features[k]] += source.values[k]
            sums[1, source.features[k]] += source.values[k] ** 2
    best, spread = 1, -1.0
    for line in range(1, sums.shape[1]):
        if sums[1, line] - sums[0, line] ** 2 / count > spread:
            best, spread = line, sums[1, line] - sums[0, line] ** 2 / count
    origin = source.dense[rows[0], best - 1] if best <= source.dense.shape[1] else 0.0
    return best, origin + sums[0, best] / count


@jit
def tree_order(source: SplitRows, lines: int, order: np.ndarray) -> np.ndarray:
    """Rearrange the row numbers in `order`, and return it."""
    sums, above = np.empty((2, lines)), np.empty(len(order), np.int64)
    nodes = [(0, len(order))]
    while nodes:
        start, stop = nodes.pop()
        if stop - start <= LEAF:
            continue
        line, cut = _best_cut(source, order[start:stop], sums)
        middle, count = start, 0
        for at in range(start, stop):
            row = order[at]
            low = _value(source, row, line) <= cut
            order[middle], above[count] = row, row
            middle += low
            count += not low
        for at in range(count):
            order[middle + at] = above[at]
        if not start < middle < stop:
            middle = (start + stop) // 2
        nodes.append((start, middle))
        nodes.append((middle, stop))
    return order
