"""A 64-bit hash of each row, which depends only on its values.

It is a sum over the row's cells, to which a zero adds nothing. So dense and sparse rows agree, and
so do float32 rows and the same values in float64.
"""

import numpy as np

from kernelpipe.compiled import frozen, inline, jit_lean
from kernelpipe.kernels.formulas import Matrix


def row_hashes(X: Matrix) -> np.ndarray:
    hashes = np.empty(X.shape[0], np.uint64)
    if isinstance(X, np.ndarray):
        _hash_dense(frozen(np.ascontiguousarray(X)), hashes)
    else:
        _hash_sparse(frozen(X.data), X.indices.astype(np.int64), X.indptr.astype(np.int64), hashes)
    return hashes


def with_classes(hashes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A hash of each row and its class together."""
    return hashes + codes.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)


@inline
def _cell(value: float, column: int) -> np.uint64:
    """SplitMix64's finaliser, of the value's bits and a key for its column."""
    bits = np.float64(value).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    bits += np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits ^ (bits >> np.uint64(31))) * np.uint64(value != 0)


@jit_lean
def _hash_dense(X: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            total += _cell(X[i, column], column)
        hashes[i] = total


@jit_lean
def _hash_sparse(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, hashes: np.ndarray
) -> None:
    for i in range(len(hashes)):
        total = np.uint64(0)
        for at in range(starts[i], starts[i + 1]):
            total += _cell(values[at], columns[at])
        hashes[i] = total
