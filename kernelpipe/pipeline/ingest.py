"""The ingest stage: from the user's files to checked, preprocessed rows."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, resolve_kernel
from kernelpipe.model.options import FitOptions, find_classes
from kernelpipe.pipeline import example
from kernelpipe.settings import Settings
from kernelpipe.tables.columns import listed
from kernelpipe.tables.holdout import held_out
from kernelpipe.tables.preprocessing import Preprocessing, fit_preprocessing
from kernelpipe.tables.reading import Table, match_labels, read_like, read_table


@dataclass(frozen=True)
class Prepared:
    """Preprocessed rows, with the kernel resolved from them."""

    rows: Matrix
    labels: np.ndarray | None
    preprocessing: Preprocessing
    kernel: Kernel


def read_data(settings: Settings) -> Table:
    """The job's data, or the built-in example where it names none."""
    if settings.data is not None:
        return read_table(
            settings.data, target=settings.target, no_target=settings.no_target, drop=settings.drop
        )
    if settings.target not in (None, example.TARGET) or settings.test:
        raise InputError("DATA is missing. Give the file that these options describe.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rings.csv")
        example.write_rings(path)
        return read_table(path, target=example.TARGET, drop=settings.drop)


def prepare(table: Table, settings: Settings) -> Prepared:
    """Fit the preprocessing on these rows alone, and apply it."""
    preprocessing = fit_preprocessing(table.rows, table.schema, settings.scale, settings.kernel)
    rows = preprocessing.apply(table.rows)
    kernel = resolve_kernel(settings.kernel, settings.gamma, settings.degree, settings.coef0, rows)
    return Prepared(rows, table.labels, preprocessing, kernel)


def labels_of(table: Table, settings: Settings) -> np.ndarray:
    """The table's labels, if a classifier can be trained on them."""
    if table.labels is None:
        raise InputError("Training needs labels. Name their column with --target.")
    fit_options(settings, table.labels)
    return table.labels


def fit_options(settings: Settings, labels: np.ndarray) -> FitOptions:
    """The solver's share of the settings, checked against these labels."""
    return FitOptions(
        C=settings.C,
        tol=settings.tol,
        class_weight=_class_weights(settings, find_classes(labels)[0]),
        n_landmarks=settings.landmarks,
        refine=not settings.no_refine,
        max_time=settings.max_time,
        memory_limit=settings.memory_limit,
        random_state=settings.seed,
    )


def _class_weights(settings: Settings, classes: np.ndarray) -> str | dict[Any, float] | None:
    """--class-weight, with each label as the data spells it."""
    if not isinstance(settings.class_weight, dict):
        return settings.class_weight
    given = np.array(list(settings.class_weight), dtype=str)
    found = match_labels(given, classes)
    if (found < 0).any():
        raise InputError(
            f"--class-weight names {named(given[found < 0])}, which no row has. "
            f"The classes are {named(classes)}."
        )
    return dict(zip(classes[found].tolist(), settings.class_weight.values(), strict=True))


def split(table: Table, settings: Settings) -> tuple[Table, Table | None]:
    """The rows to train on, and those to score on: the test file's, or a hold-out."""
    labels = labels_of(table, settings)
    if settings.test is not None:
        test = read_like(settings.test, table.schema)
        if test.labels is None:
            raise InputError(
                f"{settings.test} has no target column, so it cannot score a model. "
                "Add the column, or use `kernelpipe predict` for rows without labels."
            )
        return table, test
    held = held_out(table.rows, settings.holdout, settings.seed)
    if not held.any():
        return table, None
    lost = np.setdiff1d(labels[held], labels[~held])
    if len(lost):
        raise InputError(
            f"Every row of class {named(lost)} fell in the hold-out, which leaves none to learn "
            "from. Add rows of it, lower --holdout, change --seed, or give a --test file."
        )
    training, test = (Table(table.rows[side], labels[side], table.schema) for side in (~held, held))
    return training, test


def named(labels: Iterable[Any]) -> str:
    """Labels as a message names them."""
    return listed([str(label) for label in labels])
