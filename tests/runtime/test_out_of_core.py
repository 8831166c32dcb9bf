"""Fits whose rows, or whose stored kernel, are many times the memory that they are allowed."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from kernelpipe import InputError, KernelSVC, gram_matrix, load_model
from kernelpipe.kernels import shards
from kernelpipe.kernels.operators.streamed import StreamedKernel
from reference import audit, kernel_matrix

TIGHT = "1MB"


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 100_000)


@pytest.fixture
def most_held(monkeypatch):
    """The most rows that the streamed operator was ever asked to hold."""
    counts, gather = [], StreamedKernel.gather

    def counting(self, rows):
        counts.append(len(rows))
        return gather(self, rows)

    monkeypatch.setattr(StreamedKernel, "gather", counting)
    return lambda: max(counts)


def blobs(classes=2, rows=3000, spread=2.0):
    return make_classification(
        rows, 40, n_informative=6, n_classes=classes, class_sep=spread, random_state=1
    )


def wavy(A, B):
    return np.exp(-0.02 * np.square(A[:, None, :8] - B[None, :, :8]).sum(axis=2))


@pytest.mark.parametrize(
    ("classes", "spread", "options"),
    [
        (2, 2.0, {}),
        (2, 0.5, {"C": 10, "n_landmarks": 60}),  # More support vectors than can be held.
        (3, 2.0, {"kernel": "poly", "degree": 2, "coef0": 1}),
        (2, 2.0, {"kernel": "laplacian", "class_weight": {0: 3.0, 1: 1.0}}),
    ],
)
def test_a_streamed_fit_is_optimal(most_held, classes, spread, options):
    X, y = blobs(classes, spread=spread)
    model = KernelSVC(gamma=0.02, memory_limit=TIGHT, **options)
    model.fit(da.from_array(X, chunks=(700, 25)), da.from_array(y))
    K = kernel_matrix(model.kernel, X, X, 0.02, model.degree, model.coef0)
    weights = np.array([(model.class_weight or {}).get(label, 1.0) for label in y])
    objective, gap = audit(model, K, y, model.C * weights)
    assert model.converged_ and gap <= model.kkt_gap_ <= model.tol
    assert objective == pytest.approx(model.objective_, rel=1e-5)
    assert most_held() <= 512


@pytest.mark.parametrize("kind", ["zarr", "unknown chunks", "sparse chunks"])
def test_lazy_arrays_give_the_model_and_predictions_of_their_values(kind, tmp_path):
    X, y = blobs()
    X = (X * (abs(X) > 0.5)).astype(np.float32)
    if kind == "zarr":
        lazy = zarr.create_array(tmp_path / "rows", data=X, chunks=(256, 16))
    else:
        lazy = da.from_array(X, chunks=(500, -1))
        lazy = lazy.map_blocks(sparse.csr_array) if "sparse" in kind else lazy[lazy[:, 0] < 1e9]
    model, theirs = KernelSVC(memory_limit=TIGHT).fit(lazy, y), SVC().fit(X, y)
    assert model.gamma_ == pytest.approx(theirs._gamma, rel=1e-6)
    np.testing.assert_allclose(
        model.decision_function(lazy), theirs.decision_function(X), atol=5e-3
    )
    assert np.array_equal(model.predict(lazy), model.predict(X))


def test_a_streamed_nystrom_model_and_custom_kernel():
    X, y = blobs()
    lazy = da.from_array(X, chunks=(1000, -1))
    rough = KernelSVC(refine=False, memory_limit="2MB").fit(lazy, y)
    assert rough.score(X, y) > 0.9 and rough.kkt_gap_ is None
    model = KernelSVC(kernel=wavy, memory_limit=TIGHT).fit(lazy, y)
    assert audit(model, wavy(X, X), y, np.ones(len(y)))[1] <= model.tol


def test_a_lazy_array_is_checked_as_any_other():
    X, y = blobs()
    with pytest.raises(InputError, match="3,000 rows and y has 2,999"):
        KernelSVC(memory_limit=TIGHT).fit(da.from_array(X), y[1:])
    X[2345, 7] = np.nan
    with pytest.raises(InputError, match="Row 2345, column 7"):
        KernelSVC(memory_limit=TIGHT).fit(da.from_array(X, chunks=1000), y)


@pytest.mark.parametrize(("classes", "memory", "layout"), [(2, TIGHT, "upper"), (3, "1GB", "full")])
def test_one_store_serves_any_c_and_scores_new_rows(tmp_path, classes, memory, layout):
    X, y = blobs(classes, 1500)
    X, y, new = X[:1300], y[:1300], X[1300:]
    store = gram_matrix(X, tmp_path / "square", kernel=wavy, tile=300, layout=layout)
    across = gram_matrix(new, tmp_path / "across", Y=X, kernel=wavy, tile=128)
    turned = gram_matrix(X, tmp_path / "turned", Y=new, kernel=wavy, tile=128)
    for C in (0.5, 20):
        model = KernelSVC(kernel="precomputed", C=C, memory_limit=memory).fit(store, y)
        theirs = SVC(kernel="precomputed", C=C, tol=1e-4).fit(wavy(X, X), y)
        assert model.kernel_entries_ == 0 < model.entries_read_
        assert audit(model, wavy(X, X), y, np.full(len(y), C))[1] <= model.tol
        for scored in (across, turned, wavy(new, X)):
            np.testing.assert_allclose(
                model.decision_function(scored), theirs.decision_function(wavy(new, X)), atol=0.02
            )


def test_a_model_from_a_store_and_its_rows_takes_the_function_again(tmp_path):
    X, y = blobs(rows=600)
    gram_matrix(X, tmp_path / "gram", kernel=wavy)
    model = KernelSVC(kernel=wavy).fit(X, y, gram=tmp_path / "gram")
    model.save(tmp_path / "model")
    assert model.kernel_entries_ == 0
    expected = SVC(kernel=wavy).fit(X, y).predict(X)
    assert np.array_equal(load_model(tmp_path / "model", kernel=wavy).predict(X), expected)
    assert np.array_equal(load_model(tmp_path / "model").predict(tmp_path / "gram"), expected)
    with pytest.raises(InputError, match="another kernel function"):
        KernelSVC(kernel=lambda A, B: wavy(A, B) ** 2).fit(X, y, gram=tmp_path / "gram")
    with pytest.raises(InputError, match="Pass the function in again"):
        load_model(tmp_path / "model").predict(X)


def test_a_float32_store_of_a_built_in_kernel_is_proved_from_the_rows(tmp_path):
    X, y = blobs(rows=1500, spread=0.3)
    store = gram_matrix(X, tmp_path / "gram", gamma=0.002, dtype="float32")
    model = KernelSVC(gamma=0.002, C=3000).fit(X, y, gram=store)
    gap = audit(model, kernel_matrix("rbf", X, X, 0.002), y, np.full(len(y), 3000.0))[1]
    assert model.entries_read_ and gap <= model.kkt_gap_ <= model.tol


def test_a_store_of_other_rows_or_another_kernel_is_refused(tmp_path):
    X, y = blobs(rows=200)
    store = gram_matrix(X, tmp_path / "gram")
    with pytest.raises(InputError, match="other rows"):
        KernelSVC(gamma=store.attrs["kernel"]["gamma"]).fit(X[::-1], y, gram=store)
    with pytest.raises(InputError, match="kernel is"):
        KernelSVC(gamma=7).fit(X, y, gram=store)
    model = KernelSVC(kernel="precomputed").fit(store, y)
    with pytest.raises(InputError, match="kernel is"):  # "scale" gives the new rows another γ.
        model.predict(gram_matrix(2 * X[:50], tmp_path / "new", Y=X))
    with pytest.raises(InputError, match="Neither side"):
        model.predict(gram_matrix(X[:50], tmp_path / "other", Y=X + 1))
    with pytest.raises(InputError, match="against other rows"):
        KernelSVC(kernel="precomputed").fit(gram_matrix(X, tmp_path / "cross", Y=X + 1), y)


@pytest.mark.parametrize("seed", range(3))
def test_a_nystrom_model_of_a_sample_keeps_a_rare_class(seed):
    X, y = np.random.default_rng(seed).normal(size=(30_000, 3)), np.arange(30_000) < 12
    X[y] += 3.5
    options = {"class_weight": "balanced", "memory_limit": "2MB", "random_state": seed}
    assert KernelSVC(refine=False, **options).fit(X, y).predict(X[y]).mean() > 0.8


def test_narrow_rows_are_sized_as_the_floats_that_they_become(most_held):
    X, y = blobs()
    lazy = da.from_array((10 * X + 128).clip(0, 255).astype(np.uint8), chunks=(1000, -1))
    assert KernelSVC(memory_limit=TIGHT).fit(lazy, y).converged_ and most_held() <= 512


def test_a_stored_preprocessing_fills_the_gaps_of_lazy_rows_too(command, flowers):
    command("train flowers.csv --target label --out model")
    rows = flowers[0].copy()
    rows[5, 1] = np.nan
    with pytest.warns(UserWarning):
        found = [load_model("model").predict(form(rows)) for form in (np.asarray, da.from_array)]
    assert np.array_equal(*found)
