"""Regression and novelty detection, against LIBSVM and a float64 audit."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVR, OneClassSVM

from kernelpipe import InputError, KernelOneClassSVM, KernelSVR, gram_matrix, load_model
from kernelpipe.kernels.formulas import KERNELS
from reference import audit_one_class, audit_regression, dense, kernel_matrix


def hills(rows, features=6, seed=0, noise=0.5):
    X, y = make_friedman1(rows, max(features, 5), noise=noise, random_state=seed)
    return X[:, :features] * 3 - 1, y / 4


def audited(model, K, y, weights):
    if isinstance(model, KernelSVR | SVR):
        return audit_regression(model, K, y, model.C * weights)
    return audit_one_class(model, K, weights)


def assert_same_optimum(ours, K, y, weights=None, is_convex=True):
    weights = np.ones(len(K)) if weights is None else weights
    objective, gap = audited(ours, K, y, weights)
    assert ours.converged_ and gap - 1e-9 <= ours.kkt_gap_ <= ours.tol
    assert ours.objective_ == pytest.approx(objective, rel=1e-5, abs=1e-9)
    theirs = SVR(C=ours.C, epsilon=ours.epsilon) if hasattr(ours, "C") else OneClassSVM(nu=ours.nu)
    theirs.set_params(kernel="precomputed").fit(K, y, weights)
    if is_convex:
        assert objective == pytest.approx(audited(theirs, K, y, weights)[0], rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("task", ["regression", "novelty"])
@pytest.mark.parametrize("seed", range(21))
def test_random_problems_reach_libsvms_optimum(task, seed):
    rng = np.random.default_rng(seed)
    name, rows = KERNELS[seed % len(KERNELS)], rng.choice([30, 300, 700])
    X, y = hills(rows, rng.choice([3, 20, 150]), seed)
    X = X * (rng.random(X.shape) < rng.choice([0.5, 1]))
    X = (abs(X) if name in ("chi2", "tanimoto") else X).astype(rng.choice(["f4", "f8"]))
    X[-8:], y[-4:] = X[0], y[0]  # Repeated rows, with the same target and with others.
    weights = rng.uniform(0.2, 3, rows) if rng.random() < 0.5 else None
    gamma, landmarks = 10 ** rng.uniform(-1, 0.3) / X.shape[1], ["auto", 0, 30][seed % 3]
    ours = KernelOneClassSVM(nu=rng.choice([0.02, 0.3, 0.9]))
    if task == "regression":
        ours = KernelSVR(C=10 ** rng.uniform(-1.5, 1), epsilon=rng.choice([0, 0.1, 0.8]))
    ours.set_params(kernel=name, gamma=gamma, coef0=0.5, n_landmarks=landmarks)
    ours.fit(sparse.csr_array(X) if rng.random() < 0.5 else X, y, weights)
    K = kernel_matrix(name, X, X, gamma, 3, 0.5)
    assert_same_optimum(ours, K, y, weights, is_convex=name != "sigmoid")
    scores = ours.predict(X) if task == "regression" else ours.decision_function(X)
    expected = K[:, ours.support_] @ dense(ours.dual_coef_)[0] + ours.intercept_
    assert scores == pytest.approx(expected, abs=ours.tol)


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (KernelSVR(C=1, gamma=0.1, n_landmarks=100), 6),  # Most vectors at their bound.
        (KernelSVR(C=3, gamma=1, memory_limit="2MB"), 6),  # More free than a block holds.
        (KernelSVR(C=1, gamma=300), 2),  # Most entries negligible.
        (KernelSVR(C=1, gamma=2), 40),  # Nearly diagonal.
        (KernelOneClassSVM(gamma=0.1, n_landmarks=100), 6),
        (KernelOneClassSVM(gamma=300, nu=0.1), 2),
        (KernelOneClassSVM(gamma=2), 40),
    ],
)
def test_problems_beyond_one_block_reach_libsvms_optimum(model, features):
    X, y = hills(4200, features)
    assert_same_optimum(model.fit(X, y), kernel_matrix("rbf", X, X, model.gamma), y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("ours", "theirs"), [(KernelSVR, SVR), (KernelOneClassSVM, OneClassSVM)])
def test_attributes_and_signs_are_scikit_learns_also_once_stored(ours, theirs, kernel, tmp_path):
    X, y = hills(200)
    ours(kernel=kernel, tol=1e-8).fit(X, y).save(tmp_path / "model")
    loaded, expected = load_model(tmp_path / "model"), theirs(kernel=kernel, tol=1e-8).fit(X, y)
    assert type(loaded) is ours and np.array_equal(loaded.support_, expected.support_)
    for name in ("n_support_", "support_vectors_", "dual_coef_", "intercept_", "offset_", "coef_"):
        assert hasattr(loaded, name) == hasattr(expected, name)
        if hasattr(expected, name):
            assert getattr(loaded, name) == pytest.approx(getattr(expected, name), abs=1e-3)
    for name in ("predict", "decision_function", "score_samples"):
        if hasattr(expected, name):
            found, wanted = (getattr(each, name)(X + 0.1) for each in (loaded, expected))
            assert found == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("kind", [KernelSVR, KernelOneClassSVM])
def test_streamed_rows_stored_entries_and_earlier_fits_give_the_same_optimum(kind, tmp_path):
    X, y = hills(2500, 60)
    K, weights = kernel_matrix("rbf", X, X, 0.02), np.linspace(0.5, 2, len(y))
    streamed = kind(gamma=0.02, memory_limit="1MB").fit(da.from_array(X, 500), y, weights)
    assert_same_optimum(streamed, K, y, weights)
    store = gram_matrix(X, tmp_path / "gram", gamma=0.02)
    assert_same_optimum(kind(kernel="precomputed").fit(store, y, weights), K, y, weights)
    for rows in (slice(None, 50, -1), slice(None)):  # Rows are removed and turned, then added.
        streamed.set_params(warm_start=True, memory_limit="auto").fit(X[rows], y[rows])
        assert_same_optimum(streamed, K[rows, rows], y[rows])
    kept = kind(gamma=0.02, checkpoint=tmp_path / "kept").fit(X, y).fit(X, y)
    assert kept.resumed_ and kept.kernel_entries_ < 10 * len(y)
    assert_same_optimum(kept, K, y)


def test_the_nystrom_models_come_near_the_exact_ones():
    (X, y), (new, truth) = hills(4000), hills(2000, seed=1)
    exact, rough = (KernelSVR(C=4, refine=refine).fit(X, y) for refine in (True, False))
    assert rough.kkt_gap_ is None and rough.score(new, truth) > exact.score(new, truth) - 0.02
    exact, rough = (KernelOneClassSVM(nu=0.1, refine=refine).fit(X) for refine in (True, False))
    assert np.mean(rough.predict(X) == -1) == pytest.approx(0.1, abs=0.005)
    assert np.mean(rough.predict(new) == exact.predict(new)) > 0.95


def test_a_target_in_large_units_reaches_the_scaled_optimum():
    X, y = hills(3000)
    small = KernelSVR(C=1, epsilon=0.1).fit(X, y)
    large = KernelSVR(C=1e5, epsilon=1e4).fit(X, y * 1e5)
    assert large.converged_ and large.objective_ == pytest.approx(small.objective_ * 1e10, rel=1e-5)


def test_small_scores_are_solved_as_closely_as_large_ones():
    X, y = hills(2500, 2)
    usual, tiny = (KernelSVR(C=s, epsilon=s / 10, gamma=200).fit(X, y * s) for s in (1, 1e-7))
    assert tiny.predict(X) * 1e7 == pytest.approx(usual.predict(X), abs=0.01)
    for settings in ({"nu": 1e-4}, {"nu": 0.01, "gamma": 1e4}):
        best = OneClassSVM(tol=1e-9, **settings).fit(X)
        K = kernel_matrix("rbf", X, X, best._gamma)
        found = KernelOneClassSVM(**settings).fit(X).objective_
        assert found == pytest.approx(audit_one_class(best, K, np.ones(len(X)))[0], rel=1e-4)


def test_an_outlier_or_a_time_limit_does_not_pass_small_targets_as_solved():
    X, y = hills(400)
    y, weights = np.append(y[1:] * 1e-3, 10), np.append(np.ones(399), 1e-6)
    model = KernelSVR(C=1e-3, epsilon=1e-4)
    best = SVR(C=1e-3, epsilon=1e-4, tol=1e-9).fit(X, y, weights)
    wanted = audited(best, kernel_matrix("rbf", X, X, best._gamma), y, weights)[0]
    assert model.fit(X, y, weights).objective_ == pytest.approx(wanted, rel=1e-4)
    with pytest.warns(ConvergenceWarning):
        assert not model.set_params(max_time=1e-9).fit(X[:-1], y[:-1] / 10).converged_


@pytest.mark.parametrize("seed", range(3))
def test_a_warm_start_into_a_wider_tube_leaves_no_stray_coefficient(seed):
    X, y = hills(300, seed=seed)
    model = KernelSVR(C=10, warm_start=True).fit(X, y).set_params(epsilon=5).fit(X, y)
    assert not len(model.support_)
    assert model.intercept_ == pytest.approx(SVR(epsilon=5).fit(X, y).intercept_)


def test_a_shift_of_the_target_moves_only_the_intercept():
    X, y = hills(500)
    near, far = (KernelSVR(C=4).fit(X, y + shift) for shift in (0, 1.7e9))
    assert far.converged_ and far.predict(X) - 1.7e9 == pytest.approx(near.predict(X), abs=5e-3)


def test_a_tube_that_holds_every_row_gives_a_constant(tmp_path):
    X, y = hills(50)
    KernelSVR(epsilon=100).fit(X, y).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.converged_ and not len(model.support_)
    assert model.predict(X) == pytest.approx(SVR(epsilon=100).fit(X, y).predict(X))


def test_one_class_coefficients_keep_their_sum_at_the_edges():
    X = hills(3000)[0]
    assert np.all(KernelOneClassSVM(nu=1).fit(X).dual_coef_ == 1)
    with pytest.warns(ConvergenceWarning):
        hurried = KernelOneClassSVM(nu=0.2, max_time=1e-9).fit(X)
    assert hurried.dual_coef_.sum() == pytest.approx(600) and not hurried.converged_


@pytest.mark.parametrize(
    ("model", "target", "named"),
    [
        (KernelSVR(epsilon=-1), 0, "epsilon"),
        (KernelSVR(), 1e200, "Row 3"),
        (KernelOneClassSVM(nu=0), 0, "nu"),
        (KernelOneClassSVM(nu=1.5), 0, "nu"),
    ],
)
def test_bad_input_is_named(model, target, named):
    X, y = hills(20)
    y[3] = target
    with pytest.raises(InputError, match=named):
        model.fit(X, y)
