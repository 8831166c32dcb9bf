"""Overlaps of the features that have no line in a panel: wide dense ones, and rare ones."""

from collections.abc import Callable

import numpy as np

from kernelpipe.compiled import jit
from kernelpipe.kernels.entries import Rows, overlap
from kernelpipe.kernels.layout import Layout
from kernelpipe.kernels.vector import LINE_BYTES

# The longest dot product left to BLAS in float32. Its order of summing is unknown, so the rounding
# bound grows with this; shorter ones cost more passes over the tile.
BLAS_RUN = 272

Overlaps = Callable[[Rows, int, int, int], np.ndarray]


def reach_of(layout: Layout) -> tuple[int, int]:
    """How many rows to put in panels, and how many to run against them, at a time."""
    if layout.blas:
        return 768, 768  # Enough for BLAS to reach its speed.
    if layout.rare:
        return 3072, 192  # Looking a feature up costs the same however many rows it serves.
    return 1 << 13, 1 << 30


def padded(count: int, dtype: np.dtype) -> int:
    """count, rounded up to whole lines."""
    return count + -count % (LINE_BYTES // dtype.itemsize)


def blas_runs(width: int) -> int:
    return -(-width // BLAS_RUN)


def overlaps_with(kind: int, layout: Layout, panelled: Rows) -> Overlaps:
    """A function (rows, first, last, skip) for the overlaps of rows[first:last] × panelled.

    Those with the first `skip` panelled rows are not needed, and are left at 0.
    """
    size, dtype = len(panelled.norms), panelled.norms.dtype

    def by_blas(rows: Rows, first: int, last: int, skip: int) -> np.ndarray:
        out = np.empty((last - first, padded(size, dtype)), dtype)
        out[:, size:] = out[:, :skip] = 0
        runs = blas_runs(layout.dense) if dtype == np.float32 else 1
        for run in range(runs):
            part = slice(run * layout.dense // runs, (run + 1) * layout.dense // runs)
            left, right = rows.dense[first:last, part], panelled.dense[skip:, part].T
            if run:
                out[:, skip:size] += left @ right
            else:
                np.matmul(left, right, out=out[:, skip:size])
        return out

    def by_index(rows: Rows, first: int, last: int, skip: int) -> np.ndarray:
        out = np.empty((last - first, padded(size, dtype)), dtype)
        _join(kind, rows, first, skip, index, out)
        return out

    if layout.blas:
        return by_blas
    if layout.rare:
        index = _invert(panelled, len(layout.places))
        return by_index
    return lambda *_: np.empty((0, 0), dtype)


def lined(layout: Layout, rows: Rows) -> Rows:
    """rows without the features that BLAS takes care of."""
    return (
        rows._replace(dense=np.empty((len(rows.norms), 0), rows.norms.dtype))
        if layout.blas
        else rows
    )


@jit
def _invert(rows: Rows, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rare values listed by bucket, the low bits of their feature, and then last row first."""
    buckets = 1
    while buckets < min(width, 4 * len(rows.values)):
        buckets *= 2
    mask = np.uint32(buckets - 1)
    starts = np.zeros(buckets + 2, np.uint32)
    for i in range(len(rows.norms)):
        for k in range(rows.starts[2 * i + 1], rows.starts[2 * i + 2]):
            starts[(rows.features[k] & mask) + 2] += 1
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
    return starts, features, owners, values


@jit
def _join(
    kind: int,
    rows: Rows,
    first: int,
    skip: int,
    index: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    starts, features, owners, values = index
    mask = np.uint32(len(starts) - 3)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0
        for k in range(rows.starts[2 * (first + i) + 1], rows.starts[2 * (first + i) + 2]):
            feature, value = rows.features[k], rows.values[k]
            bucket = np.uint64(feature & mask)
            for at in range(np.uint64(starts[bucket]), np.uint64(starts[bucket + np.uint64(1)])):
                if owners[at] < skip:
                    break
                if features[at] == feature:
                    out[i, owners[at]] += overlap(kind, values[at], value, 1e-300)
