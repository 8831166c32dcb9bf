"""What an estimator's `fit` is given: checked, and named for its checkpoint."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, column_or_1d, validate_data

from kernelpipe.errors import InputError
from kernelpipe.estimators.saving import stored_parameters
from kernelpipe.kernels.formulas import as_matrix
from kernelpipe.kernels.shards import AnyRows
from kernelpipe.kernels.store import Store
from kernelpipe.model.options import Task
from kernelpipe.paths import located
from kernelpipe.runtime.arrays import as_rows, is_lazy
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.gram import open_gram
from kernelpipe.storage.locking import writing

ROWS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class TrainingSet(NamedTuple):
    X: Any
    y: np.ndarray | None
    weights: np.ndarray | None
    names: Any


def opened(X: Any) -> Any:
    """X, or the Gram store that it is the path of."""
    return open_gram(X) if isinstance(X, str | os.PathLike) else X


def training_set(
    described: BaseEstimator, task: Task, X: Any, y: Any, sample_weight: Any
) -> TrainingSet:
    """Check the inputs on behalf of a spare estimator, so that a failed fit changes nothing."""
    X, kernel = opened(X), described.get_params()["kernel"]
    if isinstance(X, Store) and kernel != "precomputed":
        raise InputError(
            'X is a Gram store. Use kernel="precomputed", or give the rows as X and it as gram=.'
        )
    if is_lazy(X) and kernel == "precomputed":
        X = np.asarray(X)
    if is_lazy(X) or isinstance(X, Store):
        y = None if task == "novelty" else column_or_1d(np.asarray(y), warn=True)
    elif task == "novelty":
        X = validate_data(described, X, ensure_all_finite=False, **ROWS)
    else:
        numeric = task == "regression"
        X, y = validate_data(described, X, y, ensure_all_finite=False, y_numeric=numeric, **ROWS)
    if task == "classification" and y.dtype.kind not in "biu":
        check_classification_targets(y)
    if sample_weight is not None:
        sample_weight = _check_sample_weight(sample_weight, X if y is None else y, dtype=np.float64)
    if kernel == "precomputed" and not isinstance(X, Store):
        X = as_matrix(X)
    return TrainingSet(X, y, sample_weight, getattr(described, "feature_names_in_", None))


@contextmanager
def laid_out(
    given: TrainingSet, parameters: dict[str, Any], client: MaybeClient
) -> Iterator[tuple[AnyRows | Store, Checkpoint | None]]:
    """The rows as a fit takes them, and its checkpoint if the parameters ask for one."""
    with ExitStack() as held:
        folder, rows = None, given.X
        if parameters["checkpoint"] is not None:
            # A folder for each fit, so that those of a search can share one checkpoint.
            name = fingerprint(given.y, given.weights, stored_parameters(parameters))[:16]
            folder = located(parameters["checkpoint"]).absolute() / name
            held.enter_context(writing(folder))
        if parameters["kernel"] != "precomputed":
            rows = held.enter_context(as_rows(rows, client, folder, parameters["memory_limit"]))
        if given.y is not None and rows.shape[0] != len(given.y):
            raise InputError(
                f"X has {rows.shape[0]:,} rows and y has {len(given.y):,}. Match them."
            )
        if folder is None:
            yield rows, None
        else:
            content = rows.attrs["identity"] if isinstance(rows, Store) else rows_fingerprint(rows)
            yield rows, Checkpoint.within(folder, content)
