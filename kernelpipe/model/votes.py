"""One against one: from the scores of class pairs to classes.

Pairs come in the order (0, 1), (0, 2), …, (1, 2), …, and a positive score votes for the first.
"""

import numpy as np
from scipy import sparse

from kernelpipe.compiled import inline, jit


@jit
def winners(scores: np.ndarray, errors: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The class with most votes, the first in a tie; and whether the errors could change it."""
    best, doubtful = np.empty(len(scores), np.int64), np.zeros(len(scores), np.bool_)
    tallies = np.empty((3, classes), np.int64)
    votes, fewest, most = tallies[0], tallies[1], tallies[2]
    for i in range(len(scores)):
        for a in range(classes):
            votes[a] = fewest[a] = most[a] = 0
        pair = 0
        for a in range(classes):
            for b in range(a + 1, classes):
                score, error = scores[i, pair], errors[i, pair]
                votes[a] += score > 0
                votes[b] += not score > 0
                fewest[a] += score > error
                fewest[b] += score < -error
                most[a] += not score < -error
                most[b] += not score > error
                pair += 1
        winner = 0
        for a in range(classes):
            winner = a if votes[a] > votes[winner] else winner
        best[i] = winner
        for a in range(classes):
            doubtful[i] |= (a != winner) & (most[a] + (a < winner) > fewest[winner])
    return best, doubtful


@jit
def winners_by_elimination(
    tile: np.ndarray,
    starts: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
    classes: int,
) -> np.ndarray:
    """The same winners, from kernel entries and CSC coefficients, without scoring every pair.

    A class's pairs are scored only until it has lost `limit` of them. The limit rises until some
    class gets through all its pairs, and the class with the fewest losses wins.
    """
    best = np.full(len(tile), -1)
    for i in range(len(tile)):
        scored, lost, limit = np.zeros(classes, np.int64), np.zeros(classes, np.int64), 0
        while best[i] < 0:
            limit += 1 + limit // 4
            for a in range(classes):
                while lost[a] < limit and scored[a] < classes - 1:
                    b = scored[a] + (scored[a] >= a)
                    pair = _pair(min(a, b), max(a, b), classes)
                    score = 0.0
                    for k in range(np.uint64(starts[pair]), np.uint64(starts[pair + 1])):
                        score += tile[i, np.uint64(vectors[k])] * weights[k]
                    lost[a] += (score + intercepts[pair] > 0) != (a < b)
                    scored[a] += 1
                if lost[a] < limit:
                    best[i], limit = a, lost[a]
    return best


@inline
def _pair(first: int, second: int, classes: int) -> int:
    return first * (2 * classes - first - 1) // 2 + second - first - 1


def one_against_rest(scores: np.ndarray, classes: int) -> np.ndarray:
    """Each class's votes, plus its summed scores mapped into (−⅓, ⅓) to break ties."""
    first, second = np.triu_indices(classes, 1)
    votes, sums = np.zeros((classes, len(scores))), np.zeros((classes, len(scores)))
    for a, b, score in zip(first, second, scores.T, strict=True):
        votes[a] += score >= 0
        votes[b] += score < 0
        sums[a] += score
        sums[b] -= score
    return (votes + sums / (3 * (np.abs(sums) + 1))).T


def by_other_class(coefficients: sparse.csr_array, n_support: np.ndarray) -> np.ndarray:
    """Vectors × pairs in LIBSVM's layout: a line for each class but the vector's own."""
    terms = coefficients.tocoo()
    first, second = (side[terms.col] for side in np.triu_indices(len(n_support), 1))
    own = np.repeat(np.arange(len(n_support)), n_support)[terms.row]
    lines = np.zeros((len(n_support) - 1, coefficients.shape[0]))
    lines[np.where(own == first, second - 1, first), terms.row] = terms.data
    return lines
