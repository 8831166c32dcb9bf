"""Overlaps of the features that have no line in a panel: wide dense ones, and rare ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import frozen, jit, jit_lean
from kernelpipe.kernels.tiles.dots import dots, strips_of
from kernelpipe.kernels.tiles.entries import L1_NORMED, Rows, overlap
from kernelpipe.kernels.tiles.layout import Layout
from kernelpipe.kernels.tiles.split_rows import SplitRows, take
from kernelpipe.kernels.tiles.vector import LINE_BYTES


class Picked(NamedTuple):
    """The rows of `source` at `places`. Wide rows' features are not copied into `rows`."""

    rows: Rows
    source: SplitRows
    places: np.ndarray


def pick(layout: Layout, source: SplitRows, places: np.ndarray, like: np.ndarray) -> Picked:
    lined = source
    if layout.wide:
        lined = source._replace(dense=frozen(np.empty((0, 0), source.dense.dtype)))
    return Picked(take(lined, places, like), source, np.ascontiguousarray(places))


def batch_sizes(layout: Layout) -> tuple[int, int]:
    """How many rows to put in panels, and how many others to pair with them, at a time."""
    if layout.wide:
        return 1024, 192  # Each other row is shifted first, so it should meet many panels.
    if layout.rare:
        return 3072, 192  # Looking a feature up costs the same however many rows it serves.
    return 1 << 13, 1 << 30


def padded(count: int, dtype: np.dtype) -> int:
    """count, rounded up to whole lines."""
    return count + -count % (LINE_BYTES // dtype.itemsize)


def overlaps_with(
    measure: int, layout: Layout, panelled: Picked
) -> Callable[[Picked, int, int, int], np.ndarray]:
    """A function (others, first, last, skip) for the overlaps of others[first:last] × panelled.

    Those with the first `skip` panelled rows are not needed, and may be left at 0.
    """
    like = panelled.rows.norms
    size = padded(len(like), like.dtype)

    def by_dots(others: Picked, first: int, last: int, skip: int) -> np.ndarray:
        return dots(others.source, others.places[first:last], strips, skip, size)

    def by_index(others: Picked, first: int, last: int, skip: int) -> np.ndarray:
        out = np.empty((last - first, size), like.dtype)
        _join(measure, others.rows, first, skip, index, out)
        return out

    if layout.wide:
        strips = strips_of(panelled.source, panelled.places, like)
        return by_dots
    if layout.rare:
        index = _invert(panelled.rows, len(layout.places))
        return by_index
    return lambda *_: np.empty((0, 0), like.dtype)


class _InvertedIndex(NamedTuple):
    """An inverted index of rare values, bucketed by their feature's low bits, last row first."""

    starts: np.ndarray
    features: np.ndarray
    owners: np.ndarray
    values: np.ndarray
    # Features numbered below this share their bucket with no other.
    unshared: int


@jit
def _invert(rows: Rows, width: int) -> _InvertedIndex:
    buckets = 1
    while buckets < min(width, 4 * len(rows.values)):
        buckets *= 2
    mask, highest = np.uint32(buckets - 1), np.uint32(0)
    starts = np.zeros(buckets + 2, np.uint32)
    for i in range(len(rows.norms)):
        for k in range(rows.starts[2 * i + 1], rows.starts[2 * i + 2]):
            starts[(rows.features[k] & mask) + 2] += 1
            highest = max(highest, rows.features[k])
    for bucket in range(2, buckets + 2):
        starts[bucket] += starts[bucket - 1]
    features, owners = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.uint32)
    values = np.empty(starts[-1], rows.values.dtype)
    for i in range(len(rows.norms) - 1, -1, -1):
        for k in range(rows.starts[2 * i + 1], rows.starts[2 * i + 2]):
            bucket = (rows.features[k] & mask) + 1
            at = starts[bucket]
            features[at], owners[at], values[at] = rows.features[k], i, rows.values[k]
            starts[bucket] += 1
    return _InvertedIndex(starts, features, owners, values, buckets if highest <= mask else 0)


@jit_lean
def _join(
    measure: int, rows: Rows, first: int, skip: int, index: _InvertedIndex, out: np.ndarray
) -> None:
    starts, features, owners, values, unshared = index
    mask = np.uint32(len(starts) - 3)
    # Most joins need none of the tests in the second loop, which take a third of its time.
    plain = 0 if skip or measure in L1_NORMED else unshared
    for i in range(len(out)):
        line = out[i]
        for j in range(len(line)):
            line[j] = 0
        for k in range(rows.starts[2 * (first + i) + 1], rows.starts[2 * (first + i) + 2]):
            feature, value = rows.features[k], rows.values[k]
            bucket = np.uint64(feature & mask)
            start, stop = np.uint64(starts[bucket]), np.uint64(starts[bucket + np.uint64(1)])
            if feature < plain:
                for at in range(start, stop):
                    line[owners[at]] += values[at] * value
                continue
            for at in range(start, stop):
                if owners[at] < skip:
                    break
                if features[at] == feature:
                    line[owners[at]] += overlap(measure, values[at], value, 1e-300)
