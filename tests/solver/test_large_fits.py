"""The route of large fits, on small ones: Newton's method, candidates, and products in slices."""

import itertools
import math

import dask.array
import numpy as np
import pytest
from distributed import Client
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR, OneClassSVM

from benchmarks.generated import mixture, surface
from kernelpipe import InputError, KernelOneClassSVM, KernelSVC, KernelSVR, load_model
from kernelpipe.kernels import shards
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.model.fit import approximating, checkpoints, pairs, scaling
from kernelpipe.runtime import arrays, placing, workers
from kernelpipe.runtime.cluster import local_cluster
from kernelpipe.solver import descent, slices, solve
from reference import audit, kernel_matrix

X, y = mixture(3000, 0)
X = X.astype(np.float32)


@pytest.fixture(autouse=True)
def small_counts_as_large(monkeypatch):
    monkeypatch.setattr(approximating, "NEWTON_ROWS", 500)
    monkeypatch.setattr(slices, "SHORT_PRODUCT", 1e4)
    monkeypatch.setattr(slices, "SHORTEST_SLICE", 1e3)
    monkeypatch.setattr(slices, "SLICE", 2e5)


def proved_gap(model):
    return audit(model, kernel_matrix("rbf", X, X, model.gamma_), y, np.ones(len(y)))[1]


def rows_of(kind, random):
    dense = random.normal(size=(2100, 9))
    return {
        "dense": dense,
        "far apart": 12 * dense[:, :2],
        "heavy tails": np.exp(dense),
        "wide": random.normal(size=(2100, 150)) / 4 + 1,
        "binary": 1.0 * (random.random((2100, 40)) < 0.2),
        "sparse": sparse.random_array((2100, 3000), density=0.004, format="csr", rng=random),
    }[kind]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "poly", "custom"])
@pytest.mark.parametrize("kind", ["dense", "far apart", "heavy tails", "wide", "binary", "sparse"])
def test_both_halves_of_a_two_way_product_are_within_their_bounds(kind, name, dtype):
    random = np.random.default_rng(0)
    data, formula = rows_of(kind, random), "rbf" if name == "custom" else name
    kernel = Kernel(name, 0.1, 3, 1.0)
    if name == "custom":
        dtype, kernel = float, Kernel(name, function=lambda A, B: kernel_matrix("rbf", A, B, 0.1))
    operator = operator_for(kernel, data)
    order = operator.neighbour_order(np.arange(2100))
    order = np.arange(2100) if order is None else order
    rows, columns = order[::7], order[100:300]
    across, down = random.normal(size=200), random.normal(size=300) * (np.arange(300) > 70)
    found = operator.two_way_product(rows, columns, across, down, np.dtype(dtype), 1e-6)
    K = kernel_matrix(formula, data[rows], data[columns], 0.1, degree=3, coef0=1.0)
    for (values, errors), expected in zip(found, (K @ across, down @ K), strict=True):
        assert np.all(abs(values - expected) <= errors + 1e-12 * abs(K).sum(axis=1).max())
        assert np.median(errors) < 0.02 * max(1, abs(K).max())


@pytest.mark.parametrize("is_streamed", [False, True])
def test_two_classes_reach_libsvms_optimum_in_few_rounds(is_streamed, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    if is_streamed:
        monkeypatch.setattr(placing, "ROWS_SHARE", 0)
        monkeypatch.setattr(arrays, "room", lambda *_: 0)
    model = KernelSVC(n_landmarks=300).fit(dask.array.from_array(X, (1000, -1)), y)
    assert proved_gap(model) <= model.kkt_gap_ <= 1e-3 and 2 <= model.rounds_ <= 6
    np.testing.assert_allclose(
        model.decision_function(X), SVC().fit(X, y).decision_function(X), atol=5e-3
    )


@pytest.mark.parametrize("task", ["regression", "novelty", "classes"])
def test_every_task_starts_from_newtons_model_and_can_keep_it(task):
    rows, targets = surface(2000, 0) if task == "regression" else (X, np.arange(3000) % 3 * y)
    ours, theirs, settings = {
        "regression": (KernelSVR, SVR, {}),
        "novelty": (KernelOneClassSVM, OneClassSVM, {"nu": 0.3}),
        "classes": (KernelSVC, SVC, {"class_weight": "balanced"}),
    }[task]
    expected = theirs(tol=1e-4, **settings).fit(rows, targets).predict(rows)
    for refine, allowed in ((True, 0.004), (False, 0.2)):
        found = ours(n_landmarks=400, refine=refine, **settings).fit(rows, targets).predict(rows)
        errors = abs(found - expected) if task == "regression" else found != expected
        assert errors.mean() < allowed


def test_with_every_row_as_a_landmark_the_nystrom_model_is_the_svm():
    model = KernelSVC(n_landmarks=np.arange(800), refine=False).fit(X[:800], y[:800])
    exact = SVC().fit(X[:800], y[:800])
    # The hinge is rounded over a band of 0.03, which moves scores by about as much.
    assert abs(model.decision_function(X) - exact.decision_function(X)).mean() < 0.05


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"class_weight": {0: 0, 1: 0, 2: 1, 3: 1}},
        {"kernel": "sigmoid", "coef0": -3, "gamma": 1e-4},
        {"C": np.inf, "gamma": 0.5, "n_landmarks": 1200},
    ],
)
def test_newtons_method_takes_empty_pairs_indefinite_kernels_and_a_hard_margin(settings, refine):
    labels = y[:1200] + 2 * (X[:1200, 0] > 0) * ("class_weight" in settings)
    model = KernelSVC(**{"n_landmarks": 200, "refine": refine} | settings).fit(X[:1200], labels)
    assert np.isfinite(model.decision_function(X)).all() and model.converged_ == refine
    assert "C" not in settings or model.score(X[:1200], labels) > 0.9


def test_a_tube_that_holds_every_row_leaves_no_candidates():
    def kernel(A, B):
        return kernel_matrix("rbf", A, B, 0.1)

    model = KernelSVR(kernel=kernel, n_landmarks=100, epsilon=1).fit(X[:800], X[:800, 0] / 100)
    assert model.converged_ and not len(model.support_)


def test_a_users_landmarks_are_the_models_vectors_and_are_saved(tmp_path):
    KernelSVC(n_landmarks=[700, 3, 41], refine=False).fit(X, y).save(tmp_path)
    model = load_model(tmp_path)
    assert sorted(model.support_) == [3, 41, 700] and model.n_landmarks == [700, 3, 41]


@pytest.mark.parametrize("given", [[3000], [-1, 2], [0.5], [], y == 1, [[1]]])
def test_landmarks_that_are_not_rows_are_refused(given):
    with pytest.raises(InputError, match="n_landmarks"):
        KernelSVC(n_landmarks=given).fit(X, y)


@pytest.mark.parametrize("share", [0.1, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95])
def test_a_fit_stopped_at_any_point_predicts_well_and_resumes(tmp_path, monkeypatch, share):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SHARE", math.inf)
    monkeypatch.setattr(solve, "GRACE_SECONDS", -1)
    whole, model = (KernelSVC(n_landmarks=300, n_jobs=1, checkpoint=at) for at in (None, tmp_path))
    with monkeypatch.context() as patch:
        looks, allowed = itertools.count(), math.inf
        patch.setattr(pairs.Stop, "__call__", lambda _: next(looks) >= allowed)
        whole.fit(X, y)
        looks, allowed = itertools.count(), share * next(looks)
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model.fit(X, y)
    assert model.kkt_gap_ is None or proved_gap(model) <= model.kkt_gap_
    assert not model.converged_ and model.score(X, y) > whole.score(X, y) - 0.1
    model.save(tmp_path / "stopped")
    spent = model.kernel_entries_
    assert proved_gap(model.fit(X, y)) <= model.kkt_gap_ <= 1e-3
    # Only a fit that stopped within the Nyström step begins again.
    assert model.resumed_ == (share > 0.2)
    assert spent * model.resumed_ + model.kernel_entries_ < 1.2 * whole.kernel_entries_


def test_a_crash_within_a_working_set_resumes_from_its_coefficients(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SHARE", math.inf)
    monkeypatch.setattr(descent, "REPORT_SECONDS", -1)
    monkeypatch.setattr(descent, "SMALL_BLOCK", 200)
    model, blocks = KernelSVC(n_landmarks=0, n_jobs=1, checkpoint=tmp_path), itertools.count()
    solve_block = descent.Descent._solve_block

    def crashing(*arguments):
        if next(blocks) == 12:
            raise MemoryError
        solve_block(*arguments)

    monkeypatch.setattr(descent.Descent, "_solve_block", crashing)
    with pytest.raises(MemoryError):
        model.fit(X, y)
    (saved,) = map(np.load, tmp_path.rglob("pair-0.npz"))
    assert saved["stale"].all() and saved["step"].any() and abs(saved["beta"].sum()) < 1e-9
    assert model.fit(X, y).resumed_ and proved_gap(model) <= model.kkt_gap_ <= 1e-3


def test_a_checkpoint_with_merged_duplicates_is_only_a_start_for_streamed_rows(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    rows, labels = np.tile(X, (2, 1)), np.tile(y, 2)
    model = KernelSVC(n_landmarks=0, checkpoint=tmp_path)
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning):
        patch.setattr(pairs.Stop, "__call__", lambda _: any(tmp_path.rglob("pair-0.npz")))
        model.fit(rows, labels)
    monkeypatch.setattr(placing, "ROWS_SHARE", 0)
    monkeypatch.setattr(arrays, "room", lambda *_: 0)
    model.fit(dask.array.from_array(rows), labels)
    assert model.resumed_ and abs(model.dual_coef_).max() <= 1
    assert model.objective_ == pytest.approx(KernelSVC().fit(rows, labels).objective_, rel=1e-5)


def test_a_long_product_says_how_long_it_has_left(capsys):
    KernelSVC(n_landmarks=300, verbose=True).fit(X, y)
    assert "left in this kernel product" in capsys.readouterr().err


@pytest.mark.slow
def test_workers_share_newtons_sums_and_the_two_way_products(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e5)
    monkeypatch.setattr(scaling, "WORTH_SENDING", 1e5)
    with local_cluster(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        model = KernelSVC(n_landmarks=300, scheduler=client).fit(X, y)
    assert proved_gap(model) <= model.kkt_gap_ <= 1e-3 and 0 < model.serial_share_ <= 1
