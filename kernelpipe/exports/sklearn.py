"""A fitted scikit-learn estimator, which unpickles and predicts where kernelpipe is absent."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

from kernelpipe.errors import InputError
from kernelpipe.exports.machine import Machine, check_scores, fitted_svm, machine_of, probe_rows
from kernelpipe.exports.probabilities import add_probabilities
from kernelpipe.exports.steps import Steps, matrix_steps, plain_pipeline, probe_frame, table_steps
from kernelpipe.kernel_families import CUSTOM
from kernelpipe.kernels.formulas import FUNCTION_MISSING, Kernel, as_dense
from kernelpipe.model.fitted import Model
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tasks import TASKS

_COPIED = (
    "C",
    "epsilon",
    "nu",
    "tol",
    "class_weight",
    "decision_function_shape",
    "break_ties",
)


def to_sklearn(
    model: Model,
    preprocessing: Preprocessing | None,
    parameters: dict[str, Any],
    feature_names: Any,
) -> Any:
    """An SVC, SVR or OneClassSVM, at the end of a Pipeline if anything must come before it."""
    machine = _with_sklearn_kernel(machine_of(model))
    check_scores(model, machine)
    shared = {name: parameters[name] for name in _COPIED if name in parameters}
    if TASKS[model.task].has_numeric_target:
        # SVR does not scale its target, so it needs these values to reach the same optimum.
        shared |= {"C": model.outcome.C * model.outcome.unit, "tol": model.tol * model.outcome.unit}
    svm = fitted_svm(machine, model.classes, model.n_features, **shared)
    if model.sigmoids is not None:
        add_probabilities(svm, model.sigmoids)
    last = type(svm).__name__.lower(), svm
    if preprocessing and preprocessing.schema.format != "svmlight":
        steps = table_steps(preprocessing, sparse.issparse(machine.vectors))
        _check_steps(steps, preprocessing, probe_frame(preprocessing))
        return plain_pipeline([*steps, last])
    densify = sparse.issparse(model.vectors) and not sparse.issparse(machine.vectors)
    steps = matrix_steps(preprocessing, model.n_features, densify)
    if preprocessing and steps:
        _check_steps(steps, preprocessing, probe_rows(model))
    if machine.kernel.function and (feature_names is not None or model.kernel.family == CUSTOM):
        # With a kernel function, an SVM neither checks a frame's names nor makes an array of it.
        floats = partial(check_array, accept_sparse="csr", dtype=np.float64)
        steps.insert(0, ("check", FunctionTransformer(floats, validate=True, accept_sparse=True)))
    if feature_names is not None:
        (steps[0][1] if steps else svm).feature_names_in_ = np.asarray(feature_names, object)
    return plain_pipeline([*steps, last]) if steps else svm


def _with_sklearn_kernel(machine: Machine) -> Machine:
    """The machine with its kernel as scikit-learn takes it."""
    kernel = machine.kernel
    if not len(machine.support) and not kernel.family.libsvm_name:
        # The model is a constant under any kernel, and a function would be called on no rows.
        kernel = Kernel("linear")
    family = kernel.family
    if family.sklearn_function:
        function = getattr(pairwise, family.sklearn_function)
        kernel = replace(kernel, function=partial(function, gamma=kernel.gamma))
    elif family.is_builtin and not family.libsvm_name:
        raise InputError(
            f"Neither scikit-learn nor LIBSVM has a {kernel.name} kernel. Keep to kernelpipe's own "
            'predict, or train with kernel="precomputed", which both can hold.'
        )
    elif family == CUSTOM and kernel.function is None:
        raise InputError(FUNCTION_MISSING)
    # scikit-learn's kernels for non-negative rows take no sparse ones.
    vectors = as_dense(machine.vectors) if family.needs_nonnegative else machine.vectors
    return machine._replace(kernel=kernel, vectors=vectors)


def _check_steps(steps: Steps, preprocessing: Preprocessing, X: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        own, found = preprocessing.transform(X), plain_pipeline(steps).transform(X)
    # The model's rows may be float32.
    if own.shape != found.shape or not abs(own - found).max() <= 1e-6 * max(abs(own).max(), 1):
        raise InputError(
            "This release of scikit-learn or pandas does not preprocess rows as the model does. "
            "Install another, or keep to kernelpipe's own predict."
        )
