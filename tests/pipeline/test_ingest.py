"""Sources beyond memory give the rows that they give within it, on threads or on workers."""

import gzip
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream

from ingesting import dense, read
from kernelpipe.errors import InputError
from kernelpipe.paths import located
from kernelpipe.pipeline.commands.predict import predict
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import StoredShards

ROWS = 210_000
OPTIONS = {"target": "y", "weight": "w", "drop": ["note"], "scale": None, "hold_out": True}


@pytest.fixture(scope="module")
def frame():
    """x turns from whole numbers to decimals on row 200,000, and the last row has a new kind."""
    rng = np.random.default_rng(0)
    x = rng.integers(1000, size=ROWS) + 0.5 * (np.arange(ROWS) >= 200_000)
    kind = np.append(rng.choice(["a", "b"], ROWS - 1), "last")
    y = np.where(x + 100 * rng.normal(size=ROWS) > 500, "high", "low")
    return pd.DataFrame({"x": x, "kind": kind, "note": "." * 30, "w": x % 3, "y": y})


@pytest.fixture(scope="module")
def sources(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    text = frame.to_csv(index=False).replace(".0,", ",").encode()
    (folder / "csv").write_bytes(gzip.compress(text, 1))
    (folder / "parquet").mkdir()
    for start in range(0, ROWS, 70_000):
        frame[start : start + 70_000].to_parquet(folder / "parquet" / f"{start}.parquet")
    return folder


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "dashboard_address": None, "set_as_default": False}
    with Client(
        n_workers=2, threads_per_worker=1, protocol="tcp", host="127.0.0.1", **options
    ) as c:
        yield c


def contents(data):
    sides = [(dense(d), d.labels, d.weights, d.fold_keys) for d in (data, data.held_out)]
    return [array.tobytes() for side in sides for array in side], data.preprocessing, data.kernel


def stages(stream):
    return {task["key"][0].rpartition("-")[0].removesuffix("-setup") for task in stream.data}


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_rows_are_the_same_whatever_the_limit_and_the_workers(sources, client, tmp_path, form):
    (path := tmp_path / "data").symlink_to(sources / form)
    whole = read(path, **OPTIONS)
    assert whole.rows.count > 2 and not (tmp_path / "work").exists()
    with get_task_stream(client) as stream:
        spread = read(path, client, memory_limit="2MB", **OPTIONS)
    assert stages(stream) == {"ingest-parse", "ingest-fit", "ingest-encode"}
    assert isinstance(spread.rows, StoredShards) and contents(spread) == contents(whole)
    assert sorted(os.listdir(tmp_path / "work")) == ["held-out", "training"]
    assert contents(read(path, memory_limit="2MB", seed=1, **OPTIONS)) != contents(whole)
    assert contents(read(path, memory_limit="2MB", **OPTIONS)) == contents(whole)


def test_late_decimals_and_a_late_category_get_the_whole_tables_encoding(sources, frame):
    data = read(sources / "csv", target="y", drop=["note", "w"])
    expected = pd.get_dummies(frame[["x", "kind"]]).to_numpy(float)
    np.testing.assert_array_equal(dense(data), expected)
    assert data.labels.tolist() == frame.y.tolist()


def test_a_dataset_is_reused_only_for_the_same_content(tmp_path):
    path, text = tmp_path / "data", "x,y\n" + "1,a\n2,b\n" * 30_000
    path.write_text(text)
    read(path, target="y", memory_limit="1MB")
    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "work").rglob("*")}
    path.write_text(text)
    assert dense(read(path, target="y", memory_limit="1MB"))[-1] == 2
    assert written == {file: file.stat().st_mtime_ns for file in written}
    before = path.stat()
    path.write_text(text[:-4] + "7,b\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dense(read(path, target="y", memory_limit="1MB"))[-1] == 7


def test_a_late_fault_names_its_line_and_leaves_nothing(tmp_path):
    (tmp_path / "data").write_text("x,y\n" + f"1,{'a' * 99}\n" * 50_000 + "12 EUR,b\n")
    with pytest.raises(InputError, match='line 50,002: column "x" holds "12 EUR"'):
        read(tmp_path / "data", target="y", memory_limit="1MB")
    assert os.listdir(tmp_path) == ["data"]


def test_a_row_group_gives_the_same_rows_whether_or_not_it_is_read_whole(tmp_path):
    rows = np.random.default_rng(0).random((900_000, 2))
    for size in (900_000, 200_000):
        pd.DataFrame(rows, columns=["a", "b"]).to_parquet(tmp_path / "data", row_group_size=size)
        np.testing.assert_array_equal(dense(read(tmp_path / "data", no_target=True)), rows)


def test_ingest_holds_a_few_batches_however_many_there_are(tmp_path):
    rows = np.random.default_rng(0).random((5_000, 50))
    (tmp_path / "data").mkdir()
    pd.DataFrame(rows).rename(columns=str).to_parquet(tmp_path / "one")
    for number in range(40):
        (tmp_path / "data" / str(number)).symlink_to(tmp_path / "one")
    read(tmp_path / "one", no_target=True)
    tracemalloc.start()
    data = read(tmp_path / "data", no_target=True, scale="standard", memory_limit="10MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.rows.nbytes / 4


def test_a_source_and_its_dataset_may_be_in_an_object_store(bucket, sources, frame):
    for file in (sources / "parquet").iterdir():
        located(f"{bucket}/data/{file.name}").write_bytes(file.read_bytes())
    located(f"{bucket}/rows.gz").write_bytes((sources / "csv").read_bytes())
    options = {"target": "y", "drop": ["note", "kind", "w"], "scale": "none", "memory_limit": "1MB"}
    for name in ("data", "rows.gz"):
        data = ingest(Settings(f"{bucket}/{name}", **options), located(f"{bucket}/work"), None)
        np.testing.assert_array_equal(dense(data)[:, 0], frame.x)
    assert [entry.name for entry in located(f"{bucket}/work").iterdir()] == ["training"]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_workers_predict_in_input_order(command, sources, frame, client, tmp_path, form):
    frame[:300].to_csv("few.csv", index=False)
    command("train few.csv --target y --drop note --drop w --out model")
    given = {"model": "model", "data": sources / form, "keep": ["x"]}
    here = predict(Settings(out="here.csv", **given))
    with get_task_stream(client) as stream:
        there = predict(Settings(out="there.csv", scheduler=client.scheduler.address, **given))
    assert stages(stream) == {"predict"} and here == there | {"out": "here.csv"}
    assert there["unseen_categories"] == {"kind": 1}
    output = pd.read_csv("there.csv")
    assert output.equals(pd.read_csv("here.csv")) and output.x.equals(frame.x)
    assert there["accuracy"] == (output.prediction == frame.y).mean() > 0.85
