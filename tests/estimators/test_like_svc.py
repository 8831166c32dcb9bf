"""What scikit-learn's SVMs take and have, and exports under its settings."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.svm import SVC, SVR

from kernelpipe import InputError, KernelOneClassSVM, KernelSVC, KernelSVR, load_model

X, y = make_blobs([60, 30, 10], random_state=1, cluster_std=0.4)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("landmarks", ["auto", 20])
def test_an_infinite_c_is_a_hard_margin(kernel, landmarks, tmp_path):
    settings = {"C": np.inf, "kernel": kernel, "decision_function_shape": "ovo", "tol": 1e-6}
    KernelSVC(n_landmarks=landmarks, **settings).fit(X, y).save(tmp_path / "model")
    ours, expected = load_model(tmp_path / "model"), SVC(**settings).fit(X, y).decision_function(X)
    assert ours.converged_ and np.isinf(ours.C)
    for model in (ours, ours.to_sklearn()):
        assert model.decision_function(X) == pytest.approx(expected, abs=1e-3)


def test_an_infinite_c_keeps_every_target_in_the_tube():
    ours, theirs = (kind(C=np.inf).fit(X, X[:, 0]) for kind in (KernelSVR, SVR))
    assert ours.converged_ and ours.predict(X) == pytest.approx(theirs.predict(X), abs=0.02)


@pytest.mark.parametrize("weights", [None, "balanced", {1: 3}])
def test_class_weights_and_the_fitted_shape_are_kept(weights, tmp_path):
    KernelSVC(class_weight=weights).fit(X, y).save(tmp_path / "model")
    ours, theirs = load_model(tmp_path / "model"), SVC(class_weight=weights).fit(X, y)
    assert ours.class_weight_ == pytest.approx(theirs.class_weight_)
    assert ours.shape_fit_ == theirs.shape_fit_


@pytest.mark.parametrize("kind", [KernelSVC, KernelSVR, KernelOneClassSVM])
@pytest.mark.parametrize(
    ("given", "expected"),
    [(sparse.coo_matrix, sparse.csr_matrix), (sparse.csc_array, sparse.csr_array)],
)
def test_sparse_attributes_are_matrices_or_arrays_as_the_rows_were(kind, given, expected):
    model = kind(kernel="linear").fit(given(X), y)
    assert {type(model.support_vectors_), type(model.dual_coef_), type(model.coef_)} == {expected}


@pytest.mark.parametrize("kind", [KernelSVC, KernelSVR, KernelOneClassSVM])
def test_dask_arrays_of_unknown_length_are_fitted_and_scored(kind):
    kept, weights = np.arange(100) % 3 > 0, np.linspace(0.5, 2, 100)
    plain = [each[kept] for each in (X, y, weights)]
    lazy = [da.from_array(each, 30)[da.from_array(kept, 30)] for each in (X, y, weights)]
    expected, found = kind().fit(*plain), kind().fit(*lazy)
    assert found.objective_ == pytest.approx(expected.objective_)
    if kind is not KernelOneClassSVM:
        assert found.score(*lazy) == pytest.approx(expected.score(*plain))
    with pytest.raises(InputError, match="66 rows and sample_weight has 100"):
        kind().fit(*lazy[:2], weights)


def test_one_number_weighs_every_row():
    assert KernelSVC().fit(X, y, 2).objective_ == pytest.approx(KernelSVC(C=2).fit(X, y).objective_)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_calibrated_export_needs_neither_svc_probability_nor_array_output(command, classes):
    rows, labels = make_blobs(120, centers=classes, random_state=0, cluster_std=2)
    frame = pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "c": ["p", "q", "r"] * 40})
    frame.assign(label=labels).to_csv("t.csv", index=False)
    assert command("train t.csv --target label --calibrate --out model").status == 0
    model = load_model("model")
    expected, outside = model.predict_proba(frame), model.to_sklearn()
    with config_context(transform_output="pandas"):
        for exported in (outside, model.to_sklearn()):
            pickled = pickle.dumps(exported)
            assert b"kernelpipe" not in pickled
            exported = pickle.loads(pickled)
            assert getattr(exported[-1], "probability", None) is not True
            assert np.array_equal(exported.predict(frame), model.predict(frame))
            assert exported.predict_proba(frame) == pytest.approx(expected, abs=1e-3)
            assert np.exp(exported.predict_log_proba(frame)) == pytest.approx(expected, abs=1e-3)
