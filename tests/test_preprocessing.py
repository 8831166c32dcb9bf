"""Scaling, the hold-out, and prediction files."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from kernelpipe.errors import InputError
from kernelpipe.tables.holdout import held_out
from kernelpipe.tables.preprocessing import Preprocessing, fit_preprocessing
from kernelpipe.tables.table import Schema
from kernelpipe.tables.writing import write_predictions


def fitted(rows, scale, kernel="rbf"):
    schema = Schema("parquet", rows.shape[1], precision=rows.dtype.name)
    stored = json.dumps(fit_preprocessing(rows, schema, scale, kernel).to_json())
    return Preprocessing.from_json(json.loads(stored))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_scaling_agrees_with_scikit_learn(form, dtype, scale, scaler):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 5)) * (rng.random((300, 5)) < 0.5)).astype(dtype)
    scaled = fitted(form(X[:200]), scale).apply(form(X[200:]))
    expected = scaler().fit(X[:200].astype(float)).transform(X[200:].astype(float))
    assert scaled.dtype == dtype
    np.testing.assert_allclose(scaled, expected, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_tiny_huge_and_offset_columns_keep_their_signal_and_a_constant_is_zero(scale):
    x = np.arange(50.0)
    X = np.column_stack([x, x * 1e-200, x * 1e200, x + 1.7e9, np.full(50, 0.1)])
    scaled = fitted(X, scale).apply(X)
    np.testing.assert_allclose(scaled[:, 1:4], scaled[:, [0, 0, 0]], atol=1e-7)
    assert not scaled[:, 4].any()


def test_the_default_scale_follows_the_rows_and_the_kernel():
    X = np.eye(3)
    assert fitted(X, None).scale == "standard"
    assert {fitted(X, None, kernel).scale for kernel in ("chi2", "tanimoto")} == {"none"}
    assert fitted(sparse.csr_array(X), None).scale == "none"


def test_sparse_rows_stay_sparse_and_keep_new_features():
    scaling = fitted(sparse.csr_array([[0.0, 4], [2, 0]]), "minmax")
    assert scaling.apply(sparse.csr_array([[1.0, 1, 9]])).toarray().tolist() == [[0.5, 0.25, 9]]


def test_minmax_gives_chi2_no_negatives():
    assert fitted(np.array([[1.0], [3]]), "minmax", "chi2").apply(np.array([[0.0]])) == 0


def test_a_rows_side_depends_only_on_its_values_and_the_seed():
    rng = np.random.default_rng(0)
    X = rng.integers(-1, 2, size=(20_000, 30)).astype(float)
    X[0] = 0
    mask, order = held_out(X, 0.2, 1), rng.permutation(len(X))[:5000]
    assert mask.mean() == pytest.approx(0.2, abs=0.01)
    assert (mask & held_out(X, 0.2, 2)).mean() == pytest.approx(0.04, abs=0.01)
    assert mask[X[:, 0] > 0].mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_array_equal(held_out(X[order], 0.2, 1), mask[order])
    wider = np.column_stack([X, np.zeros(len(X))])
    for same in (X.astype(np.float32), sparse.csr_array(wider), np.where(X == 0, -0.0, X)):
        np.testing.assert_array_equal(held_out(same, 0.2, 1), mask)


def test_only_text_that_would_run_as_a_formula_is_escaped(tmp_path):
    labels = np.array(["-1", "+1", "-", 'a,\n"b"', "=SUM(A1)", "-2+3", "@x"])
    write_predictions(tmp_path / "out.csv", labels)
    with open(tmp_path / "out.csv", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["prediction", *labels[:4], "'=SUM(A1)", "'-2+3", "'@x"]


@pytest.mark.parametrize("labels", [[-1, 1], [True, False], ["=a", "b"], [0.5, 2.0]])
def test_parquet_predictions_keep_their_type(tmp_path, labels):
    write_predictions(tmp_path / "out.parquet", np.array(labels))
    assert repr(pq.read_table(tmp_path / "out.parquet")["prediction"].to_pylist()) == repr(labels)


def test_predictions_never_replace_an_input(tmp_path):
    data, model = tmp_path / "data.csv", tmp_path / "model"
    model.mkdir()
    data.write_text("kept")
    (model / "model.json").write_text("kept")
    (tmp_path / "link.csv").symlink_to(data)
    for out in (data, tmp_path / "link.csv", model / "model.json"):
        with pytest.raises(InputError, match="inputs"):
            write_predictions(out, np.array([1]), inputs=[model, data])
        assert out.read_text() == "kept"
