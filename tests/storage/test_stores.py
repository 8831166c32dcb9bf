"""Models and datasets come back as saved, and saving never costs anything else."""

import json

import numpy as np
import pytest
import zarr
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.shards import ListedShards
from kernelpipe.storage.dataset import read_dataset, write_dataset
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.model import holds_model, read_model, save_model

LABELS = [np.array(pair) for pair in (["é", "b"], [True, False], [3, 7], [0.5, 2.0])]
LABELS.append(np.array(["a", "bb"], object))


def save(path, value, **options):
    save_model(path, {"value": value}, {"w": np.full(500, value)}, identity=str(value), **options)


@pytest.mark.parametrize("labels", LABELS)
def test_a_model_keeps_its_labels_type(tmp_path, labels):
    save_model(tmp_path, {"C": 2}, {"classes": labels}, identity="a")
    meta, arrays = read_model(tmp_path)
    assert meta == {"C": 2}
    np.testing.assert_array_equal(arrays["classes"], labels, strict=True)


def test_another_model_needs_overwrite_and_users_files_stay(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "arrays-mine.npz").write_text("mine")
    assert holds_model(tmp_path, "1")
    with pytest.raises(InputError, match="--overwrite"):
        holds_model(tmp_path, "2")
    with pytest.raises(InputError, match="--overwrite"):
        save(tmp_path, 2)
    save(tmp_path, 2, overwrite=True)
    assert read_model(tmp_path)[0] == {"value": 2}
    assert (tmp_path / "arrays-mine.npz").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_failed_save_leaves_the_old_model_or_a_marked_one(tmp_path, monkeypatch):
    def full_disk(*arguments, **arrays):
        raise OSError("No space left")

    save(tmp_path / "old", 1)
    monkeypatch.setattr(np, "savez", full_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="space"):
            save(tmp_path / name, 2, overwrite=True)
    assert read_model(tmp_path / "old")[1]["w"][0] == 1
    assert not holds_model(tmp_path / "new", "2")
    with pytest.raises(InputError, match="incomplete"):
        read_model(tmp_path / "new")


def test_a_path_that_holds_something_else_is_never_replaced(tmp_path):
    (tmp_path / "model.json").write_text("[1]")
    for path in (tmp_path, tmp_path / "model.json", tmp_path / "model.json" / "below"):
        with pytest.raises(InputError, match="another path"):
            save(path, 1, overwrite=True)
    assert (tmp_path / "model.json").read_text() == "[1]"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    save(tmp_path, 1)
    manifest = tmp_path / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        read_model(tmp_path)


def test_a_damaged_or_pickled_archive_is_refused(tmp_path):
    save(tmp_path, 1)
    [archive] = tmp_path.glob("*.npz")
    content = bytearray(archive.read_bytes())
    content[2000] ^= 1
    archive.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_model(tmp_path)
    np.savez(archive, w=np.array([{}], object))
    with pytest.raises(InputError, match="damaged"):
        read_model(tmp_path)


@pytest.mark.parametrize("labels", [*LABELS, None])
def test_a_dataset_comes_back_as_written(tmp_path, labels):
    rows = np.array([[0.1, 0], [0, 0]], np.float32)
    write_dataset(tmp_path, "f", rows, {"labels": labels}, {"scale": "none"})
    read = read_dataset(tmp_path)
    np.testing.assert_array_equal(read.rows.whole(), rows, strict=True)
    np.testing.assert_array_equal(zarr.open_group(tmp_path)["rows-0"][:], rows, strict=True)
    np.testing.assert_array_equal(read.per_row.get("labels"), labels)
    assert read.details == {"scale": "none"}


def test_a_dataset_is_repaired_when_damaged(tmp_path):
    assert write_dataset(tmp_path, "a", sparse.csr_array((2, 2))).rows.whole().nnz == 0
    other = sparse.csr_array(np.eye(3))
    write_dataset(tmp_path, "b", other)
    (tmp_path / "values-0/c/0").unlink()
    with pytest.raises(InputError, match="missing"):
        read_dataset(tmp_path).rows.whole()
    write_dataset(tmp_path, "b", other)
    np.testing.assert_array_equal(read_dataset(tmp_path).rows.whole().toarray(), np.eye(3))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_shards_are_indexed_and_named_as_their_rows_are(tmp_path, form):
    generator = np.random.default_rng(0)
    X = (generator.normal(size=(90, 5)) + 3) * (generator.random((90, 5)) < 0.5)
    listed = ListedShards([form(X[:7]), form(X[7:60]), form(X[60:])])
    for shards in (listed, write_dataset(tmp_path, "f", listed).rows):
        for rows in (generator.integers(90, size=200), slice(5, 70), X[:, 0] > 0, slice(0)):
            np.testing.assert_array_equal(sparse.csr_array(shards[rows]).toarray(), X[rows])
        assert shards.variance == pytest.approx(X.var(), rel=1e-13)
        assert rows_fingerprint(shards) == rows_fingerprint(X) != rows_fingerprint(X[:, ::-1])


def test_a_fingerprint_follows_content_and_not_memory_layout():
    X = np.arange(6.0).reshape(2, 3)
    assert fingerprint(X, {"a": 1, "b": 2}) == fingerprint(np.asfortranarray(X), {"b": 2, "a": 1})
    assert fingerprint(np.array(["a", "b"], object)) == fingerprint(np.array(["a", "b"]))
    different = [X, X.reshape(3, 2), X + 1e-12, sparse.csr_array(X), None]
    assert len(set(map(fingerprint, different))) == len(different)
