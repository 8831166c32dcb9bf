"""Finding rows that are identical, and so need only one variable between them."""

import numpy as np

from kernelpipe.compiled import inline, inner, jit
from kernelpipe.kernels.tiles.split_rows import SplitRows

# About this many dense features enter a row's hash. The row's norm stands in for the rest.
HASHED = 16


@inline
def _mixed(state: np.uint64, value: float) -> np.uint64:
    state = (state ^ np.float64(value).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inline
def _hash(source: SplitRows, group: int, i: int) -> np.uint64:
    state = _mixed(np.uint64(group), source.extents[i])
    for f in range(0, source.dense.shape[1], 1 + source.dense.shape[1] // HASHED):
        state = _mixed(state, source.dense[i, f])
    for k in range(source.starts[2 * i], source.starts[2 * i + 2]):
        state = _mixed(state + source.features[k], source.values[k])
    return _mixed(state, 0.0)


@inline
def _same(source: SplitRows, i: int, j: int) -> bool:
    starts = source.starts
    offset, same = starts[2 * j] - starts[2 * i], True
    if (
        starts[2 * j + 1] - starts[2 * i + 1] != offset
        or starts[2 * j + 2] - starts[2 * i + 2] != offset
    ):
        return False
    for k in range(starts[2 * i], starts[2 * i + 2]):
        same &= source.features[k] == source.features[k + offset]
        same &= source.values[k] == source.values[k + offset]
    for f in range(source.dense.shape[1]):
        same &= source.dense[i, f] == source.dense[j, f]
    return same


@jit
def first_duplicates(source: SplitRows, groups: np.ndarray) -> np.ndarray:
    """For each row, the first one of its group with the same values."""
    size = 2
    while size < 2 * len(groups):
        size *= 2
    table, hashes = np.full(size, -1, np.int32), np.empty(len(groups), np.uint64)
    firsts = np.empty(len(groups), np.int64)
    _fill_duplicates(source, groups, table, hashes, firsts)
    return firsts


@inner
def _fill_duplicates(
    source: SplitRows, groups: np.ndarray, table: np.ndarray, hashes: np.ndarray, firsts: np.ndarray
) -> None:
    size = len(table)
    for i, group in enumerate(groups):
        hashes[i] = _hash(source, group, i)
    for i, group in enumerate(groups):
        at = np.int64(hashes[i] >> np.uint64(1)) & (size - 1)
        while table[at] >= 0:
            j = int(table[at])
            if hashes[j] == hashes[i] and groups[j] == group and _same(source, i, j):
                break
            at = (at + 1) & (size - 1)
        if table[at] < 0:
            table[at] = i
        firsts[i] = table[at]
