"""The default metric and positive class, which depend on the sizes of the training classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.model.fit.options import find_classes
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.scores import classes_of
from kernelpipe.settings import Settings
from kernelpipe.tables.columns.labels import NORMAL_NOVEL, match_labels
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed, quoted

# Where one class has more than this share of the rows, accuracy rewards ignoring the others.
DOMINANT_SHARE = 0.8


def with_scoring_defaults(settings: Settings, data: Prepared) -> Settings:
    """The settings, with the --metric and --positive that suit these training rows."""
    classes, metric = training_classes(data), settings.metric
    sizes = np.bincount(data.codes) if TASKS[data.task].has_classes else None
    if metric is None and is_dominated(data):
        metric = "balanced_accuracy"
        share = f"{DOMINANT_SHARE:.0%}"
        log.info("One class has over %s of the training rows, so the metric is %s.", share, metric)
    index = positive_index(settings.positive, classes, sizes)
    return replace(settings, metric=metric, positive=None if index is None else str(classes[index]))


def is_dominated(data: Prepared) -> bool:
    """Whether one class has nearly all of the training rows."""
    largest = np.bincount(data.codes).max() / len(data.codes)
    return TASKS[data.task].has_classes and bool(largest > DOMINANT_SHARE)


def training_classes(data: Prepared) -> np.ndarray:
    """What `classes_of` will give for a model of these rows."""
    task = TASKS[data.task]
    if task.has_classes:
        return find_classes(np.asarray(data.labels))[0]
    return np.empty(0) if task.is_supervised else NORMAL_NOVEL


def positive_of(model: Model, label: str | None) -> int | None:
    """The index of the model's positive class: the one with this label, or else its default."""
    # If a model was stored without its class sizes, its support vectors show which is rarer: both
    # classes' coefficients have the same sum, and more of the rare class's are at their bound.
    sizes = model.n_support if model.class_rows is None else model.class_rows
    has_classes = TASKS[model.task].has_classes
    return positive_index(label, classes_of(model), sizes if has_classes else None)


def positive_index(
    label: str | None, classes: np.ndarray, sizes: np.ndarray | None = None
) -> int | None:
    """The index of the class with this label, or else of the rarer of two classes.

    Without `sizes`, or if they are equal, the default is the second. More than two have no default.
    """
    if label is None:
        return None if len(classes) != 2 else int(sizes is None or sizes[1] <= sizes[0])
    if not len(classes):
        raise InputError("--positive names a class, and a regression has none. Leave it out.")
    if (index := int(match_labels([label], classes)[0])) < 0:
        raise InputError(
            f"--positive is {quoted(label)}, which is not a class of the training rows. "
            f"Give one of {listed(classes)}."
        )
    return index


def label_at(index: int | None, classes: np.ndarray) -> Any:
    """The label of the class at that index, as a JSON value."""
    return None if index is None else classes.tolist()[index]
