"""The kernel times a dense matrix of many columns, as tiles through BLAS or through a lift."""

from functools import partial

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator, Places
from kernelpipe.kernels.operators.out_of_core import OutOfCoreKernel
from kernelpipe.kernels.tiles.rounding import FLOAT64

# A tile's side. Larger ones leave the cache, and smaller ones wait on Python.
SIDE = 512
# Nanoseconds to multiply an entry by one column.
COLUMN_COST = 0.03


def _entry_cost(operator: KernelOperator, vectors: np.ndarray) -> float:
    """Roughly the nanoseconds to compute an entry and multiply it by a row of the vectors."""
    return (operator.cost + COLUMN_COST * vectors.shape[1]) * vectors.itemsize / 4


def times(operator: KernelOperator, columns: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """K(every row, columns) @ vectors, summed in float64. float32 vectors allow float32 tiles."""
    rows = np.arange(operator.size)
    if _lifts(operator, len(columns), vectors):
        terms = sparse.csr_array(vectors, dtype=FLOAT64)
        return operator.product(rows, columns, terms, FLOAT64).values
    total = np.zeros((operator.size, vectors.shape[1]))

    def put(places: Places, part: np.ndarray) -> None:
        total[places] += part

    step = operator.capacity if isinstance(operator, OutOfCoreKernel) else len(columns)
    for part in _cuts(len(columns), step):
        each = _entry_cost(operator, vectors) * len(columns[part])
        operator.in_parts("components", _band, rows, columns[part], (vectors[part],), each, put)
    return total


def square_times(operator: KernelOperator, vectors: np.ndarray) -> np.ndarray:
    """The same for all columns of a symmetric K. Each tile serves its mirror image too."""
    if isinstance(operator, OutOfCoreKernel) or _lifts(operator, operator.size, vectors):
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
    """Whether the operator's own product is far the cheaper, as it is only through a lift."""
    own = operator.nanoseconds(operator.size, columns, FLOAT64, vectors.shape[1])
    return operator.is_lifted and own < operator.cost * operator.size * columns


def _widened(vectors: np.ndarray, operator: KernelOperator) -> np.ndarray:
    """The vectors in float64, unless every row's entries are sure in float32."""
    return vectors if operator.is_sure_in_float32 else vectors.astype(FLOAT64, copy=False)


def _cuts(size: int, step: int = SIDE) -> list[slice]:
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]


def _band(
    operator: KernelOperator, rows: np.ndarray, columns: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    total = np.zeros((len(rows), vectors.shape[1]))
    vectors = _widened(vectors, operator)
    for down in _cuts(len(rows)):
        for across in _cuts(len(columns)):
            tile = operator.tile(rows[down], columns[across], vectors.dtype)
            total[down] += tile @ vectors[across]
    return total


def _diagonals(operator: KernelOperator, vectors: np.ndarray, offsets: range) -> np.ndarray:
    """The share of the tiles so many places right of the diagonal, wrapping round, and mirrored.

    Along one diagonal no two tiles share a row or a column, so threads add them without a lock,
    and in the same order every time.
    """
    cuts, rows = _cuts(operator.size), np.arange(operator.size)
    total, mirrored = np.zeros(vectors.shape), np.zeros(vectors.shape)
    vectors = _widened(vectors, operator)

    def add(offset: int, number: int) -> None:
        down, across = cuts[number], cuts[(number + offset) % len(cuts)]
        tile = operator.tile(rows[down], rows[across], vectors.dtype)
        total[down] += tile @ vectors[across]
        if offset:
            mirrored[across] += tile.T @ vectors[down]

    for offset in offsets:
        # Half way round, a diagonal is its own mirror image.
        count = offset if 2 * offset == len(cuts) else len(cuts)
        threads.parallel_map(partial(add, offset), range(count))
    total += mirrored
    return total
