"""Rows stored as a Layout prescribes, from which any subset can be taken in either precision."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kernelpipe.compiled import frozen, inline, jit, jit_lean
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.tiles.entries import DOT, Formula, Rows, norm_of
from kernelpipe.kernels.tiles.layout import HEAVY, Layout, heavy_features, plan
from kernelpipe.kernels.tiles.vector import differing, lanes, load


class SplitRows(NamedTuple):
    """The unrounded form of `Rows`, whose docstring explains `starts` and `features`.

    `dense` is not yet shifted. `norms` covers the features that use the norm form, and `extents`
    is the norm over all features.
    """

    dense: np.ndarray
    shifts: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    values: np.ndarray
    norms: np.ndarray
    extents: np.ndarray
    direct: bool


def arrange(formula: Formula, X: Matrix) -> tuple[Layout, SplitRows]:
    """Choose a layout for X, and split X by it."""
    layout = plan(formula, X, np.zeros(0, np.intp))
    source = split(formula, layout, X)
    if formula.measure != DOT and formula.gamma * source.norms.max() > HEAVY:
        layout = plan(formula, X, heavy_features(formula, X))
        source = split(formula, layout, X)
    return layout, source


def split(formula: Formula, layout: Layout, X: Matrix) -> SplitRows:
    """Split X by a layout. Features of sparse rows beyond the layout's width count as rare."""
    size, places, shifts = X.shape[0], layout.places, layout.shifts
    dense_features = layout.dense_features
    if isinstance(X, np.ndarray):
        shifts = np.pad(shifts, (0, len(places) - len(shifts)))
    shifted = np.setdiff1d(np.flatnonzero(shifts), dense_features, assume_unique=True)
    if X.dtype == np.float32 and not np.array_equal(
        shifts[shifted], shifts[shifted].astype(X.dtype)
    ):
        X = X.astype(np.float64)  # float32 cannot hold the shifts, which came from float64 rows.
    if isinstance(X, np.ndarray) and layout.dense == len(places):
        dense, starts = X, np.zeros(2 * size + 1, np.int64)
        features, values = np.zeros(0, np.uint32), np.zeros(0)
    else:
        dense, starts = np.zeros((size, layout.dense), X.dtype), np.zeros(2 * size + 1, np.int64)
        if isinstance(X, np.ndarray):
            # `differing` ignores NaN, so the dense features and the padding are skipped.
            typical = np.append(shifts, [np.nan] * 64)
            typical[dense_features] = np.nan
            typical = typical.astype(X.dtype)
            features, values = _split_dense(
                frozen(X), places, typical, dense_features, layout.rare, dense, starts
            )
        else:
            parts = frozen(X.data), X.indices.astype(np.uint32), X.indptr.astype(np.int64)
            features, values = _split_sparse(*parts, places, shifts, shifted, dense, starts)
    norms, extents = np.empty(size), np.empty(size)
    centre = shifts[dense_features] if len(shifts) else np.zeros(layout.dense)
    source = SplitRows(
        frozen(dense), centre, starts, features, values, norms, extents, layout.direct
    )
    _fill_norms(formula.measure, source)
    return source


@jit
def _split_dense(
    X: np.ndarray,
    places: np.ndarray,
    typical: np.ndarray,
    dense_features: np.ndarray,
    has_rare: bool,
    dense: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    width, row = X.shape[1], np.zeros_like(typical)
    features, values, k = np.empty(0, np.uint32), np.empty(0), 0
    for i in range(len(X)):
        if k + width > len(values):
            # Room for the remaining rows at the rate so far, and a little more.
            room = width + max(2 * k, int(1.2 * k * len(X) / i) if i > 256 else 0)
            features, values = _grown(features, room), _grown(values, room)
        for f in range(width):
            row[f] = X[i, f]
        for at in range(len(dense_features)):
            dense[i, at] = row[np.uint64(dense_features[at])]
        k = starts[2 * i + 1] = _append(row, width, typical, places, False, features, values, k)
        if has_rare:
            k = _append(row, width, typical, places, True, features, values, k)
        starts[2 * i + 2] = k
    return features[:k], values[:k]


@jit
def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    for at in range(min(size, len(array))):
        grown[at] = array[at]
    return grown


@inline
def _append(
    row: np.ndarray,
    width: int,
    typical: np.ndarray,
    places: np.ndarray,
    rare: bool,
    features: np.ndarray,
    values: np.ndarray,
    k: int,
) -> int:
    """Add a row's common features, or its rare ones, at k. Returns where they end."""
    for first in range(0, width, lanes(load(row, 0))):
        left = differing(load(row, first), load(typical, first))
        while left:
            f, at = np.uint64(first) + trailing_zeros(left), np.uint64(k)
            left &= left - np.uint64(1)
            features[at] = np.uint32(f) if rare else places[f]
            values[at] = np.float64(row[f]) - typical[f]
            k += (places[f] == 0) == rare
    return k


@jit
def _split_sparse(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    places: np.ndarray,
    shifts: np.ndarray,
    shifted: np.ndarray,
    dense: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count = len(data) + len(dense) * len(shifted) + 1
    features, values = np.empty(count, np.uint32), np.empty(count)
    held = np.zeros(shifted[-1] + 1 if len(shifted) else 0)
    k = 0
    for i in range(len(dense)):
        for part in range(2):
            for at in range(indptr[i], indptr[i + 1]):
                f = indices[at]
                place = places[f] if f < len(places) else np.uint32(0)
                if 0 < place <= dense.shape[1]:
                    dense[i, place - 1] = data[at]
                elif f < len(held) and shifts[f] != 0:
                    held[f] = data[at]
                else:
                    features[k], values[k] = f if part else place, data[at]
                    k += ((place == 0) == part) & (data[at] != 0)
            for f in shifted:
                features[k], values[k] = np.uint32(f) if part else places[f], held[f] - shifts[f]
                k += ((places[f] == 0) == part) & (held[f] != shifts[f])
                held[f] = 0
            starts[2 * i + part + 1] = k
    return features[:k], values[:k]


@inline
def _dense_norm(measure: int, source: SplitRows, i: int) -> float:
    # Four independent sums, because in a single one each addition waits for the last.
    a = b = c = d = 0.0
    row, shifts, width = source.dense[i], source.shifts, len(source.shifts)
    for f in range(width // 4):
        a += norm_of(measure, row[4 * f] - shifts[4 * f])
        b += norm_of(measure, row[4 * f + 1] - shifts[4 * f + 1])
        c += norm_of(measure, row[4 * f + 2] - shifts[4 * f + 2])
        d += norm_of(measure, row[4 * f + 3] - shifts[4 * f + 3])
    for f in range(width - width % 4, width):
        a += norm_of(measure, row[f] - shifts[f])
    return a + b + c + d


@jit_lean
def _fill_norms(measure: int, source: SplitRows) -> None:
    for i in range(len(source.norms)):
        norm = 0.0
        for k in range(source.starts[2 * i], source.starts[2 * i + 2]):
            norm += norm_of(measure, source.values[k])
        source.extents[i] = norm + _dense_norm(measure, source, i)
        source.norms[i] = norm if source.direct else source.extents[i]


@jit
def take(source: SplitRows, index: np.ndarray, like: np.ndarray) -> Rows:
    """The rows at `index`, in the precision of `like`."""
    starts = np.zeros(2 * len(index) + 1, np.int64)
    if len(source.values):
        for at, i in enumerate(index):
            offset = starts[2 * at] - source.starts[2 * i]
            starts[2 * at + 1] = source.starts[2 * i + 1] + offset
            starts[2 * at + 2] = source.starts[2 * i + 2] + offset
    dense = np.empty((len(index), source.dense.shape[1]), like.dtype)
    features, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], like.dtype)
    norms = np.empty(len(index), like.dtype)
    # In float64, differences are exact as they are, and a shift could only round them.
    shifts = np.zeros(len(source.shifts)) if source.direct and like.itemsize == 8 else source.shifts
    for at, i in enumerate(index):
        norms[at] = source.norms[i]
        for f in range(dense.shape[1]):
            dense[at, f] = source.dense[np.uint64(i), f] - shifts[f]
        to = np.uint64(starts[2 * at])
        for k in range(np.uint64(starts[2 * at + 2]) - to):
            held = np.uint64(source.starts[2 * i]) + k
            features[to + k], values[to + k] = source.features[held], source.values[held]
    return Rows(dense, starts, features, values, norms, source.direct)
