"""How the tile code stores each feature: as dense, common (sparse, with a line) or rare.

The choice depends on how often the feature is nonzero, not on whether the input is sparse.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix, as_dense
from kernelpipe.kernels.tiles.entries import L1_NORMED, SHIFT_INVARIANT, SQUARED, Formula

# Rows sampled to judge the features. A larger sample slows small inputs and changes little.
SAMPLE = 255
# A feature denser than this is cheaper without an index beside each value.
DENSE = 0.6
# A panel with more lines than this leaves the L1 cache. Rows with more features, and denser than
# WIDE_DENSITY, are called wide: they are multiplied as matrices instead.
SMALL_PANEL = 112
WIDE_DENSITY = 0.35
# Below this density, looking up the rows that have a feature is quicker than reading its line.
RARE = 1 / 20
# Sparse rows up to this wide are sampled as dense ones, which finds features that are mostly 1.
SHIFTABLE = 1024
# The norm form is used from this many dense features, where it is quicker, as long as γ·norm is
# under LIGHT, where it is accurate enough.
FEWEST_IN_NORM, LIGHT = 6, 10.0
# Where γ·norm passes this, the norm form would cancel too many digits even in float64.
HEAVY = 1e4
# The most sparse features that are stored as dense to avoid that cancellation.
MOST_HEAVY = 512


@dataclass(frozen=True)
class Layout:
    """Each feature's line in a panel (`places`), and the shift that centres it.

    Lines 1 to `dense` hold dense features, and the rest hold common ones. Place 0 marks a rare
    feature, and `rare` says whether there are any. With `wide`, every feature is dense and none
    has a line. Sparse rows with many features are not shifted, and their `shifts` is empty.
    """

    places: np.ndarray
    shifts: np.ndarray
    dense: int
    lines: int
    wide: bool
    rare: bool
    direct: bool
    dense_features: np.ndarray
    # The cost of a kernel entry, in multiply-adds of a dense matrix product.
    work: float


def plan(formula: Formula, X: Matrix, heavy: np.ndarray) -> Layout:
    """A layout for X, in which the features listed in `heavy` are dense."""
    size, width = X.shape
    # Steps of the golden ratio spread evenly, and cannot coincide with a period in the rows.
    sample: Any = (
        X[(np.arange(SAMPLE) * 0.6180339887 % 1 * size).astype(int)] if size > SAMPLE else X
    )
    if isinstance(sample, np.ndarray) or width <= SHIFTABLE:
        features, shifts = np.arange(width), np.zeros(width)
        sample = as_dense(sample)
        if formula.measure in SHIFT_INVARIANT:
            shifts += np.sort(sample, axis=0)[len(sample) // 2]
        density = (sample != shifts).mean(axis=0)
    else:
        # Only the features in use are looked at, as hashed ones may be numbered in the millions.
        features, counts = np.unique(np.append(sample.indices, heavy), return_counts=True)
        density, shifts = (counts - np.isin(features, heavy)) / sample.shape[0], np.zeros(0)

    # Only the squared distance can use either form for its dense features.
    direct = formula.measure in L1_NORMED or len(heavy) > 0
    if width > SMALL_PANEL and density.sum() / width > WIDE_DENSITY and not direct:
        if formula.measure == SQUARED and isinstance(sample, np.ndarray):
            shifts = sample.mean(axis=0, dtype=np.float64)
        places = np.arange(1, width + 1, dtype=np.uint32)
        return Layout(places, shifts, width, 1, True, False, False, np.arange(width), width)
    dense = (density > DENSE) | np.isin(features, heavy)
    if formula.measure == SQUARED and not direct:
        direct = dense.sum() < FEWEST_IN_NORM or formula.gamma * _norm(sample, shifts) > LIGHT
    common = ~dense & ((density >= RARE) | (width <= 4 * SMALL_PANEL))
    lined = np.concatenate([features[dense], features[common]])
    places = np.zeros(width, np.uint32)
    places[lined] = np.arange(1, len(lined) + 1)
    if direct and X.dtype == np.float32:
        # Differences need no centring, unless the rows will be rounded to float32.
        shifts[dense[: len(shifts)]] = 0
    work = (dense.sum() + density[common].sum()) * (2 if len(lined) > SMALL_PANEL else 1)
    unlined = density[~dense & ~common]
    work += 2 * unlined.sum() + 40 * np.square(unlined).sum()
    rare = len(lined) < width
    return Layout(
        places,
        shifts,
        int(dense.sum()),
        len(lined) + 1,
        False,
        rare,
        bool(direct),
        features[dense],
        work,
    )


def _norm(sample: Any, shifts: np.ndarray) -> float:
    """The mean squared length of the shifted rows."""
    values = sample - shifts if isinstance(sample, np.ndarray) else sample.data.astype(np.float64)
    with np.errstate(over="ignore"):
        return np.square(values).sum() / sample.shape[0]


def heavy_features(formula: Formula, X: Matrix) -> np.ndarray:
    """The features whose values are large enough for the norm form to cancel."""
    if isinstance(X, np.ndarray) or X.shape[1] <= MOST_HEAVY:
        return np.arange(X.shape[1])
    sizes = np.abs(X.data, dtype=np.float64)
    large = formula.gamma * sizes ** (1 if formula.measure in L1_NORMED else 2) > HEAVY / 100
    features, which = np.unique(X.indices[large], return_inverse=True)
    largest = np.zeros(len(features))
    np.maximum.at(largest, which, sizes[large])
    return np.asarray(features[np.argsort(largest)[-MOST_HEAVY:]])
