"""Fits against LIBSVM, and against a float64 audit that shares no code with the solver."""

import _thread
import os
import subprocess
import threading
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_circles, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from kernelpipe import KernelSVC
from kernelpipe.kernels.formulas import KERNELS
from reference import audit, kernel_matrix


def blobs(rows, features=6, classes=2, seed=0, noise=0.05):
    return make_classification(
        rows, features, n_informative=min(features, 5), n_redundant=0, n_classes=classes,
        n_clusters_per_class=2 if features > 3 else 1, flip_y=noise, random_state=seed,
    )  # fmt: skip


def proved(model, K, y, bounds):
    """The audited objective of a model, whose own claims must hold."""
    objective, gap = audit(model, K, y, np.broadcast_to(bounds, len(y)))
    assert model.converged_
    assert gap - 1e-9 <= model.kkt_gap_ <= model.tol
    assert model.objective_ == pytest.approx(objective, rel=1e-6)
    return objective


@pytest.mark.parametrize("seed", range(56))
def test_random_problems_reach_libsvms_optimum(seed):
    rng = np.random.default_rng(seed)
    name = KERNELS[seed % len(KERNELS)]
    classes, rows = rng.choice([2, 2, 3, 5]), rng.choice([40, 300, 900])
    X, y = blobs(rows, rng.choice([5, 20, 150]), classes, seed)
    X = X * (rng.random(X.shape) < rng.choice([0.3, 1]))
    X = (abs(X) if name in ("chi2", "tanimoto") else X).astype(rng.choice(["f4", "f8"]))
    weights = rng.uniform(0.2, 3, rows) if rng.random() < 0.5 else np.ones(rows)
    C, gamma = 10 ** rng.uniform(-1.5, 1.5), 10 ** rng.uniform(-1, 0.3) / X.shape[1]
    shared = {
        "C": C,
        "class_weight": [None, "balanced", {0: 3.0}][seed % 3],
        "decision_function_shape": "ovo",
    }
    landmarks = ["auto", 0, 30][rng.integers(3)]
    ours = KernelSVC(kernel=name, gamma=gamma, coef0=0.5, n_landmarks=landmarks, **shared)
    ours.fit(sparse.csr_array(X) if rng.random() < 0.5 else X, y, weights)

    K = kernel_matrix(name, X, X, gamma, 3, 0.5)
    theirs = SVC(kernel="precomputed", tol=1e-3, **shared).fit(K, y, weights)
    bounds = C * weights * theirs.class_weight_[y]
    objective = proved(ours, K, y, bounds)
    if name != "sigmoid":  # It is indefinite, so it has many stationary points.
        assert objective == pytest.approx(audit(theirs, K, y, bounds)[0], rel=1e-4)
        # With every vector at its bound, the intercept may lie anywhere in a range.
        assert np.ptp(ours.decision_function(X) - theirs.decision_function(K), axis=0).max() < 0.05


@pytest.mark.parametrize(
    ("name", "C"), [("rbf", 1), ("rbf", 1e4), ("poly", 1), ("linear", 30), ("precomputed", 1)]
)
def test_many_small_classes_reach_libsvms_optimum(name, C, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(14), [1, 400, 2, 90, *rng.integers(5, 40, 10)]))
    X, weights = rng.normal(size=(14, 4))[y] + rng.normal(size=(len(y), 4)), rng.random(len(y))
    K = kernel_matrix("rbf" if name == "precomputed" else name, X, X, 0.2, 3, 1.0)
    K += (name == "precomputed") * 2e-8 * rng.normal(size=K.shape)  # As float32 leaves it.
    ours = KernelSVC(kernel=name, C=C, gamma=0.2, coef0=1, checkpoint=tmp_path)
    theirs = audit(SVC(kernel="precomputed", C=C).fit(K, y, weights), K, y, C * weights)[0]
    for _ in ("fitted", "resumed"):
        ours.fit(K if name == "precomputed" else X, y, weights)
        assert proved(ours, K, y, C * weights) == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
    ("features", "settings"),
    [
        (8, {"C": 1, "gamma": 0.1}),  # Most vectors at their bound.
        (8, {"C": 30, "gamma": 0.5}),  # Most of them free.
        (2, {"C": 10, "gamma": 300}),  # Most entries negligible.
        (8, {"C": 10, "gamma": 0.3, "memory_limit": "2MB"}),  # Many more free than a block holds.
        (40, {"C": 1, "gamma": 2}),  # Nearly diagonal.
        (200, {"C": 3, "gamma": 0.004}),
        (8, {"C": 3, "gamma": 0.1, "n_landmarks": 100}),
    ],
)
def test_problems_beyond_one_block_reach_libsvms_optimum(features, settings):
    X, y = blobs(7000, features)
    X = X.astype(np.float32)
    K = rbf_kernel(X.astype(float), gamma=settings["gamma"])
    theirs = SVC(kernel="precomputed", C=settings["C"]).fit(K, y)
    objective = proved(KernelSVC(**settings).fit(X, y), K, y, settings["C"])
    assert objective == pytest.approx(
        audit(theirs, K, y, np.full(len(y), settings["C"]))[0], rel=1e-4
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_hot_rows_with_many_repeats_reach_libsvms_optimum_from_a_nystrom_guess(form):
    rng = np.random.default_rng(0)
    codes = (rng.random((12_000, 14)) < 0.4) * rng.integers(1, 3, (12_000, 14))
    X = np.eye(3, dtype=np.float32)[codes].reshape(len(codes), -1)
    y = (X @ rng.normal(size=42) + rng.normal(size=len(X)) > 0).astype(int)
    X[::5], weights = X[1::5], rng.uniform(0.5, 2, len(y))
    K = rbf_kernel(X.astype(float), gamma=0.01)
    ours = KernelSVC(gamma=0.01).fit(form(X), y, weights)
    theirs = SVC(kernel="precomputed").fit(K, y, weights)
    assert proved(ours, K, y, weights) == pytest.approx(audit(theirs, K, y, weights)[0], rel=1e-4)
    assert ours.n_landmarks_ > 0
    assert abs(ours.decision_function(X) - theirs.decision_function(K)).max() < 0.01


def test_many_classes_of_wide_sparse_rows_reach_libsvms_optimum():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1200)
    rates = rng.lognormal(size=(4, 3000)) / np.arange(2, 3002)
    X = sparse.csr_array(rng.poisson(rates[y]) * 0.3)
    K, bounds = kernel_matrix("rbf", X, X, 0.5), np.full(len(y), 4.0)
    theirs = audit(SVC(kernel="precomputed", C=4).fit(K, y), K, y, bounds)[0]
    assert proved(KernelSVC(C=4, gamma=0.5).fit(X, y), K, y, bounds) == pytest.approx(theirs, 1e-4)


@pytest.mark.parametrize(
    ("name", "scale", "cell"),
    [("chi2", 1, 1e-50), ("tanimoto", 1e-20, 0), ("rbf", 1, 3.4e38), ("laplacian", 1, 1e20)],
)
def test_values_beyond_float32s_reach_give_the_right_model(name, scale, cell):
    X, y = blobs(600)
    X = scale * X.clip(0)
    X[5, 3] = cell
    proved(KernelSVC(kernel=name, gamma=1).fit(X, y), kernel_matrix(name, X, X), y, 1)


def test_a_slightly_asymmetric_matrix_is_certified_as_it_is_given():
    X, y = blobs(800)
    K = kernel_matrix("rbf", X, X, 0.3) + np.random.default_rng(0).uniform(0, 3e-5, (800, 800))
    proved(KernelSVC(kernel="precomputed", C=10).fit(K, y), K, y, 10)


def test_a_huge_c_on_overlapping_classes_is_no_worse_than_libsvm():
    X, y = blobs(150, 2, noise=0.3)
    K, bounds = kernel_matrix("rbf", X, X, 0.5), np.full(150, 1e5)
    ours = proved(KernelSVC(C=1e5, gamma=0.5).fit(X, y), K, y, bounds)
    theirs = SVC(C=1e5, gamma=0.5).fit(X, y)
    beta = theirs.dual_coef_[0]
    best = beta @ K[np.ix_(theirs.support_, theirs.support_)] @ beta / 2 - abs(beta).sum()
    assert ours <= best + 1e-4 * abs(best)


@pytest.mark.parametrize("tol", [1e-1, 1e-6, 1e-9])
def test_any_tolerance_is_met(tol):
    X, y = blobs(2500)
    model = KernelSVC(C=5, gamma=0.2, tol=tol).fit(X.astype("f4"), y)
    proved(model, kernel_matrix("rbf", X.astype("f4"), X.astype("f4"), 0.2), y, 5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("gamma", ["scale", "auto"])
@pytest.mark.parametrize("y", [[0, 1, 0, 1], [0, 0, 1, 1], [0, 1, 1, 0]])
def test_unscaled_rows_under_a_cubic_kernel_end_at_the_optimum_or_point_to_scaling(gamma, y):
    X, y = np.array([[200_001, 1], [200_002, 2], [199_950, 1.5], [200_040, 3]]), np.array(y)
    model = KernelSVC(kernel="poly", gamma=gamma).fit(X, y)
    if model.converged_:
        proved(model, kernel_matrix("poly", X, X, model.gamma_), y, 1)
    else:
        assert "Scale the columns" in model.cause_ and model.kkt_gap_ > model.tol
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("landmarks", [20, 10_000])
def test_repeated_rows_and_spare_landmarks_change_nothing(landmarks):
    X, y = blobs(300)
    X[20:] = X[0]
    K = kernel_matrix("rbf", X, X, 0.3)
    cold = proved(KernelSVC(gamma=0.3, n_landmarks=0).fit(X, y), K, y, 1)
    warm = KernelSVC(gamma=0.3, n_landmarks=landmarks).fit(X, y)
    assert proved(warm, K, y, 1) == pytest.approx(cold, rel=1e-4)
    assert warm.n_landmarks_ == min(landmarks, 300)


@pytest.mark.parametrize("offset", [1e4, 1e9])
def test_rows_far_from_the_origin_give_the_same_model(offset):
    X, y = blobs(600)
    X[::2] += offset
    proved(KernelSVC(gamma=0.3).fit(X, y), kernel_matrix("rbf", X, X, 0.3), y, 1)


def test_a_function_and_a_matrix_give_the_built_in_kernels_model():
    X, y = blobs(500, classes=3)
    X = (X * 10).astype(np.int8)
    K = kernel_matrix("rbf", X, X, 0.002)

    def function(A, B):
        assert A.dtype == B.dtype == np.float64
        return rbf_kernel(A, B, gamma=0.002)

    built_in = KernelSVC(gamma=0.002).fit(X, y)
    for kernel, rows in ((function, X), ("precomputed", K)):
        model = KernelSVC(kernel=kernel).fit(rows, y)
        assert proved(model, K, y, 1) == pytest.approx(built_in.objective_, rel=1e-4)
        assert (
            abs(model.decision_function(rows[:50]) - built_in.decision_function(X[:50])).max()
            < 0.01
        )


def test_rows_of_no_weight_are_left_out():
    X, y = blobs(400, classes=3)
    weights = np.where((y == 2) | (np.arange(400) % 3 == 0), 0.0, 1.0)
    model = KernelSVC(gamma=0.2).fit(X, y, weights)
    without = SVC(gamma=0.2).fit(X[weights > 0], y[weights > 0])
    assert model.converged_ and weights[model.support_].all()
    assert (model.predict(X) == without.predict(X)).mean() > 0.995


def test_max_time_returns_a_feasible_model_marked_unconverged():
    X, y = blobs(3000, noise=0.3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = KernelSVC(C=1e6, gamma=0.05, max_time=0.05).fit(X, y)
    assert not model.converged_ and model.kkt_gap_ > model.tol
    assert abs(model.dual_coef_.sum()) < 1e-3 and len(model.predict(X)) == 3000


def test_a_fit_with_no_time_at_all_still_predicts():
    X, y = blobs(300, classes=3)
    with pytest.warns(ConvergenceWarning):
        model = KernelSVC(max_time=1e-9).fit(sparse.csr_array(X), y)
    assert len(model.support_) == 0 and len(set(model.predict(sparse.csr_array(X)))) == 1


def test_ctrl_c_ends_a_fit_and_leaves_the_threads_free():
    X, y = blobs(30_000, classes=3, noise=0.5)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        KernelSVC(C=1e7, gamma=0.05).fit(X, y)
    assert KernelSVC().fit(X[:300], y[:300]).converged_


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_is_safe_at_any_moment_among_many_short_compiled_calls(n_jobs):
    X, y = np.random.default_rng(0).random((6000, 10)), np.arange(6000) % 300
    KernelSVC().fit(X[:900], y[:900] % 30)
    for delay in np.linspace(0.1, 0.2, 25):
        with pytest.raises(KeyboardInterrupt):
            sender = subprocess.Popen(["sh", "-c", f"sleep {delay:.4f}; kill -INT {os.getpid()}"])
            for _ in range(100):  # However quick the machine, the signal finds a fit under way.
                KernelSVC(n_jobs=n_jobs).fit(X, y)
        sender.wait()


def test_a_fit_stays_within_its_memory_limit():
    X, y = blobs(20_000, noise=0.2)
    model = KernelSVC(C=10, n_landmarks=200, memory_limit="8MB")
    model.fit(X[:300], y[:300])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_ and peak < 8e6 + 400 * len(X)


@pytest.mark.parametrize("classes", [2, 4])
def test_without_refinement_the_model_is_nystroms(classes):
    X, y = (
        make_circles(4000, noise=0.1, factor=0.5, random_state=0)
        if classes == 2
        else blobs(4000, classes=4)
    )
    model = KernelSVC(refine=False).fit(X[:3000], y[:3000])
    assert model.kkt_gap_ is None and not model.converged_
    assert len(model.support_) <= model.n_landmarks_ < 500
    assert (
        model.score(X[3000:], y[3000:])
        > SVC().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) - 0.02
    )


def test_a_block_whose_columns_are_all_kept_needs_no_new_entry():
    X = np.random.default_rng(0).normal(size=(2000, 3000)).astype(np.float32)
    assert KernelSVC(n_jobs=1).fit(X, X[:, 0] > 0).converged_
