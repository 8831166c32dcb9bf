"""The scores that --metric names, as scikit-learn defines them, with its sample weights.

F1, ROC AUC and average precision score the class whose place is `positive` against the rest.
Without that place, they score the second of two classes, and are the plain mean over more.
"""

import math
from typing import Any

import numpy as np

from kernelpipe.settings import TASKS
from kernelpipe.words import quoted

# These rank the rows by their scores. The others need only the predictions.
RANKING = ("roc_auc", "average_precision")
# These depend on which class is the positive one.
OF_A_CLASS = ("f1", *RANKING)
REGRESSION_METRICS = TASKS["regression"].metrics
# Lower is better for these, and higher for the others.
ERRORS = ("rmse", "mae")
METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "flagged": "share flagged",
}


def score(
    metric: str,
    expected: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    scores: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    positive: int | None = None,
) -> float | None:
    """The metric, or None where it is undefined. Classes are given by their places, from 0.

    `scores`, which the RANKING metrics need, are laid out as decision_function's.
    """
    if metric in REGRESSION_METRICS:
        of_mean = error_sums(expected, guess(expected, 0, weights), weights)
        return from_errors(metric, error_sums(expected, predicted, weights), of_mean)
    if metric not in RANKING:
        return from_confusion(metric, confusion(expected, predicted, classes, weights), positive)
    assert scores is not None
    return from_scores(metric, expected, scores, weights, positive)


def guess(expected: np.ndarray, classes: int, weights: np.ndarray | None = None) -> float:
    """The best one answer for every row: the commonest class or, with no classes, the mean."""
    if classes:
        return int(np.bincount(expected, weights).argmax())
    if weights is not None and not weights.any():
        weights = None
    # From one of them, so that equal values have exactly that mean.
    first = expected[0 if weights is None else weights.argmax()]
    return float(first + np.average(expected - first, weights=weights))


def guess_for[Answer](metric: str, usual: Answer, positive: Answer | None) -> Answer:
    """The guess that a metric is set against. Any but the positive class would get an F1 of 0."""
    return positive if metric == "f1" and positive is not None else usual


def guessed_score(
    metric: str,
    expected: np.ndarray,
    classes: int,
    answer: float,
    weights: np.ndarray | None = None,
    positive: int | None = None,
) -> float | None:
    """The score of giving one answer for every row, as `guess_for` chooses it."""
    answers = np.full(len(expected), guess_for(metric, answer, positive))
    level = np.zeros((len(expected), classes) if classes > 2 else len(expected))
    return score(metric, expected, answers, classes, level, weights, positive)


def of_class(metric: str, label: Any) -> str:
    """The words that follow a metric's name, if it scores the positive class with this label."""
    return f" of {quoted(label)}" if metric in OF_A_CLASS and label is not None else ""


def shown(metric: str, value: float | None) -> str:
    """An error has the target's units, and so may be of any size."""
    return "none" if value is None else f"{value:,.6g}" if metric in ERRORS else f"{value:.4f}"


def error_sums(
    expected: np.ndarray, predicted: np.ndarray | float, weights: np.ndarray | None
) -> np.ndarray:
    """The rows' weight, squared error and absolute error, which add up over batches."""
    errors = np.abs(expected - predicted)
    weights = np.ones(len(errors)) if weights is None else weights
    return np.array([weights.sum(), (weights * errors**2).sum(), (weights * errors).sum()])


def from_errors(metric: str, sums: np.ndarray, of_mean: np.ndarray) -> float | None:
    """`of_mean` are the sums of guessing these rows' own mean."""
    weight, squared, absolute = sums.tolist()
    if metric == "r2":
        return 1 - squared / float(of_mean[1]) if of_mean[1] else None
    if not weight:
        return None
    return math.sqrt(squared / weight) if metric == "rmse" else absolute / weight


def confusion(
    expected: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Counts of rows: a line for each true class, and a column for each predicted one."""
    pairs = expected.astype(np.intp) * classes + predicted
    return np.bincount(pairs, weights, minlength=classes**2).reshape(classes, classes)


def from_confusion(metric: str, counts: np.ndarray, positive: int | None = None) -> float | None:
    right, true, guessed = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    if metric == "accuracy":
        right, true = right.sum(keepdims=True), true.sum(keepdims=True)
    elif metric == "f1":
        scored = _scored_classes(len(counts), positive)
        right, true = 2 * right[scored], (true + guessed)[scored]
    return float(np.mean(right[true > 0] / true[true > 0])) if true.any() else None


def from_scores(
    metric: str,
    expected: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray | None = None,
    positive: int | None = None,
) -> float | None:
    columns = (-scores, scores) if scores.ndim == 1 else scores.T
    own = np.ones(len(expected)) if weights is None else weights
    found = [
        _ranked(metric, expected == place, columns[place], own)
        for place in _scored_classes(len(columns), positive)
    ]
    defined = [value for value in found if value is not None]
    return float(np.mean(defined)) if defined else None


def _scored_classes(classes: int, positive: int | None) -> list[int]:
    if positive is not None:
        return [positive]
    return [1] if classes == 2 else list(range(classes))


def _ranked(
    metric: str, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> float | None:
    is_positive, scores, weights = (each[weights > 0] for each in (is_positive, scores, weights))
    if is_positive.all() or not is_positive.any():
        return None
    # Equal scores are one threshold, from the highest down.
    steps = np.unique(-scores, return_inverse=True)[1]
    gained, lost = (np.bincount(steps, weights * side) for side in (is_positive, ~is_positive))
    hits, misses = gained.cumsum(), lost.cumsum()
    if metric == "roc_auc":
        return float((lost * (hits - gained / 2)).sum() / (hits[-1] * misses[-1]))
    return float((gained * hits / (hits + misses)).sum() / hits[-1])
