"""KernelPCA against scikit-learn's, which holds the whole matrix."""

import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, get_task_stream
from scipy import sparse
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from kernelpipe import InputError, KernelPCA, gram_matrix
from kernelpipe.runtime import workers
from kernelpipe.runtime.cluster import local_cluster
from kernelpipe.solver import eigen

ROWS = np.random.default_rng(0).normal(size=(2150, 6)) * np.linspace(1.5, 0.5, 6) + 0.3
X, NEW = ROWS[:1100], ROWS[2100:]


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, BLAS's threads spend ARPACK's many small products waiting."""
    with threadpool_limits(1):
        yield


def assert_same(ours, fitted, new, theirs, rows=X, new_rows=NEW, error=1e-7):
    expected = theirs.fit_transform(rows)
    close = {"rtol": 0, "atol": error * np.abs(expected).max()}
    np.testing.assert_allclose(ours.fit_transform(fitted), expected, **close)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=error)
    np.testing.assert_allclose(ours.transform(new), theirs.transform(new_rows), **close)


def pair(count=5, **settings):
    return KernelPCA(count, **settings), decomposition.KernelPCA(count, random_state=0, **settings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, {"n_components": 2, "kernel": "precomputed"}])
def test_it_passes_every_check_that_scikit_learns_passes(settings):
    def failures(estimator):
        results = check_estimator(estimator, on_fail=None)
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    excused = failures(decomposition.KernelPCA(**settings))
    assert {k: v for k, v in failures(KernelPCA(**settings)).items() if k not in excused} == {}


@pytest.mark.parametrize("size", [60, 1100])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "cosine"])
def test_components_and_signs_are_scikit_learns(kernel, size):
    ours, theirs = pair(kernel=kernel)
    assert_same(ours, X[:size], NEW, theirs, X[:size])
    np.testing.assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-8)
    assert ours.gamma_ == theirs.gamma_


@pytest.mark.parametrize("size", [600, 2000])
def test_an_even_count_of_tiles_and_a_restarted_basis_change_nothing(size, monkeypatch):
    monkeypatch.setattr(eigen, "BASIS_BYTES", 0)
    ours, theirs = pair(9, kernel="rbf", gamma=2)
    assert_same(ours, ROWS[:size], NEW, theirs, ROWS[:size])
    assert ours.n_iter_ > eigen.FEWEST_BLOCKS


@pytest.mark.parametrize(
    ("kernel", "gamma", "shift"), [("rbf", 0.2, 0), ("rbf", 1e-6, 0), ("linear", 1, 1e4)]
)
def test_float32_rows_give_float32_components_even_where_centring_cancels(kernel, gamma, shift):
    narrow, new = (np.float32(rows + shift) for rows in (X, NEW))
    ours, theirs = pair(kernel=kernel, gamma=gamma)
    assert_same(ours, narrow, new, theirs, *(np.float64(r) - shift for r in (narrow, new)), 2e-5)
    assert ours.transform(new).dtype == ours.eigenvectors_.dtype == np.float32


def test_linear_components_are_the_same_far_from_the_origin():
    ours, theirs = pair()
    assert_same(ours, X + 1e9, NEW + 1e9, theirs, error=1e-6)


def test_a_cluster_of_rows_that_no_landmark_touches_is_found():
    rows = 100.0 * np.arange(3000)[:, None]
    missed = np.setdiff1d(np.arange(3000), eigen.random_landmarks(3000, eigen.SIDE, 0))
    rows[missed[:3]] = -100
    found = KernelPCA(1, kernel="rbf").fit(rows)
    assert found.eigenvalues_ == pytest.approx([3 - 2 * 3 / 3000])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_very_long_row_that_is_no_landmark_drowns_no_component(dtype):
    rows = X.astype(dtype)
    rows[np.setdiff1d(np.arange(1100), eigen.random_landmarks(1100, eigen.SIDE, 0))[0]] *= 100
    ours, theirs = pair(kernel="poly")
    theirs.fit(np.float64(rows))
    np.testing.assert_allclose(ours.fit(rows).eigenvalues_, theirs.eigenvalues_, rtol=1e-5)


def test_rows_that_are_all_far_apart_give_tied_components():
    assert KernelPCA(3, kernel="rbf", gamma=1e4).fit(X).eigenvalues_ == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("size", [40, 1100])
def test_components_beyond_the_rank_are_zero(size):
    ours = KernelPCA(9).fit(sparse.csr_array(X[:size]))
    assert ours.eigenvalues_[:6].all() and not ours.eigenvalues_[6:].any()
    assert not ours.transform(NEW)[:, 6:].any()
    assert KernelPCA(9, remove_zero_eig=True).fit_transform(X[:size]).shape == (size, 6)
    for kernel in ("linear", "rbf"):
        assert not KernelPCA(2, kernel=kernel).fit_transform(np.ones((size, 3))).any()


def test_given_values_and_functions_of_blocks_or_of_rows_agree(tmp_path):
    theirs, ours = pair(kernel="rbf", gamma=0.2)[1], KernelPCA(5, kernel="precomputed")
    assert_same(ours, rbf_kernel(X, X, 0.2), rbf_kernel(NEW, X, 0.2), theirs)
    square = gram_matrix(X, tmp_path / "square", gamma=0.2)
    assert_same(ours, square, gram_matrix(NEW, tmp_path / "new", Y=X, gamma=0.2), theirs)
    assert_same(KernelPCA(5, kernel=rbf_kernel, kernel_params={"gamma": 0.2}), X, NEW, theirs)
    ours, theirs = pair(kernel=lambda x, y: (np.dot(x, y) + 1) ** 2)
    assert_same(ours, X[:30, :3], NEW[:, :3], theirs, X[:30, :3], NEW[:, :3])


@pytest.mark.parametrize("memory_limit", ["auto", "100kB"])
@pytest.mark.parametrize("form", [dask.array.from_array, zarr.array])
def test_dask_and_zarr_arrays_agree_whether_or_not_they_fit(form, memory_limit):
    ours, theirs = pair(kernel="rbf")
    ours.set_params(memory_limit=memory_limit)
    assert_same(ours, form(X, chunks=(400, 6)), form(NEW, chunks=(30, 6)), theirs)


def test_workers_find_the_same_components(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e5)
    ours, theirs = pair(kernel="rbf")
    with local_cluster(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        with get_task_stream(client) as stream:
            assert_same(ours.set_params(scheduler=client), X, NEW, theirs)
        assert sum(task["key"][0].startswith("components") for task in stream.data) > ours.n_iter_


def test_no_square_array_is_made():
    rows = np.random.default_rng(0).random((7000, 2), np.float32)
    tracemalloc.start()
    KernelPCA(2, kernel="rbf", n_jobs=2).fit(rows).transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7000**2


def test_columns_are_named_and_the_rows_are_copied():
    frame = pd.DataFrame(X[:50].copy(), columns=list("abcdef"))
    ours = KernelPCA(2, kernel="rbf").set_output(transform="pandas")
    assert list(ours.fit_transform(frame).columns) == ["kernelpca0", "kernelpca1"]
    with pytest.raises(ValueError, match="feature names"):
        ours.transform(frame[list("badcef")])
    assert not np.shares_memory(ours.fit(X).X_fit_, X)


def test_stopping_short_is_not_silent():
    with pytest.warns(ConvergenceWarning, match="after 1 passes"):
        KernelPCA(2, kernel="rbf", max_iter=1).fit(X)


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"n_components": 0}, X, "n_components is 0"),
        ({"tol": -1}, X, "tol is -1"),
        ({}, np.ones((6000, 1)), "Give n_components"),
        ({"n_components": 10**6}, np.ones((10**6, 1)), "Lower n_components"),
        ({"kernel": "precomputed"}, np.triu(np.ones((9, 9))), "not symmetric"),
        ({"kernel": "precomputed"}, X, "square"),
        ({}, 1e-80 * X[:50], "Scale the columns"),
        ({"kernel": "sigmoid"}, X[:50], "not positive semidefinite"),
        ({"kernel": lambda x, y: x}, X, "returned shape"),
    ],
)
def test_bad_input_is_refused(settings, rows, message):
    with pytest.raises(InputError, match=message):
        KernelPCA(**settings).fit(rows)
