"""Checking the arguments of an estimator's `fit`, and preparing its rows and its checkpoint."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from kernelpipe.errors import InputError
from kernelpipe.estimators.saving import stored_parameters
from kernelpipe.kernels.formulas import as_matrix
from kernelpipe.kernels.store import Store
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.paths import located
from kernelpipe.runtime.arrays import as_rows, is_lazy
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.files import check_writable, own_folder
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.gram_store import open_gram
from kernelpipe.tasks import Task

ROWS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def opened(X: Any) -> Any:
    """X, or the Gram store that it is the path of."""
    return open_gram(X) if isinstance(X, str | os.PathLike) else X


def computed(values: Any) -> Any:
    """Labels or weights in memory. A Dask array may not know its length until then."""
    return np.asarray(values) if is_lazy(values) else values


def training_set(
    spare: BaseEstimator, task: Task, X: Any, y: Any, sample_weight: Any
) -> TrainingSet:
    """Check the inputs. Feature names go on a spare estimator, so a failed fit changes nothing."""
    X, is_precomputed = opened(X), spare.__sklearn_tags__().input_tags.pairwise
    if isinstance(X, Store) and not is_precomputed:
        raise InputError(
            'X is a Gram store. Use kernel="precomputed", or give the rows as X and it as gram=.'
        )
    y = computed(y)
    if is_lazy(X) and is_precomputed:
        X = np.asarray(X)
    if is_lazy(X) or isinstance(X, Store):
        y = column_or_1d(np.asarray(y), warn=True) if task.is_supervised else None
    elif not task.is_supervised:
        X = validate_data(spare, X, ensure_all_finite=False, **ROWS)
    else:
        numeric = task.has_numeric_target
        X, y = validate_data(spare, X, y, ensure_all_finite=False, y_numeric=numeric, **ROWS)
    if task.has_classes and y.dtype.kind not in "biu":
        check_classification_targets(y)
    if sample_weight is not None:
        sample_weight = _weights(computed(sample_weight))
    if is_precomputed and not isinstance(X, Store):
        X = as_matrix(X)
    return TrainingSet(X, y, sample_weight)


def _weights(given: Any) -> np.ndarray:
    """A weight for each row, or one number for them all."""
    weights = check_array(
        given, ensure_2d=False, dtype=np.float64, ensure_min_samples=0, input_name="sample_weight"
    )
    if weights.ndim > 1:
        raise InputError(f"sample_weight has shape {weights.shape}. Give one number for each row.")
    return weights


@contextmanager
def prepared_for_fit(
    given: TrainingSet, parameters: dict[str, Any], client: MaybeClient
) -> Iterator[tuple[TrainingSet, Checkpoint | None]]:
    """The data with its rows in memory or in a dataset, and a checkpoint if one is asked for."""
    with ExitStack() as held:
        folder, spill, rows = None, None, given.X
        if parameters["checkpoint"] is not None:
            # The fits of a search share the checkpoint without a lock: each has a folder that is
            # named for its content, and files there are replaced whole.
            name = fingerprint(given.y, given.weights, stored_parameters(parameters))[:16]
            folder = located(parameters["checkpoint"]).absolute() / name
            check_writable(folder)
            spill = held.enter_context(own_folder(folder.parent))
        if parameters["kernel"] != "precomputed":
            rows = held.enter_context(as_rows(rows, client, spill, parameters["memory_limit"]))
        for name, values in (("y", given.y), ("sample_weight", given.weights)):
            if values is not None and values.ndim and len(values) != rows.shape[0]:
                raise InputError(
                    f"X has {rows.shape[0]:,} rows and {name} has {len(values):,}. Match them."
                )
        checkpoint = None
        if folder is not None:
            content = rows.attrs["identity"] if isinstance(rows, Store) else rows_fingerprint(rows)
            checkpoint = Checkpoint.within(folder, content)
        yield given._replace(X=rows), checkpoint
