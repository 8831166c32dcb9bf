"""`plan` beside what training then does, and the refusal of jobs that cannot fit."""

import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from sklearn.datasets import make_classification

from kernelpipe import InputError
from kernelpipe.pipeline.commands import plan
from kernelpipe.pipeline.rows import sampling
from kernelpipe.pipeline.training import pilots
from kernelpipe.pipeline.training.pilots import Pilot, project
from kernelpipe.runtime import memory
from kernelpipe.runtime.roster import Worker


@pytest.fixture
def table(tmp_path, monkeypatch, write_csv):
    """Writes rows that are sorted by class. Temporary files land beside them."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pilots, "ENOUGH_SECONDS", math.inf)
    monkeypatch.setattr(pilots, "MOST_SECONDS", 1e6)

    def write(rows, name="rows.parquet", classes=2, group=500):
        X, y = make_classification(rows, 12, n_informative=6, n_classes=classes, random_state=0)
        X, y = X[np.argsort(y)], np.sort(y)
        if name.endswith(".csv"):
            write_csv(name, X, y)
        else:
            columns = {f"x{at}": column for at, column in enumerate(X.T)} | {"label": y}
            pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / name, group)
        return f"{name} --target label"

    return write


@pytest.mark.parametrize(
    ("name", "classes", "options"),
    [("rows.parquet", 2, ""), ("rows.csv", 3, "-C 10"), ("rows.parquet", 2, "--no-refine")],
)
def test_a_plan_from_a_sample_projects_the_whole_fit(
    command, table, monkeypatch, name, classes, options
):
    line = f"{table(30_000, name, classes)} {options}"
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1 << 20 if classes > 2 else 1 << 19)
    planned = command(f"plan {line}")
    assert "Estimates" in planned.messages and [f.name for f in Path().iterdir()] == [name]
    record, trained = planned.record, command(f"train {line} --out model").record
    assert record["pilots"][-1]["rows"] < 7500 and record["rows"] == pytest.approx(30_000, rel=0.02)
    assert 1 / 1.5 < record["n_support"] / trained["n_support"] < 1.5
    assert 1 / 3 < record["kernel_entries"] / trained["kernel_entries"] < 3
    assert record["disk_bytes"] > sum(file.stat().st_size for file in Path("model").iterdir())
    assert min(record[key] for key in ("seconds", "memory_bytes", "predict_rows_per_second")) > 0


def test_a_class_that_the_sample_misses_is_no_fault(command, table, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1 << 16)
    record = command(f"plan {table(3000, group=3000)} --memory-limit 1MB").record
    assert record["rows"] == 3000 and [file.name for file in Path().iterdir()] == ["rows.parquet"]


def test_limits_decide_what_goes_to_disk(command, table):
    line, row_bytes = f"plan {table(4000)}", 12 * 8
    roomy = command(line).record
    tight = command(f"{line} --memory-limit 1MB --disk-limit 2MB").record
    assert tight["streams"] and not roomy["streams"]
    assert tight["disk_bytes"] - roomy["disk_bytes"] > 4000 * row_bytes
    assert tight["memory_bytes"] < roomy["memory_bytes"]
    assert tight["run_disk_bytes"] < 3e6 and roomy["run_disk_bytes"] > 3200**2 * 8


@pytest.mark.parametrize("support", [lambda rows: 300, lambda rows: rows / 5])
def test_fixed_costs_and_support_vectors_that_level_off_are_not_extrapolated(support):
    def fit(rows):
        entries = 4 * rows * support(rows)
        return Pilot(rows, support(rows), support(rows), entries, 0.02 + 1e-9 * entries, 1e-6)

    projected = project([fit(rows) for rows in (8000, 16_000, 32_000)], 5_000_000)
    assert projected[:5] == pytest.approx(fit(5_000_000)[:5])


def test_a_job_beyond_the_memory_is_refused_with_a_limit_that_cures_it(command, table, monkeypatch):
    line = f"plan {table(4000)}"
    monkeypatch.setattr(plan, "available_memory", lambda: plan.START_BYTES + 10_000_000)
    refused = command(line)
    assert refused.status == 2 and "this machine has 290" in refused.messages
    cure = refused.messages.partition("Give ")[2].partition(" or less")[0]
    assert command(f"{line} {cure}").status == 0
    monkeypatch.setattr(plan, "available_memory", lambda: plan.START_BYTES)
    assert "--no-refine" in command(line).messages


def test_a_job_beyond_the_disk_is_refused(command, table, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused = command(f"plan {table(1000)}")
    assert refused.status == 2 and "of disk" in refused.messages and "--out" in refused.messages


def test_every_fit_refuses_rows_whose_few_numbers_are_beyond_the_machine(
    command, table, monkeypatch
):
    monkeypatch.setattr(memory, "available_memory", lambda: 4_000_000)
    refused = command(f"train {table(20_000)} --out model")
    assert refused.status == 2 and "rows or fewer" in refused.messages
    assert not Path("model").exists()


def workers_with(*limits):
    """Stands in for a client, where `awaited_workers` is made to return what it is given."""
    return {n: Worker(1, limit or math.inf, False) for n, limit in enumerate(limits)}


def test_workers_are_refused_only_if_none_can_work(monkeypatch):
    monkeypatch.setattr(memory, "awaited_workers", lambda workers: workers)
    with pytest.raises(InputError, match=r"may take 100 MB.*--memory-limit 500MB"):
        memory.working_memory("auto", workers_with(1e8, 1e8))
    with pytest.raises(InputError, match="hold 512 of these rows"):
        memory.check_fits(10_000, 800_000, workers_with(5e8))
    for limits in ((), (0,), (1e8, 0), (1e8, 1e9)):
        memory.check_fits(10_000, 800_000, workers_with(*limits))
        assert memory.working_memory("auto", workers_with(*limits)) > 0


def test_a_limit_beyond_the_machine_is_not_believed():
    assert memory.working_memory("1000TB", None) == memory.available_memory()
