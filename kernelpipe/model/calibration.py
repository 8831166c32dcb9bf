"""Probabilities from scores, as LIBSVM has them: a sigmoid for each class pair, then coupling.

A pair's first class has the probability 1 / (1 + exp(A·score + B)), after Platt (1999). The class
probabilities are those that agree best with the pairwise ones, after Wu, Lin and Weng (2004).
"""

import numpy as np

# Pairwise probabilities stay this far from 0 and 1, which keeps the coupling solvable.
LEAST = 1e-7
NEWTON_STEPS = 100
# Cells of the coupling's equations that are held at a time.
BATCH_CELLS = 1 << 20


def own_pairs(scores: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """From rows × pairs to rows × classes: the score of a row's own class against each other."""
    first, second = np.triu_indices(classes, 1)
    pair = np.zeros((classes, classes), np.intp)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return np.take_along_axis(scores, pair[codes], axis=1)


def fit_sigmoids(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each pair's (A, B), from `own_pairs` of rows that the scoring model was not trained on."""
    classes, sigmoids = scores.shape[1], []
    weights = np.ones(len(codes)) if weights is None else weights / weights.mean()
    members = [np.flatnonzero(codes == code) for code in range(classes)]
    for a, b in zip(*np.triu_indices(classes, 1), strict=True):
        rows = np.concatenate([members[a], members[b]])
        values = np.concatenate([scores[members[a], b], scores[members[b], a]])
        sigmoids.append(_sigmoid(values, codes[rows] == a, weights[rows]))
    return np.array(sigmoids)


def probabilities(scores: np.ndarray, sigmoids: np.ndarray, classes: int) -> np.ndarray:
    """Rows × classes from rows × pairs. Each row sums to 1."""
    wins = np.clip(_logistic(-(scores * sigmoids[:, 0] + sigmoids[:, 1])), LEAST, 1 - LEAST)
    if classes == 2:
        return np.hstack([wins, 1 - wins])
    step = max(1, BATCH_CELLS // classes**2)
    return np.vstack([_coupled(wins[at : at + step], classes) for at in range(0, len(wins), step)])


def _logistic(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -z))


def _sigmoid(scores: np.ndarray, is_first: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method, on Platt's smoothed targets to keep it finite."""
    firsts, seconds = weights[is_first].sum(), weights[~is_first].sum()
    targets = np.where(is_first, (firsts + 1) / (firsts + 2), 1 / (seconds + 2))
    terms = np.stack([scores, np.ones(len(scores))])

    def loss(point: np.ndarray) -> float:
        z = point @ terms
        return float(weights @ (np.logaddexp(0, -z) + targets * z))

    point = np.array([0, np.log((seconds + 1) / (firsts + 1))])
    for _ in range(NEWTON_STEPS):
        chances, now = _logistic(-point @ terms), loss(point)
        slope = terms @ (weights * (targets - chances))
        curvature = terms * (weights * chances * (1 - chances)) @ terms.T
        step = np.linalg.lstsq(curvature, slope, rcond=1e-14)[0]
        if not step @ slope > 1e-12 * now:
            break
        while loss(point - step) > now:
            step /= 2
        point -= step
    return point


def _coupled(wins: np.ndarray, classes: int) -> np.ndarray:
    """Minimise Σ (r[b, a]·p[a] − r[a, b]·p[b])² with Σp = 1, where r[a, b] is a's chance over b."""
    (first, second), each = np.triu_indices(classes, 1), np.arange(classes)
    r = np.zeros((len(wins), classes, classes))
    r[:, first, second], r[:, second, first] = wins, 1 - wins
    # Adding (Σp)², which is constant, makes the form definite. Then p is its inverse times ones.
    form = 1 - r * r.transpose(0, 2, 1)
    form[:, each, each] += np.square(r).sum(axis=1)
    found = np.linalg.solve(form, np.ones((len(wins), classes, 1)))[..., 0].clip(0)
    return found / found.sum(axis=1, keepdims=True)
