"""The options of a fit, and the classes and class weights that follow from its labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.lifted import Route
from kernelpipe.limits import memory_budget
from kernelpipe.setting_kinds import LANDMARKS, NONNEGATIVE, NU, POSITIVE, SEED

# One against one needs classes² / 2 models.
MOST_CLASSES = 1000
# With less memory than this, the solver's blocks would be too small to be useful.
LEAST_MEMORY = 1_000_000
# Stands in for an infinite C, which asks for a hard margin. No coefficient comes near this bound.
HARD_MARGIN = 1e100


@dataclass(frozen=True)
class FitOptions:
    task: str = "classification"
    # Novelty detection has no C.
    C: float = 1.0
    # Regression: the tube's half-width, in the target's units. C and tol apply to target / unit.
    epsilon: float = 0.1
    unit: float = 1.0
    # Novelty detection: the largest share of the training rows that may be outliers.
    nu: float = 0.5
    tol: float = 1e-3
    class_weight: str | Mapping[Any, float] | None = None
    # A count, or the training rows to use.
    n_landmarks: int | str | tuple[int, ...] = "auto"
    refine: bool = True
    max_time: float | None = None
    memory_limit: int | float | str = "auto"
    random_state: int = 0
    # Forces the lift or the trick on rows that are in memory, to compare the two.
    route: Route = None
    # Keep the solver's final residuals, if they fit, so that a fit at another C can reuse them.
    keep_snapshots: bool = False

    def __post_init__(self) -> None:
        POSITIVE.check("C", self.C)
        POSITIVE.check("tol", self.tol)
        if self.max_time is not None:
            POSITIVE.check("max_time", self.max_time)
        NONNEGATIVE.check("epsilon", self.epsilon)
        NU.check("nu", self.nu)
        if np.ndim(self.n_landmarks):
            object.__setattr__(self, "n_landmarks", _row_numbers(self.n_landmarks))
        else:
            LANDMARKS.check("n_landmarks", self.n_landmarks)
        SEED.check("random_state", self.random_state)
        if self.n_landmarks == 0 and not self.refine:
            raise InputError("With no landmarks and no refinement there is no model. Allow one.")
        if not (self.class_weight in (None, "balanced") or isinstance(self.class_weight, Mapping)):
            raise InputError(
                f'class_weight is {self.class_weight!r}. Give "balanced", or weights by label.'
            )
        if self.memory < LEAST_MEMORY:
            raise InputError(f"memory_limit is {self.memory:,} bytes. Allow 1 MB or more.")

    @property
    def memory(self) -> int:
        """Bytes for blocks and the Nyström factor, beyond the rows and a few numbers for each."""
        return memory_budget(self.memory_limit)

    @property
    def block_memory(self) -> int:
        """Bytes for one thread's block. The thread may cache as many bytes of kernel columns."""
        return self.memory // threads.count() // 2

    @property
    def most_landmarks(self) -> int:
        """The landmarks' Gram matrix and its factors, in float64, may take half of the memory."""
        return math.isqrt(self.memory // 64)

    def checked_landmarks(self, rows: int) -> int:
        """The count that was asked for, or every row if that is fewer."""
        given = self.n_landmarks
        if isinstance(given, tuple) and given[-1] >= rows:
            raise InputError(
                f"n_landmarks names row {given[-1]:,}, but there are {rows:,} training rows, "
                "numbered from 0. Give indices into the rows that are passed to fit."
            )
        count = len(given) if isinstance(given, tuple) else min(int(given), rows)
        if count > self.most_landmarks:
            raise InputError(
                f"{count:,} landmarks need {count**2 * 64 / 1e9:.2g} GB, beyond the memory limit. "
                f"Ask for {self.most_landmarks:,} or fewer, or raise the limit."
            )
        return count


def _row_numbers(given: Any) -> tuple[int, ...]:
    rows = np.asarray(given)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not len(rows) or rows.min() < 0:
        raise InputError(
            'n_landmarks must be "auto", a count, or a list of row indices from 0 up. '
            "Turn a mask into indices with np.flatnonzero."
        )
    return tuple(np.unique(rows).tolist())


def find_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's code: the index of its class."""
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        row = np.flatnonzero(~np.isfinite(labels))[0]
        raise InputError(
            f"Row {row} (counting from 0) has the label {labels[row]}. Give it a class."
        )
    # Small whole numbers are counted, which is many times quicker than sorting them.
    is_small = labels.dtype.kind == "i" and 0 <= labels.min() <= labels.max() < MOST_CLASSES
    classes = (
        np.bincount(labels).nonzero()[0].astype(labels.dtype) if is_small else np.unique(labels)
    )
    if len(classes) < 2:
        raise InputError(
            f"Every row has the label {classes.tolist()[0]!r}, so there is only one class. "
            "A classifier needs two or more."
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"The labels have {len(classes):,} distinct values, and the limit is {MOST_CLASSES:,} "
            "classes. Check that the target is the class column, not an identifier or a quantity."
        )
    if is_small:
        return classes, np.searchsorted(classes, np.arange(classes[-1] + 1))[labels]
    return classes, np.searchsorted(classes, labels)


def class_weights(options: FitOptions, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    given = options.class_weight or {}
    if isinstance(given, str):
        return len(codes) / (len(classes) * np.bincount(codes))
    names = classes.tolist()
    # As in SVC, unknown labels are allowed if every class has a weight: a fold may lack a class.
    unknown = [label for label in given if label not in names]
    if unknown and not all(name in given for name in names):
        raise InputError(f"class_weight names {unknown}, but the classes are {names}. Correct it.")
    weights = [given.get(name, 1.0) for name in names]
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights):
        raise InputError(f"class_weight is {given}. Each weight must be a finite number from 0 up.")
    return np.array(weights, float)
