"""The scores that --metric names, as scikit-learn defines them. Higher is better for all.

With two classes, the second in sorted order is the positive one. With more, F1, ROC AUC and average
precision are the plain mean over the classes, each against the rest.
"""

import numpy as np

# These rank the rows by their scores. The others need only the predicted classes.
RANKING = ("roc_auc", "average_precision")


def score(
    metric: str,
    expected: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    scores: np.ndarray | None = None,
) -> float | None:
    """The metric, or None where it is undefined. Classes are given by their places, from 0.

    `scores`, which the RANKING metrics need, are laid out as decision_function's.
    """
    if metric not in RANKING:
        return from_confusion(metric, confusion(expected, predicted, classes))
    assert scores is not None
    return from_scores(metric, expected, scores)


def confusion(expected: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts of rows: a line for each true class, and a column for each predicted one."""
    pairs = expected.astype(np.intp) * classes + predicted
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def from_confusion(metric: str, counts: np.ndarray) -> float | None:
    right, true, guessed = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    if metric == "accuracy":
        right, true = right.sum(keepdims=True), true.sum(keepdims=True)
    elif metric == "f1":
        first = int(len(counts) == 2)
        right, true = 2 * right[first:], (true + guessed)[first:]
    return float(np.mean(right[true > 0] / true[true > 0])) if true.any() else None


def from_scores(metric: str, expected: np.ndarray, scores: np.ndarray) -> float | None:
    columns = [(1, scores)] if scores.ndim == 1 else enumerate(scores.T)
    found = [_ranked(metric, expected == place, column) for place, column in columns]
    defined = [value for value in found if value is not None]
    return float(np.mean(defined)) if defined else None


def _ranked(metric: str, is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    if is_positive.all() or not is_positive.any():
        return None
    # Equal scores are one threshold, from the highest down.
    steps = np.unique(-scores, return_inverse=True)[1]
    gained, lost = np.bincount(steps, is_positive), np.bincount(steps, ~is_positive)
    hits, misses = gained.cumsum(), lost.cumsum()
    if metric == "roc_auc":
        return float((lost * (hits - gained / 2)).sum() / (hits[-1] * misses[-1]))
    return float((gained * hits / (hits + misses)).sum() / hits[-1])
