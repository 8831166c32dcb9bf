"""Asymmetric matrices and badly scaled columns: a useful model, or a refusal with the cause."""

import numpy as np
import pytest
import zarr
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.svm import SVR

from kernelpipe import InputError, KernelPCA, KernelSVC, KernelSVR, gram_matrix
from reference import audit_regression, kernel_matrix


def points(rows, features=4, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, features))


@pytest.mark.parametrize("kind", [KernelSVC, KernelPCA])
@pytest.mark.parametrize(
    ("rows", "halved"), [(129, np.s_[105]), (700, np.s_[699, 3]), (700, np.s_[300, 301])]
)
def test_any_asymmetric_entry_is_refused(kind, rows, halved):
    X = points(rows)
    K = kernel_matrix("rbf", X, X, 0.1)
    K[halved] /= 2
    with pytest.raises(InputError, match=f"not symmetric: rows .*{np.ravel(halved)[0]}"):
        kind(kernel="precomputed").fit(K, X[:, 0] > 0)


def test_a_huge_row_hides_no_asymmetry():
    X = points(300)
    X[280] *= 1e3
    K = X @ X.T
    K[105, :200] /= 2
    with pytest.raises(InputError, match="not symmetric"):
        KernelSVC(kernel="precomputed").fit(K, X[:, 0] > 0)


def test_an_asymmetric_store_is_refused(tmp_path):
    X = points(500)
    store = gram_matrix(X, tmp_path / "gram", gamma=0.1, tile=128)
    zarr.open_array(tmp_path / "gram")[499, 3] = 2
    with pytest.raises(InputError, match="not symmetric: rows 3 and 499"):
        KernelSVC(kernel="precomputed").fit(store, X[:, 0] > 0)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("kind", [KernelSVC, KernelSVR])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_nystrom_model_that_unscaled_columns_spoil_is_refused(kernel, kind, layout):
    X = points(1000)
    y = X[:, 0] > 0 if kind is KernelSVC else X[:, 0]
    model = kind(kernel=kernel, refine=False)
    with pytest.raises(InputError, match=r"not scaled.*StandardScaler"):
        model.fit(layout(X * [1, 1, 1e2, 1e4]), y)
    assert model.fit(layout(X), y).score(layout(X), y) > 0.6


def test_unscaled_columns_pass_where_scaling_would_not_help():
    X, y = load_digits(return_X_y=True)
    assert KernelSVC(kernel="linear", refine=False).fit(X, y).score(X, y) > 0.95
    KernelSVC(kernel="linear", refine=False).fit(points(1000) * [1, 1, 1e2, 1e4], y[:1000] > 4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("centre", "spread"), [(0, 1e6), (1e6, 1e5), (1e6, 1)])
def test_tiny_targets_under_a_huge_kernel_are_fitted_as_well_as_by_libsvm(centre, spread, seed):
    X, y = centre + spread * points(100, 20, seed), 1.8e-4 * points(100, 1, seed + 9)[:, 0]
    settings = {"kernel": "linear", "epsilon": 1e-5}
    ours, theirs = KernelSVR(**settings).fit(X, y), SVR(max_iter=10**5, **settings).fit(X, y)
    assert ours.score(X, y) >= max(theirs.score(X, y), -0.05)
    assert ours.converged_ and audit_regression(ours, X @ X.T, y, np.ones(100))[1] <= ours.tol


def test_the_command_refuses_unscaled_columns_and_takes_scaled_ones(command):
    X = points(400)
    table = np.column_stack([X * [1, 1, 1, 2e3], X[:, 0] > 0])
    np.savetxt("t.csv", table, "%g", ",", header="a,b,c,d,y", comments="")
    line = "train t.csv --target y --kernel linear --no-refine --out model"
    assert command(f"{line} --scale none").status != 0
    assert command(line).status == 0
