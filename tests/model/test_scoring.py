import numpy as np

from kernelpipe import KernelSVC, gram_matrix
from kernelpipe.model import scoring


def test_scoring_a_gram_store_obeys_the_memory_limit(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 3))
    store, budgets, real = gram_matrix(X, tmp_path / "gram"), [], scoring.PrecomputedKernel

    def noting(store, memory, *rest):
        budgets.append(memory)
        return real(store, memory, *rest)

    monkeypatch.setattr(scoring, "PrecomputedKernel", noting)
    model = KernelSVC(kernel="precomputed", memory_limit="2MB").fit(store, X[:, 0] > 0)
    assert np.array_equal(model.predict(store), model.predict(store[:]))
    assert budgets == [2_000_000]
