"""The kernel times a dense matrix of many columns, as tiles through BLAS or through a lift."""

from functools import partial

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator, Places
from kernelpipe.kernels.tiles.rounding import FLOAT64

# A tile's side. Larger tiles outgrow the CPU cache, and smaller ones spend their time in Python.
SIDE = 512
# Nanoseconds to multiply an entry by one column.
COLUMN_COST = 0.03


def _entry_cost(operator: KernelOperator, vectors: np.ndarray) -> float:
    """Roughly the nanoseconds to compute an entry and multiply it by a row of the vectors."""
    return (operator.traits.cost + COLUMN_COST * vectors.shape[1]) * vectors.itemsize / 4


def times(operator: KernelOperator, columns: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """K(every row, columns) @ vectors, summed in float64. float32 vectors allow float32 tiles."""
    rows = np.arange(operator.size)
    if _lifts(operator, len(columns), vectors):
        terms = sparse.csr_array(vectors, dtype=FLOAT64)
        return operator.product(rows, columns, terms, FLOAT64).values
    total = np.zeros((operator.size, vectors.shape[1]))

    def put(places: Places, part: np.ndarray) -> None:
        total[places] += part

    for part in _cuts(len(columns), operator.traits.capacity):
        each = _entry_cost(operator, vectors) * len(columns[part])
        operator.in_parts("components", _band, rows, columns[part], (vectors[part],), each, put)
    return total


def square_times(operator: KernelOperator, vectors: np.ndarray) -> np.ndarray:
    """K @ vectors for a symmetric K. Each tile is used for its transpose too."""
    if not operator.in_memory or _lifts(operator, operator.size, vectors):
        return times(operator, np.arange(operator.size), vectors)
    offsets = range(len(_cuts(operator.size)) // 2 + 1)
    nanoseconds, workers = _entry_cost(operator, vectors) * operator.size**2, operator.workers
    if workers is None or not workers.repays(nanoseconds):
        return _diagonals(operator, vectors, offsets)
    count = min(len(offsets), workers.pieces(nanoseconds))
    jobs, total = [(offsets[n::count],) for n in range(count)], np.zeros(vectors.shape)
    for _, part in workers.map("components", _diagonals, jobs, (vectors,)):
        total += part
    return total


def _lifts(operator: KernelOperator, columns: int, vectors: np.ndarray) -> bool:
    """Whether the operator's lifted product is cheaper than multiplying tiles."""
    own = operator.nanoseconds(operator.size, columns, FLOAT64, vectors.shape[1])
    return operator.traits.is_lifted and own < operator.traits.cost * operator.size * columns


def _in_safe_precision(vectors: np.ndarray, operator: KernelOperator) -> np.ndarray:
    """Cast the vectors to float64, unless every entry is accurate in float32."""
    return vectors if operator.traits.is_sure_in_float32 else vectors.astype(FLOAT64, copy=False)


def _cuts(size: int, step: int = SIDE) -> list[slice]:
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]


def _band(
    operator: KernelOperator, rows: np.ndarray, columns: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    total = np.zeros((len(rows), vectors.shape[1]))
    vectors = _in_safe_precision(vectors, operator)
    for down in _cuts(len(rows)):
        for across in _cuts(len(columns)):
            tile = operator.tile(rows[down], columns[across], vectors.dtype)
            total[down] += tile @ vectors[across]
    return total


def _diagonals(operator: KernelOperator, vectors: np.ndarray, offsets: range) -> np.ndarray:
    """Multiply by the tiles at these cyclic offsets from the diagonal, and their transposes.

    Along one diagonal no two tiles share a row or a column, so threads add them without a lock,
    and in the same order every time.
    """
    cuts, rows = _cuts(operator.size), np.arange(operator.size)
    total, mirrored = np.zeros(vectors.shape), np.zeros(vectors.shape)
    vectors = _in_safe_precision(vectors, operator)

    def add(offset: int, number: int) -> None:
        down, across = cuts[number], cuts[(number + offset) % len(cuts)]
        tile = operator.tile(rows[down], rows[across], vectors.dtype)
        total[down] += tile @ vectors[across]
        if offset:
            mirrored[across] += tile.T @ vectors[down]

    for offset in offsets:
        # Half way round, a diagonal is its own transpose.
        count = offset if 2 * offset == len(cuts) else len(cuts)
        threads.parallel_map(partial(add, offset), range(count))
    total += mirrored
    return total
