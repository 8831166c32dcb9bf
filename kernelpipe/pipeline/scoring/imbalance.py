"""What the sizes of the training classes decide: the default metric, and the positive class."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.model.fit.options import find_classes
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.scores import classes_of
from kernelpipe.settings import Settings
from kernelpipe.tables.columns.labels import NORMAL_NOVEL, match_labels
from kernelpipe.words import listed, quoted

log = logging.getLogger("kernelpipe")

# Where one class has more than this share of the rows, accuracy rewards ignoring the others.
DOMINANT_SHARE = 0.8


def with_scoring_defaults(settings: Settings, data: Prepared) -> Settings:
    """The settings, with the --metric and --positive that suit these training rows."""
    classes, metric = training_classes(data), settings.metric
    sizes = np.bincount(data.codes) if data.task == "classification" else None
    if metric is None and is_dominated(data):
        metric = "balanced_accuracy"
        share = f"{DOMINANT_SHARE:.0%}"
        log.info("One class has over %s of the training rows, so the metric is %s.", share, metric)
    place = positive_place(settings.positive, classes, sizes)
    return replace(settings, metric=metric, positive=None if place is None else str(classes[place]))


def is_dominated(data: Prepared) -> bool:
    """Whether one class has nearly all of the training rows."""
    largest = np.bincount(data.codes).max() / len(data.codes)
    return data.task == "classification" and bool(largest > DOMINANT_SHARE)


def training_classes(data: Prepared) -> np.ndarray:
    """What `classes_of` will give for a model of these rows."""
    if data.task == "classification":
        return find_classes(np.asarray(data.labels))[0]
    return NORMAL_NOVEL if data.task == "novelty" else np.empty(0)


def positive_of(model: Model, label: str | None) -> int | None:
    """The place of the model's positive class: the one with this label, or else its default."""
    # A model that was stored without its classes' sizes still shows which is rarer. The classes'
    # coefficients have equal sums, and more of a rare class's rows are at their bound.
    sizes = model.n_support if model.class_rows is None else model.class_rows
    return positive_place(label, classes_of(model), None if model.task == "novelty" else sizes)


def positive_place(
    label: str | None, classes: np.ndarray, sizes: np.ndarray | None = None
) -> int | None:
    """The place of the class with this label, or else of the rarer of two classes.

    Without `sizes`, or if they are equal, that is the second. More classes have no default.
    """
    if label is None:
        return None if len(classes) != 2 else int(sizes is None or sizes[1] <= sizes[0])
    if not len(classes):
        raise InputError("--positive names a class, and a regression has none. Leave it out.")
    if (place := int(match_labels([label], classes)[0])) < 0:
        raise InputError(
            f"--positive is {quoted(label)}, which is not a class of the training rows. "
            f"Give one of {listed(classes)}."
        )
    return place


def label_at(place: int | None, classes: np.ndarray) -> Any:
    """That class as a record gives it."""
    return None if place is None else classes.tolist()[place]
