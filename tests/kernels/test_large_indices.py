"""Sparse rows cost what their values do, however large the indices."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import SVC

from kernelpipe import KernelSVC

WIDTH = 10_000_000


@pytest.mark.parametrize(("kernel", "offset"), [("rbf", 0), ("rbf", 1e3), ("linear", 0)])
def test_unused_features_take_almost_no_memory(kernel, offset):
    rng = np.random.default_rng(0)
    narrow = rng.normal(size=(40, 4)) * (rng.random((40, 4)) < [1, 0.5, 0.1, 1]) + [0, 0, 0, offset]
    held, y = sparse.csr_array(narrow), narrow[:, 0] > 0
    indices = np.array([0, 7, 5000, WIDTH - 1], np.int32)[held.indices]
    X = sparse.csr_array((held.data, indices, held.indptr), (40, WIDTH))
    options = {"kernel": kernel, "gamma": 0.5, "tol": 1e-6}
    KernelSVC(**options).fit(X, y).decision_function(X)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        scores = KernelSVC(**options).fit(X, y).decision_function(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    peer = SVC(**options).fit(narrow, y).decision_function(narrow)
    np.testing.assert_allclose(scores, peer, atol=1e-3)
    # A layout reserves four bytes for each feature, but touches only those in use.
    assert peak < 10 * WIDTH
