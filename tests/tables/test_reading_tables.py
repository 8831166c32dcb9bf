"""CSV and Parquet files give their values, however they were saved, or say what is wrong."""

import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ingesting import dense, read, read_like
from kernelpipe.errors import InputError
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tables.formats.sniffing import Hints
from kernelpipe.tables.formats.source import cells_of, open_source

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
    table = read(save(content), target="-1")
    assert (dense(table).tolist(), table.labels.tolist()) == (ROWS, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n\n1,12 EUR,dog\n", r'line 7: column "b" holds "12 EUR".*--drop b'),
        ("a,label\n12 EUR,cat\n7 EUR,dog\n", 'line 2.*"12 EUR".*--categorical a'),
        ('a,label\n"1,234",cat\n7,dog\n', 'line 2.*"1,234".*thousands'),
        ("a;label\n1,5;cat\n2,5;cat\n1.234;dog\n", 'line 4.*"1.234".*thousands'),
        ("a,label\n01/02/2024,cat\n03/04/2024,dog\n", "line 2.*day or month"),
        ("a,label\n2024-01-31,cat\n2024-02-30,dog\n", "line 3.*not a date"),
        ("a,label\n13/01/2024,cat\n30/02/2024,dog\n", "line 3.*not a date"),
        ("a,label\ntrue,cat\nfalse,dog\nmaybe,dog\n", "line 4.*not a boolean"),
        ('a,b,label\n1,"x,cat\n2,"y,dog\n3,z,dog\n', "line 2.*quote"),
        (CLEAN + "8.75,306,\n", "line 5.*no label"),
        (CLEAN + "1e999,1,dog\n", r'line 5: column "a" holds infinity'),
        (CLEAN + "1,2,\n", r'line 5: column "label" has no label'),
        (CLEAN + "1,2\n", "line 5: there are 2 cells, but the table has 3"),
        (CLEAN + '1,2,"dog\n3,4,cat\n', "line 5.*quote"),
        ("1,oops,cat\n" + BODY, 'line 1: column 1 holds "oops"'),
        ("a,label\n1,1\n2,1.0\n", r'line 3.*"1.0", and an earlier row "1"'),
        ("0,1,2,label\n4,5,6,cat\n", "header or a row"),
        ("400,410,label\n" + BODY * 4, "line 1.*may be a header"),
        ("400,410,label\n1,2,0\n", "line 1.*may be a header"),
        (CLEAN + '1,2,"dog\n3,4,"cat\n', "line 5.*quote"),
        (",a,label\n0,5,cat\n", "no name.*--drop 0"),
        ("a,a,label\n1,2,cat\n", '2 columns named "a"'),
        ("a,b,label\n", "no rows"),
        ("", "no rows"),
        ((CLEAN + "1,2,é\n").encode("latin-1"), "line 5.*UTF-8.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ({"a": [None, None], "label": [0, 1]}, "no column left"),
        (b"PAR1\x15 and no more", "damaged Parquet"),
        ({"a": [1, 2**53 + 1], "label": [0, 1]}, "row 2.*would round"),
        ({"a": [[1], [2]], "label": [0, 1]}, '"a" is of type list'),
        ({"a": [1, 2], "label": [0.0, np.nan]}, "row 2.*no label"),
    ],
)
def test_a_fault_is_named_with_its_place(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content), target="-1")


def test_a_label_never_becomes_a_feature_by_default(save):
    with pytest.raises(InputError, match="--target"):
        read(save(CLEAN))
    with pytest.raises(InputError, match='did you mean "label"'):
        read(save(CLEAN), target="lable")
    table = read(save(CLEAN), no_target=True, drop=["label"])
    assert (dense(table).tolist(), table.labels) == (ROWS, None)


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
    rows = read(save({"a": np.ones(2, np.float32), "b": column}), no_target=True).rows[:]
    assert rows.dtype == dtype
    assert rows[:, 1].tolist() == column.tolist()


def test_a_pandas_index_is_no_feature_and_categories_are_labels(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "label": pd.Categorical(LABELS)}, index=[9, 2, 5])
    frame.to_parquet(tmp_path / "data")
    table = read(tmp_path / "data", target="label")
    assert (dense(table).tolist(), table.labels.tolist()) == ([[1], [2], [3]], LABELS)


@pytest.mark.parametrize("labels", [[3, -7], [0.5, 2.0], [True, False], ["007", "+1"], ["é", "NA"]])
def test_labels_come_back_as_given(save, labels):
    from_parquet = read(save({"a": [1, 2], "y": labels}), target="y").labels
    assert repr(from_parquet.tolist()) == repr(labels)
    from_csv = read(save("a,y\n1,{}\n2,{}\n".format(*labels)), target="y").labels
    assert list(map(str, from_csv)) == list(map(str, labels))


@pytest.mark.parametrize(
    ("training", "later", "labels"),
    [
        (CLEAN, "note,label,b,a\nx,cat,-2,1.5\n", ["cat"]),
        (CLEAN, "a,b\n1.5,-2\n", None),
        (CLEAN, "Export,,\nA ,B,Label\n1.5,-2,cat\n", ["cat"]),
        (CLEAN, "b;a\n-2;1,5\n", None),
        (CLEAN, "a,b,label\n1.5,-2,\n", None),
        (CLEAN, "1.5,-2,cat\n", ["cat"]),
        (CLEAN, {"b": [-2], "a": [1.5]}, None),
        (BODY, "1.5,-2\n", None),
        (BODY, "a,b,label\n1.5,-2,cat\n", ["cat"]),
    ],
)
def test_a_later_file_is_matched_to_trainings_columns(save, training, later, labels):
    trained = read(save(training), target="-1")
    table = read_like(save(later), trained)
    assert dense(table).tolist() == [[1.5, -2]]
    assert (table.labels if table.labels is None else table.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("later", "message"),
    [("a,c\n1,2\n", 'lacks.*"b"'), ("1,2,3,4\n", "has 4 columns"), ("1 1:2 2:3\n", "is svmlight")],
)
def test_a_later_file_that_cannot_be_matched_is_refused(save, later, message):
    trained = read(save(CLEAN), target="label")
    with pytest.raises(InputError, match=message):
        read_like(save(later), trained)


def test_labels_match_classes_by_text_then_by_value():
    assert match_labels(np.array(["+1", "-1.0", "2", "x"]), np.array([-1, 1])).tolist() == [
        1,
        0,
        -1,
        -1,
    ]
    assert match_labels(np.array(["true", "False"]), np.array([False, True])).tolist() == [1, 0]
    assert match_labels(np.array(["01", "1"]), np.array(["01", "1"], object)).tolist() == [0, 1]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "1969-12-01"],
        ["2024-01-31T01:00:00+01:00", "1969-12-01 00:00:00.000000000Z"],
        ["31/01/2024", "01/12/1969"],
        ["1/31/2024 0:00", "12/1/1969 0:00"],
        ["31.01.2024", "01.12.1969"],
        ["31 Jan 2024", "1 Dec 1969"],
    ],
)
def test_dates_become_days_since_1970(save, cells):
    expected = pd.to_datetime(["2024-01-31", "1969-12-01"])
    days = [[float(day)] for day in (expected - pd.Timestamp(0)).days]
    assert dense(read(save("when\n{}\n{}\n".format(*cells)), no_target=True)).tolist() == days
    for stored in (expected, expected.date):
        assert dense(read(save({"when": stored}), no_target=True)).tolist() == days


def test_a_later_files_doubtful_dates_and_commas_are_read_as_trainings(save):
    trained = read(save("when;x;y\n13/01/1970;0,5;a\n14/01/1970;2;b\n"), target="y")
    assert dense(read_like(save("when;x\n02/01/1970;1,250\n"), trained)).tolist() == [[1, 1.25]]


def test_dates_that_the_first_batch_leaves_in_doubt_are_settled_by_training_or_later_rows(save):
    def table(*days):
        return "when,pad,y\n" + "".join(
            f"{day},{'x' * 100_000},{n % 2}\n" for n, day in enumerate(days)
        )

    # Each run of 50 rows is more than a batch.
    days = ["01/01/1970"] * 50 + ["02/01/1970"] * 50 + ["13/01/1970"]
    trained = read(save(table(*days)), target="y", drop=["pad"])
    assert dense(trained)[[0, 50, 100], 0].tolist() == [0, 1, 12]
    assert dense(read_like(save(table(*days[:51])), trained))[-1, 0] == 1
    with pytest.raises(InputError, match="day or month"):
        read(save(table(*days[:51])), target="y", drop=["pad"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,y\n1,0\n2,NA\n3,1\n", {"target": "y"}, 'line 3.*"NA" for a label'),
        ("born,y\n14/02/85,a\n13/02/55,b\n", {"target": "y"}, "line 3.*century"),
        ("a,ok\n0.5,1\n2,-1\n", {"task": "novelty"}, "may be the labels.*--target ok"),
    ],
)
def test_what_would_be_misread_is_refused(save, content, options, message):
    with pytest.raises(InputError, match=message):
        read(save(content), **options)


def test_among_words_na_is_a_label(save):
    assert read(save("a,y\n1,EU\n2,NA\n"), target="y").labels.tolist() == ["EU", "NA"]


def test_the_first_row_of_a_table_of_words_is_not_lost_to_a_header(save):
    trained = read(save("red,big,a\nred,small,b\nblue,big,a\n"), target="-1")
    assert trained.rows.shape == (3, 4)
    assert dense(read_like(save("blue,small\n"), trained)).tolist() == [[1, 0, 0, 1]]


def test_positions_in_options_are_not_looked_for_among_the_cells(save):
    data = read(save("0,5,-1\n1,6,1\n"), target="-1", drop=["0"])
    assert dense(data).tolist() == [[5], [6]]


def test_codes_are_categories_and_so_are_numbers_on_request(save):
    data = read(save("zip,n,y\n02139,1,a\n10001,2,b\n"), target="y", categorical=["n"])
    found = [column.categories for column in data.preprocessing.columns]
    assert found == [("02139", "10001"), ("1", "2")]


def test_a_parquet_folder_is_read_in_order_with_the_columns_in_its_folders_names(tmp_path):
    for number, kind in [(10, "b"), (2, "b"), (5, "a")]:
        (folder := tmp_path / "data" / f"kind={kind}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [number]}), folder / f"part.{number}.parquet")
    (tmp_path / "data" / "_SUCCESS").touch()
    data = read(tmp_path / "data", target="kind")
    assert (dense(data).tolist(), data.labels.tolist()) == ([[5], [2], [10]], ["a", "b", "b"])
    pq.write_table(pa.table({"z": [1]}), folder / "part.6.parquet")
    with pytest.raises(InputError, match='differ in the columns "x", "z"'):
        read(tmp_path / "data", target="kind")


@pytest.mark.parametrize("seed", range(3))
def test_cells_are_those_of_pythons_csv_wherever_the_blocks_are_cut(save, seed):
    rng, text = np.random.default_rng(seed), io.StringIO()
    words = ["a", "b c", "x,y", 'say "hi"', "two\nlines", '\n"\n', "é"]
    rows = [[str(n), *rng.choice(words, 2).tolist()] for n in range(200)]
    csv.writer(text).writerows([["n", "p", "q"], *rows])
    source = open_source(save(text.getvalue()), "utf-8", Hints(["n"]))
    for size in (2, 50, 333):
        batches = [cells_of(batch, source.dialect) for batch in source.batches(size)]
        lines = [zip(*(c.to_pylist() for c in one.columns), strict=True) for one in batches]
        assert [list(row) for line in lines for row in line] == rows


@pytest.mark.parametrize("seed", range(3))
def test_a_spoilt_file_is_refused_or_keeps_every_row(save, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        text = list(CLEAN + BODY * 2)
        for at in rng.integers(len(CLEAN), len(text), size=2):
            text[at] = rng.choice([*' ,;"\n\0.x', ""])
        with suppress(InputError):
            rows = len(read(save("".join(text)), target="label").labels)
            records = csv.reader(io.StringIO("".join(text)))
            assert rows == sum(any(map(str.strip, record)) for record in records) - 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "a,y\n" + "".join(f"1,{n}.5\n" for n in range(80)), '"y".*--drop y.*--group y'),
        (lambda: "a,y\n" + "".join(f"1,{n % 1001}\n" for n in range(9000)), "1,000 classes"),
        (lambda: "a,y\n" + "".join(f"c{n},{n % 2}\n" for n in range(80)), '"a".*identifier'),
        (
            lambda: "a,y\n" + "".join(f"c{n % 3000},{n % 2}\n" for n in range(9000)),
            '"a".*limit is 1,000.*--drop a.*--group a',
        ),
        (lambda: "a,y\n1,0\n" + "x" * 17_000_000, "line 3.*16,000,000 characters"),
        (lambda: "y" + ",a" * 100_000 + "\n", "100,001 columns"),
    ],
)
def test_identifiers_and_what_is_beyond_a_limit_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content()), target="y")
