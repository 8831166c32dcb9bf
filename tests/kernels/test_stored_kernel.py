"""Refinement that reads a Gram store."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

from kernelpipe import gram_matrix
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.stored import GramCache, StoredKernel
from kernelpipe.model.fit.fitting import fit_model
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet


@pytest.mark.parametrize(("features", "reads"), [(10, False), (900, True)])
def test_tiles_are_read_where_they_are_costly_and_the_optimum_is_the_same(
    tmp_path, features, reads
):
    X, y = make_classification(2500, features, n_informative=8, random_state=0)
    X, kernel = X.astype(np.float32), Kernel("rbf", 1 / features)
    store = gram_matrix(X, tmp_path / "gram.zarr", gamma=kernel.gamma, tile=500)
    operator = StoredKernel(operator_for(kernel, X), GramCache(store))
    stored = fit_model(TrainingSet(X, y), kernel, FitOptions(), operator)
    computed = fit_model(TrainingSet(X, y), kernel, FitOptions(), operator_for(kernel, X))
    assert (stored.entries_read > 0) == reads and stored.model.outcome.converged
    assert stored.model.outcome.objective == pytest.approx(computed.model.outcome.objective, 1e-6)

    rows, weights = np.arange(2500), np.random.default_rng(0).normal(size=2500)
    values, errors = operator.product(rows, rows, weights, np.dtype(np.float32))
    assert np.all(abs(values - rbf_kernel(X.astype(float), gamma=kernel.gamma) @ weights) <= errors)
