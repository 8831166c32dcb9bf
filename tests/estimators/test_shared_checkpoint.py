"""Fits that run at once with one checkpoint give what they would without it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from sklearn.svm import SVC

from kernelpipe import KernelSVC
from kernelpipe.estimators import svm


@pytest.mark.parametrize("rows", ["in memory", "on disk", "on s3"])
def test_folds_with_equal_labels_and_repeated_fits_share_a_checkpoint(
    request, tmp_path, monkeypatch, rows
):
    # Rows that are sorted by label give every stratified fold the same labels.
    y = np.repeat([0, 1], 30)
    first, second = np.random.default_rng(0).normal(size=(2, 60, 3)) + y[:, None]
    folder = request.getfixturevalue("bucket") + "/kept" if rows == "on s3" else tmp_path
    everyone, real = threading.Barrier(3, timeout=60), svm.fit_anywhere

    def together(*given, **named):
        everyone.wait()
        return real(*given, **named)

    def scores(X):
        given = X if rows == "in memory" else dask.array.from_array(X)
        return KernelSVC(gamma=0.5, tol=1e-6, checkpoint=folder).fit(given, y).decision_function(X)

    monkeypatch.setattr(svm, "fit_anywhere", together)
    monkeypatch.setattr("kernelpipe.runtime.arrays.room", lambda *_: 0)
    folds = [first, second, first]
    with ThreadPoolExecutor(3) as pool:
        for X, found in zip(folds, pool.map(scores, folds), strict=True):
            expected = SVC(gamma=0.5, tol=1e-6).fit(X, y).decision_function(X)
            np.testing.assert_allclose(found, expected, atol=1e-4)
    assert not list(tmp_path.rglob("zarr.json"))
