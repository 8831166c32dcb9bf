"""The metrics that --metric names, defined and weighted as in scikit-learn.

A metric is a formula over totals, which add up batch by batch. To add one, write its formula and
list it in LABEL_METRICS or REGRESSION_METRICS. Settings, tuning and stored scores follow from that.

Classes are given by their indices. F1, ROC AUC and average precision score the `positive` class
against the rest. Without one, they score the second of two classes, or the macro average of more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy import numpy as np

from kernelpipe.words import quoted


class LabelTotals:
    """The weighted confusion matrix, and the rows' decision scores if they were given."""

    def __init__(self, classes: int, positive: int | None = None) -> None:
        self.positive = positive
        self.confusion = np.zeros((classes, classes))
        # For each batch: the true classes, the decision scores and the weights.
        self.ranked: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(
        self,
        expected: np.ndarray,
        predicted: np.ndarray,
        weights: np.ndarray | None,
        scores: np.ndarray | None = None,
    ) -> None:
        self.confusion += confusion(expected, predicted, len(self.confusion), weights)
        if scores is not None:
            weights = np.ones(len(expected), np.uint8) if weights is None else weights
            self.ranked.append((expected.astype(np.int16), scores, weights))

    def of_guess(self, answer: float) -> LabelTotals:
        """The totals of predicting one class, with one score, for all of the same rows."""
        guessed = LabelTotals(len(self.confusion), self.positive)
        guessed.confusion[:, int(answer)] = self.confusion.sum(axis=1)
        guessed.ranked = [(y, np.zeros_like(scores), w) for y, scores, w in self.ranked]
        return guessed

    @property
    def scored_classes(self) -> list[int]:
        if self.positive is not None:
            return [self.positive]
        return [1] if len(self.confusion) == 2 else list(range(len(self.confusion)))


class ErrorTotals:
    """A regression's weighted sums of errors. It keeps the targets, to score guesses of them."""

    def __init__(self) -> None:
        self.weight = self.squared = self.absolute = 0.0
        self.targets: list[tuple[np.ndarray, np.ndarray | None]] = []

    def add(
        self, expected: np.ndarray, predicted: np.ndarray | float, weights: np.ndarray | None
    ) -> None:
        self.targets.append((expected, weights))
        errors = np.abs(expected - predicted)
        weights = np.ones(len(errors)) if weights is None else weights
        self.weight += float(weights.sum())
        self.squared += float((weights * errors**2).sum())
        self.absolute += float((weights * errors).sum())

    def of_guess(self, answer: float) -> ErrorTotals:
        """The totals of predicting one value for all of the same rows."""
        guessed = ErrorTotals()
        for expected, weights in self.targets:
            guessed.add(expected, answer, weights)
        return guessed

    def mean(self) -> float:
        means = np.array([guess(y, 0, weights) for y, weights in self.targets])
        sizes = np.array([len(y) if w is None else w.sum() for y, w in self.targets])
        return guess(means, 0, sizes)


def _mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> float | None:
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else None


def _accuracy(totals: LabelTotals) -> float | None:
    rows = totals.confusion.sum(axis=1).sum()
    return float(totals.confusion.diagonal().sum() / rows) if rows else None


def _balanced_accuracy(totals: LabelTotals) -> float | None:
    return _mean_ratio(totals.confusion.diagonal(), totals.confusion.sum(axis=1))


def _f1(totals: LabelTotals) -> float | None:
    counts, scored = totals.confusion, totals.scored_classes
    true_or_predicted = counts.sum(axis=1) + counts.sum(axis=0)
    return _mean_ratio(2 * counts.diagonal()[scored], true_or_predicted[scored])


def _roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    hits = positives.cumsum()
    return float((negatives * (hits - positives / 2)).sum() / (hits[-1] * negatives.cumsum()[-1]))


def _average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    hits = positives.cumsum()
    return float((positives * hits / (hits + negatives.cumsum())).sum() / hits[-1])


def _ranking(area: Callable[[np.ndarray, np.ndarray], float], totals: LabelTotals) -> float | None:
    """The mean of `area` over the scored classes, each ranked against the rest.

    `area` takes the weights of the positive and the negative rows at each score, highest first.
    """
    expected, scores, weights = map(np.concatenate, zip(*totals.ranked, strict=True))
    expected, scores, weights = (each[weights > 0] for each in (expected, scores, weights))
    columns = (-scores, scores) if scores.ndim == 1 else scores.T
    areas = []
    for index in totals.scored_classes:
        if (is_positive := expected == index).any() and not is_positive.all():
            thresholds = np.unique(-columns[index], return_inverse=True)[1]
            sides = is_positive, ~is_positive
            areas.append(area(*(np.bincount(thresholds, weights * side) for side in sides)))
    return float(np.mean(areas)) if areas else None


def _r2(totals: ErrorTotals) -> float | None:
    spread = totals.of_guess(totals.mean()).squared
    return 1 - totals.squared / spread if spread else None


def _rmse(totals: ErrorTotals) -> float | None:
    return math.sqrt(totals.squared / totals.weight) if totals.weight else None


def _mae(totals: ErrorTotals) -> float | None:
    return totals.absolute / totals.weight if totals.weight else None


@dataclass(frozen=True)
class Metric:
    title: str
    # From the totals to the score, or to None where the metric is undefined.
    formula: Callable[[Any], float | None]
    # It ranks the rows, so it needs their decision scores.
    ranks: bool = False
    # It depends on which class is the positive one.
    of_a_class: bool = False
    # It is in the target's units, and lower is better.
    is_error: bool = False


LABEL_METRICS = {
    "accuracy": Metric("accuracy", _accuracy),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy),
    "f1": Metric("F1", _f1, of_a_class=True),
    "roc_auc": Metric("ROC AUC", partial(_ranking, _roc_auc), ranks=True, of_a_class=True),
    "average_precision": Metric(
        "average precision", partial(_ranking, _average_precision), ranks=True, of_a_class=True
    ),
}
REGRESSION_METRICS = {
    "r2": Metric("R²", _r2),
    "rmse": Metric("RMSE", _rmse, is_error=True),
    "mae": Metric("MAE", _mae, is_error=True),
}
METRICS = LABEL_METRICS | REGRESSION_METRICS
RANKING = {name for name, metric in METRICS.items() if metric.ranks}
OF_A_CLASS = {name for name, metric in METRICS.items() if metric.of_a_class}
ERRORS = {name for name, metric in METRICS.items() if metric.is_error}
# Without labels, a novelty model is described by the share of rows that it flags.
METRIC_NAMES = {name: one.title for name, one in METRICS.items()} | {"flagged": "share flagged"}


def score(
    metric: str,
    expected: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    scores: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    positive: int | None = None,
) -> float | None:
    """The metric of one batch. `scores` are laid out as decision_function returns them."""
    if metric in REGRESSION_METRICS:
        errors = ErrorTotals()
        errors.add(expected, predicted, weights)
        return METRICS[metric].formula(errors)
    totals = LabelTotals(classes, positive)
    totals.add(expected, predicted, weights, scores if metric in RANKING else None)
    return METRICS[metric].formula(totals)


def guess(expected: np.ndarray, classes: int, weights: np.ndarray | None = None) -> float:
    """The best constant prediction: the commonest class or, with no classes, the mean."""
    if classes:
        return int(np.bincount(expected, weights).argmax())
    if weights is not None and not weights.any():
        weights = None
    # Averaging the offsets from one value makes the mean of equal values exact.
    first = expected[0 if weights is None else weights.argmax()]
    return float(first + np.average(expected - first, weights=weights))


def guess_for[Answer](metric: str, usual: Answer, positive: Answer | None) -> Answer:
    """The baseline's prediction. For F1 it is the positive class, since any other scores 0."""
    return positive if metric == "f1" and positive is not None else usual


def guessed_score(
    metric: str,
    expected: np.ndarray,
    classes: int,
    answer: float,
    weights: np.ndarray | None = None,
    positive: int | None = None,
) -> float | None:
    """The baseline: the score of the constant prediction that `guess_for` chooses."""
    answers = np.full(len(expected), guess_for(metric, answer, positive))
    tied = np.zeros((len(expected), classes) if classes > 2 else len(expected))
    return score(metric, expected, answers, classes, tied, weights, positive)


def confusion(
    expected: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The confusion matrix, with a row for each true class and a column for each predicted one."""
    pairs = expected.astype(np.intp) * classes + predicted
    return np.bincount(pairs, weights, minlength=classes**2).reshape(classes, classes)


def of_class(metric: str, label: Any) -> str:
    """The words that follow a metric's name, if it scores the positive class with this label."""
    return f" of {quoted(label)}" if metric in OF_A_CLASS and label is not None else ""


def shown(metric: str, value: float | None) -> str:
    """A score as text. An error may be of any size, so it keeps six significant digits."""
    return "none" if value is None else f"{value:,.6g}" if metric in ERRORS else f"{value:.4f}"
