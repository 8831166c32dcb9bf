"""A model's answers in the form that the metrics take: places among its classes, or amounts."""

from typing import Any

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import Scorable
from kernelpipe.model.votes import one_against_rest, winners
from kernelpipe.tables.columns.labels import NORMAL_NOVEL, match_labels


def classes_of(model: Model) -> np.ndarray:
    """All that it may predict. For regression that is no list, so this is empty."""
    return NORMAL_NOVEL if model.task == "novelty" else model.classes


def expected_of(model: Model, labels: np.ndarray) -> np.ndarray:
    """The right answers, with −1 for a label that is none of its classes."""
    return labels if model.task == "regression" else match_labels(labels, classes_of(model))


def decide(model: Model, rows: Scorable, with_scores: bool) -> tuple[np.ndarray, Any]:
    """Each row's answer and, if wanted, scores by which the metrics rank the rows."""
    if model.task == "regression":
        return model.predict(rows), None
    if with_scores:
        return decided(model.scores(rows), len(classes_of(model)))
    if model.task == "novelty":
        return (model.predict(rows) < 0).astype(np.intp), None
    return np.searchsorted(model.classes, model.predict(rows)), None


def decided(pairs: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The same, from the class pairs' scores. Of two classes, the second scores higher."""
    scores = -pairs[:, 0] if classes == 2 else one_against_rest(pairs, classes)
    return winners(pairs, np.zeros_like(pairs), classes)[0], scores
