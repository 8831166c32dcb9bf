"""A model in LIBSVM's layout, and scikit-learn's SVC around it.

SVC has no public way to take fitted values. This is the only module that sets its private ones,
and `check_scores` catches a release in which they have changed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.svm import SVC

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.model.fitted import Model
from kernelpipe.model.votes import by_other_class

PROBES = 64
# What summing in another order may change in a score, relative, however small the model's tol.
ROUNDING = 1e-9


class Machine(NamedTuple):
    """Vectors grouped by class, each with a coefficient for every other class."""

    kernel: Kernel
    support: np.ndarray
    n_support: np.ndarray
    vectors: Matrix
    coefficients: np.ndarray
    intercepts: np.ndarray
    sigmoids: np.ndarray | None


def machine_of(model: Model) -> Machine:
    """A vector serves only its class's pairs here, so a landmark is repeated in other classes."""
    count, classes = len(model.support), len(model.classes)
    if not model.coefficients.nnz:
        raise InputError("This model has no support vectors to export. Train it for longer.")
    terms = model.coefficients.tocoo()
    first, second = (side[terms.col] for side in np.triu_indices(classes, 1))
    own = np.repeat(np.arange(classes), model.n_support)[terms.row]
    home = np.where(own == second, second, first)
    keys, places = np.unique(home * count + terms.row, return_inverse=True)
    n_support, rows = np.bincount(keys // count, minlength=classes), keys % count
    moved = sparse.csr_array((terms.data, (places, terms.col)), (len(keys), terms.shape[1]))
    vectors = model.vectors if model.kernel.name == "precomputed" else model.vectors[rows]
    return Machine(
        model.kernel,
        model.support[rows],
        n_support,
        vectors,
        by_other_class(moved, n_support),
        model.intercepts,
        model.sigmoids,
    )


def fitted_svc(machine: Machine, classes: np.ndarray, n_features: int, **parameters: Any) -> SVC:
    kernel, vectors, lines = machine.kernel, machine.vectors.astype(float), machine.coefficients
    svc = SVC(
        kernel=kernel.function or kernel.name,
        gamma=kernel.gamma,
        degree=kernel.degree,
        coef0=kernel.coef0,
        **parameters,
    )
    support, shape = machine.support, (n_features, n_features)
    if kernel.name != "precomputed":
        shape = int(support.max()) + 1, n_features
    if kernel.function:
        svc._BaseLibSVM__Xfit = vectors
        support, shape, vectors = np.arange(len(support)), vectors.shape, np.empty((0, 0))
    svc._sparse = sparse.issparse(vectors)
    if svc._sparse:
        vectors = _narrow(vectors)
        # LIBSVM reads the stored values as a full table, so the zeros are stored too.
        lines = sparse.csr_array(np.ones(lines.shape))
        lines.data = machine.coefficients.flatten()
    sign = -1 if len(classes) == 2 else 1
    svc.classes_, svc.n_features_in_, svc.shape_fit_ = classes.copy(), n_features, shape
    svc.support_, svc.support_vectors_ = support.astype(np.int32), vectors
    svc._n_support, svc._gamma, svc.fit_status_ = (
        machine.n_support.astype(np.int32),
        kernel.gamma,
        0,
    )
    svc._dual_coef_, svc.dual_coef_ = lines, sign * lines
    svc._intercept_, svc.intercept_ = machine.intercepts.copy(), sign * machine.intercepts
    sigmoids = np.empty((0, 2)) if machine.sigmoids is None else machine.sigmoids
    svc._probA, svc._probB = sigmoids.T.copy()
    svc._effective_probability = machine.sigmoids is not None
    if svc._effective_probability:
        svc.probability = True
    return svc


def check_scores(model: Model, machine: Machine) -> float:
    """The most that LIBSVM's scores of some rows differ from the model's. Beyond tol, it raises."""
    rows = probe_rows(model)
    svc = fitted_svc(machine, model.classes, model.n_features, decision_function_shape="ovo")
    found = svc.decision_function(rows if sparse.issparse(machine.vectors) else dense(rows))
    found = -found[:, None] if len(model.classes) == 2 else found
    # A model's scores are only within its tol of the float64 ones.
    own = replace(model, tol=1e-3 * model.tol).scores(rows)
    errors = np.abs(found - own)
    if not (errors <= model.tol + ROUNDING * np.maximum(np.abs(own), 1)).all():
        raise InputError(
            f"The export's scores would differ from the model's by {errors.max():.3g}, which is "
            f"over its tol of {model.tol:g}. Scale the columns or lower C, and train again; or "
            "keep to kernelpipe's own predict."
        )
    return float(errors.max())


def probe_rows(model: Model) -> Matrix:
    """Some of the model's vectors, and points halfway between them."""
    generator = np.random.default_rng(0)
    if model.kernel.name == "precomputed":
        return generator.random((PROBES, model.n_features))
    ends = generator.integers(len(model.support), size=(2, PROBES))
    ends[1, ::2] = ends[0, ::2]
    rows = (model.vectors[ends[0]].astype(float) + model.vectors[ends[1]]) / 2
    return _narrow(rows) if sparse.issparse(rows) else rows


def dense(rows: Matrix) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def _narrow(rows: sparse.csr_array) -> sparse.csr_array:
    """With the sorted 32-bit indices that LIBSVM takes."""
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, rows.shape).sorted_indices()
