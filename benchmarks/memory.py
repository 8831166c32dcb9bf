"""Whole commands on large generated tables: their time, and the most memory that they took."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet

from benchmarks.fits import Row

GROUP = 25_000
WORKER_MB = 600


def large_tables(seed: int) -> Iterator[Row]:
    """A table of over three times two workers' memory, with few support vectors."""
    cluster = "--workers", "2", "--threads", "1", "--memory-limit", f"{WORKER_MB}MB"
    rows, columns = 4_600_000, 200
    with tempfile.TemporaryDirectory() as name:
        data, model, out = (Path(name, part) for part in ("rows", "model", "out.parquet"))
        write_table(data, rows, columns, seed)
        for words in (
            ("train", data, "--target", "y", "-C", "10", "--out", model),
            ("predict", model, data, "--out", out),
        ):
            record, measured = watched(*words, *cluster)
            yield {
                "command": f"{words[0]}, 2 workers of {WORKER_MB} MB",
                "table": f"{rows:,} × {columns}, {rows * columns * 4 / 1e9:.2g} GB",
                **measured,
                "support vectors": record.get("n_support", ""),
                "gap": record.get("kkt_gap", ""),
                "accuracy": record.get("accuracy", ""),
            }


def write_table(folder: Path, rows: int, columns: int, seed: int) -> None:
    """Sixteen clusters that barely touch, half of each class, as a folder of Parquet files.

    They lie near a space of eight dimensions, which keeps the support vectors few.
    """
    generator = np.random.default_rng(seed)
    centres = (6 * np.vstack([np.eye(8), -np.eye(8)])).astype(np.float32)
    mixing = generator.standard_normal((columns, 8), np.float32)
    folder.mkdir()
    for start in range(0, rows, 10 * GROUP):
        kinds = generator.integers(16, size=min(10 * GROUP, rows - start))
        X = mixing @ (centres[kinds] + generator.standard_normal((len(kinds), 8), np.float32)).T
        X += generator.random(X.shape, np.float32)
        table = pyarrow.table({f"x{at}": column for at, column in enumerate(X)} | {"y": kinds % 2})
        file = folder / f"{start:010}.parquet"
        pyarrow.parquet.write_table(table, file, GROUP, use_dictionary=False, compression="none")


def watched(*words: object) -> tuple[dict[str, Any], Row]:
    """Run a command, and look at its processes ten times a second."""
    program, start = Path(sys.executable).with_name("kernelpipe"), time.perf_counter()
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile() as out:
        driver = psutil.Popen([program, *map(str, words), "--json"], stdout=out)
        while driver.poll() is None:
            with suppress(psutil.Error):
                children = [p for p in driver.children() if "spawn_main" in " ".join(p.cmdline())]
                for process in (driver, *children):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.1)
        if driver.returncode:
            raise subprocess.CalledProcessError(driver.returncode, driver.args)
        out.seek(0)
        record = json.load(out)
    return record, {
        "seconds": time.perf_counter() - start,
        "driver MB": peaks.pop(driver.pid) / 1e6,
        "worker MB": max(peaks.values()) / 1e6 if peaks else "",
        "workers started": len(peaks),
    }
