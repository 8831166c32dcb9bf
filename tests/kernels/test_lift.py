"""Explicit lifts against the kernels that they stand for, and Mercer's condition."""

from itertools import pairwise
from math import comb, sqrt

import dask.array
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from kernelpipe import InputError, check_mercer, gram_matrix, lift, lift_bound
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.geometry.lift import lift_operations, trick_operations
from kernelpipe.kernels.geometry.mercer import check_sample
from kernelpipe.kernels.operators.factory import operator_for
from reference import kernel_matrix

X, Y = np.split(np.random.default_rng(0).normal(size=(200, 5)), [120])


def test_the_square_of_an_inner_product_lifts_to_the_textbook_features():
    np.testing.assert_allclose(lift([[3, 5]], degree=2), [[9, sqrt(2) * 15, 25]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("coef0", [0.0, 1.5])
@pytest.mark.parametrize("degree", [0, 1, 2, 5])
def test_inner_products_of_lifted_rows_are_the_kernel(degree, coef0, form):
    settings = {"gamma": 0.3, "degree": degree, "coef0": coef0}
    found = lift(form(X), **settings) @ lift(form(Y), **settings).T
    np.testing.assert_allclose(found, kernel_matrix("poly", X, Y, **settings), atol=1e-10)


def test_two_sets_of_rows_share_a_space_by_default():
    np.testing.assert_allclose(lift(X) @ lift(9 * Y).T, (9 * X @ Y.T) ** 3, atol=1e-7)
    assert np.array_equal(lift(X, kernel="linear", gamma=7, coef0=2), X)


def test_the_taylor_lift_is_within_its_bound_and_converges():
    exact, errors = kernel_matrix("rbf", X, Y, 0.1), []
    for order in range(0, 17, 2):
        left, right = (lift(rows, kernel="rbf", gamma=0.1, order=order) for rows in (X, Y))
        assert left.shape == (120, comb(5 + order, 5))
        errors.append(np.abs(left @ right.T - exact).max())
        assert errors[-1] <= lift_bound(X, Y, gamma=0.1, order=order)
        # The longest row loses the whole of it.
        lost = 1 - np.square(left).sum(axis=1).min()
        assert lost == pytest.approx(lift_bound(X, gamma=0.1, order=order), abs=1e-13)
    assert all(later < earlier for earlier, later in pairwise(errors)) and errors[-1] < 1e-8


def test_a_high_order_neither_overflows_nor_minds_an_empty_row():
    rows = np.array([[0.0], [6.0], [6.5], [-1e-200]])
    lifted = lift(rows, kernel="rbf", order=200)
    np.testing.assert_allclose(lifted @ lifted.T, kernel_matrix("rbf", rows, rows), atol=1e-12)


@pytest.mark.parametrize("settings", [{"gamma": "scale"}, {"kernel": "rbf", "order": 3}])
def test_a_dask_array_lifts_to_the_same_features(settings):
    chunks = dask.array.from_array(X, chunks=(50, 2))
    np.testing.assert_allclose(lift(chunks, **settings).compute(), lift(X, **settings))
    some = lift(chunks[chunks[:, 0] > 0], degree=2).compute()
    np.testing.assert_allclose(some, lift(X[X[:, 0] > 0], degree=2))
    assert lift_bound(chunks, order=9) == pytest.approx(lift_bound(X, order=9))


def test_a_dask_array_is_read_only_where_it_is_wanted():
    spoiled = np.vstack([X, np.full(5, np.nan)])
    lifted = lift(dask.array.from_array(spoiled, chunks=(50, 5)), degree=2)
    np.testing.assert_allclose(lifted[:100].compute(), lift(X[:100], degree=2))
    with pytest.raises(InputError, match="Row 120, column 0"):
        lifted.compute()


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (np.ones((9, 784)), {"degree": 6}, f"{comb(789, 6):,} dimensions"),
        (dask.array.ones((9, 784)), {"degree": 6}, f"{comb(789, 6):,} dimensions"),
        (sparse.eye(9, 10**6), {"degree": 900}, r"e\+\d+ dimensions"),
        (X, {"coef0": -1}, "coef0 is -1"),
        (X, {"kernel": "rbf"}, "order is None"),
        (X, {"kernel": "rbf", "order": -1}, "order is -1"),
        (X, {"kernel": "sigmoid"}, "sigmoid kernel has no lift"),
        (1e200 * X, {}, "overflows"),
        (dask.array.ones(9), {}, "table of rows"),
    ],
)
def test_a_lift_that_cannot_be_made_is_refused(rows, settings, message):
    with pytest.raises(InputError, match=message):
        lift(rows, **settings)


def test_operations_match_counts_on_paper():
    # 10 rows of 2 features at degree 2: 3 lifted features of 2 multiplications each, then 100
    # entries of 3. The trick has 100 entries of 2 for x·y, 1 for γ and 1 for the square.
    assert lift_operations(Kernel("poly", 1.0, 2, 0.0), 10, 2) == 60 + 300
    assert trick_operations(Kernel("poly", 1.0, 2, 0.0), 10, 2) == 400
    # RBF to order 2: 4 for a row's length and direction, and 1, 2 and 3 features of 1, 2 and 3.
    assert lift_operations(Kernel("rbf"), 10, 2, order=2) == 10 * (4 + 14) + 600
    assert trick_operations(Kernel("rbf"), 10, 2) == 400


@pytest.mark.parametrize("name", ["rbf", "laplacian", "chi2", "linear", "poly", "tanimoto"])
def test_mercer_kernels_pass_though_their_matrix_is_singular(name):
    assert check_mercer(1e3 * np.abs(np.vstack([X, X])), kernel=name).is_psd


@pytest.mark.parametrize(
    ("name", "settings"),
    [("sigmoid", {"gamma": 1}), ("sigmoid", {"gamma": 1e-4}), ("poly", {"gamma": 1, "coef0": -1})],
)
def test_indefinite_kernels_fail_with_their_eigenvalue(name, settings):
    found = check_mercer(X, kernel=name, **settings)
    least = np.linalg.eigvalsh(kernel_matrix(name, X, X, **settings))[0]
    assert found.is_symmetric and not found.is_psd
    assert found.min_eigenvalue == pytest.approx(least, rel=1e-4)


def test_float32_rounding_is_allowed_for_and_a_true_fault_is_not(tmp_path):
    narrow = X.astype(np.float32)
    for matrix in (narrow @ narrow.T, gram_matrix(narrow, tmp_path / "gram", kernel="linear")):
        found = check_mercer(matrix, kernel="precomputed")
        assert found.is_psd and found.min_eigenvalue < -1e-7
    assert check_mercer(
        X, kernel=lambda a, b: rbf_kernel(np.float32(a), np.float32(b), 1e-3)
    ).is_psd
    spoiled = narrow @ narrow.T - np.eye(120, dtype=np.float32) / 100
    assert not check_mercer(spoiled, kernel="precomputed").is_psd


def test_an_asymmetric_kernel_fails_and_is_refused_for_training():
    def skewed(a, b):
        return a @ b.T + a[:, :1]

    found = check_mercer(dask.array.from_array(X), kernel=skewed, sample=30)
    assert (found.is_psd, found.is_symmetric, found.rows) == (False, False, 30)
    with pytest.raises(InputError, match="not symmetric"):
        check_sample(operator_for(Kernel("custom", function=skewed), X))
