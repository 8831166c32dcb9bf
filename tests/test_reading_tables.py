"""CSV and Parquet files give their values, however they were saved, or say what is wrong."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernelpipe.errors import InputError
from kernelpipe.tables.reading import match_labels, read_like, read_table

CLEAN = "a,b,label\n1.5,-2,cat\n0.25,3e2,dog\n7,8,cat\n"
BODY = CLEAN.partition("\n")[2]
ROWS = [[1.5, -2], [0.25, 300], [7, 8]]
LABELS = ["cat", "dog", "cat"]


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "data"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quotes after spaces": CLEAN.replace("cat", ' "cat"'),
    "no header": BODY,
    "parquet": {"a": [1.5, 0.25, 7], "b": [-2, 300, 8], "label": LABELS},
} | {f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", "   ", " , ")}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_clean_table(save, content):
    table = read_table(save(content), target="-1")
    assert (table.rows.tolist(), table.labels.tolist()) == (ROWS, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n\n1,12 EUR,dog\n", r'line 7: column "b" holds "12 EUR".*--drop b'),
        (CLEAN + "1,,dog\n", r'line 5: column "b" is empty'),
        (CLEAN + "nan,1,dog\n", r'line 5: column "a" holds NaN'),
        (CLEAN + "1e999,1,dog\n", r'line 5: column "a" holds infinity'),
        (CLEAN + "1,2,\n", r'line 5: column "label" has no label'),
        (CLEAN + "1,2\n", "line 5: there are 2 cells, but line 1 has 3"),
        (CLEAN + '1,2,"dog\n3,4,cat\n', "line 5.*quote"),
        ("1,oops,cat\n" + BODY, 'line 1: column 1 holds "oops"'),
        ("a;b;label\n1,5;2;cat\n", "line 2.*decimal point"),
        ("a,label\n1,1\n2,1.0\n", r'line 3.*"1.0", and an earlier row "1"'),
        ("0,1,2,label\n4,5,6,cat\n", "header or a row"),
        ("400,410,label\n" + BODY * 4, "line 1.*may be a header"),
        ("400,410,label\n1,2,0\n", "line 1.*may be a header"),
        (CLEAN + '1,2,"dog\n3,4,"cat\n', "line 5.*quote"),
        (",a,label\n0,5,cat\n", "no name.*--drop 0"),
        ("a,a,label\n1,2,cat\n", '2 columns named "a"'),
        ("a,b,label\n", "no rows"),
        ("", "no rows"),
        ((CLEAN + "1,2,é\n").encode("latin-1"), "line 5.*UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ({"a": [1.0, None], "label": [0, 1]}, 'row 2: column "a" is empty'),
        ({"a": [1, 2**53 + 1], "label": [0, 1]}, "row 2.*would round"),
        ({"a": [[1], [2]], "label": [0, 1]}, '"a" is of type list'),
        ({"a": [1, 2], "label": [0.0, np.nan]}, "row 2.*no label"),
    ],
)
def test_a_fault_is_named_with_its_place(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content), target="-1")


def test_a_label_never_becomes_a_feature_by_default(save):
    with pytest.raises(InputError, match="--target"):
        read_table(save(CLEAN))
    with pytest.raises(InputError, match='did you mean "label"'):
        read_table(save(CLEAN), target="lable")
    table = read_table(save(CLEAN), no_target=True, drop=["label"])
    assert (table.rows.tolist(), table.labels) == (ROWS, None)


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (np.array([0.1, 2], np.float32), np.float32),
        (np.array([255, 0], np.uint8), np.float32),
        (np.array([True, False]), np.float32),
        (np.array([2**24 + 1, 0]), np.float64),
        (np.array([0.1, 2]), np.float64),
    ],
)
def test_parquet_rows_are_float32_unless_that_loses_a_value(save, column, dtype):
    rows = read_table(save({"a": np.ones(2, np.float32), "b": column}), no_target=True).rows
    assert rows.dtype == dtype
    assert rows[:, 1].tolist() == column.tolist()


def test_a_pandas_index_is_no_feature_and_categories_are_labels(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "label": pd.Categorical(LABELS)}, index=[9, 2, 5])
    frame.to_parquet(tmp_path / "data")
    table = read_table(tmp_path / "data", target="label")
    assert (table.rows.tolist(), table.labels.tolist()) == ([[1], [2], [3]], LABELS)


@pytest.mark.parametrize("labels", [[3, -7], [0.5, 2.0], [True, False], ["007", "+1"], ["é", "NA"]])
def test_labels_come_back_as_given(save, labels):
    from_parquet = read_table(save({"a": [1, 2], "y": labels}), target="y").labels
    assert repr(from_parquet.tolist()) == repr(labels)
    from_csv = read_table(save("a,y\n1,{}\n2,{}\n".format(*labels)), target="y").labels
    assert list(map(str, from_csv)) == list(map(str, labels))


@pytest.mark.parametrize(
    ("training", "later", "labels"),
    [
        (CLEAN, "note,label,b,a\nx,cat,-2,1.5\n", ["cat"]),
        (CLEAN, "a,b\n1.5,-2\n", None),
        (CLEAN, "a,b,label\n1.5,-2,\n", None),
        (CLEAN, "1.5,-2,cat\n", ["cat"]),
        (CLEAN, {"b": [-2], "a": [1.5]}, None),
        (BODY, "1.5,-2\n", None),
        (BODY, "a,b,label\n1.5,-2,cat\n", ["cat"]),
    ],
)
def test_a_later_file_is_matched_to_trainings_columns(save, training, later, labels):
    schema = read_table(save(training), target="-1").schema
    table = read_like(save(later), schema)
    assert table.rows.tolist() == [[1.5, -2]]
    assert (table.labels if table.labels is None else table.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("later", "message"),
    [("a,c\n1,2\n", 'lacks.*"b"'), ("1,2,3,4\n", "has 4 columns"), ("1 1:2 2:3\n", "is svmlight")],
)
def test_a_later_file_that_cannot_be_matched_is_refused(save, later, message):
    schema = read_table(save(CLEAN), target="label").schema
    with pytest.raises(InputError, match=message):
        read_like(save(later), schema)


def test_labels_match_classes_by_text_then_by_value():
    assert match_labels(np.array(["+1", "-1.0", "2", "x"]), np.array([-1, 1])).tolist() == [
        1,
        0,
        -1,
        -1,
    ]
    assert match_labels(np.array(["true", "False"]), np.array([False, True])).tolist() == [1, 0]
    assert match_labels(np.array(["01", "1"]), np.array(["01", "1"], object)).tolist() == [0, 1]
