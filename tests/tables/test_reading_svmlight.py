"""svmlight files read as in scikit-learn, and later files keep training's columns."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from ingesting import dense, read, read_like
from kernelpipe.errors import InputError


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "data").write_bytes(text.encode())
        return tmp_path / "data"

    return save


@pytest.mark.parametrize("seed", range(4))
def test_random_files_read_as_in_scikit_learn(tmp_path, seed):
    rng, path = np.random.default_rng(seed), str(tmp_path / "data.csv")
    X = sparse.csr_matrix(rng.normal(size=(80, 9)) * (rng.random((80, 9)) < 0.2))
    query_id = rng.integers(5, size=80) if seed > 1 else None
    y = rng.integers(-1, 3, size=80)
    dump_svmlight_file(X, y, path, zero_based=seed % 2 == 0, comment="a: b", query_id=query_id)
    table, (expected, labels) = read(path), load_svmlight_file(path)
    np.testing.assert_array_equal(dense(table), expected.toarray())
    np.testing.assert_array_equal(table.labels, labels)


def test_comments_blank_lines_empty_rows_and_unsorted_indices(save):
    table = read(save("\ufeff# note\r\n-1\r\n\r\n+1\t3:2  1:.5 # why\r\n"))
    assert dense(table).tolist() == [[0, 0, 0], [0.5, 0, 2]]
    assert table.labels.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        ("1 1:1 3:1", "1 2:5", [0, 5, 0]),
        ("1 0:1 2:1", "1 1:5 2:6", [0, 5, 6]),
        ("1 1:1 2:1", "1 1:5 4:6", [5, 0, 0, 6]),
        ("1 1:1 2:1", "1 0:7 1:5", [5, 0, 7]),
        ("1 1:1 2:1", "1", [0, 0]),
    ],
)
def test_a_later_file_keeps_trainings_base_and_its_own_new_features(
    save, training, later, expected
):
    trained = read(save(f"{training}\n0"))
    assert dense(read_like(save(later), trained)).tolist() == [expected]


@pytest.mark.parametrize(
    "line",
    [
        "cat 1:2",
        "1 2",
        "1 1:x",
        "1 1:nan",
        "1 -1:2",
        "1 1:2:3",
        "1 2:1 2:3",
        "1:2",
        "1 999999999:1",
    ],
)
def test_a_malformed_line_is_named(save, line):
    with pytest.raises(InputError, match="line 3"):
        read(save(f"1 1:1\n\n{line}\n1 2:1\n"))


def test_a_long_file_is_one_table_though_its_blocks_differ_in_width_and_base(save):
    filler = f"1 2:1 #{'.' * 1000}\n" * 4500
    table = read(save(f"{filler}-1 0:3 4:5\n"))
    assert table.rows.count == 2
    assert dense(table)[[0, -1]].tolist() == [[0, 0, 1, 0, 0], [3, 0, 0, 0, 5]]
    with pytest.raises(InputError, match="line 4,501"):
        read(save(f"{filler}-1 0:x\n"))


@pytest.mark.parametrize("seed", range(3))
def test_a_spoilt_file_is_refused_or_read_as_in_scikit_learn(save, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        text = list("1 1:0.5 3:2\n-1 2:1e3\n1 1:7 12:-4\n-1 3:1\n")
        for at in rng.integers(12, len(text), size=2):
            text[at] = rng.choice([*" :\n#-.e0x\t", ""])
        path = save("".join(text))
        try:
            rows = dense(read(path, no_target=True))
        except InputError as error:
            assert "line" in str(error)
            continue
        try:
            expected = load_svmlight_file(str(path))[0].toarray()
        except ValueError as error:
            assert "sorted" in str(error)
        else:
            np.testing.assert_array_equal(rows, expected)
