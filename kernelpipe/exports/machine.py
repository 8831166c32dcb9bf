"""A model in LIBSVM's layout, and scikit-learn's estimator around it.

Its SVMs have no public way to take fitted values. This is the only module that sets their private
ones, and `check_scores` catches a release in which they have changed. pyproject.toml caps the
version for their sake.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, SVR, OneClassSVM

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.model.fit.options import Task
from kernelpipe.model.fitted import Model
from kernelpipe.model.votes import by_other_class

ESTIMATORS = {"classification": SVC, "regression": SVR, "novelty": OneClassSVM}
PROBES = 64
# What summing in another order may change in a score, relative, however small the model's tol.
ROUNDING = 1e-9


class Machine(NamedTuple):
    """Vectors grouped by class, each with a coefficient for every other class.

    Without classes, there is one group and one line of coefficients.
    """

    task: Task
    kernel: Kernel
    support: np.ndarray
    n_support: np.ndarray
    vectors: Matrix
    coefficients: np.ndarray
    intercepts: np.ndarray
    sigmoids: np.ndarray | None


def machine_of(model: Model) -> Machine:
    if model.task == "classification":
        rows, n_support, lines = _by_class(model)
    else:
        rows, n_support = np.arange(len(model.support)), model.n_support
        lines = np.ascontiguousarray(model.coefficients.toarray().T)
    vectors = model.vectors if model.kernel.name == "precomputed" else model.vectors[rows]
    fitted = model.support[rows], n_support, vectors, lines, model.intercepts, model.sigmoids
    return Machine(model.task, model.kernel, *fitted)


def _by_class(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A vector serves only its class's pairs here, so a landmark is repeated in other classes."""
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
    kernel, vectors, lines = machine.kernel, machine.vectors.astype(float), machine.coefficients
    parameters |= {"kernel": kernel.function or kernel.name}
    parameters |= {name: getattr(kernel, name) for name in ("gamma", "degree", "coef0")}
    svm = ESTIMATORS[machine.task]()
    svm.set_params(**{name: parameters[name] for name in parameters.keys() & svm.get_params()})
    support, shape = machine.support, (n_features, n_features)
    if kernel.name != "precomputed":
        shape = int(support.max(initial=0)) + 1, n_features
    if kernel.function:
        svm._BaseLibSVM__Xfit = vectors
        support, shape, vectors = np.arange(len(support)), vectors.shape, np.empty((0, 0))
    svm._sparse = sparse.issparse(vectors)
    if svm._sparse:
        vectors = _narrow(vectors)
        # LIBSVM reads the stored values as a full table, so the zeros are stored too.
        lines = sparse.csr_array(np.ones(lines.shape))
        lines.data = machine.coefficients.flatten()
    svm.n_features_in_, svm.shape_fit_, svm.fit_status_ = n_features, shape, 0
    svm.support_, svm.support_vectors_, svm._gamma = support.astype(np.int32), vectors, kernel.gamma
    # LIBSVM counts two classes where there are none.
    svm._n_support = np.resize(machine.n_support, max(2, len(classes))).astype(np.int32)
    sign = -1 if len(classes) == 2 else 1
    svm._dual_coef_, svm.dual_coef_ = lines, sign * lines
    svm._intercept_, svm.intercept_ = machine.intercepts.copy(), sign * machine.intercepts
    svm._probA, svm._probB, svm._effective_probability = np.empty(0), np.empty(0), False
    if machine.task == "classification":
        svm.classes_ = classes.copy()
    if machine.task == "novelty":
        svm.offset_ = -machine.intercepts
    return svm


def check_scores(model: Model, machine: Machine) -> float:
    """The most that LIBSVM's scores of some rows differ from the model's. Beyond tol, it raises.

    Both are in the target's own units, so a target of tiny values is held to as many digits.
    """
    rows, unit = probe_rows(model), model.outcome.unit
    svm = fitted_svm(machine, model.classes, model.n_features, decision_function_shape="ovo")
    score = svm.predict if machine.task == "regression" else svm.decision_function
    found = score(rows if sparse.issparse(machine.vectors) else dense(rows)).reshape(PROBES, -1)
    found = -found if len(model.classes) == 2 else found
    # A model's scores are only within its allowance of the float64 ones.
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
    if model.kernel.name == "precomputed":
        return generator.random((PROBES, model.n_features))
    if len(model.support):
        ends = generator.integers(len(model.support), size=(2, PROBES))
        ends[1, ::2] = ends[0, ::2]
        rows = (model.vectors[ends[0]].astype(float) + model.vectors[ends[1]]) / 2
    else:
        rows = sparse.eye_array(PROBES, model.n_features, format="csr")
    return _narrow(rows) if sparse.issparse(model.vectors) else dense(rows)


def dense(rows: Matrix) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def _narrow(rows: sparse.csr_array) -> sparse.csr_array:
    """With the sorted 32-bit indices that LIBSVM takes."""
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, rows.shape).sorted_indices()
