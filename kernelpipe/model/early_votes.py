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


def pairs_by_class(
    coefficients: sparse.csr_array, intercepts: np.ndarray, n_support: np.ndarray
) -> list[ClassPairs]:
    """Each class's pairs, or an empty list where guessing would not pay."""
    by_pair, (first, second) = coefficients.tocsc(), np.triu_indices(len(n_support), 1)
    by_class = []
    for own, (stop, count) in enumerate(zip(np.cumsum(n_support), n_support, strict=True)):
        pairs = np.flatnonzero((first == own) | (second == own))
        signs = np.where(first[pairs] == own, 1.0, -1.0)
        terms = sparse.csr_array(by_pair[:, pairs] * signs)
        used = np.flatnonzero(np.diff(terms.indptr))
        sample = stop - count + np.arange(SAMPLE) * count // SAMPLE
        by_class.append(ClassPairs(used, terms[used], signs * intercepts[pairs], sample))
    share = np.mean([len(each.columns) for each in by_class]) / coefficients.shape[0]
    return by_class if share < MOST_SHARE and n_support.all() else []


def sure_winners(
    operator: KernelOperator, rows: np.ndarray, by_class: list[ClassPairs]
) -> np.ndarray:
    """For each row, a class that surely wins all its pairs, or −1 if none was found."""
    sample = np.concatenate([pairs.sample for pairs in by_class])
    entries = operator.tile(rows, sample, operator.traits.precision).reshape(len(rows), -1, SAMPLE)
    # Guess the class with the nearest vector. A class that was tried or beaten is ruled out.
    nearest, found = entries.max(axis=2), np.full(len(rows), -1)
    for _ in range(GUESSES):
        guess = np.where((found < 0) & (nearest.max(axis=1) > -np.inf), nearest.argmax(axis=1), -1)
        for own in np.unique(guess[guess >= 0]):
            pairs, these = by_class[own], np.flatnonzero(guess == own)
            values, errors = operator.product(
                rows[these], pairs.columns, pairs.coefficients, operator.traits.precision
            )
            wins = values + pairs.intercepts > errors
            found[these[wins.all(axis=1)]] = own
            nearest[these] = np.where(np.insert(wins, own, True, axis=1), -np.inf, nearest[these])
    return found
