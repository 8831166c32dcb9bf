"""Distances and angles in feature space, against 100-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from kernelpipe import InputError, feature_angles, feature_distances, lift
from reference import kernel_matrix

KERNELS = [
    ("rbf", 0.7, 3, 0.0),
    ("rbf", 1e-12, 3, 0.0),
    ("laplacian", 0.7, 3, 0.0),
    ("chi2", 0.7, 3, 0.0),
    ("tanimoto", 1.0, 3, 0.0),
    ("linear", 0.7, 3, 2.0),
    ("poly", 0.7, 2, 0.0),
    ("poly", 0.7, 3, 0.0),
    ("poly", 0.7, 4, 1e-12),
    ("poly", 0.7, 5, 1.5),
    ("poly", 0.7, 3, -0.01),
    ("poly", 0.7, 0, 1.0),
    ("sigmoid", 0.02, 3, 0.1),
]


def precisely(name, gamma, degree, coef0, x, y):
    """The distance and the angle by the plain formulas. An impossible one is clipped."""

    def k(x, y):
        dot, pairs = mpmath.fdot(x, y), list(zip(x, y, strict=True))
        return {
            "rbf": lambda: mpmath.exp(-gamma * sum((a - b) ** 2 for a, b in pairs)),
            "laplacian": lambda: mpmath.exp(-gamma * sum(abs(a - b) for a, b in pairs)),
            "chi2": lambda: mpmath.exp(
                -gamma * sum((a - b) ** 2 / (a + b) for a, b in pairs if a + b)
            ),
            "tanimoto": lambda: dot / (mpmath.fdot(x, x) + mpmath.fdot(y, y) - dot),
            "linear": lambda: dot,
            "poly": lambda: (gamma * dot + coef0) ** degree,
            "sigmoid": lambda: mpmath.tanh(gamma * dot + coef0),
        }[name]()

    with mpmath.workdps(100):
        x, y = ([mpmath.mpf(value) for value in row] for row in (x, y))
        xx, yy, xy = k(x, x), k(y, y), k(x, y)
        angle = mpmath.acos(max(-1, min(1, xy / mpmath.sqrt(xx * yy))))
        return float(mpmath.sqrt(max(0, xx + yy - 2 * xy))), float(angle)


@pytest.mark.filterwarnings("ignore:The kernel is not an inner product")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("name", "gamma", "degree", "coef0"), KERNELS)
def test_rows_at_every_distance_keep_nine_digits(name, gamma, degree, coef0, form):
    generator = np.random.default_rng(0)
    X = generator.uniform(0.5, 2, (2, 5)) * [[1, 1, 0, 1, 1], [0, 1, 1, 1, 0]]
    steps = [X * (1 + generator.normal(size=X.shape) / 10**n) for n in (1, 2, 3, 5, 8, 13)]
    Y = np.vstack([*steps, 1024 * steps[4]] + [-steps[4]] * (name != "chi2"))
    expected = np.array([[precisely(name, gamma, degree, coef0, x, y) for y in Y] for x in X])
    settings = {"kernel": name, "gamma": gamma, "degree": degree, "coef0": coef0}
    for at, function in enumerate((feature_distances, feature_angles)):
        found = function(form(X), form(Y), **settings)
        np.testing.assert_allclose(found, expected[..., at], rtol=1e-9, atol=1e-40)
        assert not function(form(Y), form(Y.copy()), **settings).diagonal().any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_rows_far_from_the_origin_keep_their_distance(form):
    X = form(np.float32([[10000, 10000], [10001, 10000], [0, 0]]))
    assert feature_distances(X, gamma=1)[0, 1] == pytest.approx(np.sqrt(2 - 2 / np.e), rel=1e-10)
    assert feature_distances(X, kernel="linear")[0, 1] == 1


@pytest.mark.parametrize("kernel", ["poly", lambda a, b: (0.5 * a @ b.T + 1) ** 2])
def test_over_many_tiles_they_are_those_of_the_lifted_rows(kernel):
    X = np.random.default_rng(0).normal(size=(900, 3))
    X[800:] = X[:100]
    settings = {"gamma": 0.5, "degree": 2, "coef0": 1}
    lifted = lift(X, **settings)
    unit = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
    for function, expected in (
        (feature_distances, cdist(lifted, lifted)),
        (feature_angles, 2 * np.arcsin(cdist(unit, unit) / 2)),
    ):
        found = function(X, kernel=kernel, **settings)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        assert np.array_equal(found, found.T)
        across = function(
            X[:500], sparse.csr_array(X) if kernel == "poly" else X, kernel=kernel, **settings
        )
        np.testing.assert_allclose(across, expected[:500], rtol=1e-9)


def test_a_precomputed_matrix_gives_the_same():
    X = np.random.default_rng(0).normal(size=(50, 3))
    found = feature_distances(kernel_matrix("rbf", X, X), kernel="precomputed")
    np.testing.assert_allclose(found, feature_distances(X, gamma=1), rtol=1e-10)


def test_empty_rows_are_alike_and_at_right_angles_to_the_rest():
    X = sparse.csr_array([[0, 0], [0, 0], [1, 2]])
    for kernel in ("linear", "tanimoto"):
        assert feature_angles(X, kernel=kernel)[0].tolist() == [0, 0, np.pi / 2]
        assert feature_distances(X, kernel=kernel)[0, 1] == 0


@pytest.mark.parametrize("function", [feature_distances, feature_angles])
def test_a_kernel_with_no_feature_space_is_pointed_out(function):
    with pytest.warns(RuntimeWarning, match="2 pairs have no true value"):
        assert not function([[1.0], [3.0]], kernel="sigmoid", gamma=1).any()


@pytest.mark.parametrize(
    ("X", "Y", "kernel", "message"),
    [
        (np.ones((3, 2)), np.ones((3, 4)), "rbf", "X has 2 features and Y has 4"),
        (np.ones((3, 2)), [[1, np.nan]], "rbf", "NaN"),
        (np.eye(3), np.eye(3), "precomputed", "no Y"),
        (np.ones((3_000_000, 1)), None, "rbf", "Give fewer rows"),
    ],
)
def test_bad_input_is_refused(X, Y, kernel, message):
    with pytest.raises(InputError, match=message):
        feature_distances(X, Y, kernel=kernel)
