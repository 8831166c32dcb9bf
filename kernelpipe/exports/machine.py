"""A model in LIBSVM's layout, and scikit-learn's estimator around it.

scikit-learn's SVMs have no public way to take fitted values, so this module, and no other, sets
their private attributes. `check_scores` catches a release in which those have changed, and
pyproject.toml caps the version for that reason.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, SVR, OneClassSVM

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, as_dense
from kernelpipe.model.fitted import Model
from kernelpipe.model.votes import by_other_class
from kernelpipe.tasks import CLASSIFICATION, NOVELTY, REGRESSION, TASKS

ESTIMATORS = {CLASSIFICATION: SVC, REGRESSION: SVR, NOVELTY: OneClassSVM}
PROBES = 64
# The relative change in a score that a different order of summing may cause, whatever tol is.
ROUNDING = 1e-9


class Machine(NamedTuple):
    """Support vectors grouped by class, each with a coefficient for every other class.

    Without classes, there is one group and one row of coefficients.
    """

    task: str
    kernel: Kernel
    support: np.ndarray
    n_support: np.ndarray
    vectors: Matrix
    coefficients: np.ndarray
    intercepts: np.ndarray
    sigmoids: np.ndarray | None


def machine_of(model: Model) -> Machine:
    if TASKS[model.task].has_classes:
        rows, n_support, dual_coef = _by_class(model)
    else:
        rows, n_support = np.arange(len(model.support)), model.n_support
        dual_coef = np.ascontiguousarray(model.coefficients.toarray().T)
    vectors = model.vectors if model.kernel.family.is_precomputed else model.vectors[rows]
    fitted = model.support[rows], n_support, vectors, dual_coef, model.intercepts, model.sigmoids
    return Machine(model.task, model.kernel, *fitted)


def _by_class(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In LIBSVM a vector serves only its own class's pairs, so landmarks are repeated in others."""
    count, classes = len(model.support), len(model.classes)
    if not model.coefficients.nnz:
        raise InputError("This classifier has no support vectors to export. Train it for longer.")
    terms = model.coefficients.tocoo()
    first, second = (side[terms.col] for side in np.triu_indices(classes, 1))
    own = np.repeat(np.arange(classes), model.n_support)[terms.row]
    home = np.where(own == second, second, first)
    keys, places = np.unique(home * count + terms.row, return_inverse=True)
    n_support = np.bincount(keys // count, minlength=classes)
    moved = sparse.csr_array((terms.data, (places, terms.col)), (len(keys), terms.shape[1]))
    return keys % count, n_support, by_other_class(moved, n_support)


def fitted_svm(machine: Machine, classes: np.ndarray, n_features: int, **parameters: Any) -> Any:
    """The task's estimator, with those of the parameters that it takes."""
    kernel, vectors, dual_coef = machine.kernel, machine.vectors.astype(float), machine.coefficients
    parameters |= {"kernel": kernel.function or kernel.name}
    parameters |= {name: getattr(kernel, name) for name in ("gamma", "degree", "coef0")}
    svm = ESTIMATORS[TASKS[machine.task]]()
    svm.set_params(**{name: parameters[name] for name in parameters.keys() & svm.get_params()})
    support, shape = machine.support, (n_features, n_features)
    if not kernel.family.is_precomputed:
        shape = int(support.max(initial=0)) + 1, n_features
    if kernel.function:
        svm._BaseLibSVM__Xfit = vectors
        support, shape, vectors = np.arange(len(support)), vectors.shape, np.empty((0, 0))
    svm._sparse = sparse.issparse(vectors)
    if svm._sparse:
        vectors = _with_int32_indices(vectors)
        # LIBSVM reads the stored values as a full table, so the zeros are stored too.
        dual_coef = sparse.csr_array(np.ones(dual_coef.shape))
        dual_coef.data = machine.coefficients.flatten()
    svm.n_features_in_, svm.shape_fit_, svm.fit_status_ = n_features, shape, 0
    svm.support_, svm.support_vectors_, svm._gamma = support.astype(np.int32), vectors, kernel.gamma
    # LIBSVM counts two classes where there are none.
    svm._n_support = np.resize(machine.n_support, max(2, len(classes))).astype(np.int32)
    sign = -1 if len(classes) == 2 else 1
    svm._dual_coef_, svm.dual_coef_ = dual_coef, sign * dual_coef
    svm._intercept_, svm.intercept_ = machine.intercepts.copy(), sign * machine.intercepts
    svm._probA, svm._probB, svm._effective_probability = np.empty(0), np.empty(0), False
    if TASKS[machine.task].has_classes:
        svm.classes_ = classes.copy()
    if not TASKS[machine.task].is_supervised:
        svm.offset_ = -machine.intercepts
    return svm


def check_scores(model: Model, machine: Machine) -> float:
    """The most that LIBSVM's scores of some rows differ from the model's. Beyond tol, it raises.

    Both are in the target's own units, so a target of tiny values is held to as many digits.
    """
    rows, unit = probe_rows(model), model.outcome.unit
    svm = fitted_svm(machine, model.classes, model.n_features, decision_function_shape="ovo")
    score = svm.predict if TASKS[machine.task].has_numeric_target else svm.decision_function
    found = score(rows if sparse.issparse(machine.vectors) else as_dense(rows)).reshape(PROBES, -1)
    found = -found if len(model.classes) == 2 else found
    # A model's scores may be off by a share of its tol, so the reference uses a tighter one.
    own = replace(model, tol=1e-3 * model.tol).scores(rows)
    errors = np.abs(found - own)
    if not (errors <= model.tol * unit + ROUNDING * np.maximum(np.abs(own), unit)).all():
        raise InputError(
            f"The export's scores would differ from the model's by {errors.max():.3g}, where its "
            f"tol allows {model.tol * unit:g}. Scale the columns or lower C, and train again; or "
            "keep to kernelpipe's own predict."
        )
    return float(errors.max())


def probe_rows(model: Model) -> Matrix:
    """Some of the model's vectors, and points halfway between them. Without any, unit rows."""
    generator = np.random.default_rng(0)
    if model.kernel.family.is_precomputed:
        return generator.random((PROBES, model.n_features))
    if len(model.support):
        ends = generator.integers(len(model.support), size=(2, PROBES))
        ends[1, ::2] = ends[0, ::2]
        rows = (model.vectors[ends[0]].astype(float) + model.vectors[ends[1]]) / 2
    else:
        rows = sparse.eye_array(PROBES, model.n_features, format="csr")
    return _with_int32_indices(rows) if sparse.issparse(model.vectors) else as_dense(rows)


def _with_int32_indices(rows: sparse.csr_array) -> sparse.csr_array:
    """The rows with the sorted 32-bit indices that LIBSVM takes."""
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, rows.shape).sorted_indices()
