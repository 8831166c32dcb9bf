"""KernelSVC in the places where SVC is used."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM
from sklearn.utils.estimator_checks import check_estimator

from kernelpipe import InputError, KernelOneClassSVM, KernelSVC, KernelSVR, load_model
from reference import dense, kernel_matrix


def blobs(rows=300, classes=2):
    return make_classification(rows, 6, n_informative=4, n_classes=classes, random_state=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(KernelSVC, SVC), (KernelSVR, SVR), (KernelOneClassSVM, OneClassSVM)]
)
def test_it_passes_every_check_that_its_counterpart_passes(ours, theirs, kernel):
    def failures(estimator):
        results = check_estimator(estimator, on_fail=None)
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    excused = failures(theirs(kernel=kernel))
    assert {k: v for k, v in failures(ours(kernel=kernel)).items() if k not in excused} == {}


@pytest.mark.parametrize("rows", [2, 2400])
def test_scores_far_below_rounding_keep_their_sign(rows):
    X, y = 30.0 * np.arange(rows)[:, None], np.arange(rows) % 2
    model = KernelSVC(gamma=1, C=0.5).fit(X, y)
    assert model.intercept_ == 0 and np.array_equal(model.predict(X + 12), y)


@pytest.mark.parametrize(
    "names", [["pear", "apple"], [True, False], [7, 3], ["d", "b", "c", "a"], [2.0, -1.0, 0.0]]
)
def test_labels_layout_and_signs_are_svcs(names):
    X, codes = blobs(classes=len(names))
    codes[0] = 0
    y = np.array(names)[codes]
    ours, theirs = (kind(tol=1e-8, C=2).fit(X, y) for kind in (KernelSVC, SVC))
    for name in ("classes_", "support_", "n_support_", "support_vectors_"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name))
    assert ours.dual_coef_ == pytest.approx(theirs.dual_coef_, abs=1e-3)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-5)
    for settings in (
        {},
        {"break_ties": True},
        {"break_ties": False, "decision_function_shape": "ovo"},
    ):
        ours.set_params(**settings), theirs.set_params(**settings)
        assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-5)
        assert np.array_equal(ours.predict(X), theirs.predict(X))
    assert ours.predict(X).dtype == y.dtype


def test_scores_are_the_float64_ones_in_any_batch_and_signs_are_never_guessed():
    X, y = blobs(3000)
    X = X.astype(np.float32)
    model = KernelSVC(C=300, gamma=0.1).fit(X, y)

    def exact(rows):
        return (
            kernel_matrix("rbf", rows, model.support_vectors_, 0.1) @ model.dual_coef_[0]
            + model.intercept_
        )

    # Halving the way between rows of opposite sign ends on the boundary.
    low, high = (X[sign * exact(X) > 0][:600].astype(float) for sign in (-1, 1))
    for _ in range(24):
        middle = (low + high) / 2
        above = (exact(middle) > 0)[:, None]
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    for rows in (X, np.vstack([low, high]), np.vstack([X, low]), low[:1]):
        scores, truth = model.decision_function(rows), exact(rows)
        sure = abs(truth) > 1e-9
        assert abs(scores - truth).max() <= model.tol
        assert np.array_equal((scores > 0)[sure], (truth > 0)[sure])
        assert np.array_equal(model.predict(rows)[sure], (truth > 0)[sure])


def test_it_works_in_a_pipeline_a_search_and_a_pickle():
    X, y = blobs(classes=3)
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler(), kind()), {f"{kind.__name__.lower()}__C": [0.01, 10]}
        ).fit(X, y)
        for kind in (KernelSVC, SVC)
    ]
    assert searches[0].best_score_ == pytest.approx(searches[1].best_score_, abs=0.005)
    assert np.array_equal(
        pickle.loads(pickle.dumps(searches[0])).predict(X), searches[0].predict(X)
    )


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_matrix, lambda X: pd.DataFrame(X, columns=list("abcdef"))]
)
@pytest.mark.parametrize("settings", [{"class_weight": {1: 2.0}}, {"refine": False}])
def test_a_saved_model_comes_back_whole(tmp_path, form, settings):
    X, y = blobs(classes=3)
    model = KernelSVC(kernel="poly", coef0=1, **settings).fit(form(X), y)
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.decision_function(form(X)), model.decision_function(form(X)))
    assert np.array_equal(dense(loaded.dual_coef_), dense(model.dual_coef_))
    assert (loaded.kkt_gap_, loaded.history_) == (model.kkt_gap_, model.history_)


def test_another_model_is_replaced_only_on_request(tmp_path):
    X, y = blobs()
    for _ in range(2):
        KernelSVC().fit(X, y).save(tmp_path / "model")
    other = KernelSVC(C=9).fit(X, y)
    with pytest.raises(InputError, match="overwrite"):
        other.save(tmp_path / "model")
    assert load_model(tmp_path / "model").C == 1
    other.save(tmp_path / "model", overwrite=True)
    assert load_model(tmp_path / "model").C == 9


def test_a_custom_kernel_must_be_passed_in_again(tmp_path):
    X, y = blobs()
    model = KernelSVC(kernel=rbf_kernel).fit(X, y)
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="kernel=function"):
        load_model(tmp_path / "model")
    assert np.array_equal(
        load_model(tmp_path / "model", kernel=rbf_kernel).predict(X), model.predict(X)
    )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"C": -1}, "C is -1"),
        ({"gamma": "wide"}, "gamma"),
        ({"kernel": "rfb"}, "rfb"),
        ({"tol": 0}, "tol"),
        ({"n_landmarks": -3}, "n_landmarks"),
        ({"n_landmarks": 0, "refine": False}, "no landmarks"),
        ({"class_weight": {"cat": 2}}, "cat"),
        ({"memory_limit": "lots"}, "lots"),
        ({"random_state": -1}, "random_state"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda A, B: A @ B.T + A[:, :1]}, "not symmetric"),
        ({"kernel": lambda A, B: A}, "shape"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(InputError, match=named):
        KernelSVC(**settings).fit(*blobs())


def test_bad_rows_are_named_and_the_earlier_model_stays():
    X, y = blobs()
    model = KernelSVC().fit(X, y)
    before = model.predict(X)
    for value, named in ((np.nan, "Row 3, column 1 .* NaN"), (np.inf, "infinity")):
        bad = X[:, :2].copy()
        bad[3, 1] = value
        with pytest.raises(InputError, match=named):
            model.fit(bad, y)
    with pytest.raises(InputError, match="one class"):
        model.fit(X, y * 0)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(X[:0], y[:0])
    assert np.array_equal(model.predict(X), before)


def test_the_model_does_not_depend_on_the_threads():
    X, y = blobs(6000)
    one, two = (KernelSVC(C=10, gamma=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert one.objective_ == pytest.approx(two.objective_, rel=1e-6)


def test_importing_starts_nothing_and_loads_neither_prefect_nor_dask():
    program = (
        "import sys, threading; from kernelpipe import KernelSVC, gram_matrix, open_gram;"
        "print(threading.active_count(), {'prefect', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"
