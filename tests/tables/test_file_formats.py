"""Files and folders as common tools write them give their rows, or a refusal with the cause."""

import bz2
import gzip
import io
import lzma
import os
import sys
import tarfile
import zipfile
from compression import zstd
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

from ingesting import dense, read, read_like
from kernelpipe.errors import InputError
from kernelpipe.paths import located
from kernelpipe.pipeline.rows.ingest import open_like
from kernelpipe.settings import Settings
from kernelpipe.tables.formats.sniffing import Hints
from kernelpipe.tables.formats.source import Source, open_source

CLEAN = "u,v,y\n0.1,2,a\n0.5,3,b\n7,2,a\n"
BODY = CLEAN.partition("\n")[2]
TABLE = [[0.1, 2], [0.5, 3], [7, 2]], ["a", "b", "a"]


@pytest.fixture
def save(tmp_path):
    def save(content, name="data"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def contents(data):
    return dense(data).tolist(), data.labels.tolist()


def zipped(content, names=("rows.csv", "__MACOSX/._rows.csv")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


def tarred():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))
    return file.getvalue()


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress, zipped]
)
def test_compressed_text_is_read_and_damage_is_named(save, compress):
    assert contents(read(save(compress(CLEAN.encode())), target="y")) == TABLE
    assert contents(read(save(compress(b"1 1:2\n-1 2:3\n")))) == ([[2, 0], [0, 3]], [1, -1])
    whole = compress((CLEAN + BODY * 50).encode())
    for damaged in (whole[:-12], whole[:40] + b"\xaa" * 8 + whole[48:]):
        if compress is zstd.compress and len(damaged) >= len(whole):
            continue  # Without a checksum, Zstandard need not notice a changed byte.
        with pytest.raises(InputError, match="damaged"):
            read(save(damaged), target="y")


HEADERS = {
    "write.table": '"u" "v" "y"\n"1" 0.1 2 "a"\n"2" 0.5 3 "b"\n"3" 7 2 "a"\n',
    "write.table with commas": '"u","v","y"\n"7",0.1,2,"a"\n"2",0.5,3,"b"\n"30",7,2,"a"\n',
    "write.table unquoted": "u\tv\ty\nann\t0.1\t2\ta\nbob\t0.5\t3\tb\ncy\t7\t2\ta\n",
    "a printed frame": "     u  v  y\n0  0.1  2  a\n1  0.5  3  b\n2  7.0  2  a\n",
    "savetxt": "# " + CLEAN.replace(",", " "),
    "savetxt with commas": "# " + CLEAN,
    "rows that end in a separator": "u,v,y\n" + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("content", HEADERS.values(), ids=HEADERS)
def test_headers_are_read_as_common_tools_write_them(save, content):
    for target in ("y", "-1"):
        assert contents(read(save(content), target=target)) == TABLE
    trained = read(save(CLEAN), target="y")
    assert contents(read_like(save(content), trained)) == TABLE


def test_row_names_are_found_under_one_or_two_names(save):
    trained = read(save('"u" "y"\n"1" 0.1 "a"\n"2" 0.5 "b"\n'), target="-1")
    assert contents(trained) == ([[0.1], [0.5]], ["a", "b"])
    assert dense(read_like(save('"u"\n"1" 4\n"2" 5\n'), trained)).tolist() == [[4], [5]]


@pytest.mark.parametrize(
    "later",
    [
        "1000,950,900\n3,2,1\n",
        "900.0,950.0,1000.0\n1,2,3\n",
        "9.5e2,id,1000.00,900\n2,x,3,1\n",
        "1000,0950,1050,900\n3,2,7,1\n",
        "1,2,3\n",
        {"1000.0": [3], "950.0": [2], "900.0": [1]},
    ],
)
def test_a_header_of_numbers_is_matched_by_name(save, later):
    trained = read(save("900,950,1000,kind\n1,2,3,a\n4,5,6,b\n"), target="kind")
    assert dense(read_like(save(later), trained)).tolist() == [[1, 2, 3]]


def test_a_header_of_numbers_that_lacks_a_name_is_refused(save):
    trained = read(save("900,950,1000,kind\n1,2,3,a\n4,5,6,b\n"), target="kind")
    with pytest.raises(InputError, match=r'lacks.*"1000"'):
        read_like(save("900,950,1100\n1,2,3\n"), trained)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("colour,y\nred,a\nblue,b\n" * 2, "line 4: the header is repeated"),
        ("\ufeffcolour,y\nred,a\nblue,b\n" * 2, "line 4: the header is repeated"),
        ("colour,y\nred,a\nY,Colour\nb,blue\n", "line 3: the header is repeated"),
        (CLEAN + BODY * 100 + CLEAN, "line 305: the header is repeated"),
        ("u,v,y\nkg,m/s,\n" + BODY, 'line 2.*"kg", "m/s".*units'),
        ("u,v,y\n(1/s),,class\n" + BODY, "line 2.*units"),
        (CLEAN + "1,\x002,a\n", "line 5: there is a NUL byte"),
        (CLEAN + "\0" * 100, "line 5: there is a NUL byte"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        (f"```csv\n{CLEAN}```\n", "line 1.*Markdown code fence"),
        ("Here it is:\n\n```\n1 1:2\n```\n", "line 3.*Markdown code fence"),
        ("| u | y |\n|---|:--:|\n| 1 | a |\n", "line 2.*Markdown table"),
        (zipped(CLEAN, ["a.csv", "b.csv"]), "zip archive of 2 files"),
        (zipped("", ["[Content_Types].xml", "xl/workbook.xml"]), "spreadsheet"),
        (tarred(), "tar archive"),
        ("u,y\n1,5,a\n7,25,b\n", "line 2: there are 3 cells|line 1: there are 2 cells"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_the_cause_of_a_refusal_is_named(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content), target="y" if "there are" not in message else "-1")


def test_a_repeated_header_is_refused_where_the_target_is_a_position(save):
    with pytest.raises(InputError, match="line 5: the header is repeated"):
        read(save(CLEAN * 2), target="-1")


@pytest.mark.parametrize(
    ("later", "blank"),
    [
        ("u,v\n1,1\n,\n-1,1\n", 0),
        ('u,v,note\n\n1,1,"two\n\n,\nlines"\n,\n  \n"","",""\n-1,1,x\n,,\n\n', 3),
        ("u\tv\n1\t1\n\t\n\n-1\t1\n", 1),
        ('u\n1\n""\n\n \n-1\n', 2),
        ('u v\n1 1\n"" ""\n\n-1 1\n', 1),
    ],
)
def test_predict_reads_the_rows_that_pandas_does(save, later, blank):
    separator = later[1].replace("\n", ",")
    expected = pd.read_csv(io.StringIO(later), sep=separator).filter(["u", "v"])
    trained = read(save(CLEAN), target="y", drop=[] if "v" in expected else ["v"])
    path = save(later)
    source, reader, _ = open_like(path, trained.preprocessing, Settings(data=path), False, None)
    (found,) = map(reader.read, source.batches())
    np.testing.assert_array_equal(found.rows.numbers, expected)
    assert found.blank_lines == blank


def test_predict_writes_a_line_for_an_empty_row_and_counts_blank_lines(save, command):
    save(CLEAN)
    command("train data --target y --out model")
    save("u,v,y,w\n1,1,a,2\n,,,\n\n-1,1,b,1\n")
    record = command("predict model data --out out.csv --weight w").record
    assert (record["rows"], record["scored_rows"], record["blank_lines"]) == (3, 2, 1)
    assert len(pd.read_csv("out.csv")) == 3
    save("u,v\n1,1\n,\n\n-1,oops\n")
    assert 'line 5: column "v"' in command("predict model data --out out.csv").messages


def test_sparks_timestamps_keep_dates_beyond_the_range_of_nanoseconds(tmp_path):
    stamps = [datetime(9999, 12, 31), datetime(1600, 1, 1), datetime(2024, 1, 31, 12)]
    pq.write_table(pa.table({"t": stamps}), tmp_path / "data", use_deprecated_int96_timestamps=True)
    days = [[(stamp - datetime(1970, 1, 1)).total_seconds() / 86_400] for stamp in stamps]
    assert dense(read(tmp_path / "data", no_target=True)).tolist() == days


@pytest.mark.parametrize(
    "form",
    [
        "1970-01-{} 12:00:00 UTC",
        "1970-01-{}T12:00:00.000 GMT",
        "1970-01-{} 13:00:00 +0100",
        "1970-01-{} 12:00:00 +0000 UTC",
        "{}/01/1970 12:00 UTC",
    ],
)
def test_a_time_may_end_in_its_zone(save, form):
    path = save(f"t,u\n{form.format(13)},1\n{form.format(21)},2\n")
    assert dense(read(path, no_target=True))[:, 0].tolist() == [12.5, 20.5]


def test_a_precomputed_kernel_file_is_refused_but_features_from_zero_are_not(tmp_path):
    X, path = np.random.default_rng(0).normal(size=(30, 30)), tmp_path / "data"
    serials, labels = np.arange(1, 31), np.arange(30) % 2
    for rows in (slice(None), [7, 2, 20]):
        matrix = np.column_stack([serials, rbf_kernel(X)])
        dump_svmlight_file(matrix[rows], labels[rows], str(path))
        with pytest.raises(InputError, match="precomputed kernel"):
            read(path)
    dump_svmlight_file(np.column_stack([serials, X]), labels, str(path))
    assert read(path).rows.shape == (30, 31)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark"),
    ],
)
def test_a_table_format_is_refused_by_name_from_above_and_within(save, tmp_path, log, name):
    save({"u": [1, 2], "y": [0, 1]}, "lake/table/data/day=1/part-0.parquet")
    save("{}", f"lake/table/{log}")
    for folder in ("lake", "lake/table", "lake/table/data", "lake/table/data/day=1"):
        with pytest.raises(InputError, match=name):
            read(tmp_path / folder, target="y")


def test_scaling_is_refused_where_the_indices_would_fill_memory(save, monkeypatch):
    monkeypatch.setattr("kernelpipe.pipeline.rows.ingest.available_memory", lambda: 8e9)
    with pytest.raises(InputError, match=r"100,000,000.*--scale none"):
        read(save("1 1:1 100000000:2\n-1 2:1\n"), scale="minmax")


def test_a_folder_of_csv_files_is_one_table(save, tmp_path):
    save("", "data/part-0.csv")
    save("u,v,y\n0.1,2,a\n", "data/part-1.csv")
    save(gzip.compress(b"y;v;u\nb;3;0.5\n"), "data/part-2.csv.gz")
    save("u,v,y\n", "data/part-3.csv")
    save("u,v,y\n7,2,a", "data/part-10.csv")
    save("", "data/_SUCCESS")
    assert contents(read(tmp_path / "data", target="y")) == TABLE
    save("u,v,y\n7,2,a\noops,2,a\n", "data/part-11.csv")
    with pytest.raises(InputError, match=r"part-11\.csv, line 3"):
        read(tmp_path / "data", target="y")
    save("u,w,y\n7,2,a\n", "data/part-11.csv")
    with pytest.raises(InputError, match=r'part-11\.csv.*differ in the columns "v", "w"'):
        read(tmp_path / "data", target="y")


def test_a_folder_may_hold_svmlight_or_csv_without_headers(save, tmp_path):
    for parts, options in [(["1 1:2\n", "0 2:3\n"], {}), (["2,0,1\n", "0,3,0\n"], {"target": "2"})]:
        for number, part in enumerate(parts):
            save(part, f"data/{number}")
        assert contents(read(tmp_path / "data", **options)) == ([[2, 0], [0, 3]], [1, 0])


@pytest.mark.parametrize("content", [{"u": [5]}, "u\n5\n"])
@pytest.mark.parametrize("labels", [[2, 10], ["007", "10"], ["1", "a"]])
def test_a_partitioned_target_keeps_its_type(save, tmp_path, content, labels):
    for label in labels:
        save(content, f"data/y={label}/part-0")
    assert contents(read(tmp_path / "data", target="y")) == ([[5], [5]], labels)


def overwrite(path):
    """With the same size and time, as cp -p might."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"a", b"b"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("spoil", [overwrite, cut_short, Path.unlink])
@pytest.mark.parametrize("kind", ["csv", "gzip", "svmlight", "parquet"])
def test_a_source_that_changes_between_batches_fails(save, kind, spoil):
    numbers = np.random.default_rng(0).normal(size=20_000)
    text = "u,y\n" + "".join(f"{number},a\n" for number in numbers)
    content = {
        "csv": text,
        "gzip": gzip.compress(text.encode(), 1),
        "svmlight": "1 1:2\n" * 20_000,
        "parquet": {"u": numbers},
    }
    batches = open_source(path := save(content[kind]), "utf-8", Hints()).batches(20_000)
    next(batches)
    spoil(path)
    with pytest.raises(OSError, match="changed while it was read"):
        next(batches)


@pytest.mark.parametrize("line", ["train data --target y", "predict model data"])
def test_a_command_whose_input_changes_writes_nothing(save, command, monkeypatch, line):
    path = save(CLEAN)
    command("train data --target y --out model")
    batches = Source.batches

    def cut_before_the_rows_are_read(source, *size):
        # Source.cells only looks at the opening.
        if sys._getframe(1).f_code.co_name != "cells":
            cut_short(path)
        return batches(source, *size)

    monkeypatch.setattr(Source, "batches", cut_before_the_rows_are_read)
    done = command(f"{line} --out out.csv")
    assert done.status == 1 and "changed while it was read" in done.messages
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("group_rows", [5_000, 400_000])
def test_one_pass_over_parquet_on_s3_downloads_it_about_once(bucket, monkeypatch, group_rows):
    numbers = np.random.default_rng(0).normal(size=(3, 400_000 if group_rows > 5_000 else 40_000))
    path = located(f"{bucket}/rows.parquet")
    with path.open("wb") as file:
        pq.write_table(pa.table(dict(zip("uvw", numbers, strict=True))), file, group_rows)
    fetch, sizes = s3fs.S3File._fetch_range, []

    def counted(file, start, end):
        sizes.append(len(content := fetch(file, start, end)))
        return content

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counted)
    batches = list(open_source(path, "utf-8", Hints()).batches())
    found = np.hstack([[column.to_numpy() for column in cells.columns] for cells in batches])
    np.testing.assert_array_equal(found, numbers)
    assert 0.9 < sum(sizes) / path.stat().st_size < 1.3
