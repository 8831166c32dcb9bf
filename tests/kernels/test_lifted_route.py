"""Products through the lift: the trick's values, within their bound, and the same optimum."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from kernelpipe import KernelSVC
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.factory import operator_for
from reference import audit, dense, kernel_matrix

FLOAT64 = np.dtype(np.float64)


def rows(kind, count, generator):
    """Dense, mixed, or so wide and sparse that most features are rare."""
    density = {"dense": [1] * 6, "mixed": [1, 0.2, 0.9, 0.1, 0.3], "wide": [0.7] + [0.01] * 500}
    X = generator.normal(size=(count, len(density[kind])))
    X *= generator.random(X.shape) < density[kind]
    return sparse.csr_array(X) if kind == "wide" else X


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        ("dense", Kernel("linear", 7, 3, 2)),
        ("dense", Kernel("poly", 0.3, 4, 0)),
        ("mixed", Kernel("poly", 0.5, 3, -1.5)),
        ("wide", Kernel("poly", 2, 2, 1)),
        ("wide", Kernel("linear")),
    ],
)
@pytest.mark.parametrize("outputs", [0, 3])
def test_a_lifted_product_is_the_kernels(kind, kernel, outputs):
    generator = np.random.default_rng(0)
    X, Y = rows(kind, 40, generator), rows(kind, 300, generator)
    columns, weights = generator.permutation(300)[:200], generator.normal(size=(200, outputs or 1))
    weights[generator.random(weights.shape) < 0.3] = 0
    coefficients = sparse.csr_array(weights) if outputs else weights[:, 0]
    operator = operator_for(kernel, Y, "lift").against(X)
    found = operator.product(np.arange(40)[::-1].copy(), columns, coefficients, FLOAT64)
    K = kernel_matrix(kernel.name, X, Y, kernel.gamma, kernel.degree, kernel.coef0)
    np.testing.assert_allclose(found.values, K[::-1, columns] @ coefficients, atol=1e-10)
    assert found.errors.max() < 1e-8 and operator.entry_count.computed == 0


def test_the_bound_holds_where_the_terms_cancel():
    generator = np.random.default_rng(1)
    X, c = 1e3 + generator.normal(size=(400, 3)), generator.normal(size=400)
    c -= c.mean()
    operator = operator_for(Kernel("poly", 0.3, 2, 1), X, "lift")
    values, errors = operator.product(np.arange(5), np.arange(400), c, FLOAT64)
    exact = np.vectorize(Fraction, otypes=[object])
    truth = (Fraction(0.3) * (exact(X[:5]) @ exact(X).T) + 1) ** 2 @ exact(c)
    assert all(abs(exact(values) - truth) <= errors)


@pytest.mark.parametrize(
    ("classes", "form", "options"),
    [
        (2, np.float32, {"kernel": "linear"}),
        (4, sparse.csr_matrix, {"kernel": "linear", "C": 0.3}),
        (3, np.float64, {"kernel": "poly", "degree": 2, "gamma": 0.2, "coef0": 1}),
    ],
)
def test_the_lifted_route_reaches_libsvms_optimum(classes, form, options):
    X, y = make_classification(4000, 8, n_informative=5, n_classes=classes, random_state=0)
    X = form(X)
    model, theirs = KernelSVC(**options).fit(X, y), SVC(**options).fit(X, y)
    K = kernel_matrix(model.kernel, X, X, model.gamma_, model.degree, model.coef0)
    bounds = np.full(len(y), model.C)
    objective, gap = audit(model, K, y, bounds)
    assert "take the lift" in model.model_.outcome.route and gap <= model.kkt_gap_ <= model.tol
    assert objective == pytest.approx(audit(theirs, K, y, bounds)[0], rel=1e-5)
    assert np.mean(model.predict(X) == theirs.predict(X)) > 0.998
    if model.kernel == "linear":
        np.testing.assert_allclose(dense(model.coef_), dense(theirs.coef_), atol=0.01)
        assert sparse.issparse(model.coef_) == sparse.issparse(X)
    else:
        assert not hasattr(model, "coef_")


def test_a_large_lift_is_left_alone_and_the_log_says_so(command, write_csv):
    X, y = make_classification(300, 60, random_state=0)
    write_csv("rows.csv", X, y)
    done = command("train rows.csv --target label --kernel poly --out model")
    assert "take the kernel trick" in done.messages and "37,820 dimensions" in done.record["route"]


def test_features_that_training_never_saw_count_for_nothing():
    generator = np.random.default_rng(2)
    X = rows("wide", 2000, generator)
    model = KernelSVC(kernel="linear").fit(X, X[:, [0]].toarray().ravel() > 0).model_
    wider = sparse.hstack([X, sparse.csr_array(np.ones((2000, 3)))], format="csr")
    np.testing.assert_allclose(model.scores(wider), model.scores(X), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "indefinite"),
    [
        ({"kernel": "sigmoid", "gamma": 0.5, "coef0": -1}, True),
        ({"kernel": "poly", "degree": 2, "coef0": -1}, True),
        ({"kernel": lambda A, B: A @ B.T}, False),
    ],
)
def test_an_indefinite_kernel_ends_at_a_stationary_point_and_says_so(options, indefinite):
    X, y = make_classification(500, 5, random_state=0)
    model = KernelSVC(**options).fit(X, y)
    name = model.kernel if indefinite else "linear"
    K = kernel_matrix(name, X, X, model.gamma_, model.degree, model.coef0)
    assert model.indefinite_ == indefinite and audit(model, K, y, np.ones(500))[1] <= model.tol
