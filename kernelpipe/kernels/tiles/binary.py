"""A faster route for rows whose features are all binary, such as one-hot columns.

There the RBF and Laplacian kernels are exp(−γ · features that differ). Starting from
exp(−γ · features that x has), each feature of y multiplies that by e^γ if x has it too, and by
e^−γ if not. So an entry takes one multiplication a feature, and no exponential.
"""

import math

import numpy as np

from kernelpipe.compiled import inner, jit
from kernelpipe.kernels.tiles.entries import EXP, LOG2_E, SHIFT_INVARIANT, Formula, Rows
from kernelpipe.kernels.tiles.layout import Layout
from kernelpipe.kernels.tiles.split_rows import SplitRows
from kernelpipe.kernels.tiles.vector import exp2, lanes, load, store, where_greater

# Beyond this γ·features, the running product could leave float32's range.
LARGEST_EXPONENT = 30


def are_binary(formula: Formula, layout: Layout, *sources: SplitRows) -> bool:
    counts_differences = formula.measure in SHIFT_INVARIANT and formula.transform == EXP
    if not counts_differences or layout.dense or layout.rare:
        return False
    seen = np.zeros(layout.lines)
    return all(
        formula.gamma * source.norms.max() < LARGEST_EXPONENT and _is_binary(source, seen)
        for source in sources
    )


@jit
def _is_binary(source: SplitRows, seen: np.ndarray) -> bool:
    """Whether each feature, once shifted, is only ever 1 or only ever −1."""
    for i in range(len(source.norms)):
        for k in range(source.starts[2 * i], source.starts[2 * i + 1]):
            if abs(source.values[k]) != 1 or seen[source.features[k]] == -source.values[k]:
                return False
            seen[source.features[k]] = source.values[k]
    return True


@inner
def to_factors(gamma: float, panel: np.ndarray) -> None:
    """Replace the norms by the starting values, and each feature by e^γ or e^−γ."""
    store(panel, 0, exp2(load(panel, 0) * (-gamma * LOG2_E)))
    shared, unshared = math.exp(gamma), math.exp(-gamma)
    for at in range(panel.shape[1], panel.size, panel.shape[1]):
        store(panel, at, where_greater(abs(load(panel, at)), 0.0, shared, unshared))


@inner
def fill_from_factors(
    panel: np.ndarray, rows: Rows, first: int, count: int, out: np.ndarray
) -> None:
    for j in range(count):
        entries, at = load(panel, 0), np.uint64(2 * (first + j))
        for k in range(np.uint64(rows.starts[at]), np.uint64(rows.starts[at + np.uint64(1)])):
            entries = entries * load(panel, rows.features[k] * lanes(entries))
        store(out, j * lanes(entries), entries)
