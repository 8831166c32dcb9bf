"""Gram stores hold the float64 formula's values, and are reused only for the same work."""

import dask.array
import numpy as np
import pytest
import zarr
from scipy import sparse
from scipy.spatial.distance import cdist

from kernelpipe.errors import InputError
from kernelpipe.functions.gram_matrix import gram_matrix
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.storage.gram_store import open_gram

X = np.random.default_rng(0).normal(size=(50, 4))
RBF = Kernel("rbf", gamma=0.5)


def rbf(A, B, gamma=0.5):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def interrupt(done, total):
    if done > 4:
        raise KeyboardInterrupt


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("tile", [None, 16])
def test_zarr_and_dask_read_every_entry_unaided(tmp_path, form, dtype, error, tile):
    rows = X.astype(dtype)
    gram_matrix(form(rows), tmp_path, gamma=0.5, tile=tile)
    stored = zarr.open_array(tmp_path, mode="r")
    assert (stored.dtype, stored.metadata.zarr_format, stored.attrs["complete"]) == (dtype, 3, True)
    np.testing.assert_allclose(stored[:], rbf(rows, rows), atol=error)
    np.testing.assert_array_equal(
        dask.array.from_zarr(tmp_path).compute(scheduler="sync"), stored[:]
    )


@pytest.mark.parametrize("library", ["dask", "zarr"])
def test_arrays_beyond_memory_give_the_same_store(tmp_path, monkeypatch, library):
    monkeypatch.setattr("kernelpipe.runtime.arrays.room", lambda *_: 0)
    monkeypatch.setattr("kernelpipe.runtime.tiles.STRETCH_BYTES", 2 * 8 * 256)
    lazy = dask.array.from_array(X, 7) if library == "dask" else zarr.array(X, chunks=(7, 3))
    for name, Y in (("square", None), ("panel", lazy)):
        store = gram_matrix(lazy, tmp_path / name, Y=Y, gamma=0.5, tile=8)
        np.testing.assert_allclose(store[:], rbf(X, X), atol=1e-12)
        assert {entry.name for entry in store.path.iterdir()} == {"c", "zarr.json"}
    assert write_gram(X, tmp_path / "square", RBF, tile=8).computed == 0


def test_a_rectangular_store_takes_gamma_from_the_first_rows(tmp_path):
    Y = 3 * X[:7]
    store = gram_matrix(X, tmp_path, Y=Y, tile=16)
    gamma = 1 / (4 * X.var())
    assert store.attrs["kernel"]["gamma"] == pytest.approx(gamma)
    np.testing.assert_allclose(zarr.open_array(tmp_path)[:], rbf(X, Y, gamma), atol=1e-12)


def test_an_upper_store_holds_one_triangle_and_is_indexed_like_an_array(tmp_path):
    store = gram_matrix(X, tmp_path, gamma=0.5, tile=16, layout="upper")
    expected, s = rbf(X, X), np.s_
    assert len(list(tmp_path.glob("c/*/*"))) == 10
    for key in (
        *(s[:], s[3], s[-1, 2], s[30:, 5:20], s[::-3, 40:2:-7], s[5:5], s[..., 17], s[X[:, 0] > 0]),
        *(s[[40, 3, 3], 10:], s[[1, 45], [33, 0]], np.ix_([49, 0], [2, 20, 5])),
    ):
        np.testing.assert_allclose(store[key], expected[key], atol=1e-12, strict=True)
    np.testing.assert_allclose(store.to_dask().compute(scheduler="sync"), expected, atol=1e-12)


@pytest.mark.parametrize("others", [0, 40])
def test_float32_rows_far_from_the_origin(tmp_path, others):
    rows = np.vstack([[[10000, 10000], [10001, 10000]], X[:others, :2]]).astype(np.float32)
    assert gram_matrix(rows, tmp_path, gamma=1)[0, 1] == pytest.approx(0.367879, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repeated_rows_give_a_symmetric_matrix_with_nothing_above_one(tmp_path, dtype):
    K = gram_matrix(np.tile(X, (3, 1)).astype(dtype), tmp_path, tile=64)[:]
    np.testing.assert_array_equal(K, K.T)
    assert (K.diagonal() == 1).all()
    assert K.max() == 1


def test_a_tile_of_zeros_counts_as_written(tmp_path):
    records = [write_gram(np.eye(5), tmp_path, Kernel("linear"), tile=2) for _ in range(2)]
    assert [(record.tiles, record.computed) for record in records] == [(9, 9), (9, 0)]
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[:], np.eye(5))


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_small_integers_count_as_floats_and_empty_rows_are_alike(tmp_path, dtype):
    rows = np.array([[0, 0], [0, 0], [200, 0], [200, 200]]).astype(dtype)
    expected = [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0.5], [0, 0, 0.5, 1]]
    np.testing.assert_allclose(gram_matrix(rows, tmp_path, kernel="tanimoto", tile=3)[:], expected)


def test_a_symmetric_pair_is_computed_once(tmp_path):
    sizes = []

    def counted(A, B):
        sizes.append(len(A) * len(B))
        return A @ B.T

    np.testing.assert_allclose(gram_matrix(X, tmp_path, kernel=counted, tile=10)[:], X @ X.T)
    assert sum(sizes) == 15 * 10 * 10


def test_an_interrupted_store_is_unreadable_and_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_gram(X, tmp_path, RBF, tile=16, progress=interrupt)
    with pytest.raises(InputError, match="incomplete"):
        open_gram(tmp_path)
    assert write_gram(X, tmp_path, RBF, tile=16).computed == 16 - 5
    np.testing.assert_allclose(open_gram(tmp_path)[:], rbf(X, X), atol=1e-12)


@pytest.mark.parametrize(
    "damage", [None, lambda raw: raw[:-9], lambda raw: bytes([raw[0] ^ 1]) + raw[1:]]
)
def test_a_damaged_tile_raises_and_is_the_only_one_redone(tmp_path, damage):
    write_gram(X, tmp_path, RBF, tile=16)
    tile = tmp_path / "c/2/1"
    if damage:
        tile.write_bytes(damage(tile.read_bytes()))
    else:
        tile.unlink()
    with pytest.raises(InputError, match=r"Tile \(2, 1\)"):
        open_gram(tmp_path)[32, 16]
    assert write_gram(X, tmp_path, RBF, tile=16).computed == 1
    np.testing.assert_allclose(open_gram(tmp_path)[:], rbf(X, X), atol=1e-12)


def test_the_old_store_and_users_files_stay_until_the_new_one_is_whole(tmp_path):
    write_gram(X, tmp_path, RBF, tile=10)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_gram(2 * X, tmp_path, RBF, tile=10)
    with pytest.raises(KeyboardInterrupt):
        write_gram(2 * X, tmp_path, RBF, tile=16, overwrite=True, progress=interrupt)
    np.testing.assert_allclose(open_gram(tmp_path)[:], rbf(X, X), atol=1e-12)
    assert write_gram(2 * X, tmp_path, RBF, tile=16, overwrite=True).computed == 16 - 5
    np.testing.assert_allclose(open_gram(tmp_path)[:], rbf(2 * X, 2 * X), atol=1e-12)
    assert {entry.name for entry in tmp_path.iterdir()} == {"c", "notes.txt", "zarr.json"}


def test_someone_elses_zarr_array_is_never_replaced(tmp_path):
    zarr.create_array(tmp_path, data=np.arange(3))
    with pytest.raises(InputError, match="something other"):
        gram_matrix(X, tmp_path, overwrite=True)
    assert zarr.open_array(tmp_path)[:].tolist() == [0, 1, 2]


def test_a_functions_store_is_reused_only_while_the_function_is_the_same(tmp_path):
    weights = {"last row": 1.0}

    def function(A, B):
        a, b = (np.where(rows[:, 0] == X[-1, 0], weights["last row"], 1) for rows in (A, B))
        return rbf(A, B) * np.outer(a, b)

    kernel = Kernel("custom", function=function)
    assert [write_gram(X, tmp_path, kernel, tile=16).computed for _ in range(2)] == [16, 0]
    weights["last row"] = 1.001
    for changed in (function, lambda A, B: A @ B.T):
        with pytest.raises(InputError, match="--overwrite"):
            write_gram(X, tmp_path, Kernel("custom", function=changed), tile=16)
    write_gram(X, tmp_path, kernel, tile=16, overwrite=True)
    np.testing.assert_allclose(open_gram(tmp_path)[:], function(X, X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 0}, "tile is 0"),
        ({"dtype": "int8"}, "int8"),
        ({"layout": "lower"}, "lower"),
        ({"layout": "upper", "Y": X}, "not symmetric"),
        ({"Y": X[:, :2]}, "features"),
        ({"Y": X * np.nan}, "NaN"),
        ({"kernel": "chi2"}, "negative"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        gram_matrix(X, tmp_path / "gram", **options)
    assert not list(tmp_path.iterdir())
