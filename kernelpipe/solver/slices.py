"""Long products in slices, between which a fit can report progress, save its state or stop."""

import math
import time
from collections.abc import Iterator

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator

# The estimated nanoseconds of each thread's work in a slice. A crash loses about this much.
SLICE = 2.5e9
# A shorter product is done at once, since slicing it would cost more than symmetry saves.
SHORT_PRODUCT = 2e8
# A slice computes its own square of the symmetric part whole. More slices waste less that way, but
# each passes over all the rows. A slice is given at least this many nanoseconds, too.
SYMMETRIC_SLICES, SHORTEST_SLICE = 10, 2e7
# Symmetry saves at most half of the share of rows that are columns too. Less is not worth slicing.
SYMMETRIC_SHARE = 0.06


def is_symmetric(kernel: KernelOperator, rows: int, columns: int, dtype: np.dtype) -> bool:
    """Whether a product gains by computing each entry among its columns once, not twice."""
    traits = kernel.traits
    # A given matrix may be slightly asymmetric. The other kinds have better ways to save work.
    is_cached = traits.keeps_columns and dtype == traits.precision
    is_computed = not (traits.is_precomputed or traits.is_lifted or traits.is_binary or is_cached)
    return is_computed and kernel.in_memory is not None and columns > SYMMETRIC_SHARE * rows


def cut(
    kernel: KernelOperator, columns: np.ndarray, rows: int, dtype: np.dtype, symmetric: bool = False
) -> list[np.ndarray]:
    """Cut the columns of a product with so many rows into slices."""
    workers, nanoseconds = kernel.workers, kernel.nanoseconds(rows, len(columns), dtype)
    count = math.ceil(nanoseconds / SLICE / (workers.pieces(1) if workers else threads.count()))
    if symmetric:
        # On a cluster, a slice must also stay long enough to be sent to the workers.
        shortest = 20 * SHORTEST_SLICE if workers else SHORTEST_SLICE
        count = max(count, min(SYMMETRIC_SLICES, int(nanoseconds / 2 / shortest)))
    return np.array_split(columns, min(max(count, 1), len(columns))) if len(columns) else []


def with_time_left(parts: list[np.ndarray]) -> Iterator[tuple[np.ndarray, float]]:
    """Each slice, with the seconds that it and the later ones will take at the pace so far."""
    began = time.perf_counter()
    for done, part in enumerate(parts):
        yield part, (time.perf_counter() - began) * (len(parts) - done) / max(done, 1)
