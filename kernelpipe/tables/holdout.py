"""Holding rows out by a hash of their features, so that equal rows always fall on one side."""

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix

_STRETCH = 1 << 15  # cells hashed at a time, so that every pass over them stays in cache


def held_out(rows: Matrix, share: float, seed: int) -> np.ndarray:
    """A mask of about that share of the rows. A row's side follows from its values and seed."""
    if not 0 <= share < 1:
        raise InputError(f"--holdout is {share}. Give a share from 0 up to, but not including, 1.")
    n, width = rows.shape
    salt = _mix(np.array([(seed + 0x9E3779B97F4A7C15) % 2**64], np.uint64))
    keys = _mix(np.arange(1, width + 1, dtype=np.uint64) + salt) | np.uint64(1)
    # A row's hash is a sum over its cells, to which a zero adds nothing: sparse and dense agree.
    if isinstance(rows, np.ndarray):
        step = max(1, _STRETCH // width)
        totals = np.empty(n, np.uint64)
        for at in range(0, n, step):
            totals[at : at + step] = _cell_hashes(rows[at : at + step], keys).sum(axis=1)
    else:
        running = np.zeros(rows.nnz + 1, np.uint64)
        np.cumsum(_cell_hashes(rows.data, keys[rows.indices]), out=running[1:])
        totals = np.diff(running[rows.indptr])
    return _mix(totals + salt) < np.uint64(share * 2.0**64)


def _cell_hashes(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns −0 into 0
    bits ^= bits >> np.uint64(32)
    bits *= keys
    return _mix(bits)


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, in place. It is one-to-one, and keeps 0 at 0."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
