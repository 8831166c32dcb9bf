"""Rows that are ready to fit, and the fit options that a job's settings give for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, resolve_kernel
from kernelpipe.kernels.shards import Shards
from kernelpipe.model.fit.options import FitOptions, find_classes
from kernelpipe.settings import Settings
from kernelpipe.solver.landmarks import NEWTON_ROWS, newton_rank, useful_count
from kernelpipe.storage.dataset import Dataset
from kernelpipe.tables.columns.labels import NORMAL_NOVEL, match_labels
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed

# The default epsilon, as a share of the target's unit.
DEFAULT_EPSILON = 0.1
PER_ROW = ("labels", "weights", "fold_keys", "row_keys")


@dataclass(frozen=True)
class Prepared:
    """Preprocessed rows, with the kernel resolved from the training rows.

    tables.holdout.folds makes folds from `fold_keys`, which are times under --time.
    """

    rows: Shards
    # Classes; numbers, for regression; or, for novelty, any labels of 1 and −1 to score it by.
    labels: np.ndarray | None
    preprocessing: Preprocessing
    kernel: Kernel
    weights: np.ndarray | None = None
    fold_keys: np.ndarray | None = None
    held_out: Prepared | None = None
    # A hash of each row as it was read, which no scaling, seed or label changes.
    row_keys: np.ndarray | None = None
    task: str = "classification"

    @classmethod
    def of(cls, part: Dataset, preprocessing: Preprocessing, kernel: Kernel, task: str) -> Prepared:
        found: dict[str, Any] = {name: part.per_row.get(name) for name in PER_ROW}
        if not TASKS[task].is_supervised and part.labels is not None:
            places = match_labels(part.labels, NORMAL_NOVEL)
            found["labels"] = NORMAL_NOVEL[places] if (places >= 0).all() else None
        return cls(part.rows, preprocessing=preprocessing, kernel=kernel, task=task, **found)

    @classmethod
    def for_training(cls, part: Dataset, preprocessing: Preprocessing, job: Settings) -> Prepared:
        kernel = resolve_kernel(job.kernel, job.gamma, job.degree, job.coef0, part.rows)
        return cls.of(part, preprocessing, kernel, job.task)

    @property
    def y(self) -> np.ndarray | None:
        """The target to fit, or None for an unsupervised task."""
        return self.labels if TASKS[self.task].is_supervised else None

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's class index, or all zeros for a task without classes."""
        if TASKS[self.task].has_classes:
            return find_classes(np.asarray(self.labels))[1]
        return np.zeros(len(self.rows), np.intp)


def fit_options(settings: Settings, data: Prepared) -> FitOptions:
    """The settings that the fit needs, checked against these rows' labels."""
    unit, weights = 1.0, None
    if TASKS[data.task].has_classes:
        weights = _class_weights(settings, find_classes(np.asarray(data.y))[0])
    if TASKS[data.task].has_numeric_target and data.preprocessing.scale != "none":
        unit = _spread(np.asarray(data.y), data.weights)
    return FitOptions(
        task=data.task,
        C=settings.C,
        epsilon=DEFAULT_EPSILON * unit if settings.epsilon is None else settings.epsilon,
        unit=unit,
        nu=settings.nu,
        tol=settings.tol,
        class_weight=weights,
        n_landmarks=settings.landmarks,
        refine=not settings.no_refine,
        max_time=settings.max_time,
        memory_limit=settings.memory_limit,
        random_state=settings.seed,
    )


def parameters_of(data: Prepared, settings: Settings) -> dict[str, Any]:
    """The settings that decide the model, as its estimator stores them."""
    options = fit_options(settings, data)
    weights = options.class_weight
    by_task = {
        **{name: getattr(options, name) for name in ("C", "epsilon", "nu")},
        "class_weight": sorted(weights.items()) if isinstance(weights, dict) else weights,
    }
    return {
        **{name: getattr(settings, name) for name in ("kernel", "gamma", "degree", "coef0")},
        **{name: value for name, value in by_task.items() if name in TASKS[data.task].options},
        **{name: getattr(options, name) for name in ("tol", "n_landmarks", "refine")},
        "random_state": options.random_state,
    }


def landmarks_for(options: FitOptions, rows: int, most: int) -> int:
    """The landmarks of a run's Nyström model. `most` bounds only the automatic choice."""
    if options.n_landmarks == "auto":
        is_start = options.refine and rows >= NEWTON_ROWS
        most = min(most, options.most_landmarks, newton_rank(rows) if is_start else rows)
        return useful_count(rows, most)
    return options.checked_landmarks(rows)


def _spread(targets: np.ndarray, weights: np.ndarray | None) -> float:
    """The standard deviation of the targets with positive weight, or 1 if they are equal."""
    counted = targets if weights is None or not weights.any() else targets[weights > 0]
    reach = float(np.ptp(counted))  # Divided out first, since tiny squares would underflow.
    return reach * float(np.std((counted - counted[0]) / reach)) if reach else 1.0


def _class_weights(settings: Settings, classes: np.ndarray) -> str | dict[Any, float] | None:
    """--class-weight, with each label as the data spells it."""
    if not isinstance(settings.class_weight, dict):
        return settings.class_weight
    given = np.array(list(settings.class_weight), dtype=str)
    found = match_labels(given, classes)
    if (found < 0).any():
        raise InputError(
            f"--class-weight names {listed(given[found < 0])}, which no row has. "
            f"The classes are {listed(classes)}."
        )
    return dict(zip(classes[found].tolist(), settings.class_weight.values(), strict=True))
