"""Scaling, filling, one-hot columns, the hold-out and folds."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from ingesting import dense, read, read_like
from kernelpipe.errors import InputError
from kernelpipe.tables.holdout import folds, hashed_keys
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.table import Parsed


@pytest.fixture
def save(tmp_path):
    """Saves sparse rows as svmlight, and others as Parquet in a few row groups."""

    def save(rows):
        if sparse.issparse(rows):
            dump_svmlight_file(rows, np.zeros(rows.shape[0]), str(tmp_path / "data"))
        else:
            pd.DataFrame(rows).rename(columns=str).to_parquet(tmp_path / "data")
        return tmp_path / "data"

    return save


@pytest.fixture
def fitted(save):
    def fit(rows, scale, **options):
        found = read(save(rows), no_target=True, scale=scale, **options).preprocessing
        return Preprocessing.from_json(json.loads(json.dumps(found.to_json())))

    return fit


@pytest.mark.parametrize(
    ("form", "dtype"),
    [(np.asarray, np.float32), (np.asarray, np.float64), (sparse.csr_matrix, np.float64)],
)
@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_scaling_agrees_with_scikit_learn(fitted, form, dtype, scale, scaler):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 5)) * (rng.random((300, 5)) < 0.5)).astype(dtype)
    scaled = fitted(form(X[:200]), scale).transform(form(X[200:]))
    expected = scaler().fit(X[:200].astype(float)).transform(X[200:].astype(float))
    assert scaled.dtype == dtype
    np.testing.assert_allclose(scaled, expected, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kinds", [3, 40])
def test_a_mixed_table_in_many_files_agrees_with_a_column_transformer(tmp_path, kinds):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "kind": [f"k{n}" for n in rng.integers(kinds, size=900)],
            "x": np.where(rng.random(900) < 0.2, np.nan, rng.normal(5, 2, 900) + np.arange(900)),
            "flag": rng.random(900) < 0.3,
        }
    )
    frame.loc[:299, "x"] = np.nan
    frame.loc[899, "kind"] = "last"
    (tmp_path / "data").mkdir()
    for start in (0, 300, 600):
        frame[start : start + 300].to_parquet(tmp_path / "data" / f"{start}.parquet")
    steps = [
        ("x", make_pipeline(SimpleImputer(), StandardScaler()), ["x"]),
        ("flag", "passthrough", ["flag"]),
        ("kind", OneHotEncoder(sparse_output=False), ["kind"]),
    ]
    data = read(tmp_path / "data", no_target=True, scale=None)
    assert data.rows.count == 3 and data.rows.is_sparse == (kinds == 40)
    np.testing.assert_allclose(
        dense(data), ColumnTransformer(steps).fit_transform(frame), atol=1e-12
    )


def test_a_frame_is_matched_by_name_and_its_gaps_are_named(fitted):
    preprocessing = fitted({"x": [1.0, 3], "city": ["Oslo", "Zürich"]}, "none")
    later = pd.DataFrame({"city": ["Zu\u0308rich ", "Rome"], "other": 0, "x": [None, "7"]})
    with pytest.warns(UserWarning) as caught:
        assert preprocessing.transform(later).tolist() == [[2, 0, 1], [7, 0, 0]]
    assert '1 in "x"' in str(caught[0].message) and '"Rome"' in str(caught[1].message)
    with pytest.raises(InputError, match=r'lacks.*"x"'):
        preprocessing.transform(later[["city"]])


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_tiny_huge_and_offset_columns_keep_their_signal_and_a_constant_is_zero(fitted, scale):
    x = np.arange(40.0)
    X = np.column_stack([x, x * 1e-12, x * 1e-200, x * 1e200, x + 1.7e9, np.full(40, 0.1)])
    scaled = fitted(X, scale).transform(X)
    np.testing.assert_allclose(scaled[:, 1:5], scaled[:, [0] * 4], atol=1e-7)
    assert not scaled[:, 5].any()


def test_the_default_scale_follows_the_file_and_the_kernel(fitted):
    X = np.eye(3)
    assert fitted(X, None).scale == "standard"
    assert {fitted(X, None, kernel=kernel).scale for kernel in ("chi2", "tanimoto")} == {"none"}
    assert fitted(sparse.csr_matrix(X), None).scale == "none"


def test_sparse_rows_stay_sparse_and_keep_new_features(save):
    trained = read(save(sparse.csr_matrix([[0.0, 4], [2, 0]])), no_target=True, scale="minmax")
    later = read_like(save(sparse.csr_matrix([[1.0, 1, 9]])), trained)
    assert later.rows.is_sparse and dense(later).tolist() == [[0.5, 0.25, 9]]


def test_minmax_gives_chi2_no_negatives(fitted):
    assert fitted(np.array([[1.0], [3]]), "minmax", kernel="chi2").transform([[0.0]]) == 0


def test_a_rows_side_depends_only_on_its_values_and_the_seed():
    def held_out(rows, seed=1):
        return hashed_keys(Parsed(rows), seed) < 0.2

    rng = np.random.default_rng(0)
    X = rng.integers(-1, 2, size=(20_000, 30)).astype(float)
    X[0] = 0
    mask, order = held_out(X), rng.permutation(len(X))[:5000]
    assert mask.mean() == pytest.approx(0.2, abs=0.01)
    assert (mask & held_out(X, 2)).mean() == pytest.approx(0.04, abs=0.01)
    assert mask[X[:, 0] > 0].mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_array_equal(held_out(X[order]), mask[order])
    from_one = sparse.csr_array(np.pad(X, ((0, 0), (1, 1))))
    for same in (X.astype(np.float32), from_one, np.where(X == 0, -0.0, X)):
        np.testing.assert_array_equal(held_out(same), mask)


@pytest.fixture
def visits(save):
    rng = np.random.default_rng(0)
    days = rng.permutation(600) // 3
    frame = pd.DataFrame(
        {
            "row": np.arange(600.0),
            "patient": [f"p{n}" for n in rng.integers(100, size=600)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "y": rng.integers(2, size=600),
        }
    )
    return frame, save(frame)


def test_a_group_is_never_on_two_sides_and_is_no_feature(visits):
    frame, path = visits
    data = read(path, target="y", group="patient", drop=["day"], hold_out=True)
    own, held = (
        frame.patient.to_numpy()[dense(d)[:, 0].astype(int)] for d in (data, data.held_out)
    )
    assert data.rows.shape[1] == 1 and len(own) + len(held) == 600 and not set(own) & set(held)
    parts = folds(data.fold_keys, 5)
    assert sorted(np.concatenate([test for _, test in parts])) == list(range(len(own)))
    for training, test in parts:
        assert not set(own[training]) & set(own[test]) and abs(len(test) - len(own) / 5) < 15


def test_time_holds_out_the_latest_rows_and_folds_train_on_the_past(visits):
    frame, path = visits
    data = read(path, target="y", time="day", drop=["patient"], hold_out=True)
    own, held = (frame.day.to_numpy()[dense(d)[:, 0].astype(int)] for d in (data, data.held_out))
    assert data.rows.shape == (480, 1) and own.max() < held.min()
    for training, test in folds(data.fold_keys, 3, by_time=True):
        assert own[training].max() < own[test].min() and len(test) == 120


def test_every_fold_has_rows_however_uneven_the_groups():
    keys = np.array([0.1, 0.2] + [0.5] * 100 + [0.9])
    assert [len(test) for _, test in folds(keys, 4)] == [1, 1, 100, 1]
    with pytest.raises(InputError, match="fewer folds"):
        folds(keys, 5)


def test_held_out_rows_teach_the_preprocessing_nothing(save):
    frame = {
        "t": range(10),
        "x": [1.0, 3] * 4 + [np.nan, 99],
        "c": [*"aabbaabbzz"],
        "y": [0, 1] * 5,
    }
    data = read(save(frame), target="y", time="t", scale="standard", hold_out=True)
    assert dense(data.held_out).tolist() == [[0, 0, 0], [97, 0, 0]]
