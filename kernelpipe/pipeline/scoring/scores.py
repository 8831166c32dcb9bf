"""A model's predictions in the form that the metrics take: class indices, or target values."""

from typing import NamedTuple

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import Scorable
from kernelpipe.model.votes import one_against_rest, winners
from kernelpipe.tables.columns.labels import NORMAL_NOVEL, match_labels
from kernelpipe.tables.table import Coded
from kernelpipe.tasks import TASKS


class Predictions(NamedTuple):
    predicted: np.ndarray
    # The decision scores that metrics rank rows by. Of two classes, the second scores higher.
    scores: np.ndarray | None = None
    # The score of each class pair, which those were derived from.
    pair_scores: np.ndarray | None = None
    # The true labels and the sample weights, if they are known.
    labels: Coded | np.ndarray | None = None
    weights: np.ndarray | None = None


def classes_of(model: Model) -> np.ndarray:
    """The labels that the model can predict. A regression has none."""
    return model.classes if TASKS[model.task].is_supervised else NORMAL_NOVEL


def expected_of(model: Model, labels: np.ndarray) -> np.ndarray:
    """A regression's targets, or each label's class index, which is −1 for an unknown label."""
    is_numeric = TASKS[model.task].has_numeric_target
    return labels if is_numeric else match_labels(labels, classes_of(model))


def predictions(model: Model, rows: Scorable, with_scores: bool = False) -> Predictions:
    task = TASKS[model.task]
    if task.has_numeric_target:
        return Predictions(model.predict(rows))
    if with_scores:
        pairs, classes = model.scores(rows), len(classes_of(model))
        scores = -pairs[:, 0] if classes == 2 else one_against_rest(pairs, classes)
        return Predictions(winners(pairs, np.zeros_like(pairs), classes)[0], scores, pairs)
    if task.has_classes:
        return Predictions(np.searchsorted(model.classes, model.predict(rows)))
    return Predictions((model.predict(rows) < 0).astype(np.intp))
