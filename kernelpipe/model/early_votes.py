"""Votes that are settled by one class's pairs alone.

A class that surely beats every other has the most votes, whatever the other pairs say. Its own
pairs use a small share of the vectors, so a good guess at the winner saves most kernel entries.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe.kernels.operators.interface import KernelOperator

# Guessing pays while a class's pairs use under this share of the vectors, on average.
MOST_SHARE = 0.4
# Vectors of each class that the first guess looks at.
SAMPLE = 48
# Guesses for each row. Later ones are seldom right.
GUESSES = 4


class ClassPairs(NamedTuple):
    """One class's pairs, with a column for each other class, and positive where it wins."""

    columns: np.ndarray
    coefficients: sparse.csr_array
    intercepts: np.ndarray
    # Some of the class's own vectors.
    sample: np.ndarray


def sides_of(
    coefficients: sparse.csr_array, intercepts: np.ndarray, n_support: np.ndarray
) -> list[ClassPairs]:
    """A side for each class, or none where guessing would not pay."""
    by_pair, (first, second) = coefficients.tocsc(), np.triu_indices(len(n_support), 1)
    sides = []
    for own, (stop, count) in enumerate(zip(np.cumsum(n_support), n_support, strict=True)):
        pairs = np.flatnonzero((first == own) | (second == own))
        signs = np.where(first[pairs] == own, 1.0, -1.0)
        terms = sparse.csr_array(by_pair[:, pairs] * signs)
        used = np.flatnonzero(np.diff(terms.indptr))
        sample = stop - count + np.arange(SAMPLE) * count // SAMPLE
        sides.append(ClassPairs(used, terms[used], signs * intercepts[pairs], sample))
    share = np.mean([len(side.columns) for side in sides]) / coefficients.shape[0]
    return sides if share < MOST_SHARE and n_support.all() else []


def unbeaten(operator: KernelOperator, rows: np.ndarray, sides: list[ClassPairs]) -> np.ndarray:
    """For each row, a class that surely wins all its pairs, or −1 if none was found."""
    sample = np.concatenate([side.sample for side in sides])
    likeness = operator.tile(rows, sample, operator.precision).reshape(len(rows), -1, SAMPLE)
    # The class with the nearest vector comes first. One that has been tried or beaten has no hope.
    hopes, found = likeness.max(axis=2), np.full(len(rows), -1)
    for _ in range(GUESSES):
        guess = np.where((found < 0) & (hopes.max(axis=1) > -np.inf), hopes.argmax(axis=1), -1)
        for own in np.unique(guess[guess >= 0]):
            side, these = sides[own], np.flatnonzero(guess == own)
            values, errors = operator.product(rows[these], *side[:2], operator.precision)
            wins = values + side.intercepts > errors
            found[these[wins.all(axis=1)]] = own
            hopes[these] = np.where(np.insert(wins, own, True, axis=1), -np.inf, hopes[these])
    return found
