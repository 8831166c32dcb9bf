"""Hold-out splits and folds. Each row has a key, and rows with equal keys always stay together.

The key is the row's time under --time. Otherwise it is a seeded hash, in [0, 1), of the row's
group or its features.
"""

import hashlib

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.tables.table import Parsed

_CHUNK_CELLS = 1 << 15  # Hashing this many at a time keeps every pass over them in cache.


def hashed_keys(rows: Parsed, seed: int) -> np.ndarray:
    """A key for each row that follows from its values and the seed alone."""
    numbers, (n, width) = rows.numbers, rows.numbers.shape
    salt = _mix(np.array([(seed + 0x9E3779B97F4A7C15) % 2**64], np.uint64))

    def factors(features: np.ndarray) -> np.ndarray:
        return _mix(features.astype(np.uint64) + salt) | np.uint64(1)

    # A row's hash is a sum over its cells, to which a zero adds nothing: sparse and dense agree.
    if isinstance(numbers, np.ndarray):
        totals, keys = np.zeros(n, np.uint64), factors(np.arange(1, width + 1))[:, None]
        step = max(1, _CHUNK_CELLS // max(n, 1))
        for at in range(0, width, step):
            totals += _cell_hashes(numbers.T[at : at + step], keys[at : at + step]).sum(axis=0)
    else:
        running = np.zeros(numbers.nnz + 1, np.uint64)
        np.cumsum(_cell_hashes(numbers.data, factors(numbers.indices)), out=running[1:])
        totals = np.diff(running[numbers.indptr])
    for at, (values, codes) in enumerate(rows.categories):
        digests = (hashlib.blake2b(f"{at}:{value}".encode(), digest_size=8) for value in values)
        totals += np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")[codes]
    return (_mix(totals + salt) >> np.uint64(11)) * 2.0**-53


def held_out(keys: np.ndarray, share: float, *, by_time: bool = False) -> np.ndarray:
    """A mask of about that share of the rows: the latest, or those whose hash is under it."""
    if not by_time:
        return keys < share
    kept = max(1, round((1 - share) * len(keys)))
    last = np.partition(keys, kept - 1)[kept - 1]
    if kept < len(keys) and keys.min() < last == keys.max():
        return np.asarray(keys == last)
    return np.asarray(keys > last)


def folds(
    keys: np.ndarray, count: int, *, by_time: bool = False
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of `count` folds of about equal size, the rows to train on and those to score on.

    By time, the rows are cut into count + 1 periods, and a fold trains only on earlier ones.
    """
    parts = count + by_time
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(sizes) < parts:
        raise InputError(
            f"The rows have only {len(sizes)} distinct {'times' if by_time else 'groups or values'}"
            f", too few for {count} folds. Ask for fewer folds."
        )
    steps = np.arange(1, parts)
    cuts = np.searchsorted(np.cumsum(sizes) - sizes / 2, steps * len(keys) / parts)
    # However uneven the groups, each part gets at least one.
    cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(sizes) - parts)) + steps
    part = np.searchsorted(cuts, codes, side="right")
    return [
        (np.flatnonzero(part < at if by_time else part != at), np.flatnonzero(part == at))
        for at in range(by_time, parts)
    ]


def _cell_hashes(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    cells = np.add(values, 0.0, dtype=np.float64)  # adding 0 turns −0 into 0
    cells[np.isnan(cells)] = np.inf  # NaN has many bit patterns, and no cell holds infinity
    bits = cells.view(np.uint64)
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
