"""Dot products of wide dense rows, summed in short runs.

One side is transposed into *strips*, which are like panels but sized to the registers. BLAS is no
quicker once the rows have been gathered and shifted for it, and its order of summing is unknown.
A known order makes the rounding bound several times tighter.
"""

import numpy as np

from kernelpipe.compiled import inline, inner, jit
from kernelpipe.kernels.tiles.split_rows import SplitRows
from kernelpipe.kernels.tiles.vector import empty_lines, lanes, load_strip, prefetch, splat, store

# Features summed in registers before they join their total. Fewer tighten the bound, at a cost.
RUN = 64
# Rows that share each load of a strip. Their sums fill three quarters of the registers.
ROWS_PER_LOAD = 6
# The rows and features that are shifted at a time. Together they fit the L2 cache.
BAND, CHUNK = 16 * ROWS_PER_LOAD, 8 * RUN


def roundings(features: int) -> int:
    """The most times that any term of a dot product is rounded."""
    return min(RUN, features) + -(-features // RUN)


@jit
def strips_of(source: SplitRows, index: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The shifted rows, as strips × features × lanes. The last row fills any lanes left over."""
    width, features = lanes(load_strip(like, 0)), len(source.shifts)
    count = -(-len(index) // width)
    strips = empty_lines(count * features, width, like).reshape(count, features, width)
    band = empty_lines(width, CHUNK + 16, like)
    for s in range(count):
        for left in range(0, features, CHUNK):
            _shift(source, index[s * width :], left, band)
            for f in range(min(CHUNK, features - left)):
                for lane in range(width):
                    strips[s, np.uint64(left + f), lane] = band[lane, f]
    return strips


@jit
def dots(
    source: SplitRows, index: np.ndarray, strips: np.ndarray, skip: int, size: int
) -> np.ndarray:
    """The shifted rows times the strips from lane `skip` on, in `size` columns. The rest is 0."""
    features, width = strips.shape[1:]
    height = len(index) + -len(index) % ROWS_PER_LOAD
    out, band = empty_lines(height, size, strips), empty_lines(BAND, CHUNK + 16, strips)
    for top in range(0, height, BAND):
        some, totals = band[: height - top], out[top : top + BAND]
        totals.reshape(-1)[:] = 0
        for left in range(0, features, CHUNK):
            _shift(source, index[top:], left, some)
            for s in range(skip // width, len(strips)):
                _add_dots(some, strips[s, left : left + CHUNK], totals, s * width)
    return out[: len(index)]


@inner
def _shift(source: SplitRows, index: np.ndarray, left: int, band: np.ndarray) -> None:
    shifts = source.shifts[left : left + CHUNK]
    for i in range(len(band)):
        row, shifted = source.dense[index[min(i, len(index) - 1)], left:], band[i]
        later = index[min(i + 3, len(index) - 1)] * source.dense.shape[1] + left
        for f in range(0, len(shifts), 64 // row.itemsize):
            prefetch(source.dense, later + f)
        for f in range(len(shifts)):
            shifted[f] = row[f] - shifts[f]


@inner
def _add_dots(band: np.ndarray, strip: np.ndarray, totals: np.ndarray, column: int) -> None:
    for i in range(0, len(band), ROWS_PER_LOAD):
        for first in range(0, len(strip), RUN):
            _add_run(band[i:, first:], strip[first : first + RUN], totals[i:], column)


@inline
def _add_run(rows: np.ndarray, strip: np.ndarray, totals: np.ndarray, column: int) -> None:
    a = b = c = d = e = f = splat(0.0, load_strip(strip, 0))
    for k in range(len(strip)):
        line = load_strip(strip, k * lanes(a))
        a, b, c = a + line * rows[0, k], b + line * rows[1, k], c + line * rows[2, k]
        d, e, f = d + line * rows[3, k], e + line * rows[4, k], f + line * rows[5, k]
    for total in (a, b, c, d, e, f):
        store(totals, column, load_strip(totals, column) + total)
        column += totals.shape[1]
